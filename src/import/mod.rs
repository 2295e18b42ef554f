//! Converts a perf or simpleperf data file, or WindowsPerf's JSON, to a recording.

mod roles;
mod wperf;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::roles::{EventIdentity, RoleAssignment, assign_roles, find_core_type};
use crate::collect::{ArgumentPolicy, Collector, EmbeddedSymbols, FileLocation};
use crate::cpu::CoreParameters;
use crate::isa::Isa;
use crate::perf_data::{DataFile, Item};
use crate::recording::{EventRole, Recording, file_name};

#[derive(Clone, Copy, Default)]
pub struct ImportOptions<'o> {
    pub policy: ArgumentPolicy,
    /// `--event`.
    pub main_event: Option<&'o str>,
}

/// `path` is `-` for standard input. A file with no samples gives a recording with none.
pub fn import_file(path: &Path, symfs: Option<&Path>, options: ImportOptions) -> Result<Recording> {
    if let Some(symfs) = symfs {
        ensure!(symfs.is_dir(), "--symfs {} is not a directory", symfs.display());
    }
    let convert = || {
        let mut file = open_seekable(path)?;
        let is_json = wperf::is_json_prefix(&read_prefix(&mut file)?);
        file.rewind()?;
        if is_json {
            return wperf::import_json(file, symfs, options.main_event);
        }
        let import = Import::read_file(file, symfs, options.main_event)?;
        let command = import.data.features.command.clone();
        let mut recording = import.finish();
        recording.metadata.command = format_command(&recording, &command, options.policy);
        Ok(recording)
    };
    convert().with_context(|| format!("cannot import {}", path.display()))
}

/// A data file whose records have been read, but whose binaries have not been resolved.
pub struct Import {
    data: DataFile,
    assignment: RoleAssignment,
    pass: ReadPass,
}

/// The result of one pass over the records.
struct ReadPass {
    collector: Collector,
    /// The sum of each event's periods, or `None` for one without samples.
    totals: Vec<Option<u64>>,
    has_stack_dumps: bool,
}

impl Import {
    pub fn read(path: &Path, symfs: &Path) -> Result<Import> {
        let read = || Import::read_file(File::open(path)?, Some(symfs), None);
        read().with_context(|| format!("cannot import {}", path.display()))
    }

    fn read_file(file: File, symfs: Option<&Path>, main_event: Option<&str>) -> Result<Import> {
        let write_time = file.metadata()?.modified()?;
        let data = DataFile::open(file)?;
        let run_pass = |assignment: &RoleAssignment| {
            let mut collector = Collector::new(FileLocation::Stored { symfs: symfs.map(Into::into) });
            collector.set_unit(assignment.unit);
            collector.enable_unwinding(data.isa());
            collector.set_write_time(write_time);
            ReadPass::from_records(&data, assignment, collector)
        };
        // Which events have samples is known only after a pass. Usually all do, and one pass is enough.
        let events: Vec<_> = data.events.iter().map(EventIdentity::from_event).collect();
        let initial_assignment = assign_roles(&events, &data.features.cpu_id, main_event, |_| true);
        let first = run_pass(&initial_assignment)?;
        let assignment =
            assign_roles(&events, &data.features.cpu_id, main_event, |event| first.totals[event].is_some());
        assignment.validate_main_event(&events, main_event)?;
        let is_role_unchanged = |(event, total): (usize, &Option<u64>)| {
            total.is_none() || assignment.roles[event] == initial_assignment.roles[event]
        };
        let is_done =
            assignment.unit == initial_assignment.unit && first.totals.iter().enumerate().all(is_role_unchanged);
        let pass = if is_done { first } else { run_pass(&assignment)? };
        Ok(Import { data, assignment, pass })
    }

    /// The paths and build ids of the files that `finish` will look for, hottest first.
    pub fn list_sampled_files(&self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        self.pass.collector.list_sampled_files()
    }

    /// Whether `read` unwound stack bytes, for which it needs the binaries.
    pub fn has_stack_dumps(&self) -> bool {
        self.pass.has_stack_dumps
    }

    pub fn finish(self) -> Recording {
        let Import {
            data: DataFile { events, features, .. },
            assignment,
            pass: ReadPass { mut collector, totals, .. },
        } = self;
        for table in features.symbols {
            let symbols =
                EmbeddedSymbols { symbols: table.entries, text_addr: table.text_addr, text_offset: table.text_offset };
            collector.add_symbols(&table.path, symbols);
        }
        let mut recording = collector.finish(BTreeMap::new(), None);

        let events: Vec<_> = events.iter().map(EventIdentity::from_event).collect();
        let main_events = (0..events.len()).filter(|&event| assignment.roles[event] == Some(EventRole::Main));
        let is_hybrid = events.iter().filter_map(find_core_type).any(|core| core != "cpu");
        let cores =
            main_events.filter_map(|event| find_core_type(&events[event]).zip(totals[event]).filter(|_| is_hybrid));
        recording.caveats.extend(assignment.build_caveat(&events, |event| totals[event].is_some()));
        let meta = &mut recording.metadata;
        meta.core_type_counts = cores.collect();
        (meta.unit, meta.events, meta.cpu) = (assignment.unit, assignment.measures, features.cpu_model);
        meta.core_parameters = Some(CoreParameters::from_cpu_id(&features.cpu_id));
        meta.sampler = Some(if features.is_simpleperf { "simpleperf" } else { "perf" }.into());
        recording
    }
}

impl ReadPass {
    fn from_records(data: &DataFile, assignment: &RoleAssignment, mut collector: Collector) -> Result<ReadPass> {
        data.features.build_ids.iter().for_each(|(path, id)| collector.add_build_id(path, id));
        let (mut totals, mut sum, mut has_stack_dumps) = (vec![None; data.events.len()], 0u64, false);
        data.read_records(|item| {
            match item {
                Item::Sample(event, mut sample) => {
                    has_stack_dumps |= !sample.stack.is_empty();
                    if data.features.is_simpleperf {
                        convert_to_return_addresses(&mut sample.call_chain, data.isa());
                    }
                    sum = sum
                        .checked_add(sample.period)
                        .context("it is corrupt: the sum of its periods exceeds 64 bits")?;
                    *totals[event].get_or_insert(0) += sample.period;
                    if let Some(role) = assignment.roles[event] {
                        collector.add_sample(role, sample);
                    }
                }
                Item::Record(record) => collector.add_record(record, |_| None),
                Item::BuildId(path, id) => collector.add_build_id(&path, &id),
            }
            Ok(())
        })?;
        Ok(ReadPass { collector, totals, has_stack_dumps })
    }
}

/// simpleperf stores each caller as an address inside its call instruction.
fn convert_to_return_addresses(call_chain: &mut [u64], isa: Option<Isa>) {
    let instruction_mask = if isa == Some(Isa::Aarch64) { 3 } else { 0 };
    call_chain.iter_mut().skip(1).for_each(|address| *address = (*address | instruction_mask).wrapping_add(1));
}

/// Reads the bytes that identify a file's format.
fn read_prefix(input: &mut dyn Read) -> Result<Vec<u8>> {
    let mut prefix = Vec::new();
    input.take(8).read_to_end(&mut prefix)?;
    Ok(prefix)
}

/// Opens `path`, copying a pipe to a temporary file because the records may be read twice.
fn open_seekable(path: &Path) -> Result<File> {
    let spool = |pipe: &mut dyn Read| {
        let mut copy = tempfile::tempfile()?;
        // Input of an unknown format is not read further, because it may be unbounded.
        let prefix = read_prefix(pipe)?;
        let remaining_limit = match &prefix[..] {
            b"PERFILE2" => u64::MAX,
            prefix if wperf::is_json_prefix(prefix) => wperf::MAX_FILE_BYTES,
            _ => 0,
        };
        std::io::copy(&mut prefix.chain(pipe.take(remaining_limit)), &mut copy)?;
        copy.rewind()?;
        Ok(copy)
    };
    if path == "-" {
        return spool(&mut std::io::stdin());
    }
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a directory; pass a data file, recorded without perf's --threads and --kcore");
    if metadata.is_file() { Ok(file) } else { spool(&mut file) }
}

/// Formats the recorder's `command`. If it is redacted, it starts at the first argument that names a sampled program.
fn format_command(recording: &Recording, command: &[String], policy: ArgumentPolicy) -> Option<String> {
    let is_sampled =
        |argument: &String| recording.libraries.iter().any(|library| library.file_name() == file_name(argument));
    let start = command.iter().skip(1).position(is_sampled).filter(|_| policy == ArgumentPolicy::FilesOnly);
    let arguments = command[start.map_or(0, |index| index + 1)..].iter().map(OsString::from);
    policy
        .format_command(&[], &arguments.collect::<Vec<_>>())
        .filter(|_| command.iter().any(|argument| !argument.is_empty()))
}
