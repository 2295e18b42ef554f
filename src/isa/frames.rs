//! Recognizes the instructions that build and remove a stack frame, for code whose unwind tables do not suffice.

use super::{ControlFlow, Isa};

/// The length of the longest call instruction that compilers emit.
pub const MAX_CALL_LENGTH: usize = 8;

/// Where a frame's saved values are, in bytes above the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameLayout {
    pub return_address_offset: u64,
    pub frame_pointer_offset: Option<u64>,
}

impl Isa {
    pub fn ends_in_call(self, code: &[u8]) -> bool {
        (2..=MAX_CALL_LENGTH.min(code.len())).any(|length| {
            self.decode_span(&code[code.len() - length..], 0).is_some_and(|span| {
                usize::from(span.len) == length
                    && matches!(span.control_flow, ControlFlow::Call(_) | ControlFlow::IndirectCall)
            })
        })
    }

    /// Whether `code` starts with the `rt_sigreturn` system call, to which a signal handler returns.
    pub fn is_signal_trampoline(self, code: &[u8]) -> bool {
        code.starts_with(match self {
            // mov rax, 15; syscall
            Isa::X86_64 => b"\x48\xc7\xc0\x0f\0\0\0\x0f",
            // mov x8, #139; svc #0
            Isa::Aarch64 => b"\x68\x11\x80\xd2\x01\0\0\xd4",
        })
    }

    /// The layout of a function's frame after the pushes that `prologue`, its first bytes, starts with.
    pub fn infer_layout_after_pushes(self, mut prologue: &[u8]) -> Option<FrameLayout> {
        const PUSH_RBP: u8 = 0x55;
        let mut layout = FrameLayout { return_address_offset: 0, frame_pointer_offset: None };
        while let [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] = prologue {
            layout.return_address_offset += 8;
            layout.frame_pointer_offset =
                if prologue[0] == PUSH_RBP { Some(0) } else { layout.frame_pointer_offset.map(|offset| offset + 8) };
            prologue = rest;
        }
        (self == Isa::X86_64 && layout.return_address_offset > 0).then_some(layout)
    }

    /// The frame's layout if `code` is at the start of an x86-64 prologue or in an epilogue, where the frame pointer
    /// does not describe the frame.
    pub fn infer_frame_layout(self, mut code: &[u8]) -> Option<FrameLayout> {
        let mut layout = FrameLayout { return_address_offset: 0, frame_pointer_offset: None };
        match code {
            _ if self != Isa::X86_64 => return None,
            [0x55, rest @ ..] if is_frame_pointer_move(rest) => return Some(layout),
            _ if is_frame_pointer_move(code) => {
                return Some(FrameLayout { return_address_offset: 8, frame_pointer_offset: Some(0) });
            }
            // call REGISTER
            [0xff, 0xd0..=0xd7, rest @ ..] => code = rest,
            _ => {}
        }
        loop {
            let released_bytes;
            (released_bytes, code) = match code {
                // ret
                [0xc2 | 0xc3, ..] => return Some(layout),
                // add rsp, IMM8
                [0x48, 0x83, 0xc4, size @ ..0x80, rest @ ..] => (u64::from(*size), rest),
                // pop rbp
                [0x5d, rest @ ..] => {
                    layout.frame_pointer_offset = Some(layout.return_address_offset);
                    (8, rest)
                }
                _ => return None,
            };
            layout.return_address_offset += released_bytes;
        }
    }

    /// The distance from the stack pointer up to the frame pointer after the prologue of the function that starts with
    /// `code`.
    pub fn infer_frame_pointer_offset(self, code: &[u8]) -> Option<u64> {
        let mut offset = None::<u64>;
        for span in self.scan_instructions(code, 0, &[]) {
            let bytes = &code[span.address as usize..span.end() as usize];
            offset = match offset {
                None => self.parse_frame_pointer_setup(bytes),
                Some(_) if span.control_flow != ControlFlow::FallThrough => break,
                Some(offset) => Some(offset + self.parse_stack_allocation(bytes).unwrap_or(0)),
            };
        }
        offset
    }

    /// The offset from the stack pointer to which the instruction `bytes` sets the frame pointer.
    fn parse_frame_pointer_setup(self, bytes: &[u8]) -> Option<u64> {
        match self {
            Isa::X86_64 => is_frame_pointer_move(bytes).then_some(0),
            // add x29, sp, #IMM
            Isa::Aarch64 => parse_aarch64_immediate(bytes, 0x9100_03fd),
        }
    }

    fn parse_stack_allocation(self, bytes: &[u8]) -> Option<u64> {
        match (self, bytes) {
            // sub sp, sp, #IMM
            (Isa::Aarch64, _) => parse_aarch64_immediate(bytes, 0xd100_03ff),
            // push REGISTER
            (_, [0x50..=0x57] | [0x41, 0x50..=0x57]) => Some(8),
            // sub rsp, IMM
            (_, &[0x48, 0x83, 0xec, size]) => Some(size.into()),
            (_, [0x48, 0x81, 0xec, size @ ..]) => Some(u32::from_le_bytes(size.try_into().ok()?).into()),
            // add rsp, -128
            (_, [0x48, 0x83, 0xc4, 0x80]) => Some(128),
            _ => None,
        }
    }
}

/// Whether `code` starts with either encoding of `mov rbp, rsp`.
fn is_frame_pointer_move(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..])
}

/// The immediate of the `add` or `sub` in `bytes`, if all its other bits equal `pattern`.
fn parse_aarch64_immediate(bytes: &[u8], pattern: u32) -> Option<u64> {
    const IMMEDIATE_MASK: u32 = 0x1fff << 10;
    let word = u32::from_le_bytes(bytes.try_into().ok()?);
    (word & !IMMEDIATE_MASK == pattern).then(|| u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn frame_pointer_offset_covers_pushes_and_allocations() {
        // push rbp; mov rbp, rsp; push r15; push rbx; sub rsp, 0x128; call; push rax
        let x86_64 = b"\x55\x48\x89\xe5\x41\x57\x53\x48\x81\xec\x28\x01\0\0\xe8\0\0\0\0\x50";
        assert_eq!(Isa::X86_64.infer_frame_pointer_offset(x86_64), Some(0x138));
        // sub sp, sp, #48; stp x29, x30, [sp, #32]; add x29, sp, #32; sub sp, sp, #1, lsl #12; ret
        let aarch64 = encode_words(&[0xd100_c3ff, 0xa902_7bfd, 0x9100_83fd, 0xd140_07ff, 0xd65f_03c0]);
        assert_eq!(Isa::Aarch64.infer_frame_pointer_offset(&aarch64), Some(4096 + 32));
        assert_eq!(Isa::X86_64.infer_frame_pointer_offset(b"\x53\xc3"), None);
    }

    #[test]
    fn frame_layout_is_known_only_in_prologues_and_epilogues() {
        let infer = |code: &[u8]| {
            let layout = Isa::X86_64.infer_frame_layout(code)?;
            Some((layout.return_address_offset, layout.frame_pointer_offset))
        };
        assert_eq!(infer(b"\xff\xd1\x48\x83\xc4\x08\xc3"), Some((8, None)));
        assert_eq!(infer(b"\x48\x83\xc4\x10\x5d\xc3"), Some((24, Some(16))));
        assert_eq!(infer(b"\x55\x48\x89\xe5"), Some((0, None)));
        assert_eq!(infer(b"\x48\x83\xc4\x10\x48\xff\xcf\xc3"), None);
    }
}
