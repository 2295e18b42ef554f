//! The harness for a file of Rust cases. Usage is as in case.h.

use std::hint::black_box;
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

pub fn generate_integers(count: usize, upper_bound: u64, sorted: bool) -> Vec<u64> {
    let mix = |z: u64| (z ^ z >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mut values: Vec<u64> = (1..=count as u64).map(|n| (mix(mix(mix(n))) >> 20) % upper_bound).collect();
    if sorted {
        values.sort_unstable();
    }
    values
}

pub fn measure_steps<T>(steps: usize, mut work: impl FnMut() -> T) {
    if let Some(phases) = std::env::var_os("CW_PHASES") {
        let mut file = std::fs::File::options().append(true).open(phases).unwrap();
        writeln!(file, "{} measure", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()).unwrap();
    }
    let (start_time, mut step_count) = (Instant::now(), 0);
    while start_time.elapsed() < Duration::from_millis(300) {
        black_box(work());
        step_count += steps;
    }
    println!("{:.4}", start_time.elapsed().as_nanos() as f64 / step_count as f64);
    // Dropping the data would be measured too.
    std::process::exit(0);
}

/// `label` is the expected cause or kind.
macro_rules! CASE {
    ($name:ident, $label:tt) => {
        if std::env::args().nth(1).as_deref() == Some(stringify!($name)) {
            $name(std::env::args().count() > 2);
        }
    };
}
pub(crate) use CASE;
