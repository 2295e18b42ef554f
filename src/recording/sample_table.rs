//! Samples by event, address, thread, stack, execution mode and phase.

use std::mem::take;

use super::{CodeAddress, EventRole, SampleCounts, StackId, StackTable, find_counts};
pub use crate::stream::WaitReason;

/// An index into `SampleTable::threads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub u32);

/// An index into `SampleTable::phases`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PhaseId(pub u32);

/// Why a thread entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum KernelEntry {
    PageFault,
    SystemCall,
    /// An interrupt, or time for which there is no evidence.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ExecutionMode {
    #[default]
    User,
    /// The address is that of the user instruction that entered the kernel.
    Kernel(KernelEntry),
    /// The count is in nanoseconds, whatever the recording's unit.
    OffCpu(WaitReason),
}

impl ExecutionMode {
    /// Every mode, with its name in files and reports.
    pub const NAMES: [(ExecutionMode, &str); 11] = [
        (ExecutionMode::User, "user"),
        (ExecutionMode::Kernel(KernelEntry::PageFault), "fault"),
        (ExecutionMode::Kernel(KernelEntry::SystemCall), "syscall"),
        (ExecutionMode::Kernel(KernelEntry::Unknown), "kernel"),
        (ExecutionMode::OffCpu(WaitReason::Lock), "lock"),
        (ExecutionMode::OffCpu(WaitReason::Condition), "condition"),
        (ExecutionMode::OffCpu(WaitReason::Io), "io"),
        (ExecutionMode::OffCpu(WaitReason::Sleep), "sleep"),
        (ExecutionMode::OffCpu(WaitReason::Child), "child"),
        (ExecutionMode::OffCpu(WaitReason::Cpu), "cpu"),
        (ExecutionMode::OffCpu(WaitReason::Other), "other"),
    ];

    pub fn name(self) -> &'static str {
        ExecutionMode::NAMES.iter().find(|(mode, _)| *mode == self).map_or("other", |&(_, name)| name)
    }

    pub fn is_on_cpu(self) -> bool {
        !matches!(self, ExecutionMode::OffCpu(_))
    }
}

/// Ordered by address first, so the rows of one address or function are adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SampleKey {
    pub address: CodeAddress,
    pub role: EventRole,
    pub mode: ExecutionMode,
    /// The callers of the function that contains `address`. `None` if no stack was recorded.
    pub stack: Option<StackId>,
    pub thread: Option<ThreadId>,
    /// `None` outside any phase.
    pub phase: Option<PhaseId>,
}

impl SampleKey {
    /// A user-mode key with no stack, thread or phase.
    pub fn new(address: CodeAddress, role: EventRole) -> SampleKey {
        SampleKey { address, role, mode: ExecutionMode::User, stack: None, thread: None, phase: None }
    }

    /// Whether the count is CPU cost, in the recording's unit.
    pub fn is_cost(&self) -> bool {
        self.role == EventRole::Main && self.mode.is_on_cpu()
    }
}

/// A time that was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadInfo {
    pub pid: u32,
    pub tid: u32,
    /// Empty if unknown.
    pub name: String,
    /// User and kernel time.
    pub cpu_ns: Option<u64>,
    pub blocked_ns: Option<u64>,
    pub runnable_ns: Option<u64>,
}

impl ThreadInfo {
    /// The name without its trailing number, which the threads of a pool share.
    pub fn pool_name(&self) -> &str {
        let stem = self.name.trim_end_matches(|character: char| character.is_ascii_digit());
        let stem = if stem.len() < self.name.len() {
            stem.trim_end_matches(['-', '_', ' ', '#', ':', '/', '.'])
        } else {
            stem
        };
        if stem.is_empty() { &self.name } else { stem }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampleTable {
    /// Sorted by key, without duplicates. A count is samples times period.
    pub rows: Vec<(SampleKey, u64)>,
    pub stacks: StackTable,
    /// Sorted. A thread need not have rows.
    pub threads: Vec<ThreadInfo>,
    /// The sorted phase names, none of which is empty.
    pub phases: Vec<String>,
}

impl SampleTable {
    pub fn has_stacks(&self) -> bool {
        self.rows.iter().any(|(key, _)| key.stack.is_some())
    }

    /// The name of `phase`, which is "" outside any phase.
    pub fn get_phase_name(&self, phase: Option<PhaseId>) -> &str {
        phase.map_or("", |phase| &self.phases[phase.0 as usize])
    }

    /// The fraction of the CPU cost whose stack does not reach its thread's root. `None` without stacks.
    pub fn compute_truncated_share(&self) -> Option<f64> {
        let is_truncated = self.stacks.fold_stacks(false, true, |&is_truncated, _| is_truncated);
        let (mut truncated, mut total) = (0.0, 0.0);
        for &(key, count) in self.rows.iter().filter(|(key, _)| key.is_cost()) {
            total += count as f64;
            if key.stack.is_none_or(|stack| is_truncated[stack.0 as usize]) {
                truncated += count as f64;
            }
        }
        (total > 0.0 && self.has_stacks()).then(|| truncated / total)
    }

    /// Sums the rows that satisfy `predicate` by address, in the form of `Recording::samples`.
    pub fn sum_by_address(&self, predicate: impl Fn(&SampleKey) -> bool) -> Vec<(CodeAddress, SampleCounts)> {
        let mut sums: Vec<(CodeAddress, SampleCounts)> = Vec::new();
        for &(key, count) in self.rows.iter().filter(|(key, _)| predicate(key)) {
            let mut counts = SampleCounts::default();
            counts[key.role] = count;
            match sums.last_mut() {
                Some((address, sum)) if *address == key.address => *sum += counts,
                _ => sums.push((key.address, counts)),
            }
        }
        sums
    }

    /// Restores the order and uniqueness of every list, and removes the stacks that no row uses. The result does not
    /// depend on the order of any list.
    pub fn normalize(&mut self) {
        let stack_ids = self.stacks.normalize(self.rows.iter().filter_map(|(key, _)| key.stack));
        for (key, _) in &mut self.rows {
            key.stack = key.stack.map(|stack| stack_ids[stack.0 as usize]);
        }
        self.normalize_rows();
    }

    /// Like `normalize`, but keeps the stack IDs.
    pub fn normalize_rows(&mut self) {
        let thread_ids = sort_and_merge(&mut self.threads, merge_threads);
        let phase_ids = sort_and_merge(&mut self.phases, |kept, other| kept == other);
        for (key, _) in &mut self.rows {
            key.thread = key.thread.map(|thread| ThreadId(thread_ids[thread.0 as usize]));
            key.phase = key.phase.map(|phase| PhaseId(phase_ids[phase.0 as usize]));
        }
        // After a merge the rows are two sorted runs, which the stable sort joins in one pass.
        self.rows.sort_by_key(|&(key, _)| key);
        self.rows.dedup_by(|(key, count), (kept_key, sum)| {
            let is_duplicate = key == kept_key;
            if is_duplicate {
                *sum = sum.saturating_add(*count);
            }
            is_duplicate
        });
    }

    /// Makes the user-mode rows sum to `samples`: the rows of an address whose sum differs are replaced by rows without
    /// context. An empty table stays empty.
    pub fn reconcile_rows(&mut self, samples: &[(CodeAddress, SampleCounts)]) {
        let is_user = |key: &SampleKey| key.mode == ExecutionMode::User;
        let sums = self.sum_by_address(is_user);
        if self.rows.is_empty() || sums == samples {
            return;
        }
        let is_consistent = |address: CodeAddress| find_counts(&sums, address) == find_counts(samples, address);
        self.rows.retain(|(key, _)| !is_user(key) || is_consistent(key.address));
        self.rows.extend(convert_to_rows(samples).filter(|(key, _)| !is_consistent(key.address)));
        self.normalize_rows();
    }

    /// Adds `other`, whose addresses must refer to the same libraries. Call `normalize` afterwards.
    pub(super) fn append_table(&mut self, mut other: SampleTable) {
        let (thread_count, phase_count) = (self.threads.len() as u32, self.phases.len() as u32);
        let shift_stack = self.stacks.append_table(other.stacks);
        self.threads.append(&mut other.threads);
        self.phases.append(&mut other.phases);
        for (key, _) in &mut other.rows {
            key.stack = key.stack.map(shift_stack);
            key.thread = key.thread.map(|thread| ThreadId(thread.0 + thread_count));
            key.phase = key.phase.map(|phase| PhaseId(phase.0 + phase_count));
        }
        self.rows.append(&mut other.rows);
    }

    /// The number of rows and stack nodes.
    pub(super) fn entry_count(&self) -> usize {
        self.rows.len() + self.stacks.nodes.len()
    }

    /// The addresses of all rows and stack nodes. Call `normalize` after changing them.
    pub fn addresses_mut(&mut self) -> impl Iterator<Item = &mut CodeAddress> {
        let row_addresses = self.rows.iter_mut().map(|(key, _)| &mut key.address);
        row_addresses.chain(self.stacks.nodes.iter_mut().map(|node| &mut node.address))
    }
}

/// One row without context for each nonzero count of `samples`.
pub(super) fn convert_to_rows(samples: &[(CodeAddress, SampleCounts)]) -> impl Iterator<Item = (SampleKey, u64)> {
    samples
        .iter()
        .flat_map(|&(address, counts)| EventRole::ALL.map(|role| (SampleKey::new(address, role), counts[role])))
        .filter(|&(_, count)| count > 0)
}

/// Adds the times of `other` to `kept` if they are the same thread, and returns whether they are.
fn merge_threads(kept: &mut ThreadInfo, other: &ThreadInfo) -> bool {
    let is_same = (kept.pid, kept.tid, &kept.name) == (other.pid, other.tid, &other.name);
    if is_same {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        kept.cpu_ns = add(kept.cpu_ns, other.cpu_ns);
        kept.blocked_ns = add(kept.blocked_ns, other.blocked_ns);
        kept.runnable_ns = add(kept.runnable_ns, other.runnable_ns);
    }
    is_same
}

/// Sorts `items`, drops each one that `try_merge` merges into its predecessor, and returns the new index of each.
fn sort_and_merge<T: Ord>(items: &mut Vec<T>, try_merge: impl Fn(&mut T, &T) -> bool) -> Vec<u32> {
    let mut sorted: Vec<(T, usize)> = take(items).into_iter().zip(0..).collect();
    sorted.sort_unstable();
    let mut new_indexes = vec![0; sorted.len()];
    for (item, old_index) in sorted {
        if !items.last_mut().is_some_and(|kept| try_merge(kept, &item)) {
            items.push(item);
        }
        new_indexes[old_index] = items.len() as u32 - 1;
    }
    new_indexes
}
