//! The kernel and data of each probe and of its twin.

use super::system::{Buffer, ProbeError};
use super::thread::WriterThread;
use super::{Kernel, isa};

const CACHE_LINE_SIZE: usize = 64;
const PAGE_SIZE: usize = 4096;
/// Fits in the L1 data cache of any core.
const L1_BUFFER_SIZE: usize = 8 << 10;

type Prepared = Result<Workload, ProbeError>;

pub struct Workload {
    pub kernel: Kernel,
    /// It precedes `data`, so that it stops before `data` is unmapped.
    _writer: Option<WriterThread>,
    pub data: Buffer,
    /// The bytes that one step reads in order.
    pub bytes_per_step: usize,
    /// The steps between two clock reads. A multiple of the kernel's steps per loop iteration.
    pub batch_steps: usize,
    /// The kernel's `state` argument.
    pub state: usize,
}

impl Workload {
    fn new(kernel: Kernel, bytes: usize) -> Prepared {
        let data = Buffer::new_private(bytes)?;
        Ok(Workload { kernel, _writer: None, data, bytes_per_step: 0, batch_steps: 3 << 16, state: 0 })
    }

    fn with_state(kernel: Kernel, state: usize) -> Prepared {
        Ok(Workload { state, ..Workload::new(kernel, L1_BUFFER_SIZE)? })
    }

    pub fn new_streaming(bytes: usize) -> Prepared {
        Ok(Workload { bytes_per_step: CACHE_LINE_SIZE, ..Workload::new(isa::stream, bytes)? })
    }

    /// One cycle through `node_count` nodes, in an order that no prefetcher follows. `node_count` is a power of two.
    fn new_cycle(kernel: Kernel, node_count: usize, stride: usize) -> Prepared {
        let mut workload = Workload::new(kernel, node_count * stride)?;
        let words = workload.data.as_words_mut();
        for node in 0..node_count {
            // A linear congruential generator with these constants visits every residue of a power of two.
            words[node * (stride / 8)] = ((node * 0x5851_f42d + 0x3779) % node_count * stride) as u64;
        }
        Ok(workload)
    }

    /// More random bytes than a predictor can learn. If `is_sorted`, the first half are 0 and the rest 255.
    fn new_random(kernel: Kernel, is_sorted: bool) -> Prepared {
        let mut workload = Workload::new(kernel, 256 << 10)?;
        let words = workload.data.as_words_mut();
        let (half, mut random) = (words.len() / 2, 0x2545_f491_4f6c_dd1d_u64);
        for (index, word) in words.iter_mut().enumerate() {
            random ^= random << 13;
            random ^= random >> 7;
            random ^= random << 17;
            *word = if is_sorted { u64::MAX * u64::from(index >= half) } else { random };
        }
        Ok(workload)
    }

    /// A second thread also runs `kernel`, on the word at `writer_offset`.
    fn new_contended(kernel: Kernel, writer_offset: usize) -> Prepared {
        let mut workload = Workload::new(kernel, L1_BUFFER_SIZE)?;
        let word = workload.data.as_words_mut()[writer_offset / 8..].as_mut_ptr();
        // SAFETY: both contended kernels access only that word, atomically, and the thread stops before it is unmapped.
        workload._writer = Some(unsafe { WriterThread::spawn(kernel, word.cast())? });
        Ok(workload)
    }
}

/// The nodes are two cache lines apart, since cores fetch lines in pairs. The twin's stay in L1.
pub fn prepare_chase(twin: bool) -> Prepared {
    Workload::new_cycle(isa::chase, if twin { 64 } else { 1 << 20 }, 2 * CACHE_LINE_SIZE)
}

pub fn prepare_stream(twin: bool) -> Prepared {
    Workload::new_streaming(if twin { L1_BUFFER_SIZE } else { 256 << 20 })
}

/// The twin's stride is one line longer.
pub fn prepare_conflict(twin: bool) -> Prepared {
    Workload::new_cycle(isa::conflict, 32, (16 << 10) + usize::from(twin) * CACHE_LINE_SIZE)
}

/// The twin has as many lines, on four pages.
pub fn prepare_pages(twin: bool) -> Prepared {
    Workload::new_cycle(isa::pages, 256, CACHE_LINE_SIZE + usize::from(!twin) * PAGE_SIZE)
}

/// A 64 KiB boundary is a page boundary with every page size. The twin's store ends before it.
pub fn prepare_split(twin: bool) -> Prepared {
    Ok(Workload { state: (64 << 10) - if twin { 8 } else { 4 }, ..Workload::new(isa::split, 128 << 10)? })
}

/// The twin loads another word.
pub fn prepare_forward(twin: bool) -> Prepared {
    Workload::with_state(isa::forward, usize::from(twin) * 2 * CACHE_LINE_SIZE)
}

/// The twin's threads write separate lines.
pub fn prepare_sharing(twin: bool) -> Prepared {
    Workload::new_contended(isa::sharing, if twin { 8 * CACHE_LINE_SIZE } else { 0 })
}

pub fn prepare_falseshare(twin: bool) -> Prepared {
    Workload::new_contended(isa::falseshare, if twin { 8 * CACHE_LINE_SIZE } else { 8 })
}

/// The twin stores without an atomic instruction.
pub fn prepare_atomic(twin: bool) -> Prepared {
    Workload::with_state(if twin { isa::atomic_twin } else { isa::atomic }, 0)
}

pub fn prepare_branchy(twin: bool) -> Prepared {
    Workload::new_random(isa::branchy, twin)
}

pub fn prepare_dispatch(twin: bool) -> Prepared {
    Workload::new_random(isa::dispatch, twin)
}

/// The twin's recursion is shallower than any return stack.
pub fn prepare_recurse(twin: bool) -> Prepared {
    Ok(Workload { state: if twin { 6 } else { 256 }, ..Workload::new_random(isa::recurse, false)? })
}

/// The twin spreads the same multiply-adds over many chains.
pub fn prepare_fmachain(twin: bool) -> Prepared {
    Workload::with_state(isa::select_fmachain_kernel(twin), 0)
}

/// The twin masks instead.
pub fn prepare_divide(twin: bool) -> Prepared {
    Workload::with_state(if twin { isa::divide_twin } else { isa::divide }, 1009)
}

/// The twin's operand is normal.
pub fn prepare_denormal(twin: bool) -> Prepared {
    Workload::with_state(isa::denormal, f64::to_bits(if twin { 1e-10 } else { 1e-310 }) as usize)
}

/// The twin reads the counter in one step of 1024.
pub fn prepare_timestamp(twin: bool) -> Prepared {
    Workload::with_state(isa::timestamp, if twin { 1023 } else { 0 })
}

/// The twin's blocks of code are the same, but few.
pub fn prepare_frontend(twin: bool) -> Prepared {
    Workload::with_state(if twin { isa::frontend_twin } else { isa::frontend }, 0)
}

/// The twin keeps its pages.
pub fn prepare_fault(twin: bool) -> Prepared {
    let workload = Workload { state: usize::from(!twin), ..Workload::new(isa::fault, 256 << 10)? };
    Ok(Workload { batch_steps: if twin { workload.batch_steps } else { 1 << 12 }, ..workload })
}

/// The twin calls the kernel in one step of 65,536.
pub fn prepare_syscall(twin: bool) -> Prepared {
    let workload = Workload::with_state(isa::syscalls, if twin { 0xffff } else { 0 })?;
    Ok(Workload { batch_steps: if twin { workload.batch_steps } else { 1 << 12 }, ..workload })
}

/// There is no stall to remove, only instructions: the twin does four additions in each.
pub fn prepare_busy(twin: bool) -> Prepared {
    Workload::with_state(if twin { isa::busy_twin } else { isa::busy }, 0)
}
