//! The x86-64 host. Control flow, the stack, addresses and common integer instructions are interpreted;
//! stubs do the rest.

mod action;
mod address;
mod arithmetic;
mod dataflow;
mod decode;
mod execute;
mod registers;
mod stub;
mod stub_call;
mod vector_dataflow;

pub use action::Operation;
pub use decode::{Decoder, scan_control_flow};
pub use registers::{GENERAL_COUNT, RegisterFile, get_call_clobbers, get_general_locations};
pub use stub_call::{abort_stub, get_interrupted_ip, synchronize_instruction_cache};

pub const MAX_INSTRUCTION_LENGTH: usize = 15;
