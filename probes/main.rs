//! The probes as a static program for another device, which `corewait build` compiles with rustc alone.
//!
//! ```text
//! cwprobe NAME [--twin]
//! cwprobe bw READERS BYTES      prints GB/s
//! ```

#![no_std]
#![no_main]

#[path = "mod.rs"]
mod probes;

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_void};
use core::fmt::{self, Write};

use probes::system::{exit, syscall};
use probes::{PROBES, Probe, RunLimit, bandwidth};

struct FileDescriptor(usize);

impl Write for FileDescriptor {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const WRITE: usize = if cfg!(target_arch = "x86_64") { 1 } else { 64 };
        // SAFETY: the kernel only reads `text`.
        let written = unsafe { syscall(WRITE, [self.0, text.as_ptr() as usize, text.len(), 0, 0, 0]) };
        if written == text.len() as isize { Ok(()) } else { Err(fmt::Error) }
    }
}

fn exit_with_error(error: impl fmt::Display) -> ! {
    _ = writeln!(FileDescriptor(2), "FAIL probe: {error}");
    exit(2)
}

fn exit_with_usage() -> ! {
    _ = writeln!(FileDescriptor(2), "usage: cwprobe NAME [--twin]");
    for Probe { name, kind, description, .. } in PROBES {
        _ = writeln!(FileDescriptor(2), "  {name:12}{kind:15}{description}");
    }
    exit(2)
}

/// `stack` points to argc, followed by argv.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: the kernel guarantees this stack layout, and terminates each argument with a NUL.
    let get_argument =
        |index| unsafe { (index < *stack).then(|| CStr::from_ptr(*stack.add(1 + index) as _).to_str().ok())? };
    let parse_count = |text: &str| text.parse().ok().filter(|&number| number > 0).unwrap_or_else(|| exit_with_usage());
    _ = match (get_argument(1), get_argument(2), get_argument(3)) {
        (Some("bw"), Some(readers), Some(bytes)) => {
            let rate = bandwidth::measure(parse_count(readers), parse_count(bytes));
            writeln!(FileDescriptor(1), "{}", rate.unwrap_or_else(|error| exit_with_error(error)))
        }
        (Some(name), twin @ (None | Some("--twin")), None) => {
            let probe = Probe::from_name(name).unwrap_or_else(|| exit_with_usage());
            writeln!(
                FileDescriptor(1),
                "{}: {}",
                probe.name,
                probe.run(twin.is_some(), RunLimit::DEFAULT).unwrap_or_else(|error| exit_with_error(error))
            )
        }
        _ => exit_with_usage(),
    };
    exit(0)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rdi, rsp", "call {}", sym start);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, sp", "bl {}", sym start);
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    exit_with_error(info)
}

// The C library functions that `core` requires. Volatile access keeps them from compiling to recursive calls.

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(destination: *mut c_void, source: *const c_void, bytes: usize) -> *mut c_void {
    let source = source.cast::<u8>();
    // SAFETY: the caller meets the preconditions of the C function.
    (0..bytes).for_each(|index| unsafe { destination.cast::<u8>().add(index).write_volatile(*source.add(index)) });
    destination
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(destination: *mut c_void, byte: i32, bytes: usize) -> *mut c_void {
    // SAFETY: the caller meets the preconditions of the C function.
    (0..bytes).for_each(|index| unsafe { destination.cast::<u8>().add(index).write_volatile(byte as u8) });
    destination
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const c_void, right: *const c_void, bytes: usize) -> i32 {
    let (left, right) = (left.cast::<u8>(), right.cast::<u8>());
    // SAFETY: the caller meets the preconditions of the C function.
    let difference = |index| unsafe { i32::from(left.add(index).read_volatile()) - i32::from(*right.add(index)) };
    (0..bytes).map(difference).find(|&difference| difference != 0).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const c_void, right: *const c_void, bytes: usize) -> i32 {
    // SAFETY: `memcmp` has the same preconditions.
    unsafe { memcmp(left, right, bytes) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    // SAFETY: the caller meets the preconditions of the C function.
    (0..).take_while(|&index| unsafe { text.add(index).read_volatile() } != 0).count()
}

/// Reports no CPU features, so that outline atomics use the baseline LL/SC instructions.
#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
extern "C" fn getauxval(_kind: usize) -> usize {
    0
}
