//! The library that `record --heap` preloads. It is a crate of its own, which `build.rs` compiles.
//!
//! It forwards each allocator call to the next library, and counts it under its call stack in a file that corewait
//! reads. It never allocates, keeps no descriptor open, leaves `errno` unchanged and never waits for corewait.

#![no_std]
#![warn(clippy::undocumented_unsafe_blocks)]

mod call_frames;
mod call_sites;
mod layout;
mod mappings;
mod output;
mod stack_tree;
mod system;
mod table;
mod tracker;
mod unwinder;

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tracker::with_tracker;
use unwinder::Registers;

const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> usize;
    safe fn abort() -> !;
}

#[panic_handler]
fn abort_on_panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// Creates the output file even if the process never allocates, since a missing file means that it was not counted.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn initialize() {
        // A later `dlsym` would clear a pending `dlerror`, and could deadlock with the loader.
        NEXT_FUNCTIONS.iter().for_each(|function| _ = function.resolve_address());
        with_tracker(|_| ());
    }
    initialize
};

/// The definition that the shim's own hides.
struct NextFunction {
    name: &'static CStr,
    address: AtomicUsize,
}

impl NextFunction {
    /// `None` during another lookup: `dlsym` allocates before glibc 2.34, and tolerates a failure.
    #[cold]
    fn resolve_address(&self) -> Option<usize> {
        static IS_RESOLVING: AtomicBool = AtomicBool::new(false);
        (!IS_RESOLVING.swap(true, Ordering::Relaxed)).then_some(())?;
        // SAFETY: `name` is NUL-terminated.
        let address = unsafe { dlsym(RTLD_NEXT, self.name.as_ptr()) };
        self.address.store(address, Ordering::Relaxed);
        IS_RESOLVING.store(false, Ordering::Relaxed);
        (address != 0).then_some(address)
    }

    /// Returns 0 if the function is unavailable.
    ///
    /// # Safety
    /// The leading `arguments` must be valid for the function. Both calling conventions ignore the others.
    #[inline]
    unsafe fn call(&self, arguments: [u64; 3]) -> u64 {
        let known_address = Some(self.address.load(Ordering::Relaxed)).filter(|&address| address != 0);
        let Some(address) = known_address.or_else(|| self.resolve_address()) else { return 0 };
        // SAFETY: each of these functions takes and returns only integers and pointers.
        let function: extern "C" fn(u64, u64, u64) -> u64 = unsafe { core::mem::transmute(address) };
        function(arguments[0], arguments[1], arguments[2])
    }
}

/// Exports each function. It passes its `NextFunction`, its arguments and its caller's registers to its handler.
macro_rules! intercept {
    ($($name:ident => $handler:expr,)*) => {
        #[allow(non_camel_case_types)]
        enum FunctionIndex { $($name),* }

        static NEXT_FUNCTIONS: [NextFunction; [$(FunctionIndex::$name),*].len()] = [$(NextFunction {
            name: match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            },
            address: AtomicUsize::new(0),
        }),*];

        $(const _: () = {
            unsafe extern "C" fn forward_call(
                first: u64, second: u64, third: u64, stack_pointer: u64, frame_pointer: u64, return_address: u64,
            ) -> u64 {
                let arguments = [first, second, third];
                // SAFETY: these are the arguments that the program passed to this function.
                let call_next = || unsafe { NEXT_FUNCTIONS[FunctionIndex::$name as usize].call(arguments) };
                let handler: fn(&dyn Fn() -> u64, [u64; 3], Registers) -> u64 = $handler;
                handler(&call_next, arguments, Registers { stack_pointer, frame_pointer, return_address })
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!(".cfi_startproc", "endbr64", "lea rcx, [rsp + 8]", "mov r8, rbp", "mov r9, [rsp]", "jmp {}",
                    ".cfi_endproc", sym forward_call);
                #[cfg(target_arch = "aarch64")]
                naked_asm!(".cfi_startproc", "mov x3, sp", "mov x4, x29", "mov x5, x30", "b {}", ".cfi_endproc",
                    sym forward_call);
            }
        };)*
    };
}

intercept! {
    malloc => |call_next, [size, ..], caller| record_allocation(call_next(), size, caller),
    valloc => |call_next, [size, ..], caller| record_allocation(call_next(), size, caller),
    pvalloc => |call_next, [size, ..], caller| record_allocation(call_next(), size, caller),
    calloc => |call_next, [count, size, _], caller| record_allocation(call_next(), count.wrapping_mul(size), caller),
    memalign => |call_next, [_, size, _], caller| record_allocation(call_next(), size, caller),
    aligned_alloc => |call_next, [_, size, _], caller| record_allocation(call_next(), size, caller),
    posix_memalign => handle_posix_memalign,
    realloc => handle_realloc,
    free => handle_free,
    dlclose => handle_dlclose,
}

/// Returns `address`, which is 0 if the allocation failed.
fn record_allocation(address: u64, size: u64, caller: Registers) -> u64 {
    if address != 0 {
        with_tracker(|mut tracker| tracker.record_allocation(address, size, caller));
    }
    address
}

fn handle_posix_memalign(call_next: &dyn Fn() -> u64, [result_address, _, size]: [u64; 3], caller: Registers) -> u64 {
    let status = call_next();
    if status as i32 == 0 {
        // SAFETY: the successful call has just written this pointer.
        record_allocation(unsafe { (result_address as *const u64).read() }, size, caller);
    }
    status
}

/// Counts as a release and an allocation. A block is removed first, since another thread can reuse its address at once.
fn handle_realloc(call_next: &dyn Fn() -> u64, [old_address, size, _]: [u64; 3], caller: Registers) -> u64 {
    let old_block = remove_block(old_address);
    let address = call_next();
    if let Some(block) = old_block.filter(|_| address == 0 && size != 0) {
        with_tracker(|mut tracker| tracker.insert_block(old_address, block));
    }
    record_allocation(address, size, caller)
}

fn handle_free(call_next: &dyn Fn() -> u64, [address, ..]: [u64; 3], _: Registers) -> u64 {
    remove_block(address);
    call_next()
}

fn handle_dlclose(call_next: &dyn Fn() -> u64, _: [u64; 3], _: Registers) -> u64 {
    let status = call_next();
    with_tracker(|mut tracker| tracker.invalidate_code());
    status
}

fn remove_block(address: u64) -> Option<layout::Block> {
    if address == 0 { None } else { with_tracker(|mut tracker| tracker.remove_block(address))? }
}
