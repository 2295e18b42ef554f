//! Resolves sampled addresses and stacks to functions and source lines.

use std::sync::Arc;

use super::{CodeAddress, Library, Recording, StackId};

/// An address in a stack, or one at which a thread waited. Its function's code need not be in the recording.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallSite {
    pub address: u64,
    /// The demangled name of the function that contains `address`.
    pub function: Arc<str>,
    pub function_start: u64,
    /// An index into `Library::frames`.
    pub frame: Option<u32>,
}

impl CallSite {
    /// A call site without a frame for each of `addresses`, which are in the function `name` at `function_start`.
    pub fn list_in_function(name: &str, function_start: u64, addresses: &[u64]) -> Vec<CallSite> {
        let function: Arc<str> = name.into();
        addresses
            .iter()
            .map(|&address| CallSite { address, function: function.clone(), function_start, frame: None })
            .collect()
    }
}

/// A function, possibly inlined, and a position in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResolvedFrame<'r> {
    /// The library's file name if no function is known.
    pub function: &'r str,
    /// The start of the enclosing function that is not inlined, or address 0 of the library if none is known.
    pub function_start: CodeAddress,
    /// The source file and line.
    pub location: Option<(&'r str, u32)>,
    pub is_inlined: bool,
}

impl Library {
    /// The name and start of the function that contains `address`, and the innermost source frame of `address`.
    pub fn find_function_and_frame(&self, address: u64) -> Option<(&str, u64, Option<u32>)> {
        if let Ok(index) = self.call_sites.binary_search_by_key(&address, |site| site.address) {
            let site = &self.call_sites[index];
            return Some((&site.function, site.function_start, site.frame));
        }
        let function = &self.functions[self.find_function_index(address)?];
        let index = function.instructions.binary_search_by_key(&address, |instruction| instruction.address);
        Some((&function.name, function.start, index.ok().and_then(|index| function.instructions[index].frame)))
    }
}

impl Recording {
    /// The frames at `address`, outermost first: its function, then those inlined into it. Never empty.
    pub fn resolve_address(&self, address: CodeAddress) -> Vec<ResolvedFrame<'_>> {
        let library = &self.libraries[address.library as usize];
        let (name, start, innermost) =
            library.find_function_and_frame(address.address).unwrap_or((library.file_name(), 0, None));
        let function_start = CodeAddress { address: start, ..address };
        let get_frame = |index: Option<u32>| library.frames.get(index? as usize);
        let mut frames: Vec<_> = std::iter::successors(get_frame(innermost), |inner| get_frame(inner.caller))
            .map(|frame| ResolvedFrame {
                function: if frame.caller.is_some() { &frame.function } else { name },
                function_start,
                location: Some((&*frame.file, frame.line)),
                is_inlined: frame.caller.is_some(),
            })
            .collect();
        frames.reverse();
        if frames.is_empty() {
            frames.push(ResolvedFrame { function: name, function_start, location: None, is_inlined: false });
        }
        frames
    }

    /// The frames of `stack` and then those of `address`, outermost first.
    pub fn resolve_stack(&self, stack: Option<StackId>, address: CodeAddress) -> Vec<ResolvedFrame<'_>> {
        let callers = stack.into_iter().flat_map(|stack| self.sample_table.stacks.iter_addresses(stack));
        let addresses: Vec<CodeAddress> = [address].into_iter().chain(callers).collect();
        addresses.into_iter().rev().flat_map(|address| self.resolve_address(address)).collect()
    }
}
