use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::show::flags::{ScopeOptions, build_heap_measure_parser};
use crate::attribution::attribute_samples;
use crate::recording::{HeapMeasure, Instrumentation};
use crate::render::{data, export};
use crate::report::{CoverageReport, HeapReport, Report, ReportOptions, collect_caveats};
use crate::storage::OutputKind;
use crate::text::escape_unprintable;

/// Write the call stacks, with their causes and kinds, for flame graph tools or pprof; or coverage, as lcov
#[derive(clap::Args)]
#[command(after_help = "Examples:
  corewait export out stacks.folded && inferno-flamegraph stacks.folded > stacks.svg
  corewait export out cpu.pb.gz && go tool pprof -top -tagfocus cause=mem cpu.pb.gz
  corewait export out coverage.info && genhtml -o html coverage.info")]
pub struct Args {
    /// The recording's directory
    out: PathBuf,
    /// The file to write; `-` is standard output
    file: PathBuf,
    /// [default: folded for a FILE that ends in .folded, pprof for .pb.gz or .pprof, lcov for .info]
    #[arg(long, value_enum)]
    format: Option<ExportFormat>,
    /// Write allocations, which is the default for a `record --heap` [default MEASURE: bytes]
    #[arg(long, value_name = "MEASURE", require_equals = true, value_parser = build_heap_measure_parser())]
    heap: Option<Option<HeapMeasure>>,
    /// Write the CPU samples of a `record --heap` instead of its allocations
    #[arg(long, conflicts_with = "heap")]
    cpu: bool,
    #[command(flatten)]
    scope: ScopeOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    Folded,
    Pprof,
    Lcov,
}

impl ExportFormat {
    fn from_path(path: &Path) -> Option<ExportFormat> {
        let suffixes =
            [(".folded", Self::Folded), (".pb.gz", Self::Pprof), (".pprof", Self::Pprof), (".info", Self::Lcov)];
        let name = path.as_os_str().as_encoded_bytes();
        suffixes.into_iter().find_map(|(suffix, format)| name.ends_with(suffix.as_bytes()).then_some(format))
    }
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let format = self.format.or(ExportFormat::from_path(&self.file)).with_context(|| {
            format!(
                "{} does not end in .folded, .pb.gz or .info; give --format folded, pprof or lcov",
                self.file.display()
            )
        })?;
        let kind = match format {
            ExportFormat::Folded => OutputKind::Folded,
            ExportFormat::Pprof => OutputKind::Pprof,
            ExportFormat::Lcov => OutputKind::Lcov,
        };
        if !self.is_stdout() {
            kind.validate_path(&self.file)?;
        }
        let recording = self.scope.load_recording(&self.out, false)?;
        if kind == OutputKind::Lcov {
            let has_filter =
                self.heap.is_some() || self.cpu || self.scope.phase.is_some() || self.scope.thread.is_some();
            ensure!(!has_filter, "lcov holds the coverage of the whole run; omit --heap, --cpu, --phase and --thread");
            let report = CoverageReport::new(&recording, None)?;
            data::print_caveats(&collect_caveats(&recording));
            return self.write_output(kind, |out| export::write_lcov(out, &report));
        }
        if self.heap.is_some() || (recording.metadata.instrumentation == Some(Instrumentation::Heap) && !self.cpu) {
            let (report, caveats) = (HeapReport::new(&recording)?, collect_caveats(&recording));
            let measure = self.heap.flatten().unwrap_or_default();
            data::print_caveats(&caveats);
            return self.write_output(kind, |out| match format {
                ExportFormat::Folded => export::write_heap_folded(out, &report, measure),
                _ => export::write_heap_pprof(out, &report, measure, &caveats),
            });
        }
        let profile = attribute_samples(&recording, self.scope.max_skid);
        ensure!(profile.total > 0, "{} has no samples to export", self.out.display());
        let report = Report::new(&profile, ReportOptions::default())?;
        if !recording.metadata.is_windowsperf() {
            report.require_stacks("export")?;
        }
        data::print_caveats(&report.caveats);
        self.write_output(kind, |out| match format {
            ExportFormat::Folded => export::write_folded(out, &report.stacks),
            _ => export::write_pprof(out, &report),
        })
    }

    fn is_stdout(&self) -> bool {
        self.file.as_os_str() == "-"
    }

    fn write_output(
        &self,
        kind: OutputKind,
        write_content: impl Fn(&mut dyn Write) -> std::io::Result<()>,
    ) -> Result<ExitCode> {
        if self.is_stdout() {
            crate::render::output::write_stdout(|out| write_content(out))?;
        } else {
            kind.stream_file(&self.file, write_content)?;
            _ = writeln!(stderr(), "wrote {}", escape_unprintable(self.file.as_os_str().as_encoded_bytes()));
        }
        Ok(ExitCode::SUCCESS)
    }
}
