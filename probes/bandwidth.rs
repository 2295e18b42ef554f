//! Read bandwidth: several readers run the stream kernel at once, each over memory of its own.
//! Readers are processes, because threads would need stack allocation and other C library support.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use super::Workload;
use super::isa::{CLONE, SCHED_YIELD, WAIT4};
use super::system::{Buffer, ProbeError, exit, read_monotonic_ns, syscall};

const READ_NS: u64 = 250_000_000;
/// How long a reader waits for the others, which may have been killed.
const BARRIER_TIMEOUT_NS: u64 = 30_000_000_000;

/// The start barrier and the results, in shared memory. The initial state is all zeroes.
struct SharedState {
    ready_count: AtomicU64,
    start_ns: AtomicU64,
    end_ns: AtomicU64,
    bytes: AtomicU64,
}

/// Returns the GB/s of `reader_count` readers over at least `bytes` in total. The caller must have no other children.
pub fn measure(reader_count: usize, bytes: usize) -> Result<f64, ProbeError> {
    const SIGCHLD: usize = 17;
    let mut page = Buffer::new_shared(size_of::<SharedState>())?;
    // SAFETY: the mapping is big enough, aligned and zeroed, and only atomics touch it.
    let state = unsafe { &*page.as_words_mut().as_mut_ptr().cast::<SharedState>() };
    let mut all_succeeded = true;
    for _ in 0..reader_count {
        // SAFETY: a plain fork. The child makes system calls only, and never returns.
        match unsafe { syscall(CLONE, [SIGCHLD, 0, 0, 0, 0, 0]) } {
            0 => {
                exit(usize::from(run_reader(state, reader_count, (bytes / reader_count).next_power_of_two()).is_err()))
            }
            ..0 => {
                all_succeeded = false;
                arrive_at_barrier(state, reader_count);
            }
            _ => {}
        }
    }
    let mut status = 0u32;
    // SAFETY: `status` outlives the call.
    while unsafe { syscall(WAIT4, [usize::MAX, &raw mut status as usize, 0, 0, 0, 0]) } > 0 {
        all_succeeded &= status == 0;
    }
    let ns = state.end_ns.load(SeqCst).saturating_sub(state.start_ns.load(SeqCst));
    if all_succeeded && ns > 0 {
        Ok(state.bytes.load(SeqCst) as f64 / ns as f64)
    } else {
        Err(ProbeError::ReaderFailed)
    }
}

/// The last reader to arrive releases the barrier.
fn arrive_at_barrier(state: &SharedState, reader_count: usize) {
    if state.ready_count.fetch_add(1, SeqCst) + 1 == reader_count as u64 {
        state.start_ns.store(read_monotonic_ns(), SeqCst);
    }
}

fn run_reader(state: &SharedState, reader_count: usize, bytes: usize) -> Result<(), ProbeError> {
    let workload = Workload::new_streaming(bytes);
    arrive_at_barrier(state, reader_count);
    let (mut workload, wait_start) = (workload?, read_monotonic_ns());
    while state.start_ns.load(SeqCst) == 0 {
        if read_monotonic_ns() - wait_start > BARRIER_TIMEOUT_NS {
            return Err(ProbeError::ReaderFailed);
        }
        // SAFETY: it takes no argument.
        unsafe { syscall(SCHED_YIELD, [0; 6]) };
    }
    let start = state.start_ns.load(SeqCst);
    let throughput = workload.run_until(|_, _| read_monotonic_ns() >= start + READ_NS);
    // One reader is timed by its CPU time, as a recording's rate is, so that other load does not lower its result.
    state.end_ns.fetch_max(if reader_count == 1 { start + throughput.ns } else { read_monotonic_ns() }, SeqCst);
    state.bytes.fetch_add(throughput.bytes, SeqCst);
    Ok(())
}
