//! The commands that set corewait up in a shell, in `man` and in a coding agent.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::CommandFactory;

use super::Command;
use crate::storage::write_atomically;
use crate::text::escape_unprintable;

const SKILL: &str = include_str!("../../skills/corewait/SKILL.md");

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait completions bash > ~/.local/share/bash-completion/completions/corewait")]
pub struct CompletionsArgs {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn run(self) -> Result<ExitCode> {
        // The generator panics on a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "corewait", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Print the manual page, which covers every command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait man > ~/.local/share/man/man1/corewait.1")]
pub struct ManArgs {}

const EXIT_STATUS: &str = r#".SH "EXIT STATUS"
0: done. 1: a budget or \-\-fail\-over is breached. 2: the command could not do its job, and says why in one line.
3: attached got no answer. record exits with the status of a program that failed.
"#;

impl ManArgs {
    pub fn run(self) -> Result<ExitCode> {
        let mut corewait = Command::command().disable_help_subcommand(true);
        corewait.build();
        let mut page = Vec::new();
        let top_level = clap_mangen::Man::new(corewait.clone());
        top_level.render_title(&mut page)?;
        top_level.render_name_section(&mut page)?;
        top_level.render_synopsis_section(&mut page)?;
        write_example(&mut page, &corewait)?;
        corewait.get_subcommands().try_for_each(|command| write_section(&mut page, command))?;
        page.extend(EXIT_STATUS.as_bytes());
        io::stdout().write_all(&page)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// clap_mangen renders one page per command. This appends the sections of `command` under a single heading.
fn write_section(page: &mut Vec<u8>, command: &clap::Command) -> io::Result<()> {
    let man = clap_mangen::Man::new(command.clone());
    let mut parts = Vec::new();
    man.render_synopsis_section(&mut parts)?;
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    writeln!(page, ".SH \"COREWAIT {}\"", command.get_name().to_uppercase())?;
    for line in String::from_utf8_lossy(&parts).lines() {
        writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    write_example(page, command)
}

fn write_example(page: &mut Vec<u8>, command: &clap::Command) -> io::Result<()> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    writeln!(page, ".PP\n.nf")?;
    for line in text.lines() {
        writeln!(page, r"\&{}", line.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq"))?;
    }
    writeln!(page, ".fi")
}

/// Install the skill that teaches a coding agent to use corewait
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait install-skill .claude/skills")]
pub struct SkillArgs {
    /// The agent's skills directory, which gets corewait/SKILL.md [default: ~/.claude/skills]
    dir: Option<PathBuf>,
    /// Replace a SKILL.md that differs from this version's
    #[arg(long)]
    force: bool,
}

impl SkillArgs {
    pub fn run(self) -> Result<ExitCode> {
        let skills = self.dir.or_else(|| Some(std::env::home_dir()?.join(".claude/skills")));
        let directory =
            skills.context("cannot find the home directory; pass the skills directory as DIR")?.join("corewait");
        let file = directory.join("SKILL.md");
        let name = escape_unprintable(file.as_os_str().as_encoded_bytes());
        match fs::read(&file) {
            Ok(existing) if existing != SKILL.as_bytes() && !self.force => {
                bail!("{name} was edited or is of another version; add --force to replace it")
            }
            Err(error) if error.kind() != ErrorKind::NotFound => bail!("cannot read {name}: {error}"),
            _ => {}
        }
        let write = || fs::create_dir_all(&directory).and_then(|()| write_atomically(&file, SKILL.as_bytes()));
        write().with_context(|| format!("cannot write {name}"))?;
        writeln!(io::stdout(), "installed {name}")?;
        Ok(ExitCode::SUCCESS)
    }
}
