//! The description of each cause.

use crate::attribution::Cause;

pub fn describe_cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Mem => "waits for data that is not in a near cache",
        Cause::Branch => "recovers from mispredicted branches",
        Cause::Dep => "waits on a chain of results, each needed by the next",
        Cause::Fe => "waits to fetch or decode instructions",
        Cause::Busy => "works at full rate",
        Cause::Kernel => "runs the kernel, for a page fault or a system call",
        Cause::Unknown => "spends time that the evidence does not explain",
    }
}
