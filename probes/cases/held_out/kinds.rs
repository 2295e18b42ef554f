//! Held-out Rust cases with model-labelled kinds: score them, but do not tune the model to them. See case.h.

#[path = "../harness.rs"]
mod harness;

use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use harness::{CASE, generate_integers, measure_steps};

/// Two threads clone one `Arc`. In the twin each has its own.
fn clone_handles(twin: bool) {
    let clone_repeatedly = |handle: &Arc<[u64; 64]>| {
        (0..10_000).for_each(|_| drop(black_box(Arc::clone(handle)))); // BLAME
    };
    let handle = Arc::new([0; 64]);
    let other_handle = if twin { Arc::new([0; 64]) } else { Arc::clone(&handle) };
    std::thread::spawn(move || {
        loop {
            clone_repeatedly(&other_handle);
        }
    });
    measure_steps(10_000, || clone_repeatedly(&handle));
}

/// The twin's characters are sorted.
fn escape_text(twin: bool) {
    let text: Vec<u8> = generate_integers(100_000, 3, twin).iter().map(|&index| b"\"ab"[index as usize]).collect();
    let mut escaped = Vec::with_capacity(2 * text.len());
    measure_steps(text.len(), || {
        escaped.clear();
        for &byte in black_box(&text) {
            let is_quote = byte == b'"'; // BLAME
            is_quote.then(|| escaped.push(b'\\')); // BLAME
            escaped.push(byte);
        }
        escaped.len()
    });
}

/// Each frame is a new allocation, too large for the allocator to keep. The twin reuses one.
fn render_frames(twin: bool) {
    let mut frame = vec![1u8; 40 << 20];
    measure_steps(1, || {
        if !twin {
            frame = vec![0; frame.len()];
        }
        black_box(&mut frame).iter_mut().step_by(1024).for_each(|pixel| *pixel = 255); // BLAME
    });
}

/// The file has no buffer. The twin's has one.
fn write_rows(twin: bool) {
    let file = std::fs::File::options().write(true).open("/dev/null").unwrap();
    let mut output: Box<dyn Write> = if twin { Box::new(BufWriter::new(file)) } else { Box::new(file) };
    measure_steps(2000, || (0..2000u64).for_each(|row| output.write_all(&row.to_le_bytes()).unwrap())); // BLAME
}

/// Each distance takes a square root. The twin compares squared distances.
fn count_neighbors(twin: bool) {
    let points: Vec<[f64; 2]> = generate_integers(1500, 1000, false).iter().map(|&x| [x as f64, 7.0]).collect();
    let squared_lengths = || black_box(&points).iter().map(|[x, y]| x * x + y * y);
    measure_steps(10 * points.len(), || {
        for _ in 0..10 {
            black_box(match twin {
                true => squared_lengths().filter(|square| *square < 250_000.0).count(),
                false => squared_lengths().filter(|square| square.sqrt() < 500.0).count(), // BLAME
            });
        }
    });
}

/// Digits are written to a buffer one by one, which is then copied whole. The twin copies an older buffer.
fn format_codes(twin: bool) {
    let (mut buffers, mut output) = ([[0u8; 16]; 8], [[0u8; 16]; 256]);
    let copied_index = if twin { 7 } else { 0 };
    measure_steps(50_000, || {
        let (buffers, output, copied_index) = black_box((&mut buffers, &mut output, copied_index));
        for code in 0..50_000usize {
            buffers[0][..2].copy_from_slice(&[b'0' + (code & 7) as u8, b'0' + (code >> 3 & 7) as u8]);
            output[code % 256] = buffers[copied_index % 8]; // BLAME
        }
    });
}

fn main() {
    CASE!(clone_handles, sharing);
    CASE!(escape_text, direction);
    CASE!(render_frames, fault);
    CASE!(write_rows, syscall);
    CASE!(count_neighbors, divide);
    CASE!(format_codes, forward);
    std::process::exit(2);
}
