//! Rust's own containers and idioms, each with one stall that its twin removes. Usage is as in case.h.

mod harness;

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;

use harness::{CASE, generate_integers, measure_steps};

fn hash_map(twin: bool) {
    let size = if twin { 500 } else { 4_000_000 };
    let (map, keys): (HashMap<u64, u64>, _) =
        ((0..size).map(|key| (key, key)).collect(), generate_integers(1 << 20, size, false));
    measure_steps(keys.len(), || black_box(&keys).iter().map(|key| map[key]).sum::<u64>());
}

fn boxes(twin: bool) {
    let all: Vec<Box<[u64; 8]>> = (0..1 << 20).map(|value| Box::new([value; 8])).collect();
    let picks: Vec<&[u64; 8]> = generate_integers(1 << 20, if twin { 200 } else { 1 << 20 }, false)
        .iter()
        .map(|&at| &*all[at as usize])
        .collect();
    measure_steps(picks.len(), || {
        black_box(&picks).iter().fold(0, |sum, pick| sum ^ pick[3]) // BLAME
    });
}

fn tree_map(twin: bool) {
    let (map, keys): (BTreeMap<u64, u64>, _) =
        ((0..500).map(|key| (key, key)).collect(), generate_integers(100_000, 500, twin));
    measure_steps(keys.len(), || black_box(&keys).iter().map(|key| map[key]).sum::<u64>());
}

fn closures(twin: bool) {
    let steps: [&dyn Fn(u64) -> u64; 4] = [&|x| x + 1, &|x| x ^ 9, &|x| x >> 1, &|x| x.rotate_left(3)];
    let program: Vec<_> = generate_integers(50_000, 4, twin).iter().map(|&at| steps[at as usize]).collect();
    measure_steps(program.len(), || {
        black_box(&program).iter().fold(1, |x, step| step(x)) // BLAME
    });
}

fn characters(twin: bool) {
    let text: String =
        generate_integers(200_000, 3, twin).iter().map(|&kind| ['a', 'é', '語'][kind as usize]).collect();
    measure_steps(text.len(), || {
        black_box(&text).chars().map(u64::from).sum::<u64>() // BLAME
    });
}

fn float_sum(twin: bool) {
    let values: Vec<f32> = generate_integers(4096, 100, false).iter().map(|&value| value as f32).collect();
    let lanes = |values: &[f32]| {
        let add = |sums: [f32; 32], chunk: &[f32; 32]| std::array::from_fn(|lane| sums[lane] + chunk[lane]);
        values.as_chunks().0.iter().fold([0.0; 32], add)[..].iter().sum::<f32>()
    };
    let serial = |values: &[f32]| values.iter().sum::<f32>(); // BLAME
    measure_steps(4096 * 64, || {
        (0..64).map(|_| if twin { lanes(black_box(&values)) } else { serial(black_box(&values)) }).sum::<f32>()
    });
}

fn main() {
    CASE!(hash_map, mem);
    CASE!(boxes, mem);
    CASE!(tree_map, branch);
    CASE!(closures, branch);
    CASE!(characters, branch);
    CASE!(float_sum, dep);
    std::process::exit(2);
}
