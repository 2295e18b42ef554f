//! The command line. Each command has a file, with its flags and a `run` that calls the pipeline stages.

mod attached;
mod budget;
mod build;
mod bw;
mod compare;
mod demo;
mod destination;
mod diff;
mod doctor;
mod export;
mod import;
mod install;
mod merge;
mod pick;
mod probe;
mod record;
mod show;
mod stat;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use crate::os::{host, interrupt};
use crate::text::escape_unprintable;

/// Which instruction waits, and on what, for which caller, and what a fix would save
#[derive(Parser)]
#[command(name = "corewait", version, arg_required_else_help = true)]
#[command(after_help = "Example:\n  corewait record out -- python3 job.py\n  corewait show out")]
enum Command {
    Demo(demo::Args),
    Doctor(doctor::Args),
    Record(record::Args),
    Import(import::Args),
    Pick(pick::Args),
    Show(show::Args),
    Export(export::Args),
    Diff(diff::Args),
    Compare(compare::Args),
    Budget(budget::Args),
    Merge(merge::Args),
    Stat(stat::Args),
    Bw(bw::Args),
    Build(build::Args),
    Attached(attached::Args),
    Probe(probe::Args),
    Completions(install::CompletionsArgs),
    Man(install::ManArgs),
    InstallSkill(install::SkillArgs),
}

/// The exit status of a command that failed.
const EXIT_ERROR: u8 = 2;

pub fn main() -> ExitCode {
    interrupt::catch_file_size_signal();
    let matches =
        match Command::command().mut_subcommands(|command| command.mut_args(ignore_empty_env)).try_get_matches() {
            Ok(matches) => matches,
            Err(error) => return report_usage_error(&error),
        };
    let command_name = matches.subcommand_name().unwrap_or_default();
    match Command::from_arg_matches(&matches).map_err(Into::into).and_then(run_command) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => report_failure(command_name, &format!("{error:#}")),
    }
}

/// Treats an empty environment variable, as a CI matrix produces, as unset.
fn ignore_empty_env(flag: Arg) -> Arg {
    let is_empty = flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { flag.env(None) } else { flag }
}

fn run_command(command: Command) -> Result<ExitCode> {
    // Rayon's threads yield while they wait for each other, and on a busy machine each yield loses a time slice.
    if host::has_free_cpu() == Some(false) {
        _ = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global();
    }
    match command {
        Command::Demo(args) => args.run(),
        Command::Doctor(args) => args.run(),
        Command::Record(args) => args.run(),
        Command::Import(args) => args.run(),
        Command::Pick(args) => args.run(),
        Command::Show(args) => args.run(),
        Command::Export(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Compare(args) => args.run(),
        Command::Budget(args) => args.run(),
        Command::Merge(args) => args.run(),
        Command::Stat(args) => args.run(),
        Command::Bw(args) => args.run(),
        Command::Build(args) => args.run(),
        Command::Attached(args) => args.run(),
        Command::Probe(args) => args.run(),
        Command::Completions(args) => args.run(),
        Command::Man(args) => args.run(),
        Command::InstallSkill(args) => args.run(),
    }
}

/// Prints help and version output unchanged, and a usage error as one line.
fn report_usage_error(error: &clap::Error) -> ExitCode {
    use clap::error::ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand, DisplayVersion};
    if matches!(error.kind(), DisplayHelp | DisplayVersion | DisplayHelpOnMissingArgumentOrSubcommand) {
        error.exit();
    }
    let text = error.render().to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let tokens: Vec<&str> = lines.flat_map(str::split_whitespace).skip(1).collect();
    report_failure("usage", &format!("{}; see corewait --help", tokens.join(" ")))
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

fn report_failure(command_name: &str, message: &str) -> ExitCode {
    _ = writeln!(std::io::stderr(), "FAIL {command_name}: {}", escape_unprintable(message.as_bytes()));
    ExitCode::from(EXIT_ERROR)
}
