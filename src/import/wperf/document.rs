//! The JSON that `wperf record` and `wperf sample` write. Unknown keys are ignored.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::text::format_size;

pub const MAX_FILE_BYTES: u64 = 256 << 20;
const FOREIGN_MESSAGE: &str = "it is JSON, but not the output of `wperf record --json` or `wperf sample --json`";

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Document {
    pub pe_file: String,
    /// The maximum number of functions that are listed for an event.
    pub sample_display_row: Option<usize>,
    pub samples_generated: u64,
    pub samples_dropped: u64,
    /// The runtime address of the executable's entry point, not of its image.
    pub base_address: u64,
    /// The executable's load address minus its preferred image base, modulo 2^64.
    pub runtime_delta: u64,
    pub modules: Vec<ModuleEntry>,
    pub modules_info: Vec<ModuleLayout>,
    pub events: Vec<EventEntry>,
    /// Whether the samples are from the Statistical Profiling Extension, and so have no skid.
    #[serde(skip)]
    pub is_precise: bool,
    /// The fields above are in this object, which SPE output nests twice.
    sampling: Option<Box<Document>>,
    counting: Option<IgnoredAny>,
    core: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "a module object")]
pub struct ModuleEntry {
    pub name: String,
    pub address: u64,
    pub path: String,
}

#[derive(Deserialize)]
#[serde(expecting = "a module object")]
pub struct ModuleLayout {
    pub module: String,
    pub sections: Vec<SectionEntry>,
}

#[derive(Deserialize)]
#[serde(expecting = "a section object")]
pub struct SectionEntry {
    pub offset: u64,
    pub virtual_size: u64,
}

#[derive(Deserialize)]
#[serde(expecting = "an event object")]
pub struct EventEntry {
    #[serde(rename = "type")]
    pub name: String,
    pub interval: u64,
    pub samples: Vec<SymbolEntry>,
    /// The ten hottest runtime addresses of each symbol.
    #[serde(default)]
    pub pcs: Vec<AddressEntry>,
    #[serde(default)]
    pub annotate: Vec<Annotation>,
}

#[derive(Deserialize)]
#[serde(expecting = "a sample object")]
pub struct SymbolEntry {
    /// `FUNCTION` in the executable, `FUNCTION:MODULE`, or `unknown`.
    pub symbol: String,
    pub count: u64,
    /// The percentage of all the event's samples, including those of unlisted functions.
    #[serde(default)]
    pub overhead: f64,
}

#[derive(Deserialize)]
#[serde(expecting = "an address object")]
pub struct AddressEntry {
    pub address: u64,
    pub count: u64,
}

#[derive(Deserialize)]
#[serde(expecting = "an annotation object")]
pub struct Annotation {
    pub function_name: String,
    pub source_code: Vec<LineEntry>,
}

#[derive(Deserialize)]
#[serde(expecting = "a source line object")]
pub struct LineEntry {
    pub filename: String,
    pub line_number: u32,
    /// The samples of the whole line, not of `instruction_address`.
    pub hits: u64,
    pub instruction_address: Option<RelativeAddress>,
    /// Only the contiguous part of the line that contains `instruction_address`.
    #[serde(default)]
    pub disassembled_line: Disassembly,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a disassembly object")]
pub struct Disassembly {
    pub disassemble: Vec<InstructionEntry>,
}

#[derive(Deserialize)]
#[serde(expecting = "an instruction object")]
pub struct InstructionEntry {
    pub address: RelativeAddress,
    pub instruction: String,
}

/// An offset from the image base, written as a hexadecimal string.
#[derive(Clone, Copy)]
pub struct RelativeAddress(pub u32);

impl<'de> Deserialize<'de> for RelativeAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RelativeAddress, D::Error> {
        let text = String::deserialize(deserializer)?;
        let address = u32::from_str_radix(text.trim_start_matches("0x"), 16);
        address.map(RelativeAddress).map_err(|_| D::Error::custom(format!("{text:?} is not a 32-bit hex address")))
    }
}

/// Whether a file that starts with `prefix` can be JSON.
pub fn is_json_prefix(prefix: &[u8]) -> bool {
    let (text, ..) = encoding_rs::UTF_8.decode(prefix);
    !text.is_empty() && text.trim_start().chars().next().is_none_or(|first| matches!(first, '{' | '['))
}

impl Document {
    pub fn read(file: impl Read) -> Result<Document> {
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it exceeds the JSON limit of {}", format_size(MAX_FILE_BYTES));
        // A byte-order mark selects UTF-16, as PowerShell's `>` writes. WindowsPerf leaves raw tabs in strings.
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace('\t', " ");
        ensure!(!text.trim_start().starts_with('['), FOREIGN_MESSAGE);
        let root: Document = serde_json::from_str(&text).map_err(|error| describe_error(&error))?;
        ensure!(
            root.sampling.is_some() || root.core.is_none(),
            "it is the output of `wperf stat`, which has no samples; run `wperf record --json`"
        );
        let mut document = *root.sampling.context(FOREIGN_MESSAGE)?;
        let document = document.sampling.take().map_or(document, |inner| *inner);
        ensure!(!document.pe_file.is_empty(), FOREIGN_MESSAGE);
        ensure!(
            !document.events.is_empty() || document.samples_generated <= document.samples_dropped,
            "it has no `events` list, as in the output of early WindowsPerf versions; record with 3.3 or later"
        );
        Ok(Document { is_precise: root.counting.is_some(), ..document })
    }
}

fn describe_error(error: &serde_json::Error) -> anyhow::Error {
    match error.classify() {
        serde_json::error::Category::Eof => anyhow!("it is truncated: the JSON ends early, at line {}", error.line()),
        serde_json::error::Category::Data => anyhow!("{FOREIGN_MESSAGE}: {error}"),
        _ => anyhow!("it is not valid JSON: {error}"),
    }
}
