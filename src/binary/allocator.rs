//! Recognizes code whose allocations a preloaded `malloc` cannot see.

use object::elf::{DF_1_PIE, DT_FLAGS_1, PT_INTERP};
use object::read::elf::{Dyn, ProgramHeader};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol};

use super::Elf;
use crate::isa::Isa;

/// The C library, the dynamic loader and the heap shim define `malloc` without being another allocator.
const SYSTEM_FILE_PREFIXES: [&str; 5] = ["libc.so", "libc-", "ld-", "libc_malloc_debug", "libcorewait_heap"];
const SANITIZER_SYMBOLS: [&str; 4] = ["__asan_init", "__hwasan_init", "__msan_init", "__tsan_init"];
/// A symbol that an allocator defines, and the allocator's description.
const ALLOCATOR_SYMBOLS: [(&str, &str); 12] = [
    ("_rjem_malloc", "jemalloc"),
    ("_rjem_mallocx", "jemalloc"),
    ("je_malloc", "jemalloc"),
    ("mallocx", "jemalloc"),
    ("tc_malloc", "tcmalloc"),
    ("GC_malloc", "the Boehm collector"),
    ("PyObject_Malloc", PYTHON_ALLOCATOR),
    ("JNI_CreateJavaVM", "the Java heap"),
    ("node_module_register", "the JavaScript heap"),
    ("mi_malloc", "mimalloc"),
    ("mi_malloc_aligned", "mimalloc"),
    ("malloc", "its own malloc"),
];
const PYTHON_ALLOCATOR: &str = "pymalloc (set PYTHONMALLOC=malloc)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocatorLimitation {
    /// The shim cannot run in this program. Holds a predicate for the file's name, with the remedy.
    Unsupported(&'static str),
    /// The shim runs, but misses the allocations of this allocator.
    OtherAllocator(&'static str),
}

impl AllocatorLimitation {
    pub const PYTHON: AllocatorLimitation = AllocatorLimitation::OtherAllocator(PYTHON_ALLOCATOR);

    /// `file_name` is that of `elf`, a program or a library.
    pub fn from_elf(elf: &Elf, file_name: &str) -> Option<AllocatorLimitation> {
        use AllocatorLimitation::{OtherAllocator, Unsupported};
        let file =
            elf.parse_object().filter(|_| !SYSTEM_FILE_PREFIXES.iter().any(|name| file_name.starts_with(name)))?;
        let (object::File::Elf64(elf_file), true) = (&file, elf.isa == Isa::HOST) else {
            return Some(Unsupported("is built for another instruction set; build it for this machine's"));
        };
        let (endian, segments) = (elf_file.endian(), elf_file.elf_program_headers());
        let is_go = file.sections().any(|section| section.name() == Ok(".go.buildinfo"));
        match segments.iter().find(|segment| segment.p_type(endian) == PT_INTERP) {
            Some(segment) if !segment.data(endian, &*elf.bytes).is_ok_and(is_glibc_loader) => {
                return Some(Unsupported("does not use glibc; link it with glibc"));
            }
            None if file.kind() == ObjectKind::Executable || is_position_independent_program(elf_file) => {
                return Some(Unsupported(match is_go {
                    true => "is a Go program, which has its own allocator; use Go's heap profiler",
                    false => "is statically linked; link it dynamically",
                }));
            }
            _ if is_go => return Some(OtherAllocator("the Go heap")),
            _ => {}
        }
        let mut allocator_index = ALLOCATOR_SYMBOLS.len();
        for symbol in file.dynamic_symbols().chain(file.symbols()).filter(|symbol| !symbol.is_weak()) {
            let Ok(name) = symbol.name() else { continue };
            if SANITIZER_SYMBOLS.contains(&name) {
                return Some(Unsupported("uses a sanitizer's allocator; build it without -fsanitize"));
            }
            let position = ALLOCATOR_SYMBOLS[..allocator_index].iter().position(|&(known, _)| known == name);
            allocator_index = position.filter(|_| symbol.is_definition()).unwrap_or(allocator_index);
        }
        ALLOCATOR_SYMBOLS.get(allocator_index).map(|&(_, description)| OtherAllocator(description))
    }
}

fn is_glibc_loader(interpreter: &[u8]) -> bool {
    [&b"ld-musl"[..], b"/linker64"].iter().all(|other| memchr::memmem::find(interpreter, other).is_none())
}

fn is_position_independent_program(file: &object::read::elf::ElfFile64) -> bool {
    let endian = file.endian();
    let mut entries =
        file.elf_program_headers().iter().filter_map(|segment| segment.dynamic(endian, file.data()).ok()?).flatten();
    entries.any(|entry| entry.d_tag(endian) == DT_FLAGS_1 && entry.d_val(endian) & DF_1_PIE.0 != 0)
}
