//! `corewait budget`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::diff::{EXIT_BREACHED, ignore_broken_pipe};
use super::show::flags::ScopeOptions;
use crate::attribution::attribute_samples;
use crate::budget::{self, Measurement};
use crate::diff::{self, GateResult};
use crate::recording::align_kernel_time;
use crate::render::{self, output};
use crate::{report, text};

const MAX_BUDGET_FILE_BYTES: u64 = 1 << 20;

/// Check a recording against a file of limits: exit 0 within them, 1 on a breach, 2 on too little evidence
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo 'parse_row mem 30' > stalls.budget\n  corewait budget out stalls.budget")]
pub struct Args {
    /// The recording
    out: PathBuf,
    /// Lines of `function cause-or-kind max-percent`, `function alloc bytes`, or `function total-or-self +percent` with --baseline
    file: PathBuf,
    /// The recording that `total` and `self` rules compare with
    #[arg(long, value_name = "OUT_OLD")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let file = self.file.display();
        let rules = budget::parse_rules(&text::read_text_file(&self.file, MAX_BUDGET_FILE_BYTES)?)
            .with_context(|| file.to_string())?;
        let (new, old) = rayon::join(
            || self.scope.load_whole_program(&self.out),
            || self.baseline.as_ref().map(|directory| self.scope.load_whole_program(directory)).transpose(),
        );
        let (mut new, mut old) = (new?, old?);
        if let Some(old) = &mut old {
            align_kernel_time([old, &mut new]);
        }
        let profile = attribute_samples(&new, self.scope.max_skid);
        let baseline = old.as_ref().map(|old| attribute_samples(old, self.scope.max_skid));
        let outcomes = budget::evaluate_rules(&rules, &profile, baseline.as_ref());

        let mut caveats = match &old {
            Some(old) => diff::collect_caveats([old, &new], ["baseline", "new"]),
            None => report::collect_caveats(&new),
        };
        if outcomes
            .iter()
            .any(|outcome| matches!(outcome.measured, Some(Measurement::Growth(change)) if change.is_single_run()))
        {
            caveats.push(render::diff::build_single_run_caveat());
        }
        let unit = new.metadata.unit;
        let print_result = output::write_stdout(|out| match self.json {
            true => render::budget::write_json(out, unit, &outcomes, &caveats),
            false => render::budget::write_text(out, unit, &outcomes, &caveats),
        });
        ignore_broken_pipe(print_result.map_err(Into::into))?;

        if let Some(unknown) = outcomes.iter().find(|outcome| matches!(outcome.gate, GateResult::Unknown(_))) {
            bail!("{file}: line {}: {}", unknown.rule.line, render::budget::format_outcome(unit, unknown));
        }
        let is_breached = outcomes.iter().any(|outcome| outcome.gate == GateResult::Over);
        Ok(if is_breached { ExitCode::from(EXIT_BREACHED) } else { ExitCode::SUCCESS })
    }
}
