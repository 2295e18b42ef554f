//! Devices that the user has named, with `CW_<NAME>_SSH` or `CW_<NAME>_ADB` in the environment or in devices.env.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Transport, get_env_path, get_user_directory};
use crate::text;

const MAX_FILE_SIZE: u64 = 1 << 20;

pub fn resolve_name(device_name: &str) -> Result<Transport> {
    let name = device_name.to_ascii_uppercase().replace('-', "_");
    if let Some(transport) = find_in_environment(&name)? {
        return Ok(transport);
    }
    let explicit_path = get_env_path("CW_DEVICES");
    let path = explicit_path.clone().map_or_else(
        || get_user_directory("XDG_CONFIG_HOME", ".config").map(|directory| directory.join("devices.env")),
        Ok,
    )?;
    let transport = if explicit_path.is_some() || path.exists() { find_in_file(&name, &path)? } else { None };
    transport.with_context(|| {
        format!(
            "unknown device {device_name}; use local, ssh:HOST or adb:SERIAL, or set CW_{name}_SSH or CW_{name}_ADB \
             in the environment or in {}",
            path.display()
        )
    })
}

fn find_in_environment(name: &str) -> Result<Option<Transport>> {
    let read_variable = |scheme: &str| {
        let variable = format!("CW_{name}_{scheme}");
        let address = env::var(&variable).ok().filter(|address| !address.is_empty());
        address.map(|address| Transport::new(scheme, address.trim()).context(variable)).transpose()
    };
    select_transport(name, [read_variable("SSH")?, read_variable("ADB")?])
}

fn find_in_file(name: &str, path: &Path) -> Result<Option<Transport>> {
    let mut transports = [None, None];
    for (line_number, line) in text::iter_nonempty_lines(&text::read_text_file(path, MAX_FILE_SIZE)?) {
        let line = line.strip_prefix("export").map_or(line, str::trim_start);
        let end = line.find(|character: char| !character.is_alphanumeric() && !"_-".contains(character));
        let (variable, assignment) = line.split_at(end.unwrap_or(line.len()));
        let variable = variable.to_ascii_uppercase().replace('-', "_");
        for (transport, scheme) in transports.iter_mut().zip(["SSH", "ADB"]) {
            if variable == format!("CW_{name}_{scheme}") {
                // As in a shell, the last assignment takes effect.
                *transport = parse_assignment(scheme, assignment)
                    .with_context(|| format!("{} line {line_number}", path.display()))?;
            }
        }
    }
    select_transport(name, transports).with_context(|| path.display().to_string())
}

/// Parses `assignment`, the text after a variable's name. An empty value unsets the variable.
fn parse_assignment(scheme: &str, assignment: &str) -> Result<Option<Transport>> {
    let value = assignment.trim_start().strip_prefix('=').context("the name has no = after it")?;
    ensure!(!value.contains(['“', '”', '‘', '’']), "the value has curly quotes; use straight ones or none");
    match &shlex::split(value.trim().trim_end_matches([',', ';'])).context("a quote is not closed")?[..] {
        [] => Ok(None),
        [address] if address.is_empty() => Ok(None),
        [address] => Transport::new(scheme, address).map(Some),
        _ => bail!("the value is more than one word; ssh's options belong in ~/.ssh/config"),
    }
}

fn select_transport(name: &str, [ssh, adb]: [Option<Transport>; 2]) -> Result<Option<Transport>> {
    ensure!(ssh.is_none() || adb.is_none(), "both CW_{name}_SSH and CW_{name}_ADB are set; remove one");
    Ok(ssh.or(adb))
}
