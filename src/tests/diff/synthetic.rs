//! Builds synthetic recordings, and runs the commands that compare them.

use std::fmt::Write;
use std::process::Command;

use corewait::recording::{CallSite, CodeAddress, EventRole, Recording, RunTotals, SampleKey, StackId, Unit};
use corewait::storage::LoadOptions;
use serde_json::Value;

use crate::support::Sandbox;

pub const PERIOD: u64 = 1000;

/// A mutation that makes a recording invalid for comparison.
pub type RecordingMutation = fn(&mut Recording);

/// A function's name, and the text and samples of each of its instructions.
pub type FunctionSpec<'t> = (&'t str, &'t [(&'t str, u64)]);

/// Writes a recording in the Mojo corewait's format. Function `n` starts at `0x10000 * (n + 1)`, and an instruction
/// takes 4 bytes. One with no text is sampled but not listed.
pub fn write_mojo_recording(sandbox: &Sandbox, directory: &str, functions: &[FunctionSpec]) {
    let (mut listing, mut samples) = (String::new(), String::new());
    for (start, (name, rows)) in (1..).map(|index| index << 16).zip(functions) {
        writeln!(listing, "\n{start:016x} <{name}>:").unwrap();
        for (address, (text, count)) in (start..).step_by(4).zip(*rows) {
            if !text.is_empty() {
                writeln!(listing, "    {address:x}:      \t{}", text.replacen(' ', "\t", 1)).unwrap();
            }
            if *count > 0 {
                let address = if text.is_empty() { 0x7f00_0000 + address } else { address };
                writeln!(samples, "cycles\tprog\t{address:x}\t{}", count * PERIOD).unwrap();
            }
        }
    }
    _ = std::fs::remove_dir_all(sandbox.path(directory));
    sandbox.write_file(format!("{directory}/objdump.txt"), listing);
    sandbox.write_file(format!("{directory}/samples.tsv"), samples);
    sandbox.write_file(format!("{directory}/stat.tsv"), format!("p_cycles\t{PERIOD}\n"));
    sandbox.write_file(format!("{directory}/meta.txt"), "binary\tprog\nsha256\t1234abcd\n");
}

/// Writes a recording of one function, `kernel`, with all `samples` on one instruction.
pub fn write_kernel_recording(sandbox: &Sandbox, directory: &str, samples: u64) {
    write_mojo_recording(sandbox, directory, &[("kernel", &[("imul rax, rbx", samples), ("ret", 0)])]);
}

/// Writes a recording with the samples of each of `stacks`, such as `main;parse`. A first frame of `?` truncates it.
pub fn write_stack_recording(sandbox: &Sandbox, directory: &str, stacks: &[(&str, u64)]) {
    let mut names: Vec<&str> = stacks.iter().flat_map(|(stack, _)| stack.split(';')).collect();
    names.sort_unstable();
    names.dedup();
    let sum_own_samples = |name: &&str| {
        stacks.iter().filter(|(stack, _)| stack.rsplit(';').next() == Some(name)).map(|(_, samples)| samples).sum()
    };
    let code: Vec<_> =
        names.iter().map(|name| [("imul rax, rbx", 0), ("imul rax, rbx", sum_own_samples(name)), ("ret", 0)]).collect();
    let functions: Vec<FunctionSpec> = names.iter().zip(&code).map(|(name, code)| (*name, &code[..])).collect();
    write_mojo_recording(sandbox, directory, &functions);
    edit_recording(sandbox, directory, |recording| {
        let find_address = |name: &str| CodeAddress {
            library: 0,
            address: (names.binary_search(&name).unwrap() as u64 + 1) * 0x10000 + 4,
        };
        let build_call_site = |name: &&str| {
            let address = find_address(name).address;
            CallSite { address, function: (*name).into(), function_start: address - 4, frame: None }
        };
        recording.libraries[0].call_sites = names.iter().map(build_call_site).collect();
        let table = &mut recording.sample_table;
        for &(stack, samples) in stacks {
            let (root, stack) =
                stack.strip_prefix("?;").map_or((StackId::ROOT, stack), |rest| (StackId::TRUNCATED, rest));
            let mut addresses: Vec<CodeAddress> = stack.split(';').map(find_address).collect();
            let key = SampleKey::new(addresses.pop().unwrap(), EventRole::Main);
            table
                .rows
                .push((SampleKey { stack: Some(table.stacks.push_calls(root, addresses)), ..key }, samples * PERIOD));
        }
        table.normalize();
    });
}

pub fn edit_recording(sandbox: &Sandbox, directory: &str, mutate: impl FnOnce(&mut Recording)) {
    let mut recording =
        Recording::load(&sandbox.path(directory), LoadOptions { include_timeline: true, include_all_libraries: true })
            .unwrap();
    mutate(&mut recording);
    recording.save(&sandbox.path(directory)).unwrap();
}

/// Writes a timer recording of `kernel`. Each element of `runs` is `[user, cpu, wall]` in milliseconds.
pub fn write_timer_recording(sandbox: &Sandbox, directory: &str, runs: &[[u64; 3]]) {
    let run = |&[user, cpu, wall]: &[u64; 3]| RunTotals {
        total: user * 1_000_000,
        sample_count: user * 4,
        lost_count: 0,
        includes_kernel: true,
        cpu_us: Some(cpu * 1000),
        wall_us: Some(wall * 1000),
    };
    write_kernel_recording(sandbox, directory, runs.iter().map(|run| run[0] * 1_000_000 / PERIOD).sum());
    edit_recording(sandbox, directory, |recording| {
        recording.metadata.unit = Unit::Ns;
        recording.metadata.sampler = Some("timer".into());
        recording.metadata.selected_library = None;
        recording.runs = runs.iter().map(run).collect();
    });
}

/// Runs `diff a b --json` with `flags` and no row limit.
pub fn run_diff(sandbox: &Sandbox, flags: &[&str]) -> Value {
    serde_json::from_str(&sandbox.run_ok([&["diff", "a", "b", "--json", "--top", "1000000"], flags].concat())).unwrap()
}

/// Runs `command`, and returns its exit status and its concatenated stdout and stderr.
pub fn capture_output(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
