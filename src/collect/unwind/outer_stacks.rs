//! Remembers the callers of the frames in deep stacks, to judge and to replace late reads of the live stack.

use rustc_hash::FxHashMap;

use crate::binary::ChangeGuard;
use crate::recording::{CodeAddress, StackId, StackTable};

const MAX_FRAMES: usize = 1 << 17;
/// The number of reads that must have found the same callers before those replace a failed read.
const MIN_READ_COUNT: u8 = 2;

/// A function's frame at one position in a thread's stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameKey {
    pub tid: u32,
    pub stack_pointer: u64,
    pub function: CodeAddress,
}

struct Observation {
    callers: StackId,
    guard: ChangeGuard,
    read_count: u8,
}

#[derive(Default)]
pub struct OuterStacks(FxHashMap<FrameKey, Observation>);

impl OuterStacks {
    /// Records a complete stack that was read at `read_ns`. `frames` is innermost first, and `callers` belongs to the
    /// first of them.
    pub fn record_stack(&mut self, frames: &[FrameKey], mut callers: StackId, stacks: &StackTable, read_ns: u64) {
        if self.0.len() >= MAX_FRAMES {
            self.0.clear();
        }
        for &frame in frames {
            let observation =
                self.0.entry(frame).or_insert(Observation { callers, guard: ChangeGuard::default(), read_count: 0 });
            let has_changed = std::mem::replace(&mut observation.callers, callers) != callers;
            let is_new_read = observation.guard.record_read(read_ns, has_changed);
            observation.read_count = observation.read_count.saturating_add(is_new_read.into());
            callers = stacks.get_node(callers).map_or(callers, |node| node.parent);
        }
    }

    /// Whether the callers of `frame` at `time_ns` may differ from those that were last recorded.
    pub fn is_uncertain(&self, frame: FrameKey, time_ns: u64) -> bool {
        self.0.get(&frame).is_none_or(|observation| observation.guard.is_uncertain(time_ns))
    }

    /// The callers of `frame`, if several reads have found them and none has found others.
    pub fn find_constant_callers(&self, frame: FrameKey) -> Option<StackId> {
        let observation = self.0.get(&frame)?;
        (observation.read_count >= MIN_READ_COUNT && !observation.guard.has_changed()).then_some(observation.callers)
    }
}
