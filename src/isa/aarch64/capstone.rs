//! Decoding with capstone. Its operand string is used instead of its detail structures, which omit the predication mode
//! and `mul vl`, and whose access flags are unreliable.

use capstone::Capstone;
use capstone::arch::{BuildsCapstone, arm64::ArchMode};

thread_local! {
    static CAPSTONE: Capstone = Capstone::new().arm64().mode(ArchMode::Arm).build().expect("AArch64 is compiled in");
}

/// Calls `convert` with the mnemonic and operands of the instruction at the start of `bytes`.
pub fn decode_word<T>(bytes: &[u8], address: u64, convert: impl FnOnce(&str, &str) -> T) -> Option<T> {
    CAPSTONE.with(|capstone| {
        let decoded = capstone.disasm_count(bytes.get(..4)?, address, 1).ok()?;
        let instruction = decoded.first()?;
        Some(convert(instruction.mnemonic()?, instruction.op_str()?))
    })
}
