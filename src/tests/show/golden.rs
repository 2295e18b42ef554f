//! Compares the tables of each recording in fixtures/recordings with its file in fixtures/golden.

use std::fs;
use std::path::PathBuf;

use crate::support::{Sandbox, expect_success, get_project_path};

const VIEWS: [&[&str]; 2] = [&["--causes"], &["--phases", "--lines", "--listing"]];

fn list_file_stems(directory: &str) -> Vec<String> {
    let stem = |path: PathBuf| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let mut names: Vec<String> =
        fs::read_dir(get_project_path(directory)).unwrap().map(|entry| stem(entry.unwrap().path())).collect();
    names.sort();
    names
}

fn render_tables(name: &str, flags: &[&str]) -> String {
    let sandbox = Sandbox::new();
    let view = |view: &[&str]| {
        let mut command = sandbox.build_corewait_command(["show", &format!("recordings/{name}")]);
        let text = expect_success(command.args(view).args(flags).current_dir(get_project_path("fixtures")));
        format!("$ corewait show {name} {}\n{text}", view.join(" "))
    };
    VIEWS.map(view).join("\n")
}

#[test]
fn fixtures_match_golden_files() {
    let fixtures = list_file_stems("fixtures/recordings");
    for name in &fixtures {
        let (path, actual) = (get_project_path(&format!("fixtures/golden/{name}.txt")), render_tables(name, &[]));
        if std::env::var_os("FREEZE").is_some_and(|value| value == "1") {
            fs::write(&path, &actual).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap_or_default();
        let changes = similar::TextDiff::from_lines(&expected, &actual).unified_diff().to_string();
        assert!(
            expected == actual,
            "{name} differs from its golden file; to accept the change, run FREEZE=1 ./check.sh\n{changes}"
        );
    }
    assert_eq!(list_file_stems("fixtures/golden"), fixtures);
}

#[test]
fn golden_output_depends_on_skid_correction() {
    let find_top_row =
        |text: String| text.lines().skip_while(|line| !line.contains("instruction ")).nth(1).unwrap().to_owned();
    for name in ["counters", "aarch64", "phases"] {
        assert_ne!(find_top_row(render_tables(name, &["--k", "0"])), find_top_row(render_tables(name, &[])), "{name}");
    }
}
