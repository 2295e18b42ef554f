//! `--tree`, `--callers`, `--inline`, and the use of stacks by `--fn` and `--lines`.

use corewait::attribution::attribute_samples;
use corewait::report::{CallTree, PathTree, StackProfile};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::synthetic::{
    NS_PER_MS, build_recording, build_three_function_recording, find_line, save_in_sandbox, set_frames,
};
use super::synthetic_stacks::{add_call_site, build_stack_recording, find_function, set_stacks};
use crate::support::{Sandbox, create_proptest_config};

/// Formats each node as its depth, name and inclusive milliseconds.
fn format_nodes(nodes: &Value) -> Vec<String> {
    let format_node = |node: &Value| {
        let milliseconds = (node["inclusive_count"].as_f64().unwrap() / NS_PER_MS as f64).round();
        format!("{} {} {milliseconds}", node["depth"], node["name"].as_str().unwrap())
    };
    nodes.as_array().unwrap().iter().map(format_node).collect()
}

#[test]
fn tree_has_inclusive_costs_and_separates_truncated_stacks() {
    let sandbox = save_in_sandbox(&build_stack_recording());
    let report = sandbox.show_json("out", &["--tree"]);
    let parse = ["0 main 950", "1 parse 700", "2 find_key 500", "3 std::compare 500", "2 hash 200"];
    let others = ["1 emit 250", "2 std::equal 250", "3 std::compare 250", "0 [truncated] 50", "1 hash 50"];
    assert_eq!(format_nodes(&report["tree"]), [parse, others].concat());
    assert_eq!(report["truncated_share"], 0.05);
    let text = sandbox.run_ok(["show", "out", "--tree"]);
    assert!(
        find_line(&text, "find_key").starts_with("50.0%") && find_line(&text, "find_key").ends_with("inlined"),
        "{text}"
    );
    assert!(find_line(&text, "stacks:").contains("5.0%"), "{text}");
    let csv = sandbox.run_ok(["show", "out", "--tree", "--csv"]);
    assert!(csv.contains("\n1,parse,/opt/example/job,false,700000000,0,ns,0.700000,0.000000,"), "{csv}");
    assert_eq!(format_nodes(&sandbox.show_json("out", &["--tree", "--fn", "emit"])["tree"])[0], "0 emit 250");
}

#[test]
fn json_lists_callers_and_functions_without_samples() {
    let report = save_in_sandbox(&build_stack_recording()).show_json("out", &[]);
    let parse = find_function(&report, "parse");
    assert_eq!((&parse["count"], &parse["inclusive_share"], &parse["aliases"]), (&json!(0), &json!(0.7), &json!([])));
    let expected = json!([{"name": "find_key", "share": 0.5}, {"name": "std::equal", "share": 0.25}]);
    assert_eq!(find_function(&report, "std::compare")["callers"], expected);
    assert_eq!(find_function(&report, "find_key")["inlined"], true);
    let kind_sum: f64 = report["kinds"].as_object().unwrap().values().map(|share| share.as_f64().unwrap()).sum();
    assert!((kind_sum - 1.0).abs() < 1e-9, "{}", report["kinds"]);
}

#[test]
fn callers_divide_cost_of_symbol() {
    let sandbox = save_in_sandbox(&build_stack_recording());
    let expected = ["0 hash 250", "1 parse 200", "2 main 200", "1 [truncated] 50"];
    assert_eq!(format_nodes(&sandbox.show_json("out", &["--callers", "hash"])["callers"]), expected);
    assert!(find_line(&sandbox.run_ok(["show", "out", "--callers", "compare"]), "emit").starts_with("25.0%"));
    assert_eq!(sandbox.run_ok(["show", "out", "--callers", "hash", "--csv"]).lines().count(), 5);
    assert!(sandbox.run_failing(["show", "out", "--callers", "prase"]).contains("the nearest is 'parse'"));
    assert!(sandbox.run_failing(["show", "out", "--callers", "hash", "--fn", "emit"]).contains("no stack"));
}

#[test]
fn recursion_counts_each_sample_once() {
    let mut recording =
        build_recording(&[("even", &[("nop", 0); 4]), ("odd", &[("nop", 0); 4]), ("main", &[("nop", 0); 4])]);
    set_stacks(
        &mut recording,
        &[(&[0x3000, 0x1000, 0x2000, 0x1000, 0x2000], 0x1008, 60), (&[0x3000, 0x1004, 0x1004], 0x1008, 40)],
    );
    let report = save_in_sandbox(&recording).show_json("out", &["--callers", "even"]);
    let even = find_function(&report, "even");
    assert_eq!(even["inclusive_share"], 1.0);
    assert_eq!(even["callers"], json!([{"name": "main", "share": 1.0}, {"name": "odd", "share": 0.6}]));
    let callers = format_nodes(&report["callers"]);
    assert!(callers[..2] == ["0 even 100", "1 odd 60"] && callers.contains(&"1 main 40".into()), "{callers:?}");
}

#[test]
fn fn_without_samples_selects_its_callees() {
    let sandbox = save_in_sandbox(&build_stack_recording());
    let report = sandbox.show_json("out", &["--fn", "parse"]);
    assert_eq!(report["total"], 700 * NS_PER_MS);
    assert_eq!(find_function(&report, "std::compare")["count"], 500 * NS_PER_MS);
    assert_eq!(find_function(&report, "parse")["inclusive_share"], 1.0);
    let text = sandbox.run_ok(["show", "out", "--fn", "parse"]);
    assert!(find_line(&text, "only:").ends_with("70.0% of the time, with what it calls"), "{text}");
    assert!(text.lines().any(|line| line.starts_with(" 71.4%") && line.contains("find_key")), "{text}");
}

#[test]
fn lines_charge_library_time_to_calling_line() {
    let report = save_in_sandbox(&build_stack_recording()).show_json("out", &["--lines"]);
    let format_line = |line: &Value| format!("{}:{} {}", line["file"].as_str().unwrap(), line["line"], line["share"]);
    let lines: Vec<String> = report["lines"].as_array().unwrap().iter().map(format_line).collect();
    assert_eq!(lines, ["/app/keys.h:4 0.5", "/app/main.c:20 0.25", "/app/main.c:12 0.2"]);
}

#[test]
fn system_caller_is_never_the_source_line() {
    let mut recording = build_recording(&[("main", &[("nop", 0); 2])]);
    add_call_site(&mut recording, 0x5010, &[("__libc_start_call_main", "./csu/../sysdeps/nptl/start.h", 58)]);
    set_stacks(&mut recording, &[(&[0x5010], 0x1004, 100)]);
    assert_eq!(save_in_sandbox(&recording).show_json("out", &["--lines"])["lines"], json!([]));
}

#[test]
fn inlined_functions_keep_their_own_callers() {
    let mut recording = build_recording(&[("work", &[("nop", 0); 200])]);
    for index in 0..200 {
        let (name, line) = if index < 100 { ("decode", 1) } else { ("encode", 2) };
        set_frames(
            &mut recording,
            index,
            &[("work", "/app/a.c", 9), (name, "/app/a.c", line), ("min", "/usr/include/a.h", 3)],
        );
    }
    add_call_site(&mut recording, 0x5010, &[("reader", "/app/a.c", 20)]);
    add_call_site(&mut recording, 0x6010, &[("writer", "/app/a.c", 30)]);
    set_stacks(&mut recording, &[(&[0x5010], 0x1000 + 4 * 80, 300), (&[0x6010], 0x1000 + 4 * 180, 100)]);
    let sandbox = save_in_sandbox(&recording);
    let report = sandbox.show_json("out", &["--inline", "--callers", "encode"]);
    assert_eq!(format_nodes(&report["callers"])[..3], ["0 encode 100", "1 work 100", "2 writer 100"]);
    assert_eq!(
        (&report["inline"][0]["name"], &report["inline"][0]["inlined_into"]),
        (&json!("decode"), &json!("work"))
    );
    assert!(find_line(&sandbox.run_ok(["show", "out", "--inline"]), "decode").starts_with("75.0%"));
    assert!(sandbox.run_ok(["show", "out", "--inline", "--csv"]).contains("\nencode,/opt/example/job,work,"));
}

#[test]
fn stack_follows_blame_across_call_and_return() {
    let caller: &[(&str, u64)] = &[("add rbx, 0x1", 0), ("call 0x1000", 0), ("add rcx, 0x1", 0), ("ret", 0)];
    let callee: &[(&str, u64)] = &[("add rax, 0x1", 0), ("add rdx, 0x1", 0), ("ret", 0)];
    let mut recording = build_recording(&[("callee", callee), ("after_return", caller), ("at_entry", caller)]);
    add_call_site(&mut recording, 0x5010, &[("main", "/app/a.c", 1)]);
    let body = [(&[0x5010, 0x2007][..], 0x1004, 100), (&[0x5010, 0x3007], 0x1004, 100)];
    for sample in [(&[0x5010][..], 0x2008, 400), (&[0x5010, 0x3007], 0x1000, 400)] {
        let mut recording = recording.clone();
        set_stacks(&mut recording, &[body[0], body[1], sample]);
        let sandbox = save_in_sandbox(&recording);
        let [raw, corrected] = [&["--k", "0"][..], &[]].map(|flags| sandbox.show_json("out", flags));
        assert_ne!(find_function(&raw, "callee")["count"], find_function(&corrected, "callee")["count"]);
        assert_eq!(find_function(&corrected, "main")["inclusive_share"], 1.0);
        if sample.1 == 0x2008 {
            let share = find_function(&corrected, "after_return")["inclusive_share"].as_f64().unwrap();
            assert!((share - 500.0 / 600.0).abs() < 0.01, "{}", corrected["functions"]);
        }
    }
}

#[test]
fn deep_tree_is_condensed_only_in_text() {
    let mut recording = build_recording(&[("leaf", &[("nop", 0); 2])]);
    let calls: Vec<u64> = (5..205).map(|index| index * 0x1000).collect();
    calls.iter().for_each(|&call| add_call_site(&mut recording, call, &[(&format!("step_{call:x}"), "/app/a.c", 1)]));
    set_stacks(&mut recording, &[(&calls, 0x1004, 100)]);
    let sandbox = save_in_sandbox(&recording);
    let text = sandbox.run_ok(["show", "out", "--tree"]);
    assert!(text.contains("⋯ 191 frames") && text.lines().last().unwrap().contains("leaf"), "{text}");
    assert_eq!(sandbox.show_json("out", &["--tree"])["tree"][200]["depth"], 200);
}

#[test]
fn tree_over_node_limit_keeps_exact_totals() {
    let code = &[("nop", 0); 2][..];
    let names: Vec<String> = (0..32).map(|index| format!("f{index}")).collect();
    let mut recording = build_recording(&names.iter().map(|name| (&**name, code)).collect::<Vec<_>>());
    // 841 distinct stacks of 304 calls, all under `f0`, and one hot stack.
    let build_stack = |index: u64| {
        let suffix = (0..300).map(|depth| 0x2000 + depth % 2 * 0x1000);
        [0x1000, 0x4000 + index / 29 * 0x1000, 0x1000, 0x4000 + index % 29 * 0x1000].into_iter().chain(suffix).collect()
    };
    let stacks: Vec<Vec<u64>> = (0..841).map(build_stack).collect();
    let samples = stacks.iter().map(|stack| (&stack[..], 0x2004, 1)).chain([(&[0x1000][..], 0x3004, 159)]);
    set_stacks(&mut recording, &samples.collect::<Vec<_>>());
    let profile = attribute_samples(&recording, None);
    let stacks = StackProfile::new(&profile);
    let tree = CallTree::from_roots(&stacks, None);
    assert!(tree.nodes.len() < 1000 && PathTree::new(&stacks, None).nodes.len() > 200_000);
    let outermost = tree.get_children(CallTree::ROOT)[0];
    let hottest = tree.get_node(tree.get_children(outermost)[0]);
    assert_eq!((tree.get_node(outermost).total, hottest.self_count), (1000 * NS_PER_MS, 159 * NS_PER_MS));
    assert_eq!(tree.nodes.iter().map(|node| node.self_count).sum::<u64>(), hottest.self_count);
}

#[test]
fn text_tree_omits_inlined_library_internals() {
    let mut recording = build_recording(&[("main", &[("nop", 0); 3])]);
    let header = "/usr/include/c++/12/map";
    for index in 0..3 {
        set_frames(
            &mut recording,
            index,
            &[("main", "/app/a.cpp", 1), ("std::map::find", header, 2), ("std::_Rb_tree::find", header, 3)],
        );
    }
    set_stacks(&mut recording, &[(&[], 0x1004, 100)]);
    let sandbox = save_in_sandbox(&recording);
    let text = sandbox.run_ok(["show", "out", "--tree"]);
    assert!(find_line(&text, "std::map::find").starts_with("100.0%  100.0%") && !text.contains("_Rb_tree"), "{text}");
    assert_eq!(sandbox.show_json("out", &["--tree"])["tree"][2]["name"], "std::_Rb_tree::find");
    assert!(sandbox.run_ok(["show", "out", "--callers", "_Rb_tree::find"]).contains("std::_Rb_tree::find"));
}

#[test]
fn stack_views_require_stacks() {
    let sandbox = save_in_sandbox(&build_three_function_recording());
    for view in [&["--tree"][..], &["--callers", "emit"], &["--inline"], &["--tree", "--json"]] {
        assert!(sandbox.run_failing([&["show", "out"], view].concat()).contains("needs call stacks"), "{view:?}");
    }
    assert!(sandbox.run_failing(["export", "out", "a.folded"]).contains("needs call stacks"));
    assert_eq!(sandbox.show_json("out", &[])["functions"][0]["inclusive_share"], Value::Null);
}

#[test]
fn recorded_library_time_counts_for_calling_line() {
    let source = "#include <stdlib.h>\n#include <time.h>\nvolatile double sum;\n\
        __attribute__((noinline)) void parse(void) {\n\
        for (int i = 0; i < 1000; i++) sum = strtod(\"3.14159265358979323846264338327950288e-200\", 0);\n}\n\
        int main(void) { while (clock() < 300000) parse(); }\n";
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", source, &[]);
    sandbox.run_ok(["record", "out", "--", "./job"]);
    let report = sandbox.show_json("out", &["--lines"]);
    let (parse, line) = (find_function(&report, "parse"), &report["lines"][0]);
    assert!(parse["inclusive_share"].as_f64() > Some(0.9) && parse["callers"][0]["name"] == "main", "{parse}");
    assert!(line["line"] == 5 && line["share"].as_f64() > Some(0.7), "{line}");
}

proptest! {
    #![proptest_config(create_proptest_config(128))]

    #[test]
    fn stacks_conserve_every_row(samples in vec((vec(0u64..3, 0..5), 0u64..3, 0u64..5, 1u64..500), 1..30)) {
        let code = |call| [("mov rax, qword ptr [rax]", 0), (call, 0), ("imul rax, rax", 0), ("jne 0x1000", 0), ("ret", 0)];
        let mut recording =
            build_recording(&[("a", &code("call 0x2000")), ("b", &code("call 0x3000")), ("c", &code("call 0x1000"))]);
        let stacks: Vec<Vec<u64>> =
            samples.iter().map(|sample| sample.0.iter().map(|function| 0x1007 + 0x1000 * function).collect()).collect();
        let rows: Vec<_> = samples.iter().zip(&stacks).map(|(&(_, function, index, milliseconds), stack)| {
            (&stack[..], 0x1000 * (function + 1) + 4 * index, milliseconds)
        }).collect();
        set_stacks(&mut recording, &rows);
        let profile = attribute_samples(&recording, None);
        let stacks = StackProfile::new(&profile);
        for costs in stacks.costs.chunk_by(|a, b| a.leaf == b.leaf) {
            prop_assert_eq!(costs.iter().map(|cost| cost.count).sum::<u64>(), stacks.get_leaf(&costs[0]).row.unwrap().count);
        }
        let tree = CallTree::from_roots(&stacks, None);
        prop_assert_eq!(tree.get_node(CallTree::ROOT).total, profile.total);
        for (function, cost) in stacks.frames.functions.iter().zip(PathTree::new(&stacks, None).summarize_functions(&stacks)).skip(1) {
            let own = profile.functions.iter().find(|own| own.name() == function.name);
            prop_assert_eq!(cost.self_count, own.map_or(0, |own| own.total));
            prop_assert_eq!(cost.total, stacks.sum_inclusive(|name| name == function.name));
        }
    }
}
