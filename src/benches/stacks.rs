//! Measures the memory of recording 64 threads for ten minutes.

use anyhow::Result;

use crate::measure::{Bench, MEGABYTES, print_row};
use crate::workloads::compile_c;

/// 64 threads that descend through random call paths for `argv[1]` seconds, so that nearly every stack is new.
pub const RANDOM_CALLS_SOURCE: &str = r#"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static volatile int is_done;
#define CALL(n) case n: descend(state, depth - 1); __asm__ volatile("" :: "i"(n) : "memory"); break;
__attribute__((noinline)) static void descend(unsigned long state, int depth) {
    state = state * 6364136223846793005ul + 1;
    if (!depth) { for (volatile int i = 0; i < 2000; i++); return; }
    switch (state >> 62) { CALL(0) CALL(1) CALL(2) CALL(3) }
}
static void *run(void *seed) { for (unsigned long n = (unsigned long)seed << 32; !is_done;) descend(n++, 14); return 0; }
int main(int argc, char **argv) {
    pthread_t threads[64];
    for (long i = 0; i < 64; i++) pthread_create(&threads[i], 0, run, (void *)i);
    usleep(atof(argv[1]) * 1e6);
    is_done = 1;
    for (int i = 0; i < 64; i++) pthread_join(threads[i], 0);
}
"#;

/// One minute at ten times the default rate gives as many samples as ten minutes. At normal priority, the threads
/// would starve the recorder.
pub fn measure_thread_memory(bench: &Bench) -> Result<()> {
    compile_c(bench, "calls", RANDOM_CALLS_SOURCE)?;
    let mut record = bench.create_corewait_command(&["record", "out", "--", "nice", "-n19", "./calls", "60"]);
    let record = bench.measure_command(record.env("CW_DIV", "10"))?;
    print_row("peak memory: ten minutes' samples of 64 threads", MEGABYTES, record.peak_bytes, None, "300 MB");
    Ok(())
}
