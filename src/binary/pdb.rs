//! Function names, source lines and inlined frames from the PDB of a PE image.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{MutexGuard, Once};

use anyhow::{Context as _, Result, anyhow, ensure};
use pdb_addr2line::pdb::PDB;
use pdb_addr2line::{Context, ContextPdbData, TypeFormatterFlags};
use rustc_hash::FxHashMap;

use super::pe::{demangle_msvc_symbol, encode_pdb_id, read_pdb_reference};
use super::windows_paths::{find_by_suffix, normalize_windows_path, to_local_path};
use super::{Binary, Elf, ExternalSymbol, encode_hex, names};
use crate::os::file::open_regular_file;
use crate::recording::{Frame, Library, file_name};

const INVALID_MESSAGE: &str = "not a valid PDB";

pub struct Pdb(ContextPdbData<'static, 'static, File>);

impl Binary {
    /// The PDB of a PE image, or the reason why it has none.
    pub fn lock_pdb(&self) -> Result<MutexGuard<'_, Pdb>> {
        let find = || Pdb::find(&self.elf, &self.roots).map(Into::into).map_err(|error| format!("{error:#}"));
        let pdb = self.pdb.get_or_init(find).as_ref().map_err(|message| anyhow!("{message}"))?;
        Ok(pdb.lock().expect("mutex poisoned by an earlier panic"))
    }
}

impl Pdb {
    /// Opens the PDB whose GUID and age match `image`: beside it, under `roots`, or at its recorded path. The error says
    /// why the first candidate was rejected.
    fn find(image: &Elf, roots: &[PathBuf]) -> Result<Pdb> {
        let reference = image.parse_pe_file().and_then(|file| read_pdb_reference(&file));
        let (id, path) = reference.context("it was linked without /DEBUG, so it has no PDB")?;
        let path = normalize_windows_path(&path);
        let name = file_name(&path);
        let store_path = format!("{name}/{}/{name}", format_store_key(&id));
        let directories = image.bytes.path().and_then(Path::parent).into_iter().chain(roots.iter().map(|root| &**root));
        let candidates =
            directories.flat_map(|root| [&path, &store_path].into_iter().flat_map(|path| find_by_suffix(root, path)));
        let mut first_error = None;
        for candidate in candidates.chain(to_local_path(&path)) {
            let Some((file, _)) = open_regular_file(&candidate) else { continue };
            match catch_parser_panic(|| Pdb::open(file, &id)).unwrap_or_else(|| Err(anyhow!(INVALID_MESSAGE))) {
                Ok(pdb) => return Ok(pdb),
                Err(error) => _ = first_error.get_or_insert(error.context(candidate.display().to_string())),
            }
        }
        Err(first_error.unwrap_or_else(|| anyhow!("{name} was not found")))
    }

    fn open(file: File, expected_id: &[u8]) -> Result<Pdb> {
        let mut pdb = PDB::open(file).context(INVALID_MESSAGE)?;
        let header = pdb.pdb_information().context(INVALID_MESSAGE)?;
        // Source indexing raises the header's age after linking, but not that of the debug information.
        let age = pdb.debug_information().context(INVALID_MESSAGE)?.age().unwrap_or(header.age);
        let id = encode_pdb_id(header.guid.as_bytes(), age);
        let [actual, expected] = [&id, expected_id].map(format_store_key);
        ensure!(id == expected_id, "the PDB is of another build: its GUID and age are {actual}, not {expected}");
        let pdb = Pdb(ContextPdbData::try_from_pdb(pdb).context(INVALID_MESSAGE)?);
        pdb.create_context().context(INVALID_MESSAGE)?;
        Ok(pdb)
    }

    fn create_context(&self) -> Result<Context<'_, 'static>> {
        Ok(self
            .0
            .make_context_with_formatter_flags(TypeFormatterFlags::default() | TypeFormatterFlags::NO_ARGUMENTS)?)
    }

    pub fn list_symbols(&self) -> Vec<ExternalSymbol> {
        let Ok(context) = self.create_context() else { return Vec::new() };
        let mut functions = context.functions().peekable();
        let read_symbol = || {
            let function = functions.next()?;
            // A public symbol has no size, and its estimated end can lie beyond a static function.
            let end = function.end_rva.into_iter().chain(functions.peek().map(|next| next.start_rva)).min();
            let size = end.map_or(0, |end| end.saturating_sub(function.start_rva));
            let name = demangle_msvc_symbol(&function.name.unwrap_or_default());
            Some((function.start_rva.into(), size.into(), name.into()))
        };
        catch_parser_panic(|| std::iter::from_fn(read_symbol).collect()).unwrap_or_default()
    }

    /// Sets the frames of the instructions and call sites of `library`.
    pub fn annotate_frames(&self, library: &mut Library) {
        let Ok(context) = self.create_context() else { return };
        let mut table = FrameTable { context, frames: Vec::new(), indexes: FxHashMap::default() };
        for function in &mut library.functions {
            for instruction in &mut function.instructions {
                instruction.frame = table.find_frame(&function.name, instruction.address);
            }
        }
        library.call_sites.iter_mut().for_each(|site| site.frame = table.find_frame(&site.function, site.address));
        library.frames = table.frames;
    }
}

/// The `pdb2` crate panics on some corrupt files. `None` if `parse` does, which prints no panic message.
fn catch_parser_panic<T>(parse: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_PARSING: Cell<bool> = const { Cell::new(false) });
    static HOOK_INSTALLATION: Once = Once::new();
    HOOK_INSTALLATION.call_once(|| {
        let print_panic = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_PARSING.get() {
                print_panic(info)
            }
        }));
    });
    let was_parsing = IS_PARSING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parse));
    IS_PARSING.set(was_parsing);
    result.ok()
}

/// Formats a PDB's `id` as a symbol store names its directory: the GUID, then the age without leading zeros.
fn format_store_key(id: &[u8]) -> String {
    let (guid, age) = id.split_at(16);
    (encode_hex(guid) + encode_hex(age).trim_start_matches('0')).to_uppercase()
}

struct FrameTable<'p> {
    context: Context<'p, 'static>,
    frames: Vec<Frame>,
    indexes: FxHashMap<Frame, u32>,
}

impl FrameTable<'_> {
    /// The innermost frame at `address` in the function `name`.
    fn find_frame(&mut self, name: &str, address: u64) -> Option<u32> {
        let address = address.try_into().ok()?;
        let chain = catch_parser_panic(|| self.context.find_frames(address))?.ok()??.frames;
        chain.iter().rev().fold(None, |caller, frame| {
            let Some(file) = &frame.file else { return caller };
            let function = match &frame.function {
                Some(inlined_name) if caller.is_some() => names::format_symbol(inlined_name.as_bytes()).into(),
                _ => name.into(),
            };
            let frame =
                Frame { function, file: normalize_windows_path(file).into(), line: frame.line.unwrap_or(0), caller };
            Some(*self.indexes.entry(frame).or_insert_with_key(|frame| {
                self.frames.push(frame.clone());
                self.frames.len() as u32 - 1
            }))
        })
    }
}
