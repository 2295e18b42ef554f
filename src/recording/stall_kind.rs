//! The classification of cost: a cause, which budgets and diffs use, and a kind, which names the mechanism.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Mem,
    Branch,
    Dep,
    Fe,
    Busy,
    Kernel,
    Unknown,
}

impl Cause {
    pub const COUNT: usize = 7;
    pub const ALL: [Cause; Cause::COUNT] =
        [Cause::Mem, Cause::Branch, Cause::Dep, Cause::Fe, Cause::Busy, Cause::Kernel, Cause::Unknown];

    pub fn name(self) -> &'static str {
        ["mem", "branch", "dep", "fe", "busy", "kernel", "unknown"][self as usize]
    }
}

/// Defines `StallKind` from one table of variants, names and causes.
macro_rules! define_stall_kinds {
    ($($(#[$doc:meta])* $variant:ident $name:literal $cause:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum StallKind {
            $($(#[$doc])* $variant,)*
        }

        impl StallKind {
            pub const COUNT: usize = [$($name),*].len();
            pub const ALL: [StallKind; StallKind::COUNT] = [$(StallKind::$variant),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn cause(self) -> Cause {
                [$(Cause::$cause),*][self as usize]
            }
        }
    };
}

define_stall_kinds! {
    /// Data outside the first-level cache.
    Miss "miss" Mem,
    /// A prefetched stream that is limited by memory throughput.
    Bandwidth "bandwidth" Mem,
    /// Data that would fit a cache, but maps to few of its sets.
    Conflict "conflict" Mem,
    /// Address translation, while the data is in a cache.
    Tlb "tlb" Mem,
    /// An access that crosses a cache line or a page.
    Split "split" Mem,
    /// A load that cannot take its bytes from a recent store.
    Forward "forward" Mem,
    /// Bytes that another thread writes.
    Sharing "sharing" Mem,
    /// A cache line in which another thread writes other bytes.
    FalseSharing "false_sharing" Mem,
    /// An uncontended locked instruction or fence.
    Atomic "atomic" Mem,
    /// A mispredicted conditional branch.
    Direction "direction" Branch,
    /// A mispredicted indirect jump or call.
    Target "target" Branch,
    /// A mispredicted return.
    Return "return" Branch,
    /// Results that each need the one before.
    Chain "chain" Dep,
    /// The divide and square-root unit.
    Divide "divide" Dep,
    /// A floating-point assist.
    Denormal "denormal" Dep,
    /// A microcoded or serializing instruction.
    Serialize "serialize" Dep,
    /// Instruction fetch or decode.
    Fetch "fetch" Fe,
    /// The kernel's handling of a page fault.
    Fault "fault" Kernel,
    /// The kernel's work in a system call.
    Syscall "syscall" Kernel,
    /// No stall: the code runs near the core's limit.
    Throughput "throughput" Busy,
    /// No evidence, or evidence that the model does not explain.
    Unknown "unknown" Unknown,
}

impl StallKind {
    /// The number of kinds of `Cause::Mem`, which come first.
    pub const MEMORY_COUNT: usize = StallKind::Atomic as usize + 1;
}

impl Serialize for StallKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
