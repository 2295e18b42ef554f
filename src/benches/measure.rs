//! Runs commands in a temporary directory, and prints their measurements.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Bench {
    directory: TempDir,
    is_quick: bool,
}

#[derive(Clone, Copy)]
pub struct ResourceUsage {
    pub seconds: f64,
    /// The peak resident memory of the command or of its largest child.
    pub peak_bytes: f64,
}

impl Bench {
    /// The directory is under target/, because /tmp may be a small tmpfs.
    pub fn new(is_quick: bool) -> Result<Bench> {
        Ok(Bench { directory: TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?, is_quick })
    }

    pub fn limit_rounds(&self, default_count: usize) -> usize {
        self.select_size(default_count, 1)
    }

    /// `quick_value` under `--quick`, and otherwise `full_value`.
    pub fn select_size<T>(&self, full_value: T, quick_value: T) -> T {
        if self.is_quick { quick_value } else { full_value }
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(
        &self,
        name: &str,
        write_contents: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>,
    ) -> Result<()> {
        let path = self.resolve_path(name);
        fs::create_dir_all(path.parent().context("the path has no parent directory")?)?;
        let mut file = BufWriter::with_capacity(1 << 16, File::create(path)?);
        write_contents(&mut file)?;
        file.flush()?;
        // Otherwise writeback would overlap the timed commands.
        Ok(file.get_ref().sync_all()?)
    }

    pub fn create_command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.directory.path()).stdin(Stdio::null()).env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn create_corewait_command(&self, args: &[&str]) -> Command {
        let program = std::env::var_os("COREWAIT").and_then(|path| std::path::absolute(path).ok());
        self.create_command(program.unwrap_or_else(|| env!("CARGO_BIN_EXE_corewait").into()), args)
    }

    /// Creates a command for `$COREWAIT_RELEASED`, if that is set.
    pub fn create_released_command(&self, args: &[&str]) -> Option<Command> {
        Some(self.create_command(std::path::absolute(std::env::var_os("COREWAIT_RELEASED")?).ok()?, args))
    }

    /// Creates a perf command whose build-ID cache is in the temporary directory.
    pub fn create_perf_command(&self, args: &[&str]) -> Command {
        let mut command = self.create_command("perf", &["--buildid-dir"]);
        command.arg(self.resolve_path("perf-cache")).args(args);
        command
    }

    /// Runs `command`, which must succeed. `read_stdout` then returns its output.
    pub fn measure_command(&self, command: &mut Command) -> Result<ResourceUsage> {
        command.stdout(File::create(self.resolve_path("stdout"))?).stderr(File::create(self.resolve_path("stderr"))?);
        let start = Instant::now();
        let pid = command.spawn().with_context(|| format!("cannot run {command:?}"))?.id() as i32;
        let mut status = 0;
        // SAFETY: zeroes are a valid `rusage`, and both pointers are to live locals.
        let (reaped_pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(pid, &mut status, 0, &mut usage), usage)
        };
        let seconds = start.elapsed().as_secs_f64();
        ensure!(
            reaped_pid == pid && status == 0,
            "{command:?} failed: {}",
            fs::read_to_string(self.resolve_path("stderr"))?
        );
        Ok(ResourceUsage { seconds, peak_bytes: usage.ru_maxrss as f64 * 1024.0 })
    }

    pub fn read_stdout(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.resolve_path("stdout"))?).into_owned())
    }

    pub fn capture_stdout(&self, command: &mut Command) -> Result<String> {
        self.measure_command(command)?;
        self.read_stdout()
    }

    /// Returns the median usage of corewait with `args`, and that of `$COREWAIT_RELEASED` if it is set.
    pub fn measure_with_release(&self, rounds: usize, args: &[&str]) -> Result<(ResourceUsage, Option<ResourceUsage>)> {
        let current = self.create_corewait_command(args);
        Ok(match self.create_released_command(args) {
            Some(released) => self.measure_interleaved(rounds, [current, released]).map(|[a, b]| (a, Some(b)))?,
            None => (self.measure_interleaved(rounds, [current])?[0], None),
        })
    }

    /// Returns each command's median usage over `rounds` interleaved rounds, after one warm-up round.
    pub fn measure_interleaved<const N: usize>(
        &self,
        rounds: usize,
        mut commands: [Command; N],
    ) -> Result<[ResourceUsage; N]> {
        let mut usages = [(); N].map(|()| Vec::new());
        for _ in 0..=self.limit_rounds(rounds) {
            for (command, usages) in commands.iter_mut().zip(&mut usages) {
                usages.push(self.measure_command(command)?);
            }
        }
        Ok(usages.map(|usages| ResourceUsage {
            seconds: compute_median(usages[1..].iter().map(|usage| usage.seconds)),
            peak_bytes: compute_median(usages[1..].iter().map(|usage| usage.peak_bytes)),
        }))
    }
}

pub fn compute_median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub type Formatter = fn(f64) -> String;
pub const SECONDS: Formatter = |seconds| format!("{seconds:.3} s");
pub const MEGABYTES: Formatter = |bytes| format!("{:.1} MB", bytes / 1e6);
pub const SHARE: Formatter = |fraction| format!("{:.1}%", 100.0 * fraction);
pub const PERCENT: Formatter = |fraction| format!("{:+.1}%", 100.0 * fraction);

/// Prints one table row. `other` is the value for the reference tool that `label` names.
pub fn print_row(label: &str, format: Formatter, corewait_value: f64, other: Option<f64>, target: &str) {
    let ratio =
        other.filter(|other| *other > 0.0).map(|other| format!("{:.3}x", corewait_value / other)).unwrap_or_default();
    let other = other.map(format).unwrap_or_default();
    println!("{}", format!("  {label:<48}{:>12}{other:>12}{ratio:>9}   {target}", format(corewait_value)).trim_end());
}

/// Prints the time of `usage` under `label`, and then its peak memory, each beside that of `other` and its target.
pub fn print_usage(label: &str, usage: ResourceUsage, other: Option<ResourceUsage>, targets: [&str; 2]) {
    print_row(label, SECONDS, usage.seconds, other.map(|other| other.seconds), targets[0]);
    print_row("  peak memory", MEGABYTES, usage.peak_bytes, other.map(|other| other.peak_bytes), targets[1]);
}

/// A seeded pseudorandom generator (Knuth's MMIX), so that every run has the same inputs.
pub struct RandomGenerator(pub u64);

impl RandomGenerator {
    pub fn next_below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % bound
    }
}
