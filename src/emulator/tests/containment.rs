//! The emulator's isolation from the code that it traces.

use super::fixtures::{CODE_VERSIONS, FAULTING_CODE};
use super::{Emulator, FunctionTrace, PAGE_SIZE, TraceEnd};
use crate::emulator::InstructionIdentity;

/// Instruction bytes at an address that is aligned for any architecture.
#[repr(align(16))]
struct CodeBuffer([u8; 32]);

impl CodeBuffer {
    fn trace_code(&mut self, emulator: &mut Emulator, code: &[u8]) -> FunctionTrace {
        self.0[..code.len()].copy_from_slice(code);
        FunctionTrace::record(emulator, self.0.as_ptr().expose_provenance() as u64, &[], 100)
    }
}

#[test]
fn faulting_stub_ends_only_the_trace() {
    let mut emulator = Emulator::new().unwrap();
    // The emulator moves to a thread that blocks all signals.
    let worker = std::thread::spawn(move || {
        // SAFETY: all zeros is a valid signal set, and the pointers are valid or null.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigfillset(&mut signals);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        }
        let mut buffer = CodeBuffer([0; _]);
        for _ in 0..2 {
            let trace = buffer.trace_code(&mut emulator, FAULTING_CODE);
            assert_eq!((trace.end, trace.steps.len()), (TraceEnd::Fault, 0));
            assert_eq!(buffer.trace_code(&mut emulator, CODE_VERSIONS[0]).steps.len(), 2);
        }
    });
    worker.join().unwrap();
}

#[test]
fn signals_outside_stubs_keep_their_default_action() {
    let _emulator = Emulator::new().unwrap();
    for (signal, is_exception) in [(libc::SIGILL, false), (libc::SIGSEGV, true)] {
        let mut status = 0;
        // SAFETY: the child makes only async-signal-safe calls, and `status` is valid for the write.
        unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                if is_exception {
                    std::hint::black_box(std::ptr::dangling::<u8>()).read_volatile();
                } else {
                    libc::raise(signal);
                }
                libc::_exit(0);
            }
            assert_eq!(libc::waitpid(pid, &mut status, 0), pid);
        }
        assert!(libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == signal, "signal {signal}, status {status:#x}");
    }
}

#[test]
fn no_mapping_is_writable_and_executable() {
    let mut emulator = Emulator::new().unwrap();
    CodeBuffer([0; _]).trace_code(&mut emulator, CODE_VERSIONS[0]);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.lines().any(|line| line.contains(" r-xs ") && line.contains("corewait-stubs")), "{maps}");
    assert!(!maps.contains(" rwx") && !maps.contains(" -wx"), "{maps}");
}

#[test]
fn rewritten_code_gets_a_new_index() {
    let (mut emulator, mut buffer, pid) = (Emulator::new().unwrap(), CodeBuffer([0; _]), std::process::id());
    // The rewritten instruction is not the first, so it is reached through a cached successor.
    let [old_code, new_code] = CODE_VERSIONS.map(|version| [&CODE_VERSIONS[0][..4], version].concat());
    let old_steps = buffer.trace_code(&mut emulator, &old_code).steps;
    assert_eq!(buffer.trace_code(&mut emulator, &old_code).steps, old_steps);

    let new_steps = buffer.trace_code(&mut emulator, &new_code).steps;
    assert_eq!((new_steps[0], new_steps[2]), (old_steps[0], old_steps[2]));
    let instructions = emulator.instructions(pid).unwrap();
    let [old, new] = [old_steps[1], new_steps[1]].map(|step| &instructions[step.instruction_index as usize]);
    assert_eq!((old.bytes(), new.bytes()), (&old_code[4..8], &new_code[4..8]));
}

#[test]
fn constant_code_is_kept_until_its_page_is_mapped() {
    for is_constant in [false, true] {
        let (mut emulator, mut buffer, pid) = (Emulator::new().unwrap(), CodeBuffer([0; _]), std::process::id());
        let mut count_new_instructions = |emulator: &mut Emulator| {
            let (mut trace, mut count) = (buffer.trace_code(emulator, CODE_VERSIONS[0]), 0);
            emulator.translate_steps(pid, &mut trace.steps, |_| {
                count += 1;
                Some(InstructionIdentity { model_index: 7, is_constant })
            });
            assert!(trace.steps.iter().all(|step| step.instruction_index == 7));
            (count, trace.ips[0])
        };
        let (instruction_count, ip) = count_new_instructions(&mut emulator);
        assert_eq!((instruction_count > 0, count_new_instructions(&mut emulator).0), (true, 0));
        let page = ip - ip % PAGE_SIZE as u64;
        emulator.invalidate_range(pid, &(0..page));
        assert_eq!(count_new_instructions(&mut emulator).0, if is_constant { 0 } else { instruction_count });
        emulator.invalidate_range(pid, &(page..page + PAGE_SIZE as u64));
        assert_eq!(count_new_instructions(&mut emulator).0, instruction_count);
    }
}
