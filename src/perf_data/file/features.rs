//! The feature sections of a data file: the machine, the command and the mapped files.

use std::collections::BTreeMap;

use linux_perf_data::prost::Message;
use linux_perf_data::{Feature, SimpleperfFileRecord, SimpleperfTypeSpecificInfo, simpleperf_dso_type};

use super::super::fields::FieldReader;
use super::Event;
use crate::isa::Isa;
use crate::text::escape_unprintable;

/// The bytes of each feature, by its number.
pub type Sections = BTreeMap<u32, Vec<u8>>;

pub const USED_FEATURES: [Feature; 9] = [
    Feature::BUILD_ID,
    Feature::ARCH,
    Feature::CPUDESC,
    Feature::CPUID,
    Feature::CMDLINE,
    Feature::EVENT_DESC,
    Feature::SIMPLEPERF_META_INFO,
    Feature::SIMPLEPERF_FILE,
    Feature::SIMPLEPERF_FILE2,
];

const BUILD_ID_HAS_SIZE: u16 = 1 << 15;

#[derive(Debug, Default)]
pub struct Features {
    pub is_simpleperf: bool,
    /// The CPU's model name.
    pub cpu_model: Option<String>,
    /// The CPU ID, or the architecture if there is none.
    pub cpu_id: String,
    /// The recorder's own command line.
    pub command: Vec<String>,
    /// Paths and their build ids.
    pub build_ids: Vec<(Vec<u8>, Vec<u8>)>,
    pub symbols: Vec<Symbols>,
}

/// The symbols that simpleperf keeps for a file.
#[derive(Debug)]
pub struct Symbols {
    pub path: Vec<u8>,
    /// The address, length and name of each symbol.
    pub entries: Vec<(u64, u64, Vec<u8>)>,
    /// The address of the file's code, and its offset in the file.
    pub text_addr: u64,
    pub text_offset: Option<u64>,
}

/// Parses `sections`, and sets the names and instruction set of `events`. `None` if a section is corrupt.
pub fn parse_features(sections: &Sections, events: &mut [Event]) -> Option<Features> {
    let section =
        |feature: Feature| sections.get(&feature.0).map(|bytes| FieldReader(bytes)).filter(|bytes| !bytes.0.is_empty());
    let string = |feature| section(feature).as_mut().and_then(read_string).filter(|text| !text.is_empty());
    let arch = string(Feature::ARCH).unwrap_or_default();
    let isa = [("x86_64", Isa::X86_64), ("aarch64", Isa::Aarch64), ("arm64", Isa::Aarch64)];
    let isa = isa.iter().find(|(name, _)| *name == arch).map(|&(_, isa)| isa);
    events.iter_mut().for_each(|event| event.layout.isa = isa);
    section(Feature::EVENT_DESC).map_or(Some(()), |fields| assign_names_from_descriptions(fields, events))?;
    section(Feature::SIMPLEPERF_META_INFO).inspect(|&fields| assign_names_from_meta_info(fields, events));

    let command = parse_list(
        section(Feature::CMDLINE).and_then(|mut fields| fields.read_u32().map(|_count| fields)),
        |fields| {
            // perf pads a pipe's records with zeros.
            if fields.0.len() < 8 {
                fields.read_bytes(fields.0.len() as u64).map(|_| String::new())
            } else {
                read_string(fields)
            }
        },
    )?;
    let builds = parse_list(section(Feature::BUILD_ID), |fields| {
        let (_kind, misc, size) = (fields.read_u32()?, fields.read_u16()?, fields.read_u16()?);
        parse_build_id(misc, FieldReader(fields.read_bytes(size.checked_sub(8)?.into())?))
    })?;
    let mut symbols =
        parse_list(section(Feature::SIMPLEPERF_FILE), |fields| parse_file_symbols(fields.read_length_prefixed()?))?;
    let file2_symbols = parse_list(section(Feature::SIMPLEPERF_FILE2), |fields| {
        fields.read_length_prefixed().map(parse_file2_symbols)
    })?;
    symbols.extend(file2_symbols.into_iter().flatten());
    let is_simpleperf = sections.keys().any(|&feature| feature >= Feature::SIMPLEPERF_FILE.0)
        || command.first().is_some_and(|program| program.contains("simpleperf"));
    let cpu_id = string(Feature::CPUID).unwrap_or(arch);
    Some(Features { is_simpleperf, cpu_model: string(Feature::CPUDESC), cpu_id, command, build_ids: builds, symbols })
}

/// Parses all items of `section`. A missing section has none.
fn parse_list<'a, T>(
    section: Option<FieldReader<'a>>,
    parse_item: impl Fn(&mut FieldReader<'a>) -> Option<T>,
) -> Option<Vec<T>> {
    let mut fields = section.unwrap_or(FieldReader(&[]));
    std::iter::from_fn(|| (!fields.0.is_empty()).then(|| parse_item(&mut fields))).collect()
}

fn read_string(fields: &mut FieldReader) -> Option<String> {
    Some(escape_unprintable(fields.read_length_prefixed()?.as_string()).into())
}

fn assign_names_from_descriptions(mut fields: FieldReader, events: &mut [Event]) -> Option<()> {
    let (count, attr_size) = (fields.read_u32()?, fields.read_u32()?);
    for index in 0..count as usize {
        fields.read_bytes(attr_size.into())?;
        let (ids, name) = (fields.read_u32()?, read_string(&mut fields)?);
        fields.read_words(ids.into())?;
        events.get_mut(index)?.name = name;
    }
    Some(())
}

/// The section alternates keys and values. `event_type_info` has a line `name,type,config` for each event.
fn assign_names_from_meta_info(fields: FieldReader, events: &mut [Event]) {
    let mut strings = fields.0.split(|&byte| byte == 0).skip_while(|key| *key != b"event_type_info");
    for (event, line) in events.iter_mut().zip(strings.nth(1).unwrap_or_default().split(|&byte| byte == b'\n')) {
        event.name = escape_unprintable(line.rsplitn(3, |&byte| byte == b',').last().unwrap_or_default()).into();
    }
}

/// Parses the path and ID in the `body` of a build-ID record.
pub fn parse_build_id(misc: u16, mut body: FieldReader) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_pid, id) = (body.read_u32()?, body.read_bytes(24)?);
    let size = if misc & BUILD_ID_HAS_SIZE != 0 { id[20].min(20) } else { 20 };
    Some((body.as_string().into(), id[..size.into()].into()))
}

fn parse_file_symbols(mut fields: FieldReader) -> Option<Symbols> {
    let (path, kind, text_addr, count) =
        (fields.read_c_string()?, fields.read_u32()?, fields.read_u64()?, fields.read_u32()?);
    let entries =
        (0..count).map(|_| Some((fields.read_u64()?, fields.read_u32()?.into(), fields.read_c_string()?.into())));
    let entries = entries.collect::<Option<_>>()?;
    let text_offset =
        fields.read_u64().filter(|&offset| kind == simpleperf_dso_type::DSO_ELF_FILE && offset != u64::MAX);
    Some(Symbols { path: path.into(), entries, text_addr, text_offset })
}

/// `None` if a name is not UTF-8, which protobuf rejects. The samples remain usable without the symbols.
fn parse_file2_symbols(fields: FieldReader) -> Option<Symbols> {
    let file = SimpleperfFileRecord::decode(fields.0).ok()?;
    let text_offset = match file.type_specific_msg {
        Some(SimpleperfTypeSpecificInfo::ElfFile(elf)) => {
            Some(elf.file_offset_of_min_vaddr).filter(|&offset| offset != u64::MAX)
        }
        _ => None,
    };
    let entries = file.symbol.into_iter().map(|symbol| (symbol.vaddr, symbol.len.into(), symbol.name.into())).collect();
    Some(Symbols { path: file.path.into(), entries, text_addr: file.min_vaddr, text_offset })
}
