//! A gzip-compressed pprof profile, of CPU cost with the labels `cause` and `kind`, or of allocations.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::pprof_schema::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use crate::recording::{Caveat, HeapMeasure, Recording, StackId, Unit};
use crate::report::{FunctionId, HeapEntry, HeapReport, Report, SiteId, StackCost, StackLeaf, StackProfile};

/// The type and unit of each of `HeapMeasure::ALL`, with the names of Go's heap profiles where those exist.
const HEAP_SAMPLE_TYPES: [[&str; 2]; 4] =
    [["alloc_objects", "count"], ["alloc_space", "bytes"], ["peak_space", "bytes"], ["inuse_space", "bytes"]];

/// Interns everything that the samples refer to.
struct TableBuilder<'p> {
    recording: &'p Recording,
    stacks: &'p StackProfile<'p>,
    tables: Profile,
    string_indexes: FxHashMap<&'p str, i64>,
    mapping_ids: FxHashMap<&'p str, u64>,
    function_ids: FxHashMap<(FunctionId, &'p str), u64>,
    /// Index 0 is the root of truncated stacks, and the sites follow. The ID is 0 until the location is used.
    location_ids: Vec<u64>,
}

pub fn write_pprof<'p>(out: &mut dyn Write, report: &'p Report<'p>) -> io::Result<()> {
    let mut builder = TableBuilder::new(report.profile.recording, &report.stacks);
    let sample_type = match report.unit() {
        Unit::Ns => ["cpu", "nanoseconds"],
        Unit::Cycles => ["cycles", "count"],
        Unit::Events => ["events", "count"],
    };
    let duration_nanos = (report.run.wall_s.unwrap_or(0.0) * 1e9) as i64;
    let header = Profile { duration_nanos, ..builder.build_header(&[sample_type], &report.caveats) };
    let mut previous_leaf = None;
    builder.write_profile(out, header, &report.stacks.costs, |builder, cost: &StackCost, sample| {
        let leaf = report.stacks.get_leaf(cost);
        sample.location_id.push(builder.intern_location(Some(leaf.site)));
        builder.intern_stack(cost.callers, &mut sample.location_id);
        sample.value.push(cost.count.try_into().unwrap_or(i64::MAX));
        if previous_leaf.replace(cost.leaf) != Some(cost.leaf) {
            sample.label = builder.build_labels(leaf);
        }
    })
}

/// Writes every measure, with `default_measure` as the one that pprof shows first.
pub fn write_heap_pprof<'p>(
    out: &mut dyn Write,
    report: &'p HeapReport<'p>,
    default_measure: HeapMeasure,
    caveats: &'p [Caveat],
) -> io::Result<()> {
    let mut builder = TableBuilder::new(report.recording, &report.stacks);
    let mut header = builder.build_header(&HEAP_SAMPLE_TYPES, caveats);
    header.default_sample_type = header.sample_type[default_measure as usize].r#type;
    builder.write_profile(out, header, &report.entries, |builder, entry: &HeapEntry, sample| {
        builder.intern_stack(entry.stack, &mut sample.location_id);
        sample.value.extend(HeapMeasure::ALL.map(|measure| entry.counts.get(measure).try_into().unwrap_or(i64::MAX)));
    })
}

impl<'p> TableBuilder<'p> {
    fn new(recording: &'p Recording, stacks: &'p StackProfile<'p>) -> TableBuilder<'p> {
        let mut builder = TableBuilder {
            recording,
            stacks,
            tables: Profile::default(),
            string_indexes: FxHashMap::default(),
            mapping_ids: FxHashMap::default(),
            function_ids: FxHashMap::default(),
            location_ids: Vec::new(),
        };
        builder.intern_string("");
        builder
    }

    /// Each of `sample_types` is a name and a unit.
    fn build_header(&mut self, sample_types: &[[&'p str; 2]], caveats: &'p [Caveat]) -> Profile {
        let build_type = |&[name, unit]: &[&'p str; 2]| ValueType {
            r#type: self.intern_string(name),
            unit: self.intern_string(unit),
        };
        Profile {
            sample_type: sample_types.iter().map(build_type).collect(),
            comment: caveats.iter().map(|caveat| self.intern_string(&caveat.message)).collect(),
            ..Profile::default()
        }
    }

    /// `fill_sample` gets a sample with no locations and no values, and with the labels of the previous one.
    fn write_profile<T>(
        mut self,
        out: &mut dyn Write,
        header: Profile,
        items: &[T],
        mut fill_sample: impl FnMut(&mut Self, &T, &mut Sample),
    ) -> io::Result<()> {
        // Concatenated messages merge, so only one sample is in memory at a time.
        let mut encoder = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::fast()));
        encoder.write_all(&header.encode_to_vec())?;
        let (mut message, mut bytes) = (Profile { sample: vec![Sample::default()], ..Profile::default() }, Vec::new());
        for item in items {
            let sample = &mut message.sample[0];
            sample.location_id.clear();
            sample.value.clear();
            fill_sample(&mut self, item, sample);
            bytes.clear();
            message.encode_raw(&mut bytes);
            encoder.write_all(&bytes)?;
        }
        encoder.write_all(&self.tables.encode_to_vec())?;
        encoder.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
    }

    /// Appends the locations of `stack` to `location_ids`, innermost first.
    fn intern_stack(&mut self, mut stack: StackId, location_ids: &mut Vec<u64>) {
        while let Some((parent, site)) = self.stacks.get_call(stack) {
            location_ids.push(self.intern_location(Some(site)));
            stack = parent;
        }
        location_ids.extend((stack == StackId::TRUNCATED).then(|| self.intern_location(None)));
    }

    fn build_labels(&mut self, leaf: &StackLeaf) -> Vec<Label> {
        let labels = [
            ("cause", leaf.cause().map(|cause| cause.name())),
            ("kind", leaf.row.map(|row| row.diagnosis.kind.name())),
        ];
        let build_label = |(key, value): (_, Option<_>)| {
            Some(Label { str: self.intern_string(value?), key: self.intern_string(key) })
        };
        labels.into_iter().filter_map(build_label).collect()
    }

    #[inline]
    fn intern_location(&mut self, site: Option<SiteId>) -> u64 {
        let index = site.map_or(0, |site| site.0 as usize + 1);
        if self.location_ids.get(index).is_none_or(|&id| id == 0) {
            self.location_ids.resize(self.location_ids.len().max(index + 1), 0);
            self.location_ids[index] = self.add_location(site);
        }
        self.location_ids[index]
    }

    fn add_location(&mut self, site: Option<SiteId>) -> u64 {
        let mut location = Location { id: self.tables.location.len() as u64 + 1, ..Location::default() };
        match site {
            Some(site) => {
                let frames = self.stacks.frames.get_frames(site);
                location.address = self.stacks.frames.get_address(site);
                location.mapping_id = self.intern_mapping(self.stacks.frames.get_function(frames[0].function).library);
                location.line =
                    frames.iter().rev().map(|frame| self.build_line(frame.function, frame.location)).collect();
            }
            None => location.line.push(self.build_line(FunctionId::TRUNCATED, None)),
        }
        self.tables.location.push(location);
        self.tables.location.len() as u64
    }

    fn build_line(&mut self, function: FunctionId, location: Option<(&'p str, u32)>) -> Line {
        let (file, line) = location.unwrap_or_default();
        let next_id = self.tables.function.len() as u64 + 1;
        let function_id = *self.function_ids.entry((function, file)).or_insert(next_id);
        if function_id == next_id {
            let [name, filename] =
                [self.stacks.frames.get_function(function).name, file].map(|text| self.intern_string(text));
            self.tables.function.push(Function { id: function_id, name, filename });
        }
        Line { function_id, line: line.into() }
    }

    fn intern_mapping(&mut self, path: &'p str) -> u64 {
        let next_id = self.tables.mapping.len() as u64 + 1;
        let id = *self.mapping_ids.entry(path).or_insert(next_id);
        if id == next_id {
            let library = self.recording.libraries.iter().find(|library| library.name == path);
            let build_id = library.and_then(|library| library.build_id.as_deref()).unwrap_or_default();
            let [filename, build_id] = [path, build_id].map(|text| self.intern_string(text));
            self.tables.mapping.push(Mapping { id, filename, build_id, has_functions: true });
        }
        id
    }

    fn intern_string(&mut self, text: &'p str) -> i64 {
        *self.string_indexes.entry(text).or_insert_with(|| {
            self.tables.string_table.push(text.into());
            self.tables.string_table.len() as i64 - 1
        })
    }
}
