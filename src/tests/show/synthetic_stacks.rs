//! Synthetic recordings with call stacks.

use corewait::recording::{CallSite, CodeAddress, EventRole, Frame, Recording, SampleKey, StackId};
use serde_json::Value;

use super::synthetic::{NS_PER_MS, build_recording};

/// Replaces the samples of `recording`. Each is (call sites, outermost first; address; milliseconds). A first call site
/// of 0 marks a truncated stack.
pub fn set_stacks(recording: &mut Recording, samples: &[(&[u64], u64, u64)]) {
    let (table, to_address) = (&mut recording.sample_table, |address| CodeAddress { library: 0, address });
    for &(calls, address, milliseconds) in samples {
        let (root, calls) =
            calls.strip_prefix(&[0]).map_or((StackId::ROOT, calls), |calls| (StackId::TRUNCATED, calls));
        let stack = Some(table.stacks.push_calls(root, calls.iter().copied().map(to_address)));
        table.rows.push((
            SampleKey { stack, ..SampleKey::new(to_address(address), EventRole::Main) },
            milliseconds * NS_PER_MS,
        ));
    }
    table.normalize();
    recording.samples = table.sum_by_address(|_| true);
    recording.runs[0].total = recording.total_counts()[EventRole::Main];
    recording.runs[0].sample_count = recording.runs[0].total / NS_PER_MS;
}

/// Adds a call site at `address`, after the others, with `frames` (function, file, line; outermost first).
pub fn add_call_site(recording: &mut Recording, address: u64, frames: &[(&str, &str, u32)]) {
    let (library, mut frame) = (&mut recording.libraries[0], None);
    for &(function, file, line) in frames {
        let caller = frame.replace(library.frames.len() as u32);
        library.frames.push(Frame { function: function.into(), file: file.into(), line, caller });
    }
    library.call_sites.push(CallSite {
        address,
        function: frames[0].0.into(),
        function_start: address & !0xfff,
        frame,
    });
}

/// `main` calls `parse` and `emit`, which have no samples. Under `parse`, `std::compare` takes 500 ms, through the
/// inlined `find_key`, and `hash` takes 200 ms. Under `emit`, `std::compare` takes 250 ms. Another 50 ms of `hash` have
/// a truncated stack.
pub fn build_stack_recording() -> Recording {
    let code: &[(&str, u64)] = &[("imul rax, rax", 0), ("imul rax, rax", 0), ("ret", 0)];
    let mut recording = build_recording(&[("std::compare", code), ("hash", code)]);
    add_call_site(&mut recording, 0x5010, &[("main", "/app/main.c", 30)]);
    add_call_site(&mut recording, 0x5020, &[("main", "/app/main.c", 31)]);
    add_call_site(&mut recording, 0x6010, &[("parse", "/app/main.c", 10), ("find_key", "/app/keys.h", 4)]);
    add_call_site(&mut recording, 0x6020, &[("parse", "/app/main.c", 12)]);
    add_call_site(
        &mut recording,
        0x7010,
        &[("emit", "/app/main.c", 20), ("std::equal", "/usr/include/c++/12/algo.h", 9)],
    );
    set_stacks(
        &mut recording,
        &[
            (&[0x5010, 0x6010], 0x1004, 500),
            (&[0x5010, 0x6020], 0x2004, 200),
            (&[0x5020, 0x7010], 0x1004, 250),
            (&[0], 0x2004, 50),
        ],
    );
    recording
}

/// The entry of `functions` in `report` with `name`.
pub fn find_function<'r>(report: &'r Value, name: &str) -> &'r Value {
    let function = report["functions"].as_array().unwrap().iter().find(|function| function["name"] == name);
    function.unwrap_or_else(|| panic!("no {name} in {}", report["functions"]))
}
