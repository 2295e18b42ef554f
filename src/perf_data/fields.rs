//! Reads little-endian fields sequentially. Each read returns `None` if too few bytes remain.

#[derive(Clone, Copy)]
pub(super) struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    pub fn read_bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn read_words(&mut self, count: u64) -> Option<FieldReader<'a>> {
        self.read_bytes(count.checked_mul(8)?).map(FieldReader)
    }

    pub fn read_u16(&mut self) -> Option<u16> {
        self.read_array().map(u16::from_le_bytes)
    }

    pub fn read_u32(&mut self) -> Option<u32> {
        self.read_array().map(u32::from_le_bytes)
    }

    pub fn read_u64(&mut self) -> Option<u64> {
        self.read_array().map(u64::from_le_bytes)
    }

    /// Reads a `u64` if `is_present`, and otherwise returns `default`.
    pub fn read_u64_if(&mut self, is_present: bool, default: u64) -> Option<u64> {
        if is_present { self.read_u64() } else { Some(default) }
    }

    /// The remaining bytes, up to the first NUL.
    pub fn as_string(self) -> &'a [u8] {
        &self.0[..memchr::memchr(0, self.0).unwrap_or(self.0.len())]
    }

    /// Reads a `u32` length, then that many bytes.
    pub fn read_length_prefixed(&mut self) -> Option<FieldReader<'a>> {
        let size = self.read_u32()?;
        self.read_bytes(size.into()).map(FieldReader)
    }

    /// Reads a string and its NUL terminator.
    pub fn read_c_string(&mut self) -> Option<&'a [u8]> {
        let string = self.as_string();
        self.read_bytes(string.len() as u64 + 1).map(|_| string)
    }

    pub fn into_words(mut self) -> impl Iterator<Item = u64> + use<'a> {
        std::iter::from_fn(move || self.read_u64())
    }

    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }
}
