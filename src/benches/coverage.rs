//! Measures the time that `record --coverage` adds to a job.

use std::fmt::Write;

use anyhow::Result;

use crate::measure::{Bench, SECONDS, print_row};
use crate::workloads::compile_c;

const FUNCTION_COUNT: usize = 1000;
const STATEMENTS_PER_FUNCTION: usize = 18;

/// A program of 20,000 lines, which `argv[1]` processes each run `argv[2]` times, one after another.
fn generate_source() -> Result<String> {
    let mut source =
        "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>\nvolatile long total;\n".to_owned();
    for function in 0..FUNCTION_COUNT {
        writeln!(source, "__attribute__((noipa)) void add_{function}(void) {{")?;
        (0..STATEMENTS_PER_FUNCTION).try_for_each(|statement| writeln!(source, "    total += {statement};"))?;
        writeln!(source, "}}")?;
    }
    let calls: String = (0..FUNCTION_COUNT).map(|function| format!("add_{function}(); ")).collect();
    writeln!(
        source,
        "int main(int argc, char **argv) {{
            for (int process = atoi(argv[1]); process; process--, wait(0))
                if (!fork()) {{ for (int round = atoi(argv[2]); round; round--) {{ {calls} }} _exit(0); }}
        }}"
    )?;
    Ok(source)
}

pub fn measure_slowdown(bench: &Bench) -> Result<()> {
    compile_c(bench, "lines", &generate_source()?)?;
    for (label, process_count, round_count) in [
        ("20,000 lines in one process, against a plain run", "1", "1000000"),
        ("20,000 lines in 500 processes", "500", "2000"),
    ] {
        let mut commands =
            [bench.create_corewait_command(&["record", "out", "--coverage", "--"]), bench.create_command("env", &[])];
        commands.iter_mut().for_each(|command| _ = command.args(["./lines", process_count, round_count]));
        let [corewait, plain] = bench.measure_interleaved(3, commands)?;
        print_row(label, SECONDS, corewait.seconds, Some(plain.seconds), "1.1x");
    }
    Ok(())
}
