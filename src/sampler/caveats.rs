//! The caveats that several samplers give.

use crate::os::clock::MILLISECOND;
use crate::recording::{Caveat, EventRole};

/// Threads too short to sample get a caveat when they have this share of the CPU time, and at least this much of it.
const MAX_UNSAMPLED_SHARE: f64 = 0.1;
const MAX_UNSAMPLED_NS: u64 = 20 * MILLISECOND;

/// The caveat for the roles that do not satisfy `has_event`, if there are any.
pub fn describe_missing_roles(has_event: impl Fn(EventRole) -> bool) -> Option<Caveat> {
    let roles: Vec<_> = EventRole::ALL.into_iter().filter(|&role| !has_event(role)).map(EventRole::describe).collect();
    let message = format!("no working event or no free counter was found for {}", roles.join(", "));
    (!roles.is_empty()).then(|| Caveat::new("evidence", message))
}

/// The caveat for `unsampled_ns` of the run's `cpu_ns`, if that is a notable part.
pub fn describe_unsampled_time(unsampled_ns: u64, cpu_ns: u64) -> Option<Caveat> {
    let share = (unsampled_ns as f64 / cpu_ns as f64).min(1.0);
    (unsampled_ns > MAX_UNSAMPLED_NS && share > MAX_UNSAMPLED_SHARE).then(|| {
        let cause = "of the CPU time was in threads or processes too short to sample";
        Caveat::new("unsampled", format!("{:.0}% {cause}; record again with a higher CW_DIV", 100.0 * share))
    })
}
