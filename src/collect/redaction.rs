//! The command line that a recording saves. No pattern recognizes every secret, so by default it keeps only the
//! program's name and the arguments that name an existing file.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::text::escape_unprintable;

const PLACEHOLDER: &str = "...";
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];
/// The shell operators after which a command starts.
const SEPARATORS: [&str; 5] = ["|", "||", "&&", "&", ";"];
const REDIRECTIONS: [&str; 4] = ["<", ">", ">>", "2>"];

/// Which arguments a recording saves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ArgumentPolicy {
    #[default]
    FilesOnly,
    /// `--keep-args`. The values of variables are still omitted.
    KeepAll,
}

impl ArgumentPolicy {
    /// Formats `variables` and `command` as one shell command line, or returns `None` if `command` is empty.
    pub fn format_command(self, variables: &[(OsString, OsString)], command: &[OsString]) -> Option<String> {
        command.first()?;
        let assignments = variables.iter().map(|(name, _)| format!("{}={PLACEHOLDER}", quote_argument(name)));
        let shell_index = find_shell_invocation(command);
        let arguments = command.iter().enumerate().map(|(index, argument)| {
            match shell_index.and_then(|shell_index| index.checked_sub(shell_index)) {
                _ if self == ArgumentPolicy::KeepAll || index == 0 => quote_argument(argument),
                Some(0 | 1) => quote_argument(argument),
                Some(2) => quote_argument(redact_script(argument).as_ref()),
                _ => redact_argument(argument),
            }
        });
        Some(assignments.chain(arguments).collect::<Vec<_>>().join(" "))
    }
}

/// Returns the index of the shell in the first `SHELL -c SCRIPT` of `command`.
fn find_shell_invocation(command: &[OsString]) -> Option<usize> {
    command.windows(3).position(|window| {
        let is_shell = Path::new(&window[0]).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell));
        let flags = window[1].as_encoded_bytes().strip_prefix(b"-").unwrap_or_default();
        is_shell && flags.contains(&b'c') && flags.iter().all(|flag| b"celux".contains(flag))
    })
}

fn redact_argument(argument: &OsStr) -> String {
    if Path::new(argument).exists() { quote_argument(argument) } else { PLACEHOLDER.into() }
}

/// Redacts each word of `script`. The words are only an approximation of the shell's, so a command name is kept only if
/// it is a program in `PATH`.
fn redact_script(script: &OsStr) -> String {
    let Some(words) = script.to_str().and_then(shlex::split) else { return PLACEHOLDER.into() };
    let mut is_command_start = true;
    let redact_word = |word: &String| {
        let is_separator = SEPARATORS.contains(&word.as_str());
        let text = if is_separator || REDIRECTIONS.contains(&word.as_str()) {
            word.clone()
        } else if is_command_start && is_in_path(word) {
            quote_argument(word.as_ref())
        } else {
            redact_argument(word.as_ref())
        };
        is_command_start = is_separator || word.ends_with(';') || (is_command_start && word.contains('='));
        text
    };
    words.iter().map(redact_word).collect::<Vec<_>>().join(" ")
}

/// Whether a directory of `PATH` has a file called `name`.
pub fn is_in_path(name: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|directory| directory.join(name).is_file())
}

fn quote_argument(argument: &OsStr) -> String {
    let text = escape_unprintable(argument.as_encoded_bytes());
    let is_special = |character: char| character.is_whitespace() || "'\"\\$`;&|<>()*?#".contains(character);
    if !text.is_empty() && !text.contains(is_special) {
        return text.into_owned();
    }
    shlex::try_quote(&text).map_or(PLACEHOLDER.into(), Cow::into_owned)
}
