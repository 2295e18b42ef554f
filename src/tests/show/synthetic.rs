//! Synthetic recordings.

use corewait::isa::{Instruction, Isa};
use corewait::recording::{CodeAddress, Frame, Function, Library, Recording, RunTotals, SampleCounts, Unit};

use crate::support::Sandbox;

pub const NS_PER_MS: u64 = 1_000_000;

/// Builds a timer recording of one library. Each function is a name and a list of (instruction, milliseconds). Function
/// `n` starts at `0x1000 * (n + 1)`, and each instruction is 4 bytes long.
pub fn build_recording(functions: &[(&str, &[(&str, u64)])]) -> Recording {
    let mut recording = Recording::default();
    let mut library = Library { name: "/opt/example/job".into(), isa: Some(Isa::X86_64), ..Library::default() };
    for (start, (name, code)) in (0x1000..).step_by(0x1000).zip(functions) {
        let mut instructions = Vec::new();
        for (address, &(text, milliseconds)) in (start..).step_by(4).zip(*code) {
            instructions.push(Instruction { address, text: text.into(), ..Instruction::default() });
            recording.samples.extend((milliseconds > 0).then(|| build_sample(address, milliseconds)));
        }
        let end = start + 4 * code.len() as u64;
        library.functions.push(Function { name: (*name).into(), start, end, instructions });
    }
    let total: u64 = recording.samples.iter().map(|(_, counts)| counts.0[0]).sum();
    recording.metadata.unit = Unit::Ns;
    recording.libraries.push(library);
    recording.runs.push(RunTotals { total, sample_count: total / NS_PER_MS, ..RunTotals::default() });
    recording
}

pub fn build_sample(address: u64, milliseconds: u64) -> (CodeAddress, SampleCounts) {
    (CodeAddress { library: 0, address }, SampleCounts([milliseconds * NS_PER_MS, 0, 0, 0]))
}

/// Sets the `frames` (function, file, line; outermost first) of the first function's instruction at index
/// `instruction`.
pub fn set_frames(recording: &mut Recording, instruction: usize, frames: &[(&str, &str, u32)]) {
    let library = &mut recording.libraries[0];
    let innermost = &mut library.functions[0].instructions[instruction].frame;
    for &(function, file, line) in frames {
        let caller = innermost.replace(library.frames.len() as u32);
        library.frames.push(Frame { function: function.into(), file: file.into(), line, caller });
    }
}

pub fn add_stat_counts(mut recording: Recording, counts: &[(&str, u64)]) -> Recording {
    recording.counters.counts.extend(counts.iter().map(|&(name, count)| (name.into(), count)));
    recording
}

/// Three functions that take 600, 300 and 100 ms.
pub fn build_three_function_recording() -> Recording {
    build_recording(&[
        ("parse_line", &[("add rax, 0x1", 400), ("add rbx, 0x1", 200), ("ret", 0)]),
        ("parse_word", &[("add rcx, 0x1", 300), ("ret", 0)]),
        ("emit", &[("add rdx, 0x1", 100), ("ret", 0)]),
    ])
}

/// Returns a sandbox with `recording` saved in the directory `out`.
pub fn save_in_sandbox(recording: &Recording) -> Sandbox {
    let sandbox = Sandbox::new();
    recording.save(&sandbox.path("out")).unwrap();
    sandbox
}

/// Returns the HTML page of the recording in `out`.
pub fn render_page(sandbox: &Sandbox) -> String {
    sandbox.run_ok(["show", "out", "--html", "page.html"]);
    sandbox.read_file("page.html")
}

/// Returns the first line of `text` that contains `substring`.
pub fn find_line<'t>(text: &'t str, substring: &str) -> &'t str {
    text.lines().find(|line| line.contains(substring)).unwrap_or_else(|| panic!("no {substring} in:\n{text}"))
}
