pub mod browser;
pub mod flags;

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::attribution::attribute_samples;
use crate::device::Device;
use crate::recording::HeapMeasure;
use crate::render::show::{self, Views};
use crate::render::{output, page};
use crate::report::{self, CoverageReport, HeapReport, Report, ReportOptions, SourceCache, SourceVisibility, Traffic};

/// Print which instructions wait, and on what
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  corewait show out --tree\n  corewait show out --fn solve --listing")]
pub struct Args {
    /// The recording's directory
    out: PathBuf,
    #[command(flatten)]
    rows: flags::RowOptions,
    #[command(flatten)]
    scope: flags::ScopeOptions,
    /// Print the findings without the table of instructions
    #[arg(long)]
    findings: bool,
    /// Print the call tree, with each node's total, own share and causes; --fn chooses its root
    #[arg(long)]
    tree: bool,
    /// Print the callers of SYMBOL, with the share of its cost under each
    #[arg(long, value_name = "SYMBOL")]
    callers: Option<String>,
    /// Rank functions, with each inlined function on its own
    #[arg(long)]
    inline: bool,
    /// Add each cause's count and share
    #[arg(long)]
    causes: bool,
    /// Rank source lines; library code counts for the line that calls it
    #[arg(long)]
    lines: bool,
    /// List the hot functions in address order, with source and jumps
    #[arg(long)]
    listing: bool,
    /// Give the time, busy CPUs and causes of each phase
    #[arg(long)]
    phases: bool,
    /// List each process, pool and thread, with its CPU, blocked and runnable time
    #[arg(long)]
    threads: bool,
    /// List blocked time by reason and stack
    #[arg(long)]
    waits: bool,
    /// Rank variables, fields and structures by memory stalls, with the layout of the hot structures
    #[arg(long)]
    data: bool,
    /// List the allocation sites of a `record --heap`, ranked by MEASURE if it is given
    #[arg(long, value_name = "MEASURE", require_equals = true, value_parser = flags::build_heap_measure_parser())]
    heap: Option<Option<HeapMeasure>>,
    /// Sum the lines that ran in a `record --coverage`, by file and function
    #[arg(long, conflicts_with_all = ["phase", "thread"])]
    coverage: bool,
    /// Look for source files in DIR, by the trailing components of their recorded paths
    #[arg(long, value_name = "DIR")]
    source_dir: Option<PathBuf>,
    /// Add the GB/s of the selected functions, which move B bytes in one run (4096, 2e9, 512MiB)
    #[arg(long, value_name = "B", value_parser = parse_positive_size)]
    bytes: Option<f64>,
    /// The bandwidth to compare that with [default: what `bw` last measured on the device]
    #[arg(long, value_name = "GBPS", requires = "bytes", value_parser = parse_positive)]
    bw: Option<f64>,
    #[command(flatten)]
    format: flags::FormatOptions,
    /// Open that page in $BROWSER, or else with xdg-open
    #[arg(long, group = "format")]
    gui: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let Args { findings, tree, inline, causes, lines, listing, phases, threads, waits, .. } = self;
        let stack_flags = [("--tree", tree), ("--callers", self.callers.is_some()), ("--inline", inline)];
        let other_flags = [
            ("--findings", findings),
            ("--causes", causes),
            ("--lines", lines),
            ("--listing", listing),
            ("--phases", phases),
            ("--threads", threads),
            ("--waits", waits),
            ("--data", self.data),
            ("--heap", self.heap.is_some()),
            ("--coverage", self.coverage),
        ];
        let set_flags: Vec<&str> =
            stack_flags.into_iter().chain(other_flags).filter_map(|(flag, is_set)| is_set.then_some(flag)).collect();
        ensure!(!self.format.csv || set_flags.len() <= 1, "CSV holds one table; give one of {}", set_flags.join(", "));
        let is_html = self.gui || self.format.html.is_some();
        let with_timeline = phases || self.format.json || is_html;

        if let Some(directory) = &self.source_dir {
            ensure!(directory.is_dir(), "--source-dir {} is not a directory", directory.display());
        }
        // The process exits next, which frees them faster than their destructors.
        let mut recording = ManuallyDrop::new(self.scope.load_recording(&self.out, with_timeline)?);
        recording.source_directory = self.source_dir.clone();
        if self.coverage {
            CoverageReport::new(&recording, self.rows.function.as_deref())?;
        }
        let profile = ManuallyDrop::new(attribute_samples(&recording, self.scope.max_skid));
        let cached_bandwidth = || Device::load_bandwidth(recording.metadata.device.as_deref()?);
        let traffic = self.bytes.map(|bytes| Traffic { bytes, bandwidth: self.bw.or_else(cached_bandwidth) });
        let (pattern, phase) = (self.rows.function.as_deref(), self.scope.phase.as_deref());
        let (max_skid, include_callees) = (self.scope.max_skid, tree || self.callers.is_some());
        let report = Report::new(&profile, ReportOptions { pattern, include_callees, phase, max_skid, traffic })?;
        if self.heap.is_some() && report.heap.is_none() {
            HeapReport::new(&recording)?;
        }
        // The allocations are all that a short run has.
        let heap = self.heap.or((profile.total == 0 && set_flags.is_empty() && report.heap.is_some()).then_some(None));
        let coverage = self.coverage || (set_flags.is_empty() && report.coverage.is_some());
        // A phase or thread that only sleeps has no samples, and still has times to report.
        ensure!(
            profile.total > 0
                || phases
                || phase.is_some()
                || threads
                || waits
                || heap.is_some()
                || coverage
                || self.scope.thread.is_some()
                || !report.findings.is_empty(),
            "{} has no samples ({}); record a run that computes for longer",
            self.out.display(),
            show::format::format_run(&report)
        );
        for (flag, _) in stack_flags.into_iter().filter(|&(_, is_set)| is_set) {
            report.require_stacks(flag)?;
        }
        if threads {
            report.require_threads()?;
        }
        if waits {
            report.require_waits()?;
        }
        let phase_list = if with_timeline { report::summarize_phases(&report) } else { Vec::new() };

        if is_html {
            let page = page::render_report(&report, &phase_list);
            match &self.format.html {
                Some(file) => browser::save_page(file, &page)?,
                None => browser::open_page(&page)?,
            }
            return Ok(ExitCode::SUCCESS);
        }
        let modified_time = self.out.join("samples.tsv").metadata().and_then(|file| file.modified()).ok();
        let sources = &mut SourceCache::new(&recording, SourceVisibility::Private(modified_time));
        let top = self.rows.top;
        let whole_tree = (tree && report.focus.is_none()).then(|| report.build_call_tree());
        let tree = whole_tree.as_ref().or(report.focus.as_ref().filter(|_| tree).map(|focus| &focus.tree));
        let is_text = !self.format.json && !self.format.csv;
        let callers =
            self.callers.as_deref().map(|symbol| report.build_caller_tree(symbol, top, is_text)).transpose()?;
        let views = Views {
            top,
            findings,
            tree,
            callers: callers.as_ref(),
            inline,
            causes,
            lines,
            listing,
            phases,
            threads,
            waits,
            data: self.data,
            heap,
            coverage,
        };
        output::write_stdout(|out| match (self.format.json, self.format.csv) {
            (true, _) => show::json::write_report(out, &report, views, &phase_list, sources),
            (_, true) => show::csv::write_report(out, &report, views, &phase_list, sources),
            _ => show::write_text(out, &report, views, &phase_list, sources),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn parse_positive(text: &str) -> Result<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0).context("give a number above 0")
}

fn parse_positive_size(text: &str) -> Result<f64> {
    Some(crate::text::parse_size(text)?).filter(|&bytes| bytes > 0.0).context("give a number above 0")
}
