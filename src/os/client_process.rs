//! The ssh and adb client processes.

use std::process::Command;

/// Keeps Ctrl-C from terminating `client`, which must still transfer the samples. With a controlling terminal the client
/// must stay in corewait's process group, to prompt and read input.
#[cfg(unix)]
pub fn isolate_from_signals(client: &mut Command) {
    use std::os::unix::process::CommandExt;
    if std::fs::File::open("/dev/tty").is_err() {
        client.process_group(0);
        return;
    }
    let ignore_signals = || {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: SIG_IGN is not a handler function.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe.
    unsafe { client.pre_exec(ignore_signals) };
}

/// Keeps Ctrl-C from terminating `client`, which must still transfer the samples.
#[cfg(windows)]
pub fn isolate_from_signals(client: &mut Command) {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    std::os::windows::process::CommandExt::creation_flags(client, CREATE_NEW_PROCESS_GROUP);
}
