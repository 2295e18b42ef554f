//! Element-wise arithmetic on vectors with one value per graph node.

pub type NodeValues = Vec<f32>;

/// Smaller values are treated as zero, which keeps quotients finite and avoids slow denormal arithmetic.
pub const MIN_VALUE: f32 = 1e-20;
/// The limit of a quotient. An infinite one would make the product with an absent edge's probability NaN.
const MAX_VALUE: f32 = 1e30;

pub fn is_zero(values: &[f32]) -> bool {
    // No early exit within a chunk, so that it compiles to vector instructions.
    values.chunks(64).all(|chunk| chunk.iter().fold(true, |is_zero, &value| is_zero & (value == 0.0)))
}

pub fn zip_values(a: &[f32], b: &[f32], operation: impl Fn(f32, f32) -> f32) -> NodeValues {
    a.iter().zip(b).map(|(&a, &b)| operation(a, b)).collect()
}

pub fn multiply_values(a: &[f32], b: &[f32]) -> NodeValues {
    zip_values(a, b, |a, b| a * b)
}

/// The quotient is zero where `b` is below `MIN_VALUE`.
pub fn divide_values(a: &[f32], b: &[f32]) -> NodeValues {
    zip_values(a, b, |a, b| if b < MIN_VALUE { 0.0 } else { (a / b).min(MAX_VALUE) })
}

pub fn add_values(values: &mut [f32], addends: &[f32]) {
    values.iter_mut().zip(addends).for_each(|(value, addend)| *value += addend);
}

/// Clamps at zero, since rounding can produce negative differences.
pub fn subtract_values(values: &mut [f32], amounts: &[f32]) {
    values.iter_mut().zip(amounts).for_each(|(value, amount)| *value = (*value - amount).max(0.0));
}
