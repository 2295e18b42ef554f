//! Measures the time that `record --heap` adds to a job, against heaptrack.

use anyhow::Result;

use crate::measure::{Bench, MEGABYTES, SECONDS, print_row};
use crate::workloads::{self, compile_c};

/// `argv[1]` selects the allocation pattern.
const PATTERNS_SOURCE: &str = r#"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
struct node { struct node *left, *right; };
__attribute__((noipa)) static struct node *build_tree(int depth) {
    struct node *node = malloc(sizeof *node);
    node->left = depth ? build_tree(depth - 1) : 0;
    node->right = depth ? build_tree(depth - 1) : 0;
    return node;
}
static void free_tree(struct node *node) { if (node) { free_tree(node->left); free_tree(node->right); free(node); } }
static void *replace_blocks(void *count) {
    void *blocks[4096] = {0};
    for (unsigned long i = 0, state = 1; i < (unsigned long)count; i++) {
        state = state * 6364136223846793005ul + 1;
        free(blocks[state >> 52]);
        blocks[state >> 52] = malloc(16 + (state >> 32) % 500);
    }
    return 0;
}
int main(int argc, char **argv) {
    pthread_t threads[4];
    if (!strcmp(argv[1], "churn")) replace_blocks((void *)4000000);
    if (!strcmp(argv[1], "tree")) free_tree(build_tree(20));
    if (!strcmp(argv[1], "threads")) {
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, replace_blocks, (void *)1000000);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    }
}
"#;

pub fn compare_with_heaptrack(bench: &Bench) -> Result<()> {
    compile_c(bench, "patterns", PATTERNS_SOURCE)?;
    for (pattern, label) in [
        ("churn", "4M short-lived blocks"),
        ("tree", "a tree of 2M live blocks"),
        ("threads", "4M blocks in 4 threads"),
    ] {
        compare_workload(bench, label, &["./patterns".into(), pattern.into()])?;
    }
    compare_workload(bench, "Python with PYTHONMALLOC=malloc", &workloads::prepare_python(bench)?)
}

fn compare_workload(bench: &Bench, label: &str, workload: &[String]) -> Result<()> {
    let mut commands = [
        bench.create_command("env", &[]),
        bench.create_corewait_command(&["record", "out", "--heap", "--"]),
        bench.create_command("heaptrack", &["-o", "heaptrack"]),
    ];
    commands.iter_mut().for_each(|command| _ = command.args(workload).env("PYTHONMALLOC", "malloc"));
    let [plain, corewait, heaptrack] = bench.measure_interleaved(5, commands)?;
    let added_seconds = [corewait, heaptrack].map(|usage| usage.seconds - plain.seconds);
    print_row(&format!("added to {label}"), SECONDS, added_seconds[0], Some(added_seconds[1]), "0.5x");
    print_row("  peak memory of the largest process", MEGABYTES, corewait.peak_bytes, Some(heaptrack.peak_bytes), "");
    Ok(())
}
