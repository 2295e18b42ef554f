//! Tests of `show` and `demo`. Only the golden tests depend on exact attribution results.

mod caveats;
mod export;
mod findings;
mod formats;
mod golden;
mod names;
mod phases;
mod source;
mod stacks;
mod synthetic;
mod synthetic_stacks;
mod terminal;

use corewait::device::probes::PROBES;

use crate::support::Sandbox;

/// The detected causes depend on the machine, so check-live.sh verifies them.
#[test]
fn demo_reports_every_probe_and_leaves_no_files() {
    let sandbox = Sandbox::new();
    let text = sandbox.run_ok(["demo"]);
    for (probe, row) in PROBES.iter().zip(text.lines().skip(1)) {
        let fields: Vec<&str> = row.split_whitespace().collect();
        assert!(fields[0] == probe.name && fields[3].ends_with('%') && fields.len() > 4, "{text}");
        let has_note = ["missed", "no stall"].iter().any(|label| text.contains(&format!("{label}: {} ", probe.name)));
        assert_eq!(fields[2] != probe.kind, has_note, "{text}");
    }
    let names = std::fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name != ".cache").count(), 0);
}
