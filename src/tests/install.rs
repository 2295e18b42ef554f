//! The skill, completions and the manual page.

use std::os::unix::fs::symlink;

use crate::support::{COREWAIT, Sandbox, expect_success, get_project_path};

/// The skill's `job.c`. With `FIXED`, its kernel has no branch to mispredict.
const JOB_SOURCE: &str = r#"
#include <stdio.h>
static unsigned char data[1 << 20];
__attribute__((noinline)) long kernel(void) {
    long sum = 0;
    for (int i = 0; i < 1 << 20; i++) {
#if FIXED
        sum += data[i] & -(data[i] >> 7);
        __asm__ volatile("");
#else
        if (data[i] >= 128) { __asm__ volatile(""); sum += data[i]; }
#endif
    }
    return sum;
}
int main(void) {
    unsigned long seed = 1, sum = 0;
    for (int i = 0; i < 1 << 20; i++) data[i] = (seed = seed * 6364136223846793005 + 1442695040888963407) >> 56;
    for (int pass = 0; pass < 80; pass++) { data[pass]++; sum += kernel(); }
    printf("%lu\n", sum);
}
"#;

fn read_skill() -> String {
    std::fs::read_to_string(get_project_path("skills/corewait/SKILL.md")).unwrap()
}

#[test]
fn skill_commands_succeed() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    symlink(COREWAIT, sandbox.path("bin/corewait")).unwrap();
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    let (skill, mut output) = (read_skill(), String::new());
    for command in skill.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()) {
        sandbox.write_file("job.c", format!("#define FIXED {}{JOB_SOURCE}", u8::from(command.contains("-o new"))));
        output += &expect_success(sandbox.build_command("sh").args(["-c", command]).env("PATH", &path));
    }
    for expected in ["verdict: faster", "ok kernel branch", "FAIL budget: kernel branch", "ok kernel total"] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
}

#[test]
fn install_skill_preserves_edits() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(["install-skill"]);
    sandbox.run_ok(["install-skill"]);
    assert_eq!(sandbox.read_file(".claude/skills/corewait/SKILL.md"), read_skill());

    sandbox.write_file("skills/corewait/SKILL.md", "mine");
    assert!(sandbox.run_failing(["install-skill", "skills"]).contains("--force"));
    assert_eq!(sandbox.read_file("skills/corewait/SKILL.md"), "mine");
    sandbox.run_ok(["install-skill", "skills", "--force"]);
    assert_eq!(sandbox.read_file("skills/corewait/SKILL.md"), read_skill());
}

#[test]
fn every_command_has_example_man_section_and_completions() {
    let sandbox = Sandbox::new();
    let (help, manual) = (sandbox.run_ok(["--help"]), sandbox.run_ok(["man"]));
    let scripts = ["bash", "zsh", "fish"].map(|shell| sandbox.run_ok(["completions", shell]));
    let command_lines = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands: Vec<&str> = command_lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"compare"), "{help}");
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        assert!(sandbox.run_ok([command, "--help"]).contains(&format!("corewait {command}")), "{command}");
        assert!(sandbox.run_ok([command, "--help"]).contains("Example"), "{command} has no example");
        assert!(manual.contains(&format!(".SH \"COREWAIT {}\"", command.to_uppercase())), "{command}");
        assert!(scripts.iter().all(|script| script.contains(command) && script.contains("fail-over")), "{command}");
    }
}
