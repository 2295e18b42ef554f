//! The caveats for sampled code that has no instructions or no names.

use super::is_notable;
use super::listing::LibraryAddresses;
use super::resolve::{LibraryCode, ResolvedLibrary};
use crate::recording::{Caveat, file_name};

/// The prefixes of a runtime's file names, and how to make it write the names of its generated code.
const RUNTIME_ADVICE: [(&[&str], &str); 5] = [
    (&["node", "libnode"], "run node with `--perf-basic-prof`"),
    (&["java", "libjvm"], "run java with `-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit`"),
    (&["dotnet", "libcoreclr"], "set `DOTNET_PerfMapEnabled=1`"),
    (&["ruby", "libruby"], "run ruby with `--yjit-perf`"),
    (&["python", "libpython"], "run python with `-X perf`"),
];

/// `addresses` has one entry for each of `libraries`.
pub fn build_code_caveats(
    libraries: &[ResolvedLibrary],
    addresses: &[LibraryAddresses],
    sample_count: u64,
    is_live: bool,
) -> Vec<Caveat> {
    let sum_periods = |addresses: &LibraryAddresses| addresses.samples.iter().map(|&(_, count)| count as f64).sum();
    let weights: Vec<f64> = addresses.iter().map(sum_periods).collect();
    // Describes the libraries whose code satisfies `predicate`, if their share is notable.
    let describe_libraries = |predicate: fn(&LibraryCode) -> bool| {
        let affected: Vec<_> = libraries.iter().zip(&weights).filter(|(library, _)| predicate(&library.code)).collect();
        let share = affected.iter().map(|&(_, weight)| weight).sum::<f64>() / weights.iter().sum::<f64>();
        let suffix = match affected.len().checked_sub(1)? {
            0 => String::new(),
            1 => " and 1 other file".into(),
            other_count => format!(" and {other_count} other files"),
        };
        is_notable((share * sample_count as f64).round() as u64, sample_count)
            .then(|| (format!("{}{suffix}", affected[0].0.name), 100.0 * share))
    };
    let mut caveats = Vec::new();
    if let Some((names, percent)) =
        describe_libraries(|code| matches!(code, LibraryCode::SymbolsOnly { shift: Some(_), .. }))
    {
        let advice =
            if is_live { "keep it in place during the run" } else { "pass `--symfs DIR`, with that build in DIR" };
        let message = format!(
            "{percent:.0}% of the samples have no instructions, as the sampled build of {names} was not found; {advice}"
        );
        caveats.push(Caveat::new("no-code", message));
    }
    if let Some((names, _)) =
        describe_libraries(|code| matches!(code, LibraryCode::File(binary) if binary.elf.isa.is_none()))
    {
        let message = format!(
            "{names} has no instructions, as corewait reads only x86-64 and AArch64 code; build it for 64 bits"
        );
        caveats.push(Caveat::new("no-code", message));
    }
    let has_map = |library: &ResolvedLibrary| match &library.code {
        LibraryCode::Generated { symbols, .. } => !symbols.is_empty(),
        _ => false,
    };
    if !libraries.iter().any(has_map)
        && let Some((_, percent)) = describe_libraries(|code| matches!(code, LibraryCode::Generated { .. }))
    {
        let advice = find_runtime_advice(libraries).unwrap_or("make the runtime write a perf map or a jitdump file");
        let message = format!("{percent:.0}% of the samples are in generated code that has no names; {advice}");
        caveats.push(Caveat::new("no-names", message));
    }
    caveats
}

fn find_runtime_advice(libraries: &[ResolvedLibrary]) -> Option<&'static str> {
    libraries.iter().find_map(|library| {
        let is_runtime = |prefix: &&str| {
            file_name(&library.name).strip_prefix(prefix).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        };
        Some(RUNTIME_ADVICE.iter().find(|(prefixes, _)| prefixes.iter().any(is_runtime))?.1)
    })
}
