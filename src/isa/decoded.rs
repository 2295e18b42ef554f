//! Architecture-independent instruction semantics.

/// An architectural register, independent of the access width.
///
/// 0-31 are general registers in hardware order (x86: rax rcx rdx rbx rsp rbp rsi rdi r8...; AArch64: x0-x30, sp),
/// 32-63 vector registers, 64-79 mask or predicate registers, and 80 the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegisterId(pub u8);

impl RegisterId {
    pub const VECTOR: u8 = 32;
    pub const MASK: u8 = 64;
    pub const FLAGS: RegisterId = RegisterId(80);
    pub const COUNT: usize = 81;

    pub fn is_general(self) -> bool {
        self.0 < RegisterId::VECTOR
    }

    pub fn is_vector(self) -> bool {
        (RegisterId::VECTOR..RegisterId::MASK).contains(&self.0)
    }

    pub fn is_mask(self) -> bool {
        (RegisterId::MASK..RegisterId::FLAGS.0).contains(&self.0)
    }
}

/// A set of registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(pub u128);

impl RegisterSet {
    pub fn insert(&mut self, register: RegisterId) {
        self.0 |= 1 << register.0;
    }

    pub fn contains(self, register: RegisterId) -> bool {
        self.0 >> register.0 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = RegisterId> {
        let mut remaining_bits = self.0;
        std::iter::from_fn(move || {
            let lowest = (remaining_bits != 0).then(|| RegisterId(remaining_bits.trailing_zeros() as u8));
            remaining_bits &= remaining_bits.wrapping_sub(1);
            lowest
        })
    }
}

impl std::ops::BitOr for RegisterSet {
    type Output = RegisterSet;
    fn bitor(self, other: RegisterSet) -> RegisterSet {
        RegisterSet(self.0 | other.0)
    }
}

impl Extend<RegisterId> for RegisterSet {
    fn extend<I: IntoIterator<Item = RegisterId>>(&mut self, registers: I) {
        registers.into_iter().for_each(|register| self.insert(register));
    }
}

impl FromIterator<RegisterId> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = RegisterId>>(registers: I) -> RegisterSet {
        let mut set = RegisterSet::default();
        set.extend(registers);
        set
    }
}

/// The control transfer of an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ControlFlow {
    #[default]
    FallThrough,
    /// A conditional branch to the target address.
    Branch(u64),
    Jump(u64),
    Call(u64),
    IndirectJump,
    IndirectCall,
    Return,
    /// A trap or halt, which has no successor.
    Trap,
}

impl ControlFlow {
    /// Whether execution never continues at the next instruction. False for an indirect jump, whose jump table may
    /// include it.
    pub fn is_terminator(self) -> bool {
        matches!(self, ControlFlow::Return | ControlFlow::Jump(_) | ControlFlow::Trap)
    }

    /// The target address of a direct branch, jump or call.
    pub fn target(self) -> Option<u64> {
        match self {
            ControlFlow::Branch(target) | ControlFlow::Jump(target) | ControlFlow::Call(target) => Some(target),
            _ => None,
        }
    }
}

/// The operation class, excluding any load or store. Latencies and issue limits are defined per class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OperationClass {
    /// Uses no execution unit: nops, hints, prefetches, zeroing idioms, and unknown instructions.
    #[default]
    Nop,
    /// A copy between full registers of one class, or to or from memory, including push and pop.
    Move,
    /// One-cycle integer operations and branches.
    Alu,
    /// Integer multiply, and other three-cycle integer operations such as crc32 and pdep.
    Mul,
    Div,
    /// Vector integer arithmetic, logic, blends and shuffles.
    Vector,
    /// Floating-point add, subtract, minimum, maximum and compare.
    FloatAdd,
    /// Floating-point multiply, vector integer multiply, and cipher rounds.
    FloatMul,
    /// Fused floating-point multiply-add.
    FloatMulAdd,
    /// Floating-point divide and square root.
    FloatDiv,
    /// Conversions, and moves between general, vector and mask registers.
    Convert,
    /// Locked or exclusive accesses.
    Atomic,
    /// Memory barriers.
    Fence,
    /// Copies or fills a block: x86's `rep` forms.
    Block,
    /// A spin-wait hint: `pause`, `yield`, `wfe`.
    Spin,
    /// Microcoded or serializing instructions, such as `cpuid`, `rdtsc`, `lfence` and `mrs`.
    Serializing,
    SystemCall,
}

impl OperationClass {
    pub(super) fn is_float_arithmetic(self) -> bool {
        use OperationClass::*;
        matches!(self, FloatAdd | FloatMul | FloatMulAdd | FloatDiv)
    }
}

/// `base + index * scale + offset`. With neither register it is a global, or an address relative to the instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub base: Option<RegisterId>,
    pub index: Option<RegisterId>,
    pub scale: u8,
    pub offset: i64,
}

impl Address {
    pub fn from_base_offset(base: RegisterId, offset: i64) -> Address {
        Address { base: Some(base), index: None, scale: 1, offset }
    }

    pub fn registers(self) -> RegisterSet {
        self.base.into_iter().chain(self.index).collect()
    }
}

/// What an instruction does. The default value stands for an unknown instruction, which has no effects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DecodedInstruction {
    /// In bytes. 0 for an instruction that was parsed from text.
    pub length: u8,
    pub control_flow: ControlFlow,
    pub class: OperationClass,
    pub loads: bool,
    pub stores: bool,
    /// `Some` if and only if `loads` or `stores` is set. Push, pop, and x86 call and return use the stack pointer,
    /// unless they have an explicit memory operand: `call [rax]` is modelled as a load only.
    pub address: Option<Address>,
    /// The bytes accessed at `address`: one element for a gather, a scatter or a block operation. 0 if unknown.
    pub access_size: u8,
    /// The bytes of one operand of a division, or of one element of floating-point arithmetic. Otherwise 0.
    pub element_size: u8,
    /// Whether it computes on, loads or stores several vector elements.
    pub is_packed: bool,
    /// Source registers, excluding those used only by `address`.
    pub read_registers: RegisterSet,
    /// Destination registers.
    pub written_registers: RegisterSet,
    /// Address registers updated independently of the memory access: AArch64 writeback, and the stack pointer of push,
    /// pop, call and return. This update does not add them to `read_registers` or `written_registers`.
    pub writeback_registers: RegisterSet,
}

impl DecodedInstruction {
    /// Whether it is floating-point arithmetic, which may need an assist for a denormal value.
    pub fn is_float(&self) -> bool {
        self.class.is_float_arithmetic() && self.element_size > 0
    }
}
