//! The registers of an x86-64 thread, and their bits in a `LocationSet`.

use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use iced_x86::{ConditionCode, Register};

use crate::emulator::RegisterSnapshot;
use crate::emulator::dataflow::{LocationSet, VECTOR_COUNT};

pub const GENERAL_COUNT: usize = 16;
pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RDX: usize = 2;
pub const RSP: usize = 4;
pub const RBP: usize = 5;
pub const RSI: usize = 6;
pub const RDI: usize = 7;

// In a `LocationSet`, bit N is the low byte of general register N, and bit 16 + N is the rest of it.
const FIRST_FLAG_BIT: usize = 32;
const FIRST_MASK_BIT: usize = 40;
const ALL_FLAGS: LocationSet = get_flag_locations(u32::MAX);
const ALL_MASKS: LocationSet = LocationSet::from_scalar_bits(0xff << FIRST_MASK_BIT);
pub const FS_BASE: LocationSet = LocationSet::from_scalar_bits(1 << 48);
/// A location that is always unknown, for inputs that no snapshot holds: timers, the GS base and CPU identity.
pub const EXTERNAL_STATE: LocationSet = LocationSet::from_scalar_bits(1 << 49);

/// Round to nearest, with all exceptions masked.
pub const DEFAULT_MXCSR: u32 = 0x1f80;
const DENORMALS_ARE_ZERO: u32 = 1 << 6;
/// Flush-to-zero, the rounding mode and denormals-are-zero.
pub const MXCSR_MODE_BITS: u32 = 0xe000 | DENORMALS_ARE_ZERO;
const DEFAULT_X87_CONTROL: u16 = 0x37f;
const DIRECTION_FLAG: u64 = 1 << 10;
/// The carry flag in `RegisterFile::flags`.
pub const CARRY_FLAG: u16 = 1 << 8;

/// The XSAVE offsets of the upper halves of ymm, the mask registers, the upper halves of zmm, and zmm16 to zmm31; 0 for
/// a component that the CPU lacks. CPUID traps to the hypervisor, so the result is cached.
pub static XSAVE_OFFSETS: LazyLock<[usize; 4]> = LazyLock::new(|| {
    let has_xsave = is_x86_feature_detected!("xsave");
    [2, 5, 6, 7].map(|component| if has_xsave { __cpuid_count(0xd, component).ebx as usize } else { 0 })
});

pub const fn get_general_locations(number: usize) -> LocationSet {
    LocationSet::from_scalar_bits(0x1_0001 << number)
}

pub const fn get_low_byte_location(number: usize) -> LocationSet {
    LocationSet::from_scalar_bits(1 << number)
}

/// The arithmetic flags among `rflags_bits`, a set of `RflagsBits`.
pub const fn get_flag_locations(rflags_bits: u32) -> LocationSet {
    LocationSet::from_scalar_bits((rflags_bits as u64 & 0x3f) << FIRST_FLAG_BIT)
}

pub const fn get_mask_location(number: usize) -> LocationSet {
    LocationSet::from_scalar_bits(1 << (FIRST_MASK_BIT + number))
}

/// The registers that a callee may modify in the System V ABI.
pub fn get_call_clobbers() -> LocationSet {
    let general: LocationSet = [RAX, RCX, RDX, RSI, RDI, 8, 9, 10, 11].map(get_general_locations).into_iter().collect();
    general | ALL_FLAGS | ALL_MASKS | LocationSet::ALL_VECTORS
}

#[derive(Clone)]
#[repr(C, align(64))]
pub struct RegisterFile {
    /// A stub's memory operand. It is the first field, so that it is aligned for any access.
    pub memory_operand: [u8; 64],
    pub vectors: [[u8; 64]; VECTOR_COUNT],
    pub masks: [u64; 8],
    pub general: [u64; GENERAL_COUNT],
    pub ip: u64,
    pub unknown: LocationSet,
    /// In the layout that `lahf` and `seto al` give ax, which is much faster than `pushf` and `popf`.
    pub flags: u16,
    pub x87_control: u16,
    pub x87_status: u16,
    pub mxcsr: u32,
    fs_base: u64,
}

impl RegisterFile {
    /// `None` if the direction flag is set. Without `vector_state`, the floating-point modes are the defaults.
    pub fn from_snapshot(snapshot: &RegisterSnapshot) -> Option<Self> {
        let flags = snapshot.flags.unwrap_or(0);
        let mut registers = RegisterFile {
            memory_operand: [0; _],
            vectors: [[0; _]; _],
            masks: [0; _],
            general: std::array::from_fn(|number| snapshot.general[number]),
            ip: snapshot.ip,
            unknown: LocationSet::ALL_VECTORS | ALL_MASKS | EXTERNAL_STATE,
            flags: ((flags & 0xff) << 8 | flags >> 11 & 1) as u16,
            x87_control: DEFAULT_X87_CONTROL,
            x87_status: 0,
            mxcsr: DEFAULT_MXCSR,
            fs_base: snapshot.thread_pointer.unwrap_or(0),
        };
        registers.unknown.assign(ALL_FLAGS, snapshot.flags.is_none());
        registers.unknown.assign(FS_BASE, snapshot.thread_pointer.is_none());
        if let Some(area) = &snapshot.vector_state {
            registers.load_xsave_area(area);
        }
        (flags & DIRECTION_FLAG == 0).then_some(registers)
    }

    /// Loads the components that `area` is long enough to hold.
    fn load_xsave_area(&mut self, area: &[u8]) {
        const MXCSR_OFFSET: usize = 24;
        const XMM_OFFSET: usize = 160;
        let Some(header) = area.first_chunk::<XMM_OFFSET>() else { return };
        self.x87_control = u16::from_le_bytes([header[0], header[1]]);
        self.x87_status = u16::from_le_bytes([header[2], header[3]]);
        self.mxcsr = u32::from_le_bytes(header.as_chunks().0[MXCSR_OFFSET / 4]);
        self.unknown = self.unknown - LocationSet::ALL_VECTORS;
        let [ymm_offset, mask_offset, zmm_offset, high_zmm_offset] = *XSAVE_OFFSETS;
        let components = [
            (XMM_OFFSET, 0..16, 0..16, 0b0111),
            (ymm_offset, 0..16, 16..32, 0b1000),
            (zmm_offset, 0..16, 32..64, 0b1000),
            (high_zmm_offset, 16..32, 0..64, 0b1111),
        ];
        for (offset, numbers, bytes, lanes) in components.into_iter().filter(|component| component.0 != 0) {
            for (index, number) in numbers.enumerate() {
                match area.get(offset + index * bytes.len()..offset + (index + 1) * bytes.len()) {
                    Some(saved) => self.vectors[number][bytes.clone()].copy_from_slice(saved),
                    None => self.unknown |= LocationSet::from_lanes(number, lanes),
                }
            }
        }
        if let Some(saved) = area.get(mask_offset..mask_offset + 64).filter(|_| mask_offset != 0) {
            self.masks = std::array::from_fn(|number| u64::from_le_bytes(saved.as_chunks().0[number]));
            self.unknown = self.unknown - ALL_MASKS;
        }
    }

    pub fn flushes_subnormal_inputs(&self) -> bool {
        self.mxcsr & DENORMALS_ARE_ZERO != 0
    }

    /// The value of a general register of any width, or the base of a segment.
    #[inline]
    pub fn read_register(&self, register: Register) -> u64 {
        match register {
            Register::FS => self.fs_base,
            _ if !register.is_gpr() => 0,
            _ => {
                let value = self.general[register.full_register().number()] >> (8 * u32::from(is_high_byte(register)));
                value & u64::MAX >> (64 - 8 * register.size())
            }
        }
    }
}

/// The value of a condition for each combination of the five flags that conditions read, so that testing it needs no
/// branch.
#[derive(Clone, Copy)]
pub struct ConditionTable(u32);

impl ConditionTable {
    pub fn new(condition: ConditionCode) -> ConditionTable {
        // Bit N of each is that flag in combination N.
        let [overflow, carry, parity, zero, sign]: [u32; 5] =
            [0xaaaa_aaaa, 0xcccc_cccc, 0xf0f0_f0f0, 0xff00_ff00, 0xffff_0000];
        ConditionTable(match condition {
            ConditionCode::None => u32::MAX,
            ConditionCode::o => overflow,
            ConditionCode::no => !overflow,
            ConditionCode::b => carry,
            ConditionCode::ae => !carry,
            ConditionCode::e => zero,
            ConditionCode::ne => !zero,
            ConditionCode::be => carry | zero,
            ConditionCode::a => !carry & !zero,
            ConditionCode::s => sign,
            ConditionCode::ns => !sign,
            ConditionCode::p => parity,
            ConditionCode::np => !parity,
            ConditionCode::l => sign ^ overflow,
            ConditionCode::ge => !(sign ^ overflow),
            ConditionCode::le => zero | (sign ^ overflow),
            ConditionCode::g => !zero & !(sign ^ overflow),
        })
    }

    /// `flags` is in the layout of `RegisterFile::flags`.
    #[inline(always)]
    pub fn evaluate(self, flags: u16) -> bool {
        let combination = flags & 1 | flags >> 7 & 2 | flags >> 8 & 4 | flags >> 11 & 0x18;
        self.0 >> combination & 1 == 1
    }
}

pub fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::CH | Register::DH | Register::BH)
}
