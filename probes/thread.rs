//! A second thread without a C library. It has no thread-local storage, so it runs only a kernel.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::Kernel;
use super::isa::{SCHED_YIELD, clone_thread};
use super::system::{Buffer, ProbeError, syscall};

const STACK_SIZE: usize = 64 << 10;
const BATCH_STEPS: usize = 4096;

/// It is at the lowest address of the thread's stack.
struct SharedState {
    kernel: Kernel,
    data: *mut u8,
    should_stop: AtomicBool,
    /// Linux clears it when the thread has exited.
    is_running: AtomicU32,
}

/// Runs a kernel until it is dropped.
pub struct WriterThread {
    state: *const SharedState,
    _stack: Buffer,
}

impl WriterThread {
    /// # Safety
    /// `kernel` must be safe to run on `data`, with a mask and a state of 0, until the result is dropped.
    pub unsafe fn spawn(kernel: Kernel, data: *mut u8) -> Result<WriterThread, ProbeError> {
        // CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_THREAD, CLONE_SYSVSEM and CLONE_CHILD_CLEARTID.
        const FLAGS: usize = 0x100 | 0x200 | 0x400 | 0x800 | 0x1_0000 | 0x4_0000 | 0x20_0000;
        let mut stack = Buffer::new_private(STACK_SIZE)?;
        let words = stack.as_words_mut().as_mut_ptr_range();
        let state = words.start.cast::<SharedState>();
        // SAFETY: the mapping is aligned, and outlives the thread because `drop` waits for its exit.
        let thread_id = unsafe {
            state.write(SharedState { kernel, data, should_stop: false.into(), is_running: 1.into() });
            clone_thread(FLAGS, words.end.cast(), (*state).is_running.as_ptr(), run_thread, state.cast())
        };
        if thread_id < 0 { Err(ProbeError::ThreadFailed) } else { Ok(WriterThread { state, _stack: stack }) }
    }
}

unsafe extern "C" fn run_thread(state: *const u8) {
    // SAFETY: `spawn` passes its `SharedState`.
    let state = unsafe { &*state.cast::<SharedState>() };
    while !state.should_stop.load(SeqCst) {
        // SAFETY: the caller of `spawn` guarantees it.
        unsafe { (state.kernel)(state.data, BATCH_STEPS, 0, 0) };
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        // SAFETY: the stack that holds the state is still mapped.
        let state = unsafe { &*self.state };
        state.should_stop.store(true, SeqCst);
        while state.is_running.load(SeqCst) != 0 {
            // SAFETY: it takes no argument.
            unsafe { syscall(SCHED_YIELD, [0; 6]) };
        }
    }
}
