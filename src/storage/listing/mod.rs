//! objdump.txt: the disassembly, in the format of llvm-objdump or GNU objdump.

mod line;
mod scan;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use self::scan::{AddressFilter, Section, scan_listing};
use super::chunked_reader::ChunkedReader;
use super::table::{HEX_DIGITS, append_integer, quote_field, quote_if_needed};
use crate::isa::{Instruction, Isa};
use crate::recording::{
    Caveat, CodeAddress, EventRole, Function, Library, Recording, SampleCounts, file_name, sort_and_merge_functions,
    sum_counts,
};
use crate::text::escape_unprintable;

pub const FILE_NAME: &str = "objdump.txt";

fn read_sections(directory: &Path, filter: AddressFilter) -> Result<Vec<Section>> {
    let path = directory.join(FILE_NAME);
    let reader = ChunkedReader::open(&path)?.with_context(|| format!("{} is missing", path.display()))?;
    let mut sections = scan_listing(&reader, filter)?;
    sections.retain(|section| !section.functions.is_empty());
    Ok(sections)
}

/// Adds to `libraries` all functions of a listing that corewait wrote, matching sections by library name.
pub fn read_all_functions(directory: &Path, mut libraries: Vec<Library>) -> Result<Vec<Library>> {
    let mut by_name: FxHashMap<String, &mut Library> =
        libraries.iter_mut().map(|library| (library.name.clone(), library)).collect();
    for section in read_sections(directory, &Some)? {
        let library = section.path.and_then(|path| by_name.get_mut(&path));
        let library = library
            .with_context(|| format!("{} has code of an unlisted library", directory.join(FILE_NAME).display()))?;
        library.functions.extend(finalize_functions(section.functions, library.isa));
    }
    libraries.iter_mut().for_each(|library| sort_and_merge_functions(&mut library.functions));
    Ok(libraries)
}

/// Adds the sampled functions to the libraries of `recording`, from a listing that may not name its library.
pub fn read_sampled_functions(directory: &Path, recording: &mut Recording) -> Result<()> {
    let Recording { samples, libraries, metadata: meta, caveats, .. } = recording;
    let sampled: Vec<_> = samples.chunk_by(|a, b| a.0.library == b.0.library).collect();
    let filter =
        |from: u64| sampled.iter().filter_map(|library_samples| find_next_sampled_address(library_samples, from)).min();
    for section in read_sections(directory, &filter)? {
        let isa = section.isa.unwrap_or_else(|| detect_isa(&section.functions));
        validate_syntax(&section.functions).with_context(|| directory.join(FILE_NAME).display().to_string())?;
        let mut functions = finalize_functions(section.functions, Some(isa));
        let names = [section.path.as_ref(), meta.extra_entries.get("binary")];
        let Some(library_samples) = find_library_samples(&functions, names, libraries, &sampled) else { continue };
        functions.retain(|function| {
            find_next_sampled_address(library_samples, function.start).is_some_and(|address| address < function.end)
        });
        let library = &mut libraries[library_samples[0].0.library as usize];
        library.isa = Some(isa);
        library.functions.append(&mut functions);
    }
    libraries.iter_mut().for_each(|library| sort_and_merge_functions(&mut library.functions));
    caveats.extend(sampled.iter().filter_map(|library_samples| {
        build_unlisted_caveat(&libraries[library_samples[0].0.library as usize], library_samples)
    }));
    if !sampled.is_empty() && libraries.iter().all(|library| library.functions.is_empty()) {
        caveats.push(Caveat::new(
            "unlisted",
            format!("{FILE_NAME} has none of the sampled code; is it of another build?"),
        ));
    }
    Ok(())
}

/// The first address in `samples`, which are of one library, at or after `from`.
fn find_next_sampled_address(samples: &[(CodeAddress, SampleCounts)], from: u64) -> Option<u64> {
    Some(samples.get(samples.partition_point(|(code_address, _)| code_address.address < from))?.0.address)
}

/// The end address of the last listed instruction of `function`.
pub fn compute_listed_end(function: &Function, isa: Option<Isa>) -> Option<u64> {
    let last = function.instructions.last()?;
    let min_length = if isa == Some(Isa::Aarch64) { 4 } else { 1 };
    Some(last.address.saturating_add(last.bytes.len().max(min_length) as u64))
}

fn finalize_functions(mut functions: Vec<Function>, isa: Option<Isa>) -> Vec<Function> {
    functions.retain_mut(|function| compute_listed_end(function, isa).inspect(|&end| function.end = end).is_some());
    sort_and_merge_functions(&mut functions);
    functions
}

/// The samples of the library that contains `functions`: one that matches `names`, or else the one whose sampled
/// addresses best match the instruction addresses.
fn find_library_samples<'s>(
    functions: &[Function],
    names: [Option<&String>; 2],
    libraries: &[Library],
    sampled: &[&'s [(CodeAddress, SampleCounts)]],
) -> Option<&'s [(CodeAddress, SampleCounts)]> {
    if let [only] = sampled {
        return (names[0].is_none()
            || libraries[0].functions.is_empty()
            || score_name_match(&libraries[0], names[0]) > 0)
            .then_some(only);
    }
    let is_listed = |address: u64| {
        let function = functions[..functions.partition_point(|function| function.start <= address)].last();
        function.is_some_and(|function| {
            function.instructions.binary_search_by_key(&address, |instruction| instruction.address).is_ok()
        })
    };
    let rank = |library_samples: &[(CodeAddress, SampleCounts)]| {
        let hits = library_samples.iter().filter(|(code_address, _)| is_listed(code_address.address)).count() as i64;
        let name_scores = names.map(|name| score_name_match(&libraries[library_samples[0].0.library as usize], name));
        let misses = library_samples.len() as i64 - hits;
        (hits > 0).then(|| {
            (name_scores[0], hits > misses, name_scores[1], hits - misses, sum_counts(library_samples)[EventRole::Main])
        })
    };
    sampled
        .iter()
        .filter_map(|&library_samples| Some((rank(library_samples)?, library_samples)))
        .max_by_key(|&(rank, _)| rank)
        .map(|(_, library_samples)| library_samples)
}

/// 2 if `path` equals the library's path, 1 if only the file names are equal, otherwise 0.
fn score_name_match(library: &Library, path: Option<&String>) -> u8 {
    path.map_or(0, |path| u8::from(*path == library.name) + u8::from(file_name(path) == library.file_name()))
}

fn build_unlisted_caveat(library: &Library, samples: &[(CodeAddress, SampleCounts)]) -> Option<Caveat> {
    let outside =
        samples.iter().filter(|(code_address, _)| library.find_function_index(code_address.address).is_none());
    let outside: u64 = outside.map(|(_, counts)| counts[EventRole::Main]).sum();
    let percent = 100.0 * outside as f64 / sum_counts(samples)[EventRole::Main].max(1) as f64;
    let message = format!("{percent:.0}% of the samples in {} lie outside the functions of {FILE_NAME}", library.name);
    (!library.functions.is_empty() && percent >= 1.0).then(|| Caveat::new("unlisted", message))
}

/// The text of the first 1000 instructions, which is enough to detect the syntax of a listing.
fn iter_leading_texts(functions: &[Function]) -> impl Iterator<Item = &str> {
    functions.iter().flat_map(|function| &function.instructions).take(1000).map(|instruction| &*instruction.text)
}

/// Uses the assembly text, because a listing may have no bytes and no header.
fn detect_isa(functions: &[Function]) -> Isa {
    let (arm, x86): (Vec<_>, Vec<_>) =
        iter_leading_texts(functions).filter_map(Isa::detect_from_text).partition(|&isa| isa == Isa::Aarch64);
    if arm.len() > x86.len() { Isa::Aarch64 } else { Isa::X86_64 }
}

/// Rejects unsupported syntax. The AT&T operand order would turn loads into stores.
fn validate_syntax(functions: &[Function]) -> Result<()> {
    let contains_any = |patterns: &[&str]| {
        let mut operands = iter_leading_texts(functions).filter_map(|text| text.split('<').next());
        operands.any(|text| patterns.iter().any(|pattern| text.contains(pattern)))
    };
    let help = "list the code again with `objdump -d -M intel`";
    ensure!(!contains_any(&["%r", "%e", "%xmm", "%ymm"]), "the listing is in AT&T syntax; {help}");
    ensure!(!contains_any(&["\\x1b["]), "the listing contains terminal colour codes; {help}");
    Ok(())
}

pub fn serialize_listing(recording: &Recording) -> Vec<u8> {
    // Unused capacity is free, whereas reallocation would copy megabytes.
    let functions = recording.libraries.iter().flat_map(|library| &library.functions);
    let mut text =
        Vec::with_capacity(functions.map(|function| function.name.len() + 80 * function.instructions.len()).sum());
    for library in &recording.libraries {
        let mut listed = library.functions.iter().filter(|function| !function.instructions.is_empty()).peekable();
        if listed.peek().is_some() {
            let format = if library.isa == Some(Isa::Aarch64) { "elf64-littleaarch64" } else { "elf64-x86-64" };
            // An unquoted name such as `cafe: x` would parse as an address and an instruction.
            let name = if library.name.contains(':') {
                quote_field(&library.name).into()
            } else {
                quote_if_needed(&library.name)
            };
            _ = writeln!(text, "\n{name}:\tfile format {format}");
        }
        for function in listed {
            _ = writeln!(text, "\n{:016x} <{}>:", function.start, escape_unprintable(function.name.as_bytes()));
            function.instructions.iter().for_each(|instruction| write_instruction(&mut text, instruction, library.isa));
        }
    }
    text
}

fn write_instruction(text: &mut Vec<u8>, instruction: &Instruction, isa: Option<Isa>) {
    let hex = |byte: &u8| [byte >> 4, byte & 15].map(|digit| HEX_DIGITS[usize::from(digit)]);
    append_integer::<16>(text, instruction.address, 8);
    text.extend(b": ");
    if isa == Some(Isa::Aarch64) && instruction.bytes.len() == 4 {
        text.extend(instruction.bytes.iter().rev().flat_map(hex));
    } else {
        instruction.bytes.iter().map(hex).for_each(|[high, low]| text.extend([high, low, b' ']));
    }
    text.push(b'\t');
    let start = text.len();
    text.extend(instruction.text.as_bytes());
    if let Some(separator) = text[start..].iter_mut().find(|byte| **byte == b' ') {
        *separator = b'\t';
    }
    text.push(b'\n');
}
