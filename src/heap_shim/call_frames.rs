//! Reads the unwind rule of one address from a loaded `.eh_frame`. The shim is compiled without crates, so it cannot use
//! gimli. Like the C++ runtime, it trusts the tables of loaded code.

const IS_X86_64: bool = cfg!(target_arch = "x86_64");
/// DWARF register numbers.
const STACK_POINTER: u64 = if IS_X86_64 { 7 } else { 31 };
const FRAME_POINTER: u64 = if IS_X86_64 { 6 } else { 29 };
const RETURN_ADDRESS: u64 = if IS_X86_64 { 16 } else { 30 };
const DW_OP_DEREF: u8 = 0x06;
const DW_OP_BREG_FRAME_POINTER: u8 = 0x70 + FRAME_POINTER as u8;
/// Version 1, with the encodings that all linkers use: a relative pointer, a count, and a table of 32-bit offsets.
const SEARCH_TABLE_SIGNATURE: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const MAX_REMEMBERED_RULES: usize = 8;

/// What the offset of the canonical frame address (CFA) is relative to.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum FrameBase {
    Unsupported = 0,
    StackPointer,
    FramePointer,
    /// The CFA is stored at an offset from the frame pointer, as in a function that realigns its stack.
    Indirect,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Location {
    Unchanged = 0,
    Undefined,
    Unsupported,
    CfaOffset(i32),
    FramePointerOffset(i32),
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub base: FrameBase,
    pub cfa_offset: i32,
    pub frame_pointer: Location,
    pub return_address: Location,
}

impl Rule {
    /// For code without a table, which may have a frame pointer.
    pub const FRAME_RECORD: Rule = Rule {
        base: FrameBase::FramePointer,
        cfa_offset: 16,
        frame_pointer: Location::CfaOffset(-16),
        return_address: Location::CfaOffset(-8),
    };
    pub const OUTERMOST: Rule = Rule { return_address: Location::Undefined, ..Rule::INITIAL };
    const INITIAL: Rule = Rule {
        base: FrameBase::Unsupported,
        cfa_offset: 0,
        frame_pointer: Location::Unchanged,
        return_address: Location::Unchanged,
    };

    fn set_base(&mut self, register: u64) {
        self.base = match register {
            STACK_POINTER => FrameBase::StackPointer,
            FRAME_POINTER => FrameBase::FramePointer,
            _ => FrameBase::Unsupported,
        };
    }

    fn set_location(&mut self, register: u64, location: Location) {
        match register {
            FRAME_POINTER => self.frame_pointer = location,
            RETURN_ADDRESS => self.return_address = location,
            _ => {}
        }
    }

    fn restore_location(&mut self, register: u64, initial: &Rule) {
        self.set_location(
            register,
            if register == FRAME_POINTER { initial.frame_pointer } else { initial.return_address },
        );
    }
}

/// A position in the unwind tables of a loaded file. Only `find_rule` creates one.
#[derive(Clone, Copy)]
struct Cursor(u64);

impl Cursor {
    fn read<T>(&mut self) -> T {
        self.0 += size_of::<T>() as u64;
        // SAFETY: the caller of `find_rule` guarantees that the tables are valid, and `T` is made of integers.
        unsafe { ((self.0 - size_of::<T>() as u64) as *const T).read_unaligned() }
    }

    /// Returns the value and its width in bits.
    fn read_leb128(&mut self) -> (u64, u32) {
        let (mut value, mut width) = (0, 0);
        loop {
            let byte: u8 = self.read();
            value |= u64::from(byte & 0x7f).wrapping_shl(width);
            width += 7;
            if byte < 0x80 {
                return (value, width.min(64));
            }
        }
    }

    fn read_unsigned(&mut self) -> u64 {
        self.read_leb128().0
    }

    fn read_signed(&mut self) -> i32 {
        let (value, width) = self.read_leb128();
        ((value << (64 - width)) as i64 >> (64 - width)) as i32
    }

    /// Reads a value in a `DW_EH_PE` encoding, without applying its base.
    fn read_encoded(&mut self, encoding: u8) -> u64 {
        match encoding & 7 {
            1 => self.read_unsigned(),
            2 => self.read::<u16>().into(),
            3 => self.read::<u32>().into(),
            _ => self.read(),
        }
    }

    /// Skips a length-prefixed block, and returns its start.
    fn read_block(&mut self) -> Cursor {
        let length = self.read_unsigned();
        self.0 += length;
        Cursor(self.0 - length)
    }

    /// Reads the length of a CIE or FDE, and returns its end.
    fn read_entry_end(&mut self) -> u64 {
        u64::from(self.read::<u32>()) + self.0
    }

    /// Reads an expression. If it is the frame pointer plus an offset, followed by `suffix`, returns that offset.
    fn read_frame_pointer_expression(&mut self, suffix: &[u8]) -> Option<i32> {
        let mut expression = self.read_block();
        let offset = (expression.read::<u8>() == DW_OP_BREG_FRAME_POINTER).then(|| expression.read_signed())?;
        (suffix.iter().all(|&byte| expression.read::<u8>() == byte) && expression.0 == self.0).then_some(offset)
    }
}

/// A common information entry.
struct Cie {
    code_alignment: u64,
    data_alignment: i32,
    pointer_encoding: u8,
    has_augmentation: bool,
    instructions: Cursor,
    end: u64,
}

impl Cie {
    fn parse(mut cursor: Cursor) -> Cie {
        let end = cursor.read_entry_end();
        let _id_and_version: [u8; 5] = cursor.read();
        let mut augmentation = cursor;
        while cursor.read::<u8>() != 0 {}
        let (code_alignment, data_alignment) = (cursor.read_unsigned(), cursor.read_signed());
        let _return_address_register = cursor.read_unsigned();
        let (has_augmentation, mut pointer_encoding) = (augmentation.read::<u8>() == b'z', 0);
        if has_augmentation {
            let mut data = cursor.read_block();
            loop {
                match augmentation.read::<u8>() {
                    b'R' => pointer_encoding = data.read(),
                    b'L' => data.0 += 1,
                    b'P' => {
                        let encoding = data.read();
                        data.read_encoded(encoding);
                    }
                    0 => break,
                    _ => {}
                }
            }
        }
        Cie { code_alignment, data_alignment, pointer_encoding, has_augmentation, instructions: cursor, end }
    }

    /// Applies the instructions from `cursor` to `end` to `initial`, up to `target_offset` in the function.
    fn execute_instructions(&self, mut cursor: Cursor, end: u64, initial: Rule, target_offset: u64) -> Option<Rule> {
        let (mut rule, mut offset) = (initial, 0);
        let (mut remembered, mut remembered_count) = ([initial; MAX_REMEMBERED_RULES], 0);
        let scale = |factor: i32| factor.wrapping_mul(self.data_alignment);
        while cursor.0 < end && offset * self.code_alignment <= target_offset {
            let opcode: u8 = cursor.read();
            let operand = u64::from(opcode & 0x3f);
            // The opcodes are the `DW_CFA` constants of DWARF 5, section 7.24.
            match opcode {
                0x40..0x80 => offset += operand,
                0x80..0xc0 => rule.set_location(operand, Location::CfaOffset(scale(cursor.read_unsigned() as i32))),
                0xc0.. => rule.restore_location(operand, &initial),
                // `nop`, and AArch64's `negate_ra_state`.
                0x00 | 0x2d => {}
                0x02 => offset += u64::from(cursor.read::<u8>()),
                0x03 => offset += u64::from(cursor.read::<u16>()),
                0x04 => offset += u64::from(cursor.read::<u32>()),
                0x06 => rule.restore_location(cursor.read_unsigned(), &initial),
                0x05 | 0x07..=0x09 | 0x10 | 0x11 | 0x14..=0x16 => {
                    let register = cursor.read_unsigned();
                    rule.set_location(register, self.read_location(opcode, &mut cursor));
                }
                0x0a => {
                    *remembered.get_mut(remembered_count)? = rule;
                    remembered_count += 1;
                }
                0x0b => {
                    remembered_count = remembered_count.checked_sub(1)?;
                    rule = remembered[remembered_count];
                }
                0x0c => {
                    rule.set_base(cursor.read_unsigned());
                    rule.cfa_offset = cursor.read_unsigned() as i32;
                }
                0x0d => rule.set_base(cursor.read_unsigned()),
                0x0e => rule.cfa_offset = cursor.read_unsigned() as i32,
                0x0f => match cursor.read_frame_pointer_expression(&[DW_OP_DEREF]) {
                    Some(cfa_offset) => (rule.base, rule.cfa_offset) = (FrameBase::Indirect, cfa_offset),
                    None => rule.base = FrameBase::Unsupported,
                },
                0x12 => {
                    rule.set_base(cursor.read_unsigned());
                    rule.cfa_offset = scale(cursor.read_signed());
                }
                0x13 => rule.cfa_offset = scale(cursor.read_signed()),
                // `GNU_args_size`.
                0x2e => _ = cursor.read_unsigned(),
                _ => return None,
            }
        }
        Some(rule)
    }

    /// Reads the operand that follows the register of `opcode`.
    fn read_location(&self, opcode: u8, cursor: &mut Cursor) -> Location {
        match opcode {
            0x05 => Location::CfaOffset((cursor.read_unsigned() as i32).wrapping_mul(self.data_alignment)),
            0x11 => Location::CfaOffset(cursor.read_signed().wrapping_mul(self.data_alignment)),
            0x07 => Location::Undefined,
            0x08 => Location::Unchanged,
            0x10 => {
                cursor.read_frame_pointer_expression(&[]).map_or(Location::Unsupported, Location::FramePointerOffset)
            }
            0x16 => {
                cursor.read_block();
                Location::Unsupported
            }
            _ => {
                cursor.read_leb128();
                Location::Unsupported
            }
        }
    }
}

/// The start of the function that contains `address`, and the rule at `address`. `None` if no entry covers it.
///
/// # Safety
/// `header_address` must be the `.eh_frame_hdr` of a loaded file.
pub unsafe fn find_rule(header_address: u64, address: u64) -> Option<(u64, Rule)> {
    let mut header = Cursor(header_address);
    let [_, entry_count]: [u32; 2] = (header.read::<[u8; 4]>() == SEARCH_TABLE_SIGNATURE).then(|| header.read())?;
    // SAFETY: the signature declares this table, which is aligned like the header.
    let entries = unsafe { core::slice::from_raw_parts(header.0 as *const [i32; 2], entry_count as usize) };
    let to_address = |offset: i32| header_address.wrapping_add_signed(offset.into());
    let index = entries.partition_point(|&[start, _]| to_address(start) <= address).checked_sub(1)?;
    let [function_start, fde_address] = entries[index].map(to_address);

    let mut fde = Cursor(fde_address);
    let end = fde.read_entry_end();
    let cie = Cie::parse(Cursor(fde.0 - u64::from(fde.read::<u32>())));
    let [_, function_length] = [(); 2].map(|()| fde.read_encoded(cie.pointer_encoding));
    let offset = Some(address - function_start).filter(|&offset| offset < function_length)?;
    if cie.has_augmentation {
        fde.read_block();
    }
    let initial = cie.execute_instructions(cie.instructions, cie.end, Rule::INITIAL, u64::MAX);
    let rule = initial.and_then(|initial| cie.execute_instructions(fde, end, initial, offset));
    Some((function_start, rule.unwrap_or(Rule::INITIAL)))
}
