//! A child process under ptrace.

use std::time::Duration;

use crate::emulator::RegisterSnapshot;

pub struct SingleStepper {
    pub pid: u32,
}

impl SingleStepper {
    /// Forks a child that calls `workload` repeatedly, and stops it. It may allocate, but must take no other lock.
    pub fn spawn(workload: fn(&mut u64)) -> Self {
        // SAFETY: glibc's allocator is usable after `fork`, and the child never returns.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // The child must not keep the pipes and locks of concurrent tests open.
                libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
                if libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) != 0 {
                    libc::_exit(1);
                }
                libc::raise(libc::SIGSTOP);
                let mut seed = 1;
                loop {
                    workload(&mut seed);
                }
            }
            pid
        };
        let stepper = Self { pid: u32::try_from(pid).expect("fork failed") };
        stepper.wait_for_stop();
        stepper
    }

    pub fn run_for(&self, duration: Duration) {
        // SAFETY: neither call takes a pointer.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_CONT, self.pid, 0usize, 0usize), 0);
            std::thread::sleep(duration);
            assert_eq!(libc::kill(self.pid as i32, libc::SIGSTOP), 0);
        }
        self.wait_for_stop();
    }

    /// Steps until the child has left `ip`, because a `rep` instruction stops after each element.
    pub fn step_from(&self, ip: u64) -> RegisterSnapshot {
        loop {
            // SAFETY: the request takes no pointer.
            assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, self.pid, 0usize, 0usize) }, 0);
            self.wait_for_stop();
            let snapshot = self.read_snapshot();
            if snapshot.ip != ip {
                return snapshot;
            }
        }
    }

    fn wait_for_stop(&self) {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        assert_eq!(unsafe { libc::waitpid(self.pid as i32, &mut status, 0) }, self.pid as i32);
        assert!(libc::WIFSTOPPED(status), "the child did not stop: status {status:#x}");
    }

    fn read_register_set(&self, kind: i32) -> Vec<u8> {
        let mut bytes = vec![0; 4096];
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel writes at most `iov_len` bytes.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.pid, kind as usize, &mut vector) }, 0);
        bytes.truncate(vector.iov_len);
        bytes
    }

    fn read_register_words(&self, kind: i32) -> Vec<u64> {
        self.read_register_set(kind).as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    #[cfg(target_arch = "x86_64")]
    pub fn read_snapshot(&self) -> RegisterSnapshot {
        use libc::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
        const NT_X86_XSTATE: i32 = 0x202;
        let indexes = [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15];
        let words = self.read_register_words(libc::NT_PRSTATUS);
        RegisterSnapshot {
            ip: words[libc::RIP as usize],
            general: std::array::from_fn(|number| indexes.get(number).map_or(0, |&index| words[index as usize])),
            flags: Some(words[libc::EFLAGS as usize]),
            thread_pointer: Some(words[libc::FS_BASE as usize]),
            vector_state: Some(self.read_register_set(NT_X86_XSTATE)),
        }
    }

    #[cfg(target_arch = "aarch64")]
    pub fn read_snapshot(&self) -> RegisterSnapshot {
        const NT_ARM_TLS: i32 = 0x401;
        let words = self.read_register_words(libc::NT_PRSTATUS);
        RegisterSnapshot {
            ip: words[32],
            general: std::array::from_fn(|number| words[number]),
            flags: Some(words[33]),
            thread_pointer: Some(self.read_register_words(NT_ARM_TLS)[0]),
            vector_state: Some(self.read_register_set(libc::NT_PRFPREG)),
        }
    }
}

impl Drop for SingleStepper {
    fn drop(&mut self) {
        // SAFETY: `pid` is a child of this process, and the status may be null.
        unsafe {
            libc::kill(self.pid as i32, libc::SIGKILL);
            libc::waitpid(self.pid as i32, std::ptr::null_mut(), 0);
        }
    }
}
