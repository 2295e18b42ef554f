//! `DEV` arguments, devices.env and `attached`.

use super::MockDevice;
use crate::support::{expect_failure, expect_success};

#[test]
fn attached_exits_3_when_unreachable() {
    let mock = MockDevice::new();
    for device in ["local", "desktop", "ssh:me@box", "adb:10.0.0.7:5555"] {
        assert_eq!(expect_success(&mut mock.build_command(["attached", device])), format!("{device} is attached\n"));
    }
    for device in ["ssh:gone", "adb:gone"] {
        assert_eq!(mock.build_command(["attached", device]).output().unwrap().status.code(), Some(3));
    }
}

#[test]
fn invalid_addresses_are_rejected() {
    let mock = MockDevice::new();
    for device in ["ssh:-oProxyCommand=x", "ssh:a b", "ssh:$(x)", "ssh:", "adb:", "telnet:box"] {
        expect_failure(&mut mock.build_command(["attached", device]));
    }
    assert!(!mock.sandbox.path("device/connections").exists());
}

#[test]
fn names_resolve_from_environment_then_file() {
    let mock = MockDevice::new();
    let get_connection = |variables: &[(&str, &str)]| {
        expect_success(mock.build_command(["attached", "my-laptop"]).envs(variables.iter().copied()));
        mock.sandbox.read_file("device/connections").lines().next_back().unwrap().to_owned()
    };
    for file in [
        "CW_MY_LAPTOP_SSH=me@box",
        "\u{feff}CW_MY_LAPTOP_SSH=me@box\r\n",
        "My devices\n\n# CW_MY_LAPTOP_ADB=old\n  export cw_my_laptop_ssh = \"me@box\"  # at home\nOTHER=a b\n",
        "CW_MY_LAPTOP_SSH=old\nCW_MY_LAPTOP_SSH='me@box';\nCW_MY_LAPTOP_ADB=\n",
    ] {
        mock.sandbox.write_file(".config/corewait/devices.env", file);
        assert_eq!(get_connection(&[]), "ssh me@box true", "{file:?}");
    }
    assert_eq!(get_connection(&[("CW_MY_LAPTOP_ADB", "R58M")]), "adb R58M true");
    mock.sandbox.write_file("other.env", "CW_MY_LAPTOP_SSH=other");
    assert_eq!(get_connection(&[("CW_DEVICES", "other.env")]), "ssh other true");
}

#[test]
fn invalid_definition_reports_line_number() {
    let mock = MockDevice::new();
    assert!(expect_failure(&mut mock.build_command(["attached", "flip"])).contains("set CW_FLIP_SSH or CW_FLIP_ADB"));
    for (file, expected) in [
        ("\nCW_FLIP_SSH box", "devices.env line 2: the name has no ="),
        ("CW_FLIP_SSH=\"box", "line 1: a quote is not closed"),
        ("CW_FLIP_SSH=-p 22 box", "line 1: the value is more than one word"),
        ("CW_FLIP_SSH=a\nCW_FLIP_ADB=b", "both CW_FLIP_SSH and CW_FLIP_ADB"),
    ] {
        mock.sandbox.write_file(".config/corewait/devices.env", file);
        let message = expect_failure(&mut mock.build_command(["attached", "flip"]));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn devices_file_can_be_a_pipe() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, b"CW_FLIP_SSH=box").unwrap();
    drop(writer);
    let mock = MockDevice::new();
    let mut command = mock.build_command(["record", "flip", "out", "--", "true"]);
    let message = expect_failure(command.env("CW_DEVICES", "/dev/stdin").env("PATH", "/nowhere").stdin(reader));
    assert!(message.contains("ssh is not on PATH"), "{message}");
}
