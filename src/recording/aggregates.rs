//! Counts that are known only for a whole source line or function, as WindowsPerf reports them. They are samples at
//! pseudo-addresses outside every function, each with a call site that gives its function and line. A pseudo-address
//! is a digest of those, so that it is the same in every recording of a build.

use std::ops::Range;

use super::{CallSite, Frame, Function, Library};
use crate::text::compute_digest;

/// The pseudo-addresses, which are non-canonical on x86-64 and AArch64.
pub const AGGREGATE_ADDRESSES: Range<u64> = 1 << 62..1 << 63;

fn compute_pseudo_address(key: &str) -> u64 {
    AGGREGATE_ADDRESSES.start | compute_digest(key.as_bytes()) >> 2
}

impl Function {
    /// A function whose address is unknown.
    pub fn from_name(name: &str) -> Function {
        let start = compute_pseudo_address(name);
        Function { name: name.into(), start, end: start + 1, instructions: Vec::new() }
    }
}

impl Library {
    /// Returns the pseudo-address of `line` in the function at `function_index`, or of that whole function. The caller
    /// must then sort and deduplicate `call_sites`.
    pub fn add_aggregate(&mut self, function_index: usize, line: Option<(&str, u32)>) -> u64 {
        let Function { name, start, .. } = &self.functions[function_index];
        let (file, line_number) = line.unwrap_or_default();
        let address = compute_pseudo_address(&format!("{start:x}\t{file}\t{line_number}"));
        let frame = line.map(|(file, line)| {
            self.frames.push(Frame { function: name.as_str().into(), file: file.into(), line, caller: None });
            self.frames.len() as u32 - 1
        });
        self.call_sites.push(CallSite { address, function: name.as_str().into(), function_start: *start, frame });
        address
    }

    /// The function and the source line, if any, of the aggregate at `address`.
    pub fn find_aggregate(&self, address: u64) -> Option<(&Function, Option<&Frame>)> {
        let (_, start, frame) = self.find_function_and_frame(address)?;
        let function = &self.functions[self.find_function_index(start)?];
        Some((function, frame.and_then(|index| self.frames.get(index as usize))))
    }
}
