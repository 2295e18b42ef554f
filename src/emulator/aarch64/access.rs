//! Splits an AArch64 load or store into its address, its data registers, and the same instruction without an offset.

use super::registers::{SP, get_data_locations, get_general_locations};
use super::{extract_bits, extract_register, extract_signed, is_bit_set};
use crate::emulator::dataflow::{Dataflow, LocationSet, VECTOR_COUNT};
use crate::emulator::instruction::DataAccess;

#[derive(Clone, Copy)]
pub enum Offset {
    Constant(i64),
    /// `extend` is the encoding's `option` field.
    Register {
        number: usize,
        extend: u32,
        shift: u32,
    },
}

#[derive(Clone, Copy)]
pub struct Addressing {
    /// `None` for a literal, whose `offset` is its address.
    pub base: Option<usize>,
    pub offset: Offset,
    pub is_post_indexed: bool,
    pub has_writeback: bool,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub addressing: Addressing,
    /// The instruction with Rn as its whole address.
    pub plain_word: u32,
    /// At most 64 bytes.
    pub size: usize,
    pub is_load: bool,
    pub is_store: bool,
    /// The register in which an exclusive store reports success.
    pub status_register: Option<usize>,
    /// The data registers of a pair of 64-bit general registers.
    pub general_pair: Option<[usize; 2]>,
    read_data: LocationSet,
    written_data: LocationSet,
}

/// The general or vector register in the field at bit `low`.
fn decode_data_register(word: u32, low: u32) -> LocationSet {
    let number = extract_register(word, low);
    if is_bit_set(word, 26) { LocationSet::from_vector(number) } else { get_data_locations(number) }
}

impl Access {
    /// `None` for the forms that end a trace: tags, authenticated pointers, exclusive pairs and memory copies.
    pub fn decode_word(word: u32, ip: u64) -> Option<Access> {
        let base = Some(extract_register(word, 5));
        let access = Access {
            addressing: Addressing { base, offset: Offset::Constant(0), is_post_indexed: false, has_writeback: false },
            plain_word: word,
            size: 1 << extract_bits(word, 30, 2),
            is_load: is_bit_set(word, 22),
            is_store: !is_bit_set(word, 22),
            status_register: None,
            general_pair: None,
            read_data: LocationSet::EMPTY,
            written_data: LocationSet::EMPTY,
        };
        match extract_bits(word, 24, 6) {
            0b111000 | 0b111001 | 0b111100 | 0b111101 => access.decode_single(word),
            0b101000 | 0b101001 | 0b101100 | 0b101101 => access.decode_pair(word),
            0b011000 | 0b011100 => access.decode_literal(word, ip),
            0b001000 => access.decode_ordered(word),
            0b001100 | 0b001101 if !is_bit_set(word, 31) => access.decode_structure(word),
            _ => None,
        }
    }

    pub fn to_dataflow(self) -> Dataflow {
        let base = self.addressing.base.map(get_general_locations).unwrap_or_default();
        let index = match self.addressing.offset {
            Offset::Register { number, .. } => get_data_locations(number),
            Offset::Constant(_) => LocationSet::EMPTY,
        };
        let mut flow = Dataflow {
            address_inputs: base | index,
            inputs: self.read_data,
            outputs: self.written_data,
            constant_outputs: self.status_register.map(get_data_locations).unwrap_or_default(),
            ..Dataflow::default()
        };
        flow.updated.assign(base, self.addressing.has_writeback);
        if self.general_pair.is_some() {
            // Execution tracks the two registers separately.
            flow.updated |= std::mem::take(&mut flow.outputs);
        }
        flow
    }

    pub fn to_data_access(self) -> DataAccess {
        let stack_offset = match self.addressing {
            Addressing { base: Some(SP), offset: Offset::Constant(offset), has_writeback: false, .. } => {
                Some(offset as i32)
            }
            _ => None,
        };
        DataAccess { size: self.size as u8, is_store: self.is_store, stack_offset }
    }

    /// Makes `registers` the source of a store or the destination of a load.
    fn with_data(self, registers: LocationSet) -> Access {
        if self.is_store { Access { read_data: registers, ..self } } else { Access { written_data: registers, ..self } }
    }

    /// `mode` is 1 for post-indexing and 3 for pre-indexing.
    fn with_offset(mut self, offset: Offset, mode: u32) -> Access {
        self.addressing =
            Addressing { offset, is_post_indexed: mode == 1, has_writeback: mode & 1 == 1, ..self.addressing };
        self
    }

    fn decode_single(self, word: u32) -> Option<Access> {
        let is_vector = is_bit_set(word, 26);
        let scale = extract_bits(word, 30, 2) + if is_vector { 4 * extract_bits(word, 23, 1) } else { 0 };
        let is_store = self.is_store && (is_vector || !is_bit_set(word, 23));
        let plain_word = word & 0xfcc0_03ff | 1 << 24;
        let data = decode_data_register(word, 0);
        let access = Access { size: 1 << scale, is_load: !is_store, is_store, plain_word, ..self }.with_data(data);
        Some(match (is_bit_set(word, 24), is_bit_set(word, 21), extract_bits(word, 10, 2)) {
            _ if scale > 4 => return None,
            (true, ..) => access.with_offset(Offset::Constant(i64::from(extract_bits(word, 10, 12)) << scale), 0),
            (_, false, mode) => access.with_offset(Offset::Constant(extract_signed(word, 12, 9)), mode),
            (.., 2) => {
                let (number, extend) = (extract_register(word, 16), extract_bits(word, 13, 3));
                access.with_offset(Offset::Register { number, extend, shift: scale * extract_bits(word, 12, 1) }, 0)
            }
            // An atomic operation, a swap or `ldapr`. The rest of this group transfers 64 bytes to or from a device.
            (.., 0) if !is_vector && matches!(extract_bits(word, 12, 4), 0..=8 | 12) => Access {
                is_load: true,
                is_store: extract_bits(word, 12, 4) != 12,
                read_data: decode_data_register(word, 16),
                written_data: data,
                ..self
            },
            _ => return None,
        })
    }

    fn decode_pair(self, word: u32) -> Option<Access> {
        let scale = match (is_bit_set(word, 26), extract_bits(word, 30, 2)) {
            (true, opc @ 0..=2) => 2 + opc,
            (false, 0) => 2,
            (false, 1) if self.is_load => 2,
            (false, 2) => 3,
            _ => return None,
        };
        let general_pair =
            (scale == 3 && !is_bit_set(word, 26)).then(|| [0, 10].map(|low| extract_register(word, low)));
        let access = Access { size: 2 << scale, plain_word: word & 0xfe40_7fff | 1 << 24, general_pair, ..self };
        let offset = Offset::Constant(extract_signed(word, 15, 7) << scale);
        let data = decode_data_register(word, 0) | decode_data_register(word, 10);
        Some(access.with_offset(offset, extract_bits(word, 23, 2)).with_data(data))
    }

    fn decode_literal(mut self, word: u32, ip: u64) -> Option<Access> {
        const GENERAL_LOADS: [(u32, usize); 3] = [(0xb940_0000, 4), (0xf940_0000, 8), (0xb980_0000, 4)];
        const VECTOR_LOADS: [(u32, usize); 3] = [(0xbd40_0000, 4), (0xfd40_0000, 8), (0x3dc0_0000, 16)];
        let loads = if is_bit_set(word, 26) { VECTOR_LOADS } else { GENERAL_LOADS };
        let &(opcode, size) = loads.get(extract_bits(word, 30, 2) as usize)?;
        self.addressing.base = None;
        let access = Access { size, is_load: true, is_store: false, plain_word: opcode | word & 0x1f, ..self };
        let address = (ip as i64).wrapping_add(4 * extract_signed(word, 5, 19));
        Some(access.with_offset(Offset::Constant(address), 0).with_data(decode_data_register(word, 0)))
    }

    /// No other thread accesses the copy, so an exclusive access is an ordered one that always succeeds.
    fn decode_ordered(self, word: u32) -> Option<Access> {
        const ORDERED_BITS: u32 = 1 << 23 | 0x1f << 16 | 1 << 15 | 0x1f << 10;
        let (data, compared) = (decode_data_register(word, 0), decode_data_register(word, 16));
        let ordered = Access { plain_word: word | ORDERED_BITS, ..self }.with_data(data);
        match (is_bit_set(word, 23), is_bit_set(word, 21)) {
            (false, false) => {
                Some(Access { status_register: self.is_store.then(|| extract_register(word, 16)), ..ordered })
            }
            (true, false) => Some(ordered),
            // Compare and swap.
            (true, true) => Some(Access {
                is_load: true,
                is_store: true,
                read_data: data | compared,
                written_data: compared,
                ..self
            }),
            (false, true) => None,
        }
    }

    /// `ld1` to `ld4` and their stores: whole registers, or one element of each.
    fn decode_structure(self, word: u32) -> Option<Access> {
        let (register_count, size_per_register, is_merge) = if is_bit_set(word, 24) {
            let scale = match extract_bits(word, 14, 2) {
                2 => 2 + extract_bits(word, 10, 1),
                3 => extract_bits(word, 10, 2),
                scale => scale,
            };
            let is_replicating = extract_bits(word, 14, 2) == 3;
            (2 * extract_bits(word, 13, 1) + extract_bits(word, 21, 1) + 1, 1 << scale, !is_replicating)
        } else {
            let count = *[4, 0, 4, 0, 3, 0, 3, 1, 2, 0, 2].get(extract_bits(word, 12, 4) as usize)?;
            (count, 8 << extract_bits(word, 30, 1), false)
        };
        let size = (register_count * size_per_register) as usize;
        let offset = match (is_bit_set(word, 23), extract_register(word, 16)) {
            (false, _) => Offset::Constant(0),
            (_, 31) => Offset::Constant(size as i64),
            (_, number) => Offset::Register { number, extend: 0b011, shift: 0 },
        };
        let first = extract_register(word, 0);
        let data =
            (first..first + register_count as usize).map(|it| LocationSet::from_vector(it % VECTOR_COUNT)).collect();
        let mut access = Access { size, plain_word: word & !(1 << 23 | 0x1f << 16), ..self }.with_data(data);
        if is_merge {
            access.read_data = data;
        }
        (size > 0).then(|| access.with_offset(offset, extract_bits(word, 23, 1)))
    }
}
