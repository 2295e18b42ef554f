//! Detects subnormal operands of floating-point arithmetic.
//!
//! The operands are inspected, because AArch64's status flags report a subnormal input only when it is flushed to zero.

use super::dataflow::{LocationSet, VECTOR_COUNT};
use super::host::RegisterFile;

#[derive(Clone, Copy)]
pub struct FloatOperands {
    /// Vector register numbers, repeated if there are fewer than three.
    sources: [u8; 3],
    has_register_source: bool,
    destination: u8,
    /// 4 or 8 bytes.
    element_size: u8,
    /// The bytes of each register that take part.
    vector_size: u8,
}

impl FloatOperands {
    pub fn new(sources: LocationSet, destination: usize, element_size: u8, vector_size: u8) -> Self {
        let mut numbers = sources.iter_vectors().map(|number| number as u8);
        let first = numbers.next();
        let sources = [first, numbers.next(), numbers.next()].map(|number| number.or(first).unwrap_or(0));
        Self {
            sources,
            has_register_source: first.is_some(),
            destination: destination as u8,
            element_size,
            vector_size,
        }
    }

    /// Call this before the instruction executes.
    #[inline(always)]
    pub fn has_subnormal_source(&self, registers: &RegisterFile) -> bool {
        let [first, second, third] = self.sources.map(|number| &registers.vectors[usize::from(number) % VECTOR_COUNT]);
        self.has_subnormal([first, second, third], self.vector_size)
            && self.has_register_source
            && !registers.flushes_subnormal_inputs()
    }

    /// Checks the result, and the `loaded_size` bytes of a memory source. Call this after the instruction executes.
    #[inline(always)]
    pub fn has_subnormal_result_or_load(&self, registers: &RegisterFile, loaded_size: u8) -> bool {
        self.has_subnormal([&registers.vectors[usize::from(self.destination) % VECTOR_COUNT]], self.vector_size)
            || loaded_size > 0
                && self.has_subnormal([&registers.memory_operand], loaded_size)
                && !registers.flushes_subnormal_inputs()
    }

    /// Whether an element in the first `size` bytes of one of `operands` is subnormal.
    #[inline(always)]
    fn has_subnormal<const COUNT: usize>(&self, operands: [&[u8]; COUNT], size: u8) -> bool {
        match (self.element_size, size) {
            (8, 8) => operands.iter().fold(false, |any, bytes| any | has_subnormal_double(&bytes[..8])),
            (4, 4) => operands.iter().fold(false, |any, bytes| any | has_subnormal_single(&bytes[..4])),
            (8, _) => operands.iter().any(|bytes| has_subnormal_double(&bytes[..size.into()])),
            _ => operands.iter().any(|bytes| has_subnormal_single(&bytes[..size.into()])),
        }
    }
}

// In both functions, the shift drops the sign, and subtracting 1 turns zero into the largest value.
#[inline(always)]
fn has_subnormal_single(bytes: &[u8]) -> bool {
    let magnitudes = bytes.as_chunks().0.iter().map(|&bits| u32::from_le_bytes(bits) << 1);
    magnitudes.fold(false, |any, magnitude| any | (magnitude.wrapping_sub(1) < (1 << 24) - 1))
}

#[inline(always)]
fn has_subnormal_double(bytes: &[u8]) -> bool {
    let magnitudes = bytes.as_chunks().0.iter().map(|&bits| u64::from_le_bytes(bits) << 1);
    magnitudes.fold(false, |any, magnitude| any | (magnitude.wrapping_sub(1) < (1 << 53) - 1))
}
