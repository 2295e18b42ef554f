//! A thread that traces a command from before its exec.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::os::unix::thread::JoinHandleExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::ptrace::{self, PtraceRequest};

/// Interrupts the thread's `waitid`. By default it is ignored, so a handler changes nothing else.
const WAKEUP_SIGNAL: i32 = libc::SIGURG;
/// A wakeup is lost if it arrives just before the thread blocks, so it is repeated.
const WAKEUP_INTERVAL: Duration = Duration::from_micros(500);

/// Dropping it stops and joins the thread.
pub struct TracerThread<T> {
    handle: Option<JoinHandle<io::Result<T>>>,
    must_stop: Arc<AtomicBool>,
    socket: UnixStream,
}

impl<T: Send + 'static> TracerThread<T> {
    /// Starts a thread that seizes the process of `command` once that is spawned, and then calls `trace` with its PID
    /// and a flag that asks `trace` to return. If the seize fails, so does the spawn.
    pub fn spawn(
        command: &mut Command,
        trace: impl FnOnce(u32, &AtomicBool) -> T + Send + 'static,
    ) -> io::Result<TracerThread<T>> {
        let (socket, mut child_socket) = UnixStream::pair()?;
        let (mut tracer_socket, must_stop) = (socket.try_clone()?, Arc::new(AtomicBool::new(false)));
        let stop_flag = must_stop.clone();
        let handle = std::thread::Builder::new().name("cw-tracer".into()).spawn(move || {
            configure_signals();
            let mut pid = [0; 4];
            tracer_socket.read_exact(&mut pid)?;
            let pid = u32::from_ne_bytes(pid);
            let result = ptrace::send_request(pid, PtraceRequest::SeizeTree);
            _ = tracer_socket.write_all(&[result.is_ok().into()]);
            result.map(|()| trace(pid, &stop_flag))
        })?;
        // SAFETY: the closure makes only async-signal-safe system calls.
        unsafe {
            command.pre_exec(move || {
                let mut is_traced = [0];
                child_socket.write_all(&std::process::id().to_ne_bytes())?;
                child_socket.read_exact(&mut is_traced)?;
                if is_traced == [1] { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EPERM)) }
            });
        }
        Ok(TracerThread { handle: Some(handle), must_stop, socket })
    }
}

impl<T> TracerThread<T> {
    /// Asks `trace` to return, and returns its result. `Ok(None)` if the command's process never started.
    pub fn stop_and_join(&mut self) -> io::Result<Option<T>> {
        let Some(handle) = self.handle.take() else { return Ok(None) };
        self.must_stop.store(true, Ordering::SeqCst);
        _ = self.socket.shutdown(Shutdown::Both);
        while !handle.is_finished() {
            // SAFETY: the thread has not been joined, so its id is valid.
            unsafe { libc::pthread_kill(handle.as_pthread_t() as libc::pthread_t, WAKEUP_SIGNAL) };
            std::thread::sleep(WAKEUP_INTERVAL);
        }
        match handle.join().unwrap_or_else(|_| Err(io::Error::other("the tracer thread panicked"))) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            result => result.map(Some),
        }
    }
}

impl<T> Drop for TracerThread<T> {
    fn drop(&mut self) {
        _ = self.stop_and_join();
    }
}

/// Makes `WAKEUP_SIGNAL` interrupt the calling thread's system calls, and keeps ptrace stops from raising SIGCHLD.
fn configure_signals() {
    extern "C" fn ignore_signal(_: i32) {}
    // SAFETY: zeroes are a valid `sigaction` with an empty mask, the handler does nothing, and SIGCHLD keeps its own.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore_signal as extern "C" fn(i32) as usize;
        libc::sigaction(WAKEUP_SIGNAL, &action, std::ptr::null_mut());
        libc::sigaddset(&mut action.sa_mask, WAKEUP_SIGNAL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, std::ptr::null_mut());
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut action);
        action.sa_flags |= libc::SA_NOCLDSTOP;
        libc::sigaction(libc::SIGCHLD, &action, std::ptr::null_mut());
    }
}
