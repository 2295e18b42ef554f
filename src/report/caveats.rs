//! The caveats that every report includes.

use super::compute_ratio;
use crate::attribution::Profile;
use crate::isa::Isa;
use crate::recording::{Caveat, CodeAddress, CompletionState, EventRole, Recording};

const MIN_UNPLACED_SHARE: f64 = 0.05;
const MIN_SVE_SHARE: f64 = 0.05;

/// A caveat if a notable part of `profile` is kernel time without a user instruction.
pub(super) fn detect_unplaced_kernel_time(profile: &Profile) -> Option<Caveat> {
    let kernel_functions = profile.functions.iter().filter(|function| function.library.is_kernel());
    let share = compute_ratio(super::sum_saturating(kernel_functions.map(|function| function.total)), profile.total);
    let advice = match profile.recording.metadata.is_local() {
        true if profile.recording.metadata.is_from_windows() => "the sampler of Windows places none",
        true => "a longer run, or one with kernel.perf_event_paranoid at 1, places more",
        false => "record with `perf record -g` to place it",
    };
    let message =
        format!("{:.0}% is kernel time with no known user instruction, listed as [kernel]; {advice}", 100.0 * share);
    (share >= MIN_UNPLACED_SHARE && !profile.recording.sample_table.threads.is_empty())
        .then(|| Caveat::new("kernel", message))
}

/// A caveat if a notable part of the samples is in SVE instructions, at which traces end.
fn detect_hot_sve_code(recording: &Recording) -> Option<Caveat> {
    let is_sve = |site: CodeAddress| {
        let library =
            recording.libraries.get(site.library as usize).filter(|library| library.isa == Some(Isa::Aarch64));
        // Bits 25 to 28 of an instruction select its encoding group.
        let instruction = library.and_then(|library| library.find_instruction(site.address));
        instruction
            .is_some_and(|instruction| matches!(instruction.bytes[..], [_, _, _, last] if last >> 1 & 0xf == 0b0010))
    };
    let sve_counts =
        recording.samples.iter().filter(|(site, _)| is_sve(*site)).map(|(_, counts)| counts[EventRole::Main]);
    let share = compute_ratio(super::sum_saturating(sve_counts), recording.total_counts()[EventRole::Main]);
    let message = format!(
        "{:.0}% of the samples are in SVE instructions, which traces do not follow, so their causes are less certain",
        100.0 * share
    );
    (share >= MIN_SVE_SHARE).then(|| Caveat::new("sve", message))
}

/// The recording's state, unless it is complete, and then its caveats.
pub fn collect_caveats(recording: &Recording) -> Vec<Caveat> {
    let state = match recording.metadata.state {
        CompletionState::Complete => None,
        CompletionState::Partial => {
            Some(Caveat::new("partial", "the recording is partial: it stopped before the program did"))
        }
        CompletionState::Failed(status) => {
            Some(Caveat::new("failed", format!("the program failed with status {status}")))
        }
    };
    state.into_iter().chain(recording.caveats.iter().cloned()).chain(detect_hot_sve_code(recording)).collect()
}
