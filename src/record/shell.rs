//! Runs the commands of `compare` in a shell that reports the failures which `sh -c` hides.

use std::ffi::{OsStr, OsString};

use crate::collect::is_in_path;

/// Before each command and at the end of each subshell, exits if the previous command could not start (126, 127) or
/// crashed (SIGILL to SIGKILL, SIGSEGV, SIGSYS), or if an inner stage of the previous pipeline failed other than by
/// SIGPIPE. `pipefail` would instead change the meaning of `yes | head && job`. It is one line, which keeps the line
/// numbers in the shell's messages.
const BASH_PRELUDE: &str = concat!(
    "_cw_check() { while (($#)); do ",
    "case $1 in 0|141) ;; 12[67]|13[2-79]|159) exit $1;; *) (($# == 1)) || exit $1;; esac; shift; done; }; ",
    r#"_cw_trap='_cw_check "${PIPESTATUS[@]}"' _cw_depth=0; set -T; "#,
    r#"trap "$_cw_trap"'; ((BASH_SUBSHELL == _cw_depth)) || { _cw_depth=$BASH_SUBSHELL; trap "$_cw_trap" EXIT; }' "#,
    "DEBUG; "
);

/// The shell of Windows, without its AutoRun commands.
pub const CMD_ARGUMENTS: [&str; 4] = ["cmd", "/d", "/s", "/c"];

/// Returns the command line that runs each of `scripts`. All use one shell, so that its startup costs the same.
pub fn build_shell_commands<const N: usize>(scripts: [&OsStr; N]) -> [Vec<OsString>; N] {
    let contains_any =
        |bytes: &[u8]| scripts.iter().any(|script| script.as_encoded_bytes().iter().any(|byte| bytes.contains(byte)));
    let (shell, prelude, epilogue): (&[&str], _, _) = if cfg!(windows) {
        (&CMD_ARGUMENTS, "", "")
    } else if contains_any(b"|;\n") && is_in_path("bash") {
        (&["bash", "--posix", "-c"], BASH_PRELUDE, "\n\nexit")
    } else if contains_any(b"|") {
        (&["sh", "-c"], "set -o pipefail; ", "")
    } else {
        (&["sh", "-c"], "", "")
    };
    scripts.map(|script| {
        let script = [prelude.as_ref(), script, epilogue.as_ref()].into_iter().collect();
        shell.iter().map(OsString::from).chain([script]).collect()
    })
}
