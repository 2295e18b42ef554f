//! Compiles x86-64 stubs.
//!
//! A stub runs bytes of the profiled program inside corewait, so an instruction gets one only if it accesses nothing
//! but the registers that the stub loads and `RegisterFile::memory_operand`. Any other instruction ends the trace.

use std::io;
use std::mem::offset_of;

use iced_x86::{
    Code, CpuidFeature, Encoder, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, MemoryOperand,
    MemorySize, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};
use rustc_hash::FxHashMap;

use super::action::has_memory_operand;
use super::dataflow::is_write;
use super::registers::RegisterFile;
use super::stub_call::CompiledStub;
use crate::emulator::stub_arena::StubArena;

const ARITHMETIC_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

/// The registers in which a stub can keep its pointer to the `RegisterFile`. Those without a REX prefix come first,
/// because an instruction that names ah cannot have one. rax is excluded, because it carries the flags.
const SCRATCH_REGISTERS: [Register; 8] = {
    use Register::{R8, R9, RBP, RBX, RCX, RDI, RDX, RSI};
    [RDI, RSI, RBX, RBP, RDX, RCX, R8, R9]
};

pub struct StubCompiler {
    pub arena: StubArena,
    /// By instruction without its address operand: a large program has few distinct forms.
    stubs: FxHashMap<Instruction, Option<CompiledStub>>,
    info_factory: InstructionInfoFactory,
}

/// A register that a stub loads from `offset` in the `RegisterFile`, and stores back if it `is_written`.
struct RegisterSlot {
    register: Register,
    offset: usize,
    is_written: bool,
}

impl StubCompiler {
    pub fn new() -> io::Result<Self> {
        Ok(Self { arena: StubArena::new()?, stubs: FxHashMap::default(), info_factory: InstructionInfoFactory::new() })
    }

    /// `None` if `instruction` cannot run in a stub.
    pub fn compile_stub(&mut self, instruction: &Instruction) -> Option<CompiledStub> {
        let mut form = *instruction;
        if has_memory_operand(&form) {
            replace_address(&mut form, Register::RSP);
        }
        if let Some(&cached) = self.stubs.get(&form) {
            return cached;
        }
        let stub = is_self_contained(&form).then(|| self.assemble_stub(form)).flatten();
        *self.stubs.entry(form).or_insert(stub)
    }

    fn assemble_stub(&mut self, mut form: Instruction) -> Option<CompiledStub> {
        let used_registers = self.info_factory.info(&form).used_registers();
        let is_unused = |scratch: &Register| used_registers.iter().all(|it| it.register().full_register() != *scratch);
        let mut scratch_registers = SCRATCH_REGISTERS.into_iter().filter(is_unused);
        let (context, rsp_substitute) = (scratch_registers.next()?, scratch_registers.next()?);
        if has_memory_operand(&form) {
            replace_address(&mut form, context);
        }
        // The stub needs the real stack pointer to return.
        for operand in 0..form.op_count() {
            match form.op_register(operand) {
                Register::RSP => form.set_op_register(operand, rsp_substitute),
                Register::ESP => form.set_op_register(operand, rsp_substitute.full_register32()),
                _ => {}
            }
        }
        let info = self.info_factory.info(&form);
        let (operand_size, is_load, is_store) = match info.used_memory() {
            [] => (0, false, false),
            [used] if used.base() == context && used.index() == Register::None && used.displacement() == 0 => {
                let size = Some(used.memory_size().size()).filter(|size| (1..=64).contains(size))?;
                // A masked store keeps some bytes, so it is also a load.
                let is_masked = form.op_mask() != Register::None || form.op_count() > 2;
                (size as u8, used.access() != OpAccess::Write || is_masked, is_write(used.access()))
            }
            _ => return None,
        };
        let is_legacy = form.encoding() == EncodingKind::Legacy;
        let slots = (info.used_registers().iter().filter(|used| used.register() != context))
            .map(|used| find_slot(used.register(), is_write(used.access()), rsp_substitute, is_legacy))
            .collect::<Option<Vec<RegisterSlot>>>()?;
        // A conversion from memory to an integer names no vector register.
        let may_use_mxcsr = slots.iter().any(|slot| slot.register.is_vector_register())
            || matches!(form.memory_size(), MemorySize::Float32 | MemorySize::Float64);
        let address = self.arena.add_stub(&encode_stub(&form, context, &slots)?)?;
        Some(CompiledStub { address, operand_size, is_load, is_store, may_use_mxcsr })
    }
}

/// Makes the memory operand `[base]`. No other thread accesses it, so the lock prefix is dropped.
fn replace_address(form: &mut Instruction, base: Register) {
    form.set_memory_base(base);
    form.set_memory_index(Register::None);
    form.set_memory_index_scale(1);
    form.set_memory_displacement64(0);
    form.set_memory_displ_size(0);
    form.set_segment_prefix(Register::None);
    form.set_has_lock_prefix(false);
}

fn is_self_contained(form: &Instruction) -> bool {
    use Mnemonic::{Bt, Btc, Btr, Bts, Ldmxcsr, Maskmovdqu, Vldmxcsr, Vmaskmovdqu, Xlatb};
    // A bit index in a register can address memory outside the operand.
    let has_unbounded_index = matches!(form.mnemonic(), Bt | Btc | Btr | Bts)
        && form.op0_kind() == OpKind::Memory
        && form.op1_kind() == OpKind::Register;
    form.flow_control() == FlowControl::Next
        && !(form.is_privileged() || form.is_stack_instruction() || form.is_string_instruction() || form.is_vsib())
        && !(has_unbounded_index || matches!(form.mnemonic(), Ldmxcsr | Vldmxcsr | Maskmovdqu | Vmaskmovdqu | Xlatb))
        && (form.rflags_read() | form.rflags_modified()) & !ARITHMETIC_FLAGS == 0
        && form.cpuid_features().iter().all(|&feature| is_supported_feature(feature))
}

fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl")
}

/// Whether this CPU has `feature`, and its instructions have no side effects.
fn is_supported_feature(feature: CpuidFeature) -> bool {
    use CpuidFeature::*;
    macro_rules! match_detected {
        ($($feature:ident $name:tt)*; $($avx512_feature:ident $avx512_name:tt)*) => {
            match feature {
                INTEL8086 | INTEL186 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | TSC | RDTSCP | SSE | SSE2 => true,
                $($feature => is_x86_feature_detected!($name),)*
                $($avx512_feature => has_avx512() && is_x86_feature_detected!($avx512_name),)*
                _ => false,
            }
        };
    }
    match_detected!(
        SSE3 "sse3" SSSE3 "ssse3" SSE4_1 "sse4.1" SSE4_2 "sse4.2" POPCNT "popcnt" LZCNT "lzcnt" MOVBE "movbe"
        BMI1 "bmi1" BMI2 "bmi2" ADX "adx" AVX "avx" AVX2 "avx2" FMA "fma" F16C "f16c" AVX_VNNI "avxvnni"
        CMPXCHG16B "cmpxchg16b"
        AES "aes" VAES "vaes" SHA "sha" GFNI "gfni" PCLMULQDQ "pclmulqdq" VPCLMULQDQ "vpclmulqdq";
        AVX512F "avx512f" AVX512VL "avx512vl" AVX512BW "avx512bw" AVX512DQ "avx512dq" AVX512CD "avx512cd"
        AVX512_VBMI "avx512vbmi" AVX512_VBMI2 "avx512vbmi2" AVX512_VNNI "avx512vnni" AVX512_IFMA "avx512ifma"
        AVX512_BITALG "avx512bitalg" AVX512_VPOPCNTDQ "avx512vpopcntdq" AVX512_BF16 "avx512bf16"
    )
}

/// `None` for a register that the `RegisterFile` does not hold.
fn find_slot(register: Register, is_written: bool, rsp_substitute: Register, is_legacy: bool) -> Option<RegisterSlot> {
    let full_register = register.full_register();
    let number = if full_register == rsp_substitute { Register::RSP.number() } else { full_register.number() };
    let (register, offset) = if register.is_gpr() && full_register != Register::RSP && number < 16 {
        (full_register, offset_of!(RegisterFile, general) + 8 * number)
    } else if register.is_k() {
        (full_register, offset_of!(RegisterFile, masks) + 8 * number)
    } else if register.is_vector_register() {
        // A legacy instruction keeps the upper bits; a VEX or EVEX instruction clears all that the CPU has.
        let widest = if has_avx512() { Register::ZMM0 } else { Register::YMM0 };
        let first = if is_legacy { Register::XMM0 } else { widest };
        (first + number as u32, offset_of!(RegisterFile, vectors) + 64 * number)
    } else {
        return None;
    };
    Some(RegisterSlot { register, offset, is_written })
}

/// The instructions that load and store `register`.
fn select_moves(register: Register) -> (Code, Code) {
    match register.size() {
        _ if register.is_k() => (Code::VEX_Kmovq_kr_km64, Code::VEX_Kmovq_m64_kr),
        8 => (Code::Mov_r64_rm64, Code::Mov_rm64_r64),
        16 => (Code::Movups_xmm_xmmm128, Code::Movups_xmmm128_xmm),
        32 => (Code::VEX_Vmovups_ymm_ymmm256, Code::VEX_Vmovups_ymmm256_ymm),
        _ => (Code::EVEX_Vmovups_zmm_k1z_zmmm512, Code::EVEX_Vmovups_zmmm512_k1z_zmm),
    }
}

/// Encodes a stub that loads flags and registers, runs `form`, and stores what changed. It receives the `RegisterFile`
/// in rdi, and keeps it in `context`.
fn encode_stub(form: &Instruction, context: Register, slots: &[RegisterSlot]) -> Option<Vec<u8>> {
    let address_field = |offset: usize| MemoryOperand::with_base_displ(context, offset as i64);
    let flags = address_field(offset_of!(RegisterFile, flags));
    let mut code = vec![Instruction::with2(Code::Mov_r64_rm64, context, Register::RDI)];
    if form.rflags_read() | form.rflags_modified() != 0 {
        code.push(Instruction::with2(Code::Movzx_r32_rm16, Register::EAX, flags));
        // The addition overflows exactly when al is 1.
        code.extend([Instruction::with2(Code::Add_AL_imm8, Register::AL, 0x7f), Ok(Instruction::with(Code::Sahf))]);
    }
    for slot in slots {
        code.push(Instruction::with2(select_moves(slot.register).0, slot.register, address_field(slot.offset)));
    }
    code.push(Ok(*form));
    for slot in slots.iter().filter(|slot| slot.is_written) {
        code.push(Instruction::with2(select_moves(slot.register).1, address_field(slot.offset), slot.register));
    }
    if form.rflags_modified() != 0 {
        code.extend([Ok(Instruction::with(Code::Lahf)), Instruction::with1(Code::Seto_rm8, Register::AL)]);
        code.push(Instruction::with2(Code::Mov_rm16_r16, flags, Register::AX));
    }
    if slots.iter().any(|slot| slot.register.size() > 16) {
        code.push(Ok(Instruction::with(Code::VEX_Vzeroupper)));
    }
    code.push(Ok(Instruction::with(Code::Retnq)));
    let mut encoder = Encoder::try_with_capacity(64, 128).ok()?;
    for instruction in code {
        encoder.encode(&instruction.ok()?, 0).ok()?;
    }
    Some(encoder.take_buffer())
}
