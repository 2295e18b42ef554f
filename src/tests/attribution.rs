//! Attribution of samples to instructions and causes. The listings and counts are synthetic.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::Value;

use crate::record::require_sampler;
use crate::support::{COREWAIT, Sandbox, create_proptest_config, get_shared_path};

/// Writes a recording of one function. `code` gives each instruction, four bytes apart from 0x1000, with its counts of
/// cycles, mem and br events.
fn write_recording(sandbox: &Sandbox, code: &[(&str, [u64; 3])]) {
    let (mut listing, mut samples) = ("0000000000001000 <kernel>:\n".to_string(), String::new());
    for ((text, counts), address) in code.iter().zip((0x1000..).step_by(4)) {
        listing += &format!("    {address:x}:      \t{}\n", text.replacen(' ', "\t", 1));
        for (event, count) in ["cycles", "mem", "br"].iter().zip(counts).filter(|(_, count)| **count > 0) {
            samples += &format!("{event}\tjob\t{address:x}\t{count}\n");
        }
    }
    sandbox.write_file("out/objdump.txt", listing);
    sandbox.write_file("out/samples.tsv", samples);
    sandbox.write_file("out/stat.tsv", "p_cycles\t100000\np_mem\t1000\np_br\t1000\n");
}

/// The total share of the rows at `address` with `cause`.
fn sum_row_shares(report: &Value, address: &str, cause: &str) -> f64 {
    let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["addr"] == address && row["cause"] == cause);
    rows.map(|row| row["share"].as_f64().unwrap()).sum()
}

const MILLION: u64 = 1_000_000;

#[test]
fn corrects_hardware_skid() {
    for (core, branch) in [("zen4", "1144"), ("cortex-a76", "9150")] {
        let Some(directory) = get_shared_path(&format!("skid/{core}")) else { return };
        let share = sum_row_shares(&Sandbox::new().show_json(directory, &[]), branch, "branch");
        assert!((0.65..0.9).contains(&share), "{core}: {share}");
    }
}

#[test]
fn miss_cost_depends_on_access_pattern() {
    let sandbox = Sandbox::new();
    let with_load = |load| {
        [
            (load, [0; 3]),
            ("imul rbx, rax", [200 * MILLION, MILLION, 0]),
            ("add rsi, 0x8", [MILLION, 0, 0]),
            ("jmp 0x1000", [0; 3]),
        ]
    };
    write_recording(&sandbox, &with_load("mov rax, qword ptr [rax]"));
    assert!(sum_row_shares(&sandbox.show_json("out", &[]), "1000", "mem") > 0.95);
    // The same counts after a prefetchable load.
    write_recording(&sandbox, &with_load("mov rax, qword ptr [rsi]"));
    let mem = sandbox.show_json("out", &[])["causes"]["mem"].as_f64().unwrap();
    assert!(mem < 0.2, "{mem}");
}

#[test]
fn mispredicts_go_to_unbiased_branch_with_capped_cost() {
    let sandbox = Sandbox::new();
    let with_events = |br: u64| {
        [
            ("tbz w1, #0x0, 0x100c", [0; 3]),
            ("add x2, x2, #0x1", [10 * MILLION, 0, 0]),
            ("add x3, x3, #0x1", [10 * MILLION, 0, br / 4]),
            ("subs x0, x0, #0x1", [10 * MILLION, 0, br / 4]),
            ("b.eq 0x101c", [10 * MILLION, 0, 0]),
            ("lsr x1, x1, #1", [30 * MILLION, 0, br / 2]),
            ("b 0x1000", [30 * MILLION, 0, 0]),
            ("ret", [0; 3]),
        ]
    };
    for (events, expected) in [(2 * MILLION, 0.6), (MILLION / 10, 0.03)] {
        write_recording(&sandbox, &with_events(events));
        let share = sum_row_shares(&sandbox.show_json("out", &[]), "1000", "branch");
        // The row also includes the branch's own execution time.
        assert!((0.95 * expected..expected + 0.1).contains(&share), "{events}: {share}");
    }
}

#[test]
fn target_samples_move_to_branch() {
    let sandbox = Sandbox::new();
    let code = ["test byte ptr [rdi], 0x1", "je 0x1010", "imul rax, rax", "nop", "dec rsi", "jne 0x1000", "ret"];
    write_recording(
        &sandbox,
        &code.map(|text| (text, if text == "dec rsi" { [1000 * MILLION, 0, 20 * MILLION] } else { [0; 3] })),
    );
    assert!(sum_row_shares(&sandbox.show_json("out", &[]), "1004", "branch") > 0.8);
}

#[test]
fn skid_correction_respects_k_and_precise_samples() {
    let sandbox = Sandbox::new();
    let code = [
        ("mov rax, qword ptr [rax]", [0; 3]),
        ("nop", [0; 3]),
        ("inc rbx", [100 * MILLION, MILLION, 0]),
        ("jmp 0x1000", [0; 3]),
    ];
    write_recording(&sandbox, &code);
    let top_address = |flags: &[&str]| sandbox.show_json("out", flags)["rows"][0]["addr"].clone();
    assert_eq!(
        [top_address(&["--k", "0"]), top_address(&["--k", "1"]), top_address(&["--k", "2"])],
        ["1008", "1004", "1000"]
    );
    sandbox.run_ok(["merge", "out", "out"]);
    sandbox.write_file("out/exact.tsv", sandbox.read_file("out/samples.tsv"));
    assert_eq!(top_address(&[]), "1008");
}

#[test]
fn attribution_conserves_total() {
    let templates = [
        "mov rax, qword ptr [rax]",
        "mov qword ptr [rdi], rax",
        "imul rax, rbx",
        "jne",
        "jmp",
        "call",
        "call rax",
        "jmp rax",
        "ret",
        "rep movsb",
        "ud2",
    ];
    let count = || prop_oneof![Just(0), 0..100u64, 0..MILLION * MILLION];
    let code = vec((0..templates.len(), 0..40u64, [count(), count(), count()]), 1..40);
    proptest!(create_proptest_config(48), |(code in code, k in 0..6usize)| {
        let sandbox = Sandbox::new();
        let text = |template_index: usize, to: u64| if (3..6).contains(&template_index) { format!("{} {:#x}", templates[template_index], 0x1000 + 4 * to) } else { templates[template_index].into() };
        let texts: Vec<String> = code.iter().map(|&(template_index, to, _)| text(template_index, to)).collect();
        let code: Vec<_> = texts.iter().zip(&code).map(|(text, (.., counts))| (&**text, *counts)).chain([("lea rax, [rbx + 1]", [1, 0, 0])]).collect();
        write_recording(&sandbox, &code);
        let report = sandbox.show_json("out", &["--k", &(k * k).to_string()]);
        let total: u64 = code.iter().map(|(_, counts)| counts[0]).sum();
        prop_assert_eq!(report["total"].as_u64(), Some(total));
        prop_assert_eq!(report["rows"].as_array().unwrap().iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), total);
    });
}

#[test]
fn traces_distinguish_probes_from_controls() {
    let sandbox = Sandbox::new();
    if !require_sampler("ptrace") {
        return;
    }
    let sampler = if require_sampler("timer") { "timer" } else { "ptrace" };
    let cases = [
        ("chase", "mem", "random reads over"),
        ("branchy", "branch", "outcome unpredictable"),
        ("fmachain", "dep", "-cycle chain through"),
    ];
    for (probe, cause, explanation) in cases {
        let [stalled, control] = [&[][..], &["--twin"]].map(|flags| {
            sandbox.run_ok(["record", "out", "--sampler", sampler, "--", COREWAIT, "probe", probe].iter().chain(flags));
            sandbox.show_json("out", &["--fn", "probe_"])
        });
        let top_row = &stalled["rows"][0];
        assert!(
            top_row["cause"] == cause && top_row["why"].as_str().unwrap().contains(explanation),
            "{probe}: {top_row}"
        );
        assert!(
            stalled["causes"][cause].as_f64() > Some(0.5) && control["causes"][cause].as_f64() < Some(0.25),
            "{probe}: {}",
            control["causes"]
        );
        assert_eq!(stalled["basis"], "inferred");
    }
}

/// Writes a timer-like recording of `code`, whose instructions have the given sample counts. If `evidence` is not
/// empty, each instruction was traced at one cycle per execution, with these extra `(index, column, value)` entries.
fn show_traced_loop(code: &[(&str, u64)], evidence: &[(usize, &str, u64)]) -> Value {
    let sandbox = Sandbox::new();
    let code: Vec<_> = code.iter().map(|&(text, sample_count)| (text, [100_000 * sample_count, 0, 0])).collect();
    write_recording(&sandbox, &code);
    sandbox.run_ok(["merge", "out", "out"]);
    if !evidence.is_empty() {
        let mut rows =
            vec![BTreeMap::from([("seen", 1000), ("traces", 20), ("runs", 1000), ("busy", 1000)]); code.len()];
        rows[code.len() - 1].insert("taken", 1000);
        for &(index, column, value) in evidence {
            rows.iter_mut().for_each(|row| _ = row.entry(column).or_default());
            rows[index].insert(column, value);
        }
        rows.iter_mut().for_each(|row| _ = row.entry("taken").or_default());
        let mut table = format!("phase\tlibrary\taddress\t{}\n", Vec::from_iter(rows[0].keys().copied()).join("\t"));
        for (row, address) in rows.iter().zip((0x1000..).step_by(4)) {
            table +=
                &format!("work\t0\t{address:x}\t{}\n", Vec::from_iter(row.values().map(u64::to_string)).join("\t"));
        }
        sandbox.write_file("out/evidence.tsv", table);
    }
    sandbox.show_json("out", &[])
}

fn get_top_row(report: &Value) -> [&str; 3] {
    ["addr", "kind", "why"].map(|key| report["rows"][0][key].as_str().unwrap())
}

#[test]
fn measured_rate_separates_busy_from_unknown() {
    let code = [("xor rbx, rcx", 0), ("add rax, 0x1", 300), ("jne 0x1000", 0)];
    let show_rate =
        |cycles: u64| show_traced_loop(&code, &[(2, "measured_cost", 1000 * cycles), (2, "measured_iterations", 1000)]);
    let (agreeing, slow) = (show_rate(3), show_rate(33));
    assert_eq!(get_top_row(&agreeing), ["1000", "throughput", "no stall; the loop takes 1.0 times the modelled time"]);
    assert_eq!(agreeing["rows"][0]["confidence"], "high");
    assert_eq!(get_top_row(&slow), ["1000", "unknown", "11 times slower than modelled"]);
    assert!((slow["findings"][0]["saving"].as_f64().unwrap() - 10.0 / 11.0).abs() < 0.01, "{}", slow["findings"]);
}

#[test]
fn unpaused_traces_give_at_most_medium_confidence() {
    let code = [("imul rax, rax", 0), ("add rbx, 0x1", 300), ("jne 0x1000", 0)];
    for (unpaused_count, expected) in [(900, "high"), (901, "medium")] {
        let evidence = [(0, "waiting", 9000), (0, "link", 9000), (0, "unpaused_count", unpaused_count)];
        assert_eq!(show_traced_loop(&code, &evidence)["rows"][0]["confidence"], expected, "{unpaused_count}");
    }
}

#[test]
fn unpredicted_peak_is_not_busy() {
    let cases = [
        ("mov rax, qword ptr [rdi]", 64 << 20, "miss"),
        ("mov rax, qword ptr [rdi]", 64, "unknown"),
        ("rol rax, 0x3", 0, "unknown"),
    ];
    for (text, footprint, kind) in cases {
        let mut code = vec![("add rbx, rcx", 3); 40];
        (code[20].0, code[21].1, code[39].0) = (text, 400, "jne 0x1000");
        let report = show_traced_loop(&code, &[(20, "footprint", footprint)]);
        assert_eq!(get_top_row(&report)[..2], ["1050", kind], "{text}");
        assert!(report["causes"]["busy"].as_f64() < Some(0.3), "{text}: {}", report["causes"]);
    }
}

#[test]
fn conflict_advice_names_padding() {
    let code = [("add eax, dword ptr [rdi]", 0), ("add rdi, 0x400", 300), ("jne 0x1000", 0)];
    let evidence = [
        ("mem", 20_000),
        ("conflict_cycles", 20_000),
        ("l1_misses", 1000),
        ("strided_accesses", 1000),
        ("stride", 1024),
    ];
    let report = show_traced_loop(&code, &evidence.map(|(column, value)| (0, column, value)));
    assert_eq!(get_top_row(&report), ["1000", "conflict", "a 1024-byte stride uses 4 of the 64 L1 sets"]);
    assert_eq!(report["findings"][0]["advice"], "pad the row from 1024 to 1088 bytes");
}

#[test]
fn code_alone_gives_kind_or_unknown() {
    let cases = [
        (["lock add qword ptr [rdi], 0x1", "dec rcx", "jne 0x1000"], "atomic"),
        (["ldaddal x1, x2, [x0]", "subs x3, x3, #0x1", "b.ne 0x1000"], "atomic"),
        (["vdivsd xmm0, xmm1, xmm2", "dec rcx", "jne 0x1000"], "divide"),
        (["rdtscp", "dec rsi", "jne 0x1000"], "serialize"),
        (["vaddsd xmm0, xmm0, xmm1", "dec rcx", "jne 0x1000"], "chain"),
        (["lea rax, [rbx + 0x1]", "dec rcx", "jne 0x1000"], "throughput"),
        // Nothing shows whether the indirect jump is predictable.
        (["lea rax, [rbx + 0x1]", "dec rcx", "jmp rdx"], "unknown"),
    ];
    for ([first, second, third], kind) in cases {
        let report = show_traced_loop(&[(first, 0), (second, 300), (third, 0)], &[]);
        assert_eq!(get_top_row(&report)[1], kind, "{first}; {third}");
    }
}

#[test]
fn peak_after_rare_mispredict_belongs_to_branch() {
    let mut code = vec![("add rbx, rcx", 30); 12];
    (code[4].0, code[6].1, code[11].0) = ("jne 0x101c", 300, "jne 0x1000");
    let branch = [("taken", 850), ("mispredicts", 150), ("branch", 10_000)].map(|(column, value)| (4, column, value));
    let rare_path = [5, 6].into_iter().flat_map(|index| [(index, "runs", 150), (index, "busy", 40)]);
    let report = show_traced_loop(&code, &Vec::from_iter(rare_path.chain(branch)));
    assert_eq!(get_top_row(&report)[..2], ["1010", "direction"]);
    assert_eq!(report["causes"]["unknown"], 0.0);
}
