//! Benchmarks on large synthetic recordings in the Mojo corewait's format.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use corewait::diff::DEFAULT_ALIGN_CELLS;
use corewait::diff::align::find_common_subsequence;

use crate::measure::{Bench, MEGABYTES, RandomGenerator, SECONDS, compute_median, print_row, print_usage};

/// The number of instruction kinds that alignment distinguishes.
const SYMBOL_COUNT: u64 = 300;
/// The number of those kinds that are a jump to the function's start.
const JUMP_SYMBOL_COUNT: u32 = 8;
const PERIOD: u64 = 100_000;

struct Function {
    name: String,
    code: Vec<u32>,
}

fn generate_code(length: usize, random: &mut RandomGenerator) -> Vec<u32> {
    (0..length).map(|_| random.next_below(SYMBOL_COUNT) as u32).collect()
}

/// `code` with a tenth of its instructions deleted, replaced or followed by a new one.
fn mutate_code(code: &[u32], random: &mut RandomGenerator) -> Vec<u32> {
    let mut new = Vec::new();
    for &symbol in code {
        let other = random.next_below(SYMBOL_COUNT) as u32;
        match random.next_below(30) {
            0 => {}
            1 => new.push(other),
            2 => new.extend([symbol, other]),
            _ => new.push(symbol),
        }
    }
    new
}

fn compute_address(function: usize, instruction: usize) -> usize {
    ((function + 1) << 20) + 4 * instruction
}

fn write_listing(file: &mut impl Write, function_index: usize, function: &Function) -> io::Result<()> {
    writeln!(file, "\n{:016x} <{}>:", compute_address(function_index, 0), function.name)?;
    function.code.iter().enumerate().try_for_each(|(index, &symbol)| {
        if symbol < JUMP_SYMBOL_COUNT {
            return writeln!(
                file,
                "  {:x}:      \tjne\t{:#x} <{}>",
                compute_address(function_index, index),
                compute_address(function_index, 0),
                function.name
            );
        }
        let mnemonic = ["add", "sub", "and", "or", "xor", "cmp"][symbol as usize % 6];
        let target = ["rax", "ecx", "rdx", "qword ptr [rsi]", "dword ptr [rdi + 4*rcx]"][symbol as usize / 6 % 5];
        let source = if target == "rdx" { 0x20 + symbol / 30 } else { symbol / 30 };
        writeln!(file, "  {:x}:      \t{mnemonic}\t{target}, {source:#x}", compute_address(function_index, index))
    })
}

/// Writes `line_count` samples, spread over every `stride`th instruction of `functions`, which are generated lazily.
fn write_recording(
    bench: &Bench,
    output_directory: &str,
    functions: impl Iterator<Item = Function>,
    (line_count, stride): (usize, usize),
    random: &mut RandomGenerator,
) -> Result<()> {
    let mut lengths = Vec::new();
    bench.write_file(&format!("{output_directory}/objdump.txt"), |file| {
        functions.enumerate().try_for_each(|(function_index, function)| {
            lengths.push(function.code.len());
            write_listing(file, function_index, &function)
        })
    })?;
    let addresses = lengths
        .iter()
        .enumerate()
        .flat_map(|(f, &length)| (0..length).step_by(stride).map(move |i| compute_address(f, i)));
    let events = ["cycles", "mem", "fe", "br"].iter().cycle();
    let samples = events.flat_map(|event| addresses.clone().map(move |addr| (event, addr)));
    bench.write_file(&format!("{output_directory}/samples.tsv"), |file| {
        samples.take(line_count).try_for_each(|(event, addr)| {
            let period = if *event == "cycles" { PERIOD } else { PERIOD / 100 };
            writeln!(file, "{event}\tlibbig.so\t{addr:x}\t{}", period * (1 + random.next_below(20)))
        })
    })?;
    bench.write_file(&format!("{output_directory}/stat.tsv"), |file| writeln!(file, "p_cycles\t{PERIOD}"))
}

pub fn benchmark_million_lines(bench: &Bench) -> Result<()> {
    let write_input = |function_count: usize, line_count| {
        let mut random = RandomGenerator(1);
        let generated = (0..function_count)
            .map(|n| Function { name: format!("function{n}"), code: generate_code(200, &mut random) });
        write_recording(bench, "out", generated, (line_count, 1), &mut RandomGenerator(2))
    };
    let compare_show = |function_count, target| {
        write_input(function_count, 1_000_000)?;
        let (show, released) = bench.measure_with_release(9, &["show", "out"])?;
        let label = format!("show, 1M lines, {}k instructions, against 0.1.0", function_count / 5);
        print_usage(&label, show, released, [target; 2]);
        anyhow::Ok(show)
    };
    compare_show(100, "1x")?;
    let show = compare_show(1250, "0.5x")?;
    write_input(12_500, 10_000_000)?;
    let [large] = bench.measure_interleaved(3, [bench.create_corewait_command(&["show", "out"])])?;
    print_usage("ten times that input, against it", large, Some(show), ["10x"; 2]);
    Ok(())
}

/// A template's name repeats in the operand of every jump within it, which is what makes such listings large.
pub fn benchmark_gigabyte_diff(bench: &Bench) -> Result<()> {
    let name = |function_index| format!("kernel{function_index}[{}]", "Tile[SIMD[f32, 16], Layout], ".repeat(48_300));
    for (output_directory, seed) in [("a", 5), ("b", 6)] {
        let generated = (0..4).map(|function_index| Function {
            name: name(function_index),
            code: mutate_code(
                &generate_code(7300, &mut RandomGenerator(function_index)),
                &mut RandomGenerator(seed + 10 * function_index),
            ),
        });
        write_recording(bench, output_directory, generated, (8000, 10), &mut RandomGenerator(seed))?;
    }
    let commands = [
        bench.create_corewait_command(&["diff", "a", "b"]),
        bench.create_command("wc", &["-l", "a/objdump.txt", "b/objdump.txt"]),
    ];
    let [diff, wc] = bench.measure_interleaved(5, commands)?;
    let gigabytes = std::fs::metadata(bench.resolve_path("a/objdump.txt"))?.len() as f64 / 1e9;
    print_row(
        &format!("diff of two {gigabytes:.1} GB listings, against wc -l"),
        SECONDS,
        diff.seconds,
        Some(wc.seconds),
        "1.5x",
    );
    print_row("  peak memory", MEGABYTES, diff.peak_bytes, None, "30 MB");
    if let (diff, released @ Some(_)) = bench.measure_with_release(5, &["diff", "a", "b"])? {
        print_usage("the same, against 0.1.0", diff, released, ["1x"; 2]);
    }
    Ok(())
}

pub fn benchmark_alignment(bench: &Bench) -> Result<()> {
    let mut random = RandomGenerator(1);
    let sizes = [(7000, "0.020 s"), (100_000, "1 s")].map(|(length, time_target)| {
        let a = generate_code(length, &mut random);
        ([mutate_code(&a, &mut random), a], length, time_target)
    });
    for (versions, length, _) in &sizes {
        for (output_directory, code) in ["a", "b"].into_iter().zip(versions) {
            let function = Function { name: "kernel".into(), code: code.clone() };
            write_recording(bench, output_directory, [function].into_iter(), (length / 10, 10), &mut random)?;
        }
        let (diff, released) = bench.measure_with_release(5, &["diff", "a", "b"])?;
        print_usage(&format!("diff of {length} x {length} rows, against 0.1.0"), diff, released, ["1x"; 2]);
    }
    for ([a, b], length, time_target) in &sizes {
        let time = |_| {
            let start = Instant::now();
            ensure!(
                find_common_subsequence(a, b, DEFAULT_ALIGN_CELLS).len() > length * 9 / 10,
                "the alignment is too short"
            );
            Ok(start.elapsed().as_secs_f64())
        };
        let seconds = compute_median((0..5).map(time).collect::<Result<Vec<_>>>()?.into_iter());
        print_row(&format!("aligning {length} x {length} rows"), SECONDS, seconds, None, time_target);
    }
    let peak = procfs::process::Process::myself()?.status()?.vmhwm;
    let bytes = 1024.0 * peak.context("/proc/self/status has no VmHWM")? as f64;
    print_row("  peak memory of the process that did so", MEGABYTES, bytes, None, "30 MB");
    Ok(())
}
