//! Ends a run early: on `--timeout`, on a signal, or when the process of `--pid` exits.

use crate::os::child::ChildProcess;
use crate::os::clock::MILLISECOND;
use crate::os::interrupt::{self, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use crate::os::terminal;

/// How long a program has to clean up before it gets SIGKILL.
const GRACE_PERIOD_NS: u64 = 3000 * MILLISECOND;
/// The delay before a signal is forwarded, in case the program received it too.
const FORWARDING_DELAY_NS: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum TerminationReason {
    Timeout,
    Interrupt,
    TargetExited,
}

pub struct Termination {
    deadline_ns: Option<u64>,
    pub reason: Option<TerminationReason>,
    /// The time and number of each signal that is still to be sent; the next one is last.
    pending_signals: Vec<(u64, i32)>,
}

impl Termination {
    pub fn new(deadline_ns: Option<u64>) -> Termination {
        Termination { deadline_ns, reason: None, pending_signals: Vec::new() }
    }

    /// Detects a termination reason, and sends `child` the signals that are due.
    pub fn update_state(&mut self, now_ns: u64, has_target_exited: bool, child: Option<&mut ChildProcess>) {
        if self.reason.is_none() {
            let kill = (now_ns + GRACE_PERIOD_NS, SIGKILL);
            let (reason, signals) = match interrupt::get_last_signal() {
                // The terminal has signalled the program itself, which may choose to continue.
                Some(SIGINT | SIGQUIT) if terminal::is_in_foreground() => (TerminationReason::Interrupt, vec![]),
                Some(signal) => (TerminationReason::Interrupt, vec![kill, (now_ns + FORWARDING_DELAY_NS, signal)]),
                None if has_target_exited => (TerminationReason::TargetExited, vec![kill, (now_ns, SIGTERM)]),
                None if self.deadline_ns.is_some_and(|deadline_ns| now_ns >= deadline_ns) => {
                    (TerminationReason::Timeout, vec![kill, (now_ns, SIGTERM)])
                }
                None => return,
            };
            (self.reason, self.pending_signals) = (Some(reason), signals);
        }
        let Some(child) = child else { return };
        if interrupt::get_count() > 1 && self.pending_signals.is_empty() {
            child.send_signal(SIGKILL);
        } else if let Some((_, signal)) = self.pending_signals.pop_if(|(time_ns, _)| now_ns >= *time_ns) {
            child.send_signal(signal);
        }
    }
}
