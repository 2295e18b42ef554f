//! Chooses a direction for a conditional branch whose condition is unknown.

use rustc_hash::FxHashMap;

/// A target further away than this many bytes is taken to be in a cold section.
const MAX_HOT_DISTANCE: u64 = 4096;
/// The most bytes from the load of the stack protector's guard to the branch that checks it.
const MAX_GUARD_DISTANCE: u64 = 48;
/// The first guess at which a forward branch is taken. It is as often an error check as a loop exit.
const FIRST_FORWARD_EXIT: u32 = 4;

/// When a branch is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum BranchCondition {
    Equal,
    NotEqual,
    /// On a NaN or an overflow.
    Exceptional,
    NotExceptional,
    Other,
}

/// The guessing state of one trace.
#[derive(Default)]
pub struct BranchGuesser {
    /// By branch address.
    guess_counts: FxHashMap<u64, u32>,
    /// The address of the last instruction that loaded the stack guard through an unknown thread pointer.
    pub guard_load_ip: Option<u64>,
    /// Whether the trace has read a timer. Unknown values are then estimates, which choose better than a heuristic.
    pub has_timer_estimate: bool,
}

impl BranchGuesser {
    /// Whether to take the branch from `ip` to `target`; `None` to follow the computed condition.
    ///
    /// Leaving a loop usually reloads its unknown registers, so the first guesses leave. If the condition is still
    /// unknown, the exits become exponentially rarer, so that the trace consists mostly of the loop, as the run does.
    pub fn guess_is_taken(&mut self, ip: u64, target: u64, condition: BranchCondition) -> Option<bool> {
        let is_guard_check = self.guard_load_ip.take().is_some_and(|load| ip.wrapping_sub(load) <= MAX_GUARD_DISTANCE);
        match condition {
            BranchCondition::Equal if is_guard_check => Some(true),
            BranchCondition::NotEqual if is_guard_check => Some(false),
            BranchCondition::Exceptional => Some(false),
            BranchCondition::NotExceptional => Some(true),
            _ if self.has_timer_estimate => None,
            _ if ip.abs_diff(target) > MAX_HOT_DISTANCE => Some(false),
            _ => {
                let count = self.guess_counts.entry(ip).or_default();
                *count = count.saturating_add(1);
                let is_exit = count.is_power_of_two();
                Some(if target <= ip { !is_exit } else { is_exit && *count >= FIRST_FORWARD_EXIT })
            }
        }
    }
}
