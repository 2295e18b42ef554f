//! The findings, and the choice of the user's source line. No test depends on which kind the model assigns.

use corewait::recording::Recording;
use corewait::report::CodeOrigin;
use serde_json::Value;

use super::synthetic::{build_recording, find_line, save_in_sandbox, set_frames};
use super::synthetic_stacks::build_stack_recording;

fn list_findings(recording: &Recording) -> Vec<Value> {
    save_in_sandbox(recording).show_json("out", &[])["findings"].as_array().unwrap().clone()
}

#[test]
fn finding_names_nearest_user_line() {
    let sandbox = save_in_sandbox(&build_stack_recording());
    let findings = sandbox.show_json("out", &[])["findings"].clone();
    let first = &findings[0];
    assert!(first["function"] == "find_key" && first["file"] == "/app/keys.h" && first["line"] == 4, "{first}");
    assert!(first["symbol"] == "std::compare" && first["share"] == 0.5, "{first}");
    assert!(findings[1]["function"] == "emit" && findings[1]["line"] == 20, "{findings}");

    let text = sandbox.run_ok(["show", "out"]);
    let [kind, why, advice] = ["kind", "why", "advice"].map(|key| first[key].as_str().unwrap());
    let heading = text.lines().next().unwrap();
    assert!(["1. ", kind, "keys.h:4", "find_key", " confidence"].iter().all(|part| heading.contains(part)), "{text}");
    assert!(find_line(&text, "why:").contains(why) && find_line(&text, "why:").contains("in std::compare"), "{text}");
    assert!(find_line(&text, "advice:").ends_with(advice), "{text}");
    let csv = sandbox.run_ok(["show", "out", "--findings", "--csv"]);
    assert!(csv.lines().nth(1).unwrap().starts_with(&format!("{kind},find_key,/app/keys.h,4,0.500000,")), "{csv}");
}

#[test]
fn at_most_five_findings_are_ranked_by_saving() {
    let names: Vec<String> = (0..8).map(|index| format!("function_{index}")).collect();
    let code: Vec<_> = (0..8).map(|index| [("imul rax, rax", 0), ("imul rax, rax", 100 + index), ("ret", 0)]).collect();
    let functions: Vec<(&str, &[(&str, u64)])> =
        names.iter().zip(&code).map(|(name, code)| (&**name, &code[..])).collect();
    let findings = list_findings(&build_recording(&functions));
    let savings: Vec<f64> = findings.iter().map(|finding| finding["saving"].as_f64().unwrap()).collect();
    assert!(savings.len() == 5 && savings.is_sorted_by(|a, b| a >= b), "{findings:?}");
    assert!(findings[0]["function"] == "function_7" && findings[0]["file"].is_null(), "{findings:?}");
}

#[test]
fn loop_forms_one_finding_at_its_largest_line() {
    let code = [
        ("imul rax, rax", 0),
        ("imul rax, rax", 100),
        ("imul rax, rax", 100),
        ("imul rax, rax", 100),
        ("jne 0x1000", 100),
    ];
    let mut recording = build_recording(&[("square", &code)]);
    for (index, line) in [5, 6, 6, 6, 7].into_iter().enumerate() {
        set_frames(&mut recording, index, &[("square", "/app/a.c", line)]);
    }
    let findings = list_findings(&recording);
    assert!(findings[0]["line"] == 6 && findings[0]["share"].as_f64() > Some(0.85), "{findings:?}");
}

#[test]
fn source_paths_are_classified_by_origin() {
    for (path, expected) in [
        ("/home/ann/rustc/src/main.rs", CodeOrigin::User),
        ("/src/library/book.cpp", CodeOrigin::User),
        ("include/table.h", CodeOrigin::User),
        ("/home/ann/.cargo/registry/src/index-1f/regex-1.9.0/src/lib.rs", CodeOrigin::Dependency),
        ("/app/build/_deps/fmt-src/include/fmt/core.h", CodeOrigin::Dependency),
        ("/rustc/0a1b/library/core/src/slice/mod.rs", CodeOrigin::System),
        ("/rust/deps/hashbrown-0.15.2/src/raw/mod.rs", CodeOrigin::System),
        ("/cargo/registry/25cd/hashbrown-0.17.1/src/raw.rs", CodeOrigin::System),
        ("/opt/gcc/bin/../include/c++/14/ext/atomicity.h", CodeOrigin::System),
        ("/usr/lib/llvm-18/lib/clang/18/include/emmintrin.h", CodeOrigin::System),
        ("./string/../sysdeps/x86_64/multiarch/memcmp-avx2-movbe.S", CodeOrigin::System),
    ] {
        assert_eq!(CodeOrigin::from_source_path(path), expected, "{path}");
    }
}
