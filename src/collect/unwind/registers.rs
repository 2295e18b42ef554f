//! The registers of one frame, for either instruction set, and the step to its caller through framehop.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, Reg, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Module};

use crate::binary::Bytes;
use crate::isa::Isa;
use crate::stream::UserRegisters;

/// User addresses have at most 48 bits by default. Pointer authentication and tagging use the others.
const AARCH64_ADDRESS_MASK: PtrAuthMask = PtrAuthMask(u64::MAX >> 16);
/// In the order of `stream::Registers`.
const X86_64_REGISTERS: [Reg; 16] = {
    use Reg::*;
    [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15]
};

#[derive(Clone, Copy)]
pub enum FrameRegisters {
    X86_64(UnwindRegsX86_64),
    Aarch64(UnwindRegsAarch64),
}

/// framehop's caches of unwind rules, each allocated on first use.
#[derive(Default)]
pub struct RuleCaches {
    x86_64: Option<CacheX86_64>,
    aarch64: Option<CacheAarch64>,
}

impl FrameRegisters {
    pub fn new(isa: Isa, UserRegisters { general, ip, .. }: &UserRegisters) -> FrameRegisters {
        match isa {
            Isa::X86_64 => {
                let mut registers = UnwindRegsX86_64::new(*ip, 0, 0);
                X86_64_REGISTERS.into_iter().zip(general).for_each(|(register, &value)| registers.set(register, value));
                FrameRegisters::X86_64(registers)
            }
            Isa::Aarch64 => {
                // Android's user addresses have 39 bits, and its authentication codes use the bits above those.
                let mask = PtrAuthMask::from_max_known_address(general[31] | ip | (u64::MAX >> 25));
                let mask = PtrAuthMask(mask.0 & AARCH64_ADDRESS_MASK.0);
                let mut registers =
                    UnwindRegsAarch64::new_with_ptr_auth_mask(mask, general[30], general[31], general[29]);
                registers.set_callee_saved_from_sample(std::array::from_fn(|index| general[19 + index]));
                FrameRegisters::Aarch64(registers)
            }
        }
    }

    pub fn stack_pointer(&self) -> u64 {
        match self {
            FrameRegisters::X86_64(registers) => registers.sp(),
            FrameRegisters::Aarch64(registers) => registers.sp(),
        }
    }

    pub fn frame_pointer(&self) -> u64 {
        match self {
            FrameRegisters::X86_64(registers) => registers.bp(),
            FrameRegisters::Aarch64(registers) => registers.fp(),
        }
    }

    pub fn set_frame_pointer(&mut self, value: u64) {
        match self {
            FrameRegisters::X86_64(registers) => registers.set_bp(value),
            FrameRegisters::Aarch64(registers) => registers.set_fp(value),
        }
    }

    /// Removes the pointer authentication code from a saved return address.
    pub fn strip_return_address(&self, address: u64) -> u64 {
        match self {
            FrameRegisters::X86_64(_) => address,
            FrameRegisters::Aarch64(registers) => registers.lr_mask().strip_ptr_auth(address),
        }
    }

    /// Moves to the caller, by the rule of `module` for `address`, or without `module` by the frame pointer.
    pub fn unwind_frame(
        &mut self,
        module: Option<&Module<Bytes>>,
        address: FrameAddress,
        caches: &mut RuleCaches,
        mut read_word: impl FnMut(u64) -> Option<u64>,
    ) -> Option<FrameAddress> {
        let read_stack = &mut |address| read_word(address).ok_or(());
        match self {
            FrameRegisters::X86_64(registers) => {
                let cache = caches.x86_64.get_or_insert_with(CacheX86_64::new);
                UnwinderX86_64::unwind_frame_with_module(module, address, registers, cache, read_stack).ok()?
            }
            FrameRegisters::Aarch64(registers) => {
                let cache = caches.aarch64.get_or_insert_with(CacheAarch64::new);
                UnwinderAarch64::unwind_frame_with_module(module, address, registers, cache, read_stack).ok()?
            }
        }
    }
}
