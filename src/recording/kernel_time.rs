//! The kernel time of a recording: its placement, its totals and its removal.

use super::selection::scale_by_ratio;
use super::{Caveat, CodeAddress, EventRole, ExecutionMode, KernelEntry, Library, Recording, SampleKey, StackId};
use crate::isa::{DecodedInstruction, Instruction};

/// The pseudo-library of the kernel time that has no user instruction.
const KERNEL_LIBRARY_NAME: &str = "[kernel]";

impl Library {
    pub fn is_kernel(&self) -> bool {
        self.name == KERNEL_LIBRARY_NAME
    }

    /// The address of the system call instruction that returns to `address`.
    fn find_system_call_before(&self, address: u64) -> Option<u64> {
        let start = address.checked_sub(self.isa?.system_call_bytes().len() as u64)?;
        self.is_system_call(start).then_some(start)
    }

    fn is_system_call(&self, address: u64) -> bool {
        self.find_instruction(address)
            .zip(self.isa)
            .is_some_and(|(found, isa)| *found.bytes == *isa.system_call_bytes())
    }

    pub fn find_instruction(&self, address: u64) -> Option<&Instruction> {
        let instructions = &self.functions[self.find_function_index(address)?].instructions;
        Some(&instructions[instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()?])
    }

    fn decode_instruction(&self, address: u64) -> Option<DecodedInstruction> {
        Some(self.isa?.decode(self.find_instruction(address)?))
    }
}

impl SampleKey {
    pub fn is_kernel_cost(&self) -> bool {
        self.role == EventRole::Main && matches!(self.mode, ExecutionMode::Kernel(_))
    }
}

impl Recording {
    /// The main event's count in user mode and in the kernel.
    pub fn total_cost(&self) -> u64 {
        self.total_counts()[EventRole::Main].saturating_add(self.sum_kernel_cost(|_| true))
    }

    /// The count of the kernel rows that satisfy `predicate`.
    pub fn sum_kernel_cost(&self, predicate: impl Fn(&SampleKey) -> bool) -> u64 {
        let rows = self.sample_table.rows.iter().filter(|(key, _)| key.is_kernel_cost() && predicate(key));
        rows.fold(0, |sum, &(_, count)| sum.saturating_add(count))
    }

    /// Moves each kernel row from the address at which user mode resumes to the instruction that entered the kernel.
    /// A row at any other instruction is an interrupt, and loses its address, unless `infers_faults` and that
    /// instruction accesses memory.
    pub fn place_kernel_rows(&mut self, infers_faults: bool) {
        let kernel_index = self.libraries.iter().position(Library::is_kernel);
        let root = self.sample_table.has_stacks().then_some(StackId::ROOT);
        for (key, _) in self.sample_table.rows.iter_mut().filter(|(key, _)| key.is_kernel_cost()) {
            let (library, address) = (&self.libraries[key.address.library as usize], key.address.address);
            if key.mode == ExecutionMode::Kernel(KernelEntry::PageFault) {
                continue;
            }
            // A call that will be restarted resumes at its own instruction.
            let restarted_call = || library.is_system_call(address).then_some(address);
            if let Some(call_address) = library.find_system_call_before(address).or_else(restarted_call) {
                (key.address.address, key.mode) = (call_address, ExecutionMode::Kernel(KernelEntry::SystemCall));
            } else if let Some(instruction) = library.decode_instruction(address) {
                if infers_faults && (instruction.loads || instruction.stores) {
                    key.mode = ExecutionMode::Kernel(KernelEntry::PageFault);
                } else if let Some(index) = kernel_index {
                    key.address = CodeAddress { library: index as u32, address: 0 };
                    key.mode = ExecutionMode::Kernel(KernelEntry::Unknown);
                }
            }
            if Some(key.address.library as usize) == kernel_index {
                key.stack = root;
            }
        }
        self.sample_table.normalize();
    }

    /// Removes kernel time, for comparison with a recording that has none. That includes the samples on the return from
    /// a system call, which earlier versions counted as user time.
    fn exclude_kernel_time(&mut self) {
        let old_total = self.total_cost();
        let libraries = std::mem::take(&mut self.libraries);
        let is_user_code = |address: CodeAddress| {
            let library = &libraries[address.library as usize];
            !library.is_kernel() && library.find_system_call_before(address.address).is_none()
        };
        self.sample_lists_mut().for_each(|list| list.retain(|&(address, _)| is_user_code(address)));
        self.sample_table.rows.retain(|(key, _)| match key.mode {
            ExecutionMode::User => is_user_code(key.address),
            mode => !mode.is_on_cpu(),
        });
        self.libraries = libraries;
        let total = self.total_cost();
        for run in &mut self.runs {
            let scale = |count| scale_by_ratio(count, total, old_total);
            (run.total, run.sample_count, run.includes_kernel) = (scale(run.total), scale(run.sample_count), false);
        }
    }
}

/// Makes two recordings comparable: if only one includes kernel time, it is removed from both, with a caveat.
pub fn align_kernel_time(recordings: [&mut Recording; 2]) {
    let runs = || recordings.iter().flat_map(|recording| &recording.runs);
    if runs().all(|run| run.includes_kernel) || runs().all(|run| !run.includes_kernel) {
        return;
    }
    for recording in recordings {
        if recording.runs.iter().any(|run| !run.includes_kernel) {
            let message = "it has no kernel time, so the samples of both sides cover user mode only; record it again";
            recording.caveats.push(Caveat::new("user-only", message));
        }
        recording.exclude_kernel_time();
    }
}
