//! Access to /proc and /sys: the local file system, or a listing from a remote machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

pub const PMU_DIRECTORY: &str = "sys/bus/event_source/devices";
pub const CPU_DIRECTORY: &str = "sys/devices/system/cpu";

/// The files that describe a machine, as shell patterns. A listing is what `grep . FILES` prints for them.
pub const SYSTEM_FILE_PATTERNS: &str = "/proc/cpuinfo /proc/sys/kernel/nmi_watchdog \
    /sys/bus/event_source/devices/*/type /sys/bus/event_source/devices/*/cpus \
    /sys/bus/event_source/devices/*/caps/max_precise /sys/bus/event_source/devices/*/caps/slots \
    /sys/bus/event_source/devices/cpu*/events/* /sys/bus/event_source/devices/armv*/events/* \
    /sys/devices/system/cpu/online /sys/devices/system/cpu/smt/active \
    /sys/devices/system/cpu/cpu*/cache/index*/size /sys/devices/system/cpu/cpu*/cache/index*/type \
    /sys/devices/system/cpu/cpu*/cache/index*/ways_of_associativity";

pub enum SystemFiles<'a> {
    Directory(&'a Path),
    /// The lines of each file, by its path without the leading slash.
    Listing(BTreeMap<&'a str, Vec<&'a str>>),
}

impl<'a> SystemFiles<'a> {
    pub fn from_listing(text: &'a str) -> SystemFiles<'a> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (path, line) in text.lines().filter_map(|line| line.strip_prefix('/')?.split_once(':')) {
            files.entry(path).or_default().push(line);
        }
        SystemFiles::Listing(files)
    }

    /// Returns no lines if `path` is missing or unreadable.
    pub fn read_lines(&self, path: &str) -> Box<dyn Iterator<Item = String> + '_> {
        match self {
            // The kernel generates only as many bytes as are read, so the buffer is small.
            SystemFiles::Directory(root) => {
                let file = File::open(root.join(path)).into_iter();
                Box::new(file.flat_map(|file| BufReader::with_capacity(512, file).lines().map_while(Result::ok)))
            }
            SystemFiles::Listing(files) => Box::new(files.get(path).into_iter().flatten().map(|line| line.to_string())),
        }
    }

    pub fn read_first_line(&self, path: &str) -> Option<String> {
        self.read_lines(path).next().map(|line| line.trim().to_owned())
    }

    /// Returns the names of the entries in `directory`.
    pub fn list_directory(&self, directory: &str) -> BTreeSet<String> {
        match self {
            SystemFiles::Directory(root) => {
                let entries = fs::read_dir(root.join(directory)).into_iter().flatten().flatten();
                entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
            SystemFiles::Listing(files) => {
                let descendants = files.range(directory..).map_while(|(path, _)| path.strip_prefix(directory));
                descendants.filter_map(|suffix| Some(suffix.strip_prefix('/')?.split('/').next()?.to_owned())).collect()
            }
        }
    }
}
