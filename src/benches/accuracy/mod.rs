//! Scores attribution on probes/cases. Each case's stall is known from the time that its twin saves.

mod cases;
pub mod causes;
pub mod kinds;
