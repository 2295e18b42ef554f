//! The controlling terminal, and pseudoterminals.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::process::getpgrp;
use rustix::pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize};

/// Whether a standard stream is a terminal whose foreground process group is corewait's.
pub fn is_in_foreground() -> bool {
    [stdin(), stdout(), stderr()].into_iter().any(|stream| tcgetpgrp(stream) == Ok(getpgrp()))
}

/// Whether stderr is a terminal whose foreground process group is not corewait's.
pub fn is_stderr_in_background() -> bool {
    tcgetpgrp(stderr()).is_ok_and(|foreground| foreground != getpgrp())
}

/// `None` if stderr is not a terminal.
pub fn duplicate_stderr_terminal() -> Option<File> {
    stderr().is_terminal().then(|| stderr().try_clone_to_owned().ok().map(File::from))?
}

/// The master and slave of a new pseudoterminal with the size and settings of `template`, but no output processing.
pub(super) fn open_pty(template: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let pty_master = openpt(flags)?;
    grantpt(&pty_master)?;
    unlockpt(&pty_master)?;
    let pty_slave = ioctl_tiocgptpeer(&pty_master, flags)?;
    let mut settings = tcgetattr(template)?;
    settings.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&pty_slave, OptionalActions::Now, &settings)?;
    tcsetwinsize(&pty_slave, tcgetwinsize(template)?)?;
    Ok((pty_master, pty_slave))
}
