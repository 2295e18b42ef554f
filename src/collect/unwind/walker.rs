//! Walks one stack. Unwind tables decide each step where they exist; other code needs a frame pointer, or a prologue or
//! epilogue that can be recognized.

use framehop::FrameAddress;

use super::outer_stacks::FrameKey;
use super::registers::{FrameRegisters, RuleCaches};
use super::stack_memory::StackMemory;
use crate::binary::{FrameInfo, UnwindTable};
use crate::collect::code_map::CodeMap;
use crate::isa::{FrameLayout, Isa, MAX_CALL_LENGTH};
use crate::recording::CodeAddress;
use crate::stream::UserRegisters;

/// The number of callers at which a stack is truncated.
pub const MAX_DEPTH: usize = 1024;
const MAX_PROLOGUE_BYTES: usize = 256;
const MAX_EPILOGUE_BYTES: usize = 15;
/// How far above the stack pointer an AArch64 frame record is searched for.
const MAX_FRAME_RECORD_OFFSET: u64 = 1024;
/// The offset of `uc_mcontext.regs` in AArch64's `rt_sigframe`. x0 to x30 are followed by sp and pc.
const SIGNAL_REGISTERS_OFFSET: u64 = 312;

pub struct StackWalker<'a> {
    pub isa: Isa,
    pub code_map: CodeMap<'a>,
    pub memory: StackMemory<'a>,
    pub caches: &'a mut RuleCaches,
    pub registers: FrameRegisters,
    /// The call sites found so far, innermost first.
    pub callers: &'a mut Vec<CodeAddress>,
    /// The frames whose callers were sought, innermost first.
    pub frames: &'a mut Vec<FrameKey>,
    /// The index of the first of `frames` whose caller is not in the dump.
    pub boundary_index: Option<usize>,
}

impl StackWalker<'_> {
    /// Appends the callers of the code at `ip`. Returns whether they reach the thread's root.
    pub fn walk_stack(&mut self, ip: u64) -> bool {
        let mut frame = FrameAddress::InstructionPointer(ip);
        let mut code_address = self.code_map.locate_frame(ip);
        while let Some(address) = code_address {
            let info = self.code_map.find_frame_info(address);
            if info.is_some_and(|info| info.is_outermost) {
                return true;
            }
            let function_start = info.and_then(|info| Some(info.rule?.1.function_start));
            self.frames.push(FrameKey {
                tid: self.memory.tid,
                stack_pointer: self.registers.stack_pointer(),
                function: CodeAddress { address: function_start.unwrap_or(address.address), ..address },
            });
            let caller = if self.callers.len() < MAX_DEPTH { self.unwind_frame(frame, address, info) } else { None };
            if self.memory.live_read_ns.is_some() || self.memory.is_exhausted {
                self.boundary_index.get_or_insert(self.frames.len() - 1);
            }
            // When a rule cannot read the stack, framehop tries the frame pointer, which can skip frames.
            let Some(caller) = caller.filter(|_| !self.memory.is_exhausted) else { break };
            frame = caller;
            code_address = self.code_map.locate_frame(caller.address_for_lookup());
            self.callers.extend(code_address);
        }
        false
    }

    fn unwind_frame(
        &mut self,
        frame: FrameAddress,
        address: CodeAddress,
        info: Option<FrameInfo>,
    ) -> Option<FrameAddress> {
        if self.isa == Isa::Aarch64
            && self.code_map.is_vdso(address)
            && self.isa.is_signal_trampoline(&self.code_map.read_code(frame.address(), MAX_EPILOGUE_BYTES))
        {
            return self.unwind_signal_frame();
        }
        let Some((info, (module_index, rule))) = info.and_then(|info| Some((info, info.rule?))) else {
            return self.unwind_without_table(frame);
        };
        let table: &UnwindTable = self.code_map.find_unwind_table(address)?;
        // Only the stack pointer of a blocked thread is known.
        if rule.needs_frame_pointer && self.registers.frame_pointer() == 0 {
            let prologue = table.elf.read_range(rule.function_start..info.address)?;
            let offset = self.isa.infer_frame_pointer_offset(&prologue[..prologue.len().min(MAX_PROLOGUE_BYTES)])?;
            self.registers.set_frame_pointer(self.registers.stack_pointer().checked_add(offset)?);
        }
        let file_frame = match frame {
            FrameAddress::InstructionPointer(_) => FrameAddress::InstructionPointer(info.address),
            FrameAddress::ReturnAddress(_) => FrameAddress::from_return_address(info.address + 1)?,
        };
        let module = Some(table.get_module(module_index));
        let initial_registers = self.registers;
        let caller = self.registers.unwind_frame(module, file_frame, self.caches, |word| self.memory.read_word(word));
        if !frame.is_return_address()
            && caller.is_none_or(|caller| self.code_map.locate_frame(caller.address()).is_none())
        {
            self.registers = initial_registers;
            let function_ip = frame.address().wrapping_sub(info.address.wrapping_sub(rule.function_start));
            return self.unwind_undeclared_pushes(function_ip).or_else(|| self.find_frame_record(frame));
        }
        caller
    }

    /// Assembly can push registers that its unwind table omits, as glibc's `__mpn_addmul_1` does.
    fn unwind_undeclared_pushes(&mut self, function_ip: u64) -> Option<FrameAddress> {
        let layout = self.isa.infer_layout_after_pushes(&self.code_map.read_code(function_ip, MAX_EPILOGUE_BYTES))?;
        self.apply_layout(layout).filter(|caller| self.follows_call(caller.address()))
    }

    fn unwind_without_table(&mut self, frame: FrameAddress) -> Option<FrameAddress> {
        if let Some(layout) = self.isa.infer_frame_layout(&self.code_map.read_code(frame.address(), MAX_EPILOGUE_BYTES))
        {
            return self.apply_layout(layout);
        }
        let leaf_caller = if frame.is_return_address() { None } else { self.unwind_frameless_leaf() };
        leaf_caller.or_else(|| self.follow_frame_pointer(frame))
    }

    fn follow_frame_pointer(&mut self, frame: FrameAddress) -> Option<FrameAddress> {
        let caller = self.registers.unwind_frame(None, frame, self.caches, |word| self.memory.read_word(word))?;
        // Code without a frame pointer can hold any value in that register.
        let is_plausible = !self.code_map.is_file_code(caller.address()) || self.follows_call(caller.address());
        is_plausible.then_some(caller)
    }

    fn apply_layout(&mut self, layout: FrameLayout) -> Option<FrameAddress> {
        let FrameRegisters::X86_64(registers) = &mut self.registers else { return None };
        let slot = registers.sp().checked_add(layout.return_address_offset)?;
        let return_address = self.memory.read_word(slot)?;
        if let Some(offset) = layout.frame_pointer_offset {
            registers.set_bp(self.memory.read_word(registers.sp() + offset)?);
        }
        registers.set_sp(slot.checked_add(8)?);
        registers.set_ip(return_address);
        FrameAddress::from_return_address(return_address)
    }

    /// Unwinds an innermost function that a file's code called and that has built no frame, such as a PLT stub.
    fn unwind_frameless_leaf(&mut self) -> Option<FrameAddress> {
        let return_address = match self.registers {
            FrameRegisters::X86_64(registers) => self.memory.read_word(registers.sp())?,
            FrameRegisters::Aarch64(registers) => registers.lr(),
        };
        if !self.code_map.is_file_code(return_address) || !self.follows_call(return_address) {
            return None;
        }
        if self.isa == Isa::X86_64 {
            return self.apply_layout(FrameLayout { return_address_offset: 0, frame_pointer_offset: None });
        }
        let saved = self.memory.peek_word(self.registers.frame_pointer().wrapping_add(8));
        let has_frame = saved.map(|saved| self.registers.strip_return_address(saved)) == Some(return_address);
        FrameAddress::from_return_address(return_address).filter(|_| !has_frame)
    }

    /// The link register of a blocked AArch64 thread is unknown, and a system call wrapper does not save it. This
    /// resumes at the frame record of the wrapper's caller, whose own frame is lost.
    fn find_frame_record(&mut self, frame: FrameAddress) -> Option<FrameAddress> {
        let FrameRegisters::Aarch64(registers) = self.registers else { return None };
        if frame.is_return_address() || (registers.lr(), registers.fp()) != (0, 0) {
            return None;
        }
        let record =
            (registers.sp()..registers.sp().saturating_add(MAX_FRAME_RECORD_OFFSET)).step_by(8).find(|&slot| {
                let words = self.memory.read_word(slot).zip(self.memory.read_word(slot + 8));
                words.is_some_and(|(next_record, return_address)| {
                    next_record > slot && self.follows_call(self.registers.strip_return_address(return_address))
                })
            })?;
        self.registers.set_frame_pointer(record);
        self.follow_frame_pointer(frame)
    }

    fn unwind_signal_frame(&mut self) -> Option<FrameAddress> {
        let start = self.registers.stack_pointer().checked_add(SIGNAL_REGISTERS_OFFSET)?;
        let mut saved = UserRegisters::default();
        for (index, value) in (0..).zip(saved.general.iter_mut().chain([&mut saved.ip])) {
            *value = self.memory.read_word(start.checked_add(8 * index)?)?;
        }
        self.registers = FrameRegisters::new(self.isa, &saved);
        Some(FrameAddress::InstructionPointer(saved.ip))
    }

    /// Whether `return_address` follows a call, or is the signal trampoline.
    fn follows_call(&mut self, return_address: u64) -> bool {
        let start = return_address.wrapping_sub(MAX_CALL_LENGTH as u64);
        let code = self.code_map.read_code(start, 2 * MAX_CALL_LENGTH);
        let (before, after) = code.split_at(code.len().min(MAX_CALL_LENGTH));
        self.isa.ends_in_call(before) || self.isa.is_signal_trampoline(after)
    }
}
