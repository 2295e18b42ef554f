//! Rust containers and idioms, with model-labelled kinds. See case.h.

#[path = "../harness.rs"]
mod harness;

use std::hint::black_box;
use std::sync::Mutex;

use harness::{CASE, generate_integers, measure_steps};

/// The twin keeps 32 partial sums.
fn sum_samples(twin: bool) {
    let samples = vec![0.5f32; 4096];
    let sum_lanes = |samples: &[f32]| {
        let add_chunk = |sums: [f32; 32], chunk: &[f32]| std::array::from_fn(|lane| sums[lane] + chunk[lane]);
        samples.chunks_exact(32).fold([0.0; 32], add_chunk).iter().sum::<f32>()
    };
    measure_steps(16 * samples.len(), || {
        for _ in 0..16 {
            let samples = black_box(&samples[..]);
            black_box(if twin { sum_lanes(samples) } else { samples.iter().sum() }); // BLAME
        }
    });
}

/// The twin's shard count is a constant, which the compiler multiplies by.
fn assign_shards(twin: bool) {
    let (keys, shard_count) = (generate_integers(4000, u64::MAX, false), black_box(13));
    measure_steps(keys.len(), || match twin {
        true => black_box(&keys).iter().map(|key| key % 13).sum::<u64>(),
        false => black_box(&keys).iter().map(|key| key % shard_count).sum(), // BLAME
    });
}

/// No other thread takes the lock. The twin takes it once per batch.
fn lock_totals(twin: bool) {
    let totals = Mutex::new([0u64; 64]);
    let batch_size = black_box(if twin { 100 } else { 1 });
    measure_steps(20_000, || {
        for batch in (0..20_000).step_by(batch_size) {
            let mut totals = black_box(&totals).lock().unwrap(); // BLAME
            (batch..batch + batch_size).for_each(|item| totals[item % 64] += 1);
        } // BLAME
    });
}

/// Each row is a power of two in size. The twin's rows have one more line.
fn step_grid(twin: bool) {
    let pitch = black_box(if twin { 520 } else { 512 });
    let mut grid = vec![1u64; 64 * pitch];
    measure_steps(64 * 512, || {
        for column in 0..512 {
            for row in black_box(&mut grid).chunks_exact_mut(pitch) {
                row[column] += 1; // BLAME
            }
        }
    });
}

fn main() {
    CASE!(sum_samples, chain);
    CASE!(assign_shards, divide);
    CASE!(lock_totals, atomic);
    CASE!(step_grid, conflict);
    std::process::exit(2);
}
