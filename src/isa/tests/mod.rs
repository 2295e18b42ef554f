//! Tests decoding against known answers, and against the text of three disassemblers.

mod known_answers;
mod oracles;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{InstructionSpan, Isa};

const ALL_ISAS: [Isa; 2] = [Isa::X86_64, Isa::Aarch64];

fn disassemble_code(isa: Isa, code: &[u8], known_starts: &[u64]) -> Vec<String> {
    let disassemble = |span: InstructionSpan| {
        isa.disassemble_instruction(&code[span.address as usize..span.end() as usize], span.address).text.into()
    };
    isa.scan_instructions(code, 0, known_starts).into_iter().map(disassemble).collect()
}

#[test]
fn unsupported_encodings_have_correct_length() {
    let encodings: [&[u8]; 4] = [
        &[0xd5, 0x58, 0x01, 0xc8],                                     // add r16, r17
        &[0xd5, 0xc8, 0xaf, 0x44, 0x24, 0x08],                         // imul r16, [rsp + 8]
        &[0x62, 0xf4, 0xfc, 0x18, 0x81, 0xc1, 0x78, 0x56, 0x34, 0x12], // add rax, rcx, 0x12345678
        &[0x62, 0xf4, 0x7c, 0x18, 0xff, 0xf1],                         // push2 rax, rcx
    ];
    for bytes in encodings {
        let code = [bytes, &[0x48, 0xff, 0xc0]].concat();
        let spans = Isa::X86_64.scan_instructions(&code, 0, &[]);
        assert_eq!(spans.iter().map(|span| span.len).collect::<Vec<_>>(), [bytes.len() as u8, 3], "{bytes:x?}");
    }
}

#[test]
fn decoding_resumes_at_known_start() {
    let code = [0x74, 0x03, 0x06, 0xb8, 0x01, 0x90, 0x06, 0xb8, 0xc3];
    assert_eq!(
        disassemble_code(Isa::X86_64, &code, &[8]),
        ["je 0x5", ".byte 0x06, 0xb8, 0x01", "nop", ".byte 0x06, 0xb8", "ret"]
    );
    let code = [0xff, 0xff, 0xff, 0xff, 0xc0, 0x03, 0x5f, 0xd6];
    assert_eq!(disassemble_code(Isa::Aarch64, &code, &[]), [".inst 0xffffffff", "ret"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn spans_cover_input_and_respect_known_start(code: Vec<u8>, known_start in 0..100u64) {
        for isa in ALL_ISAS {
            let spans = isa.scan_instructions(&code, 0, &[known_start]);
            let end = spans.iter().try_fold(0, |end, span| (span.address == end && span.len > 0).then(|| span.end()));
            prop_assert_eq!(end, Some(code.len() as u64));
            prop_assert!(known_start >= code.len() as u64 || spans.iter().any(|span| span.address == known_start));
        }
    }

    #[test]
    fn arbitrary_bytes_have_consistent_accesses(code in prop::collection::vec(any::<u8>(), 400)) {
        for (isa, offset) in ALL_ISAS.into_iter().flat_map(|isa| (0..code.len()).map(move |offset| (isa, offset))) {
            let decoded = isa.decode_bytes(&code[offset..], 0).unwrap_or_default();
            prop_assert_eq!(decoded.address.is_some(), decoded.loads || decoded.stores);
        }
    }

    #[test]
    fn arbitrary_text_has_consistent_accesses(tokens in prop::collection::vec(prop::sample::select(TOKENS), 0..12)) {
        let text = tokens.concat();
        for isa in ALL_ISAS {
            let decoded = isa.parse_text(&text);
            prop_assert_eq!(decoded.address.is_some(), decoded.loads || decoded.stores);
            isa.write_normalized(&text, &mut String::new());
        }
        Isa::detect_from_text(&text);
    }
}

const TOKENS: &[&str] = &[
    "mov ",
    "lea ",
    "ldp ",
    "ld1 ",
    "vgatherdps ",
    "cpyp ",
    "call ",
    "b.",
    "rep ",
    "rax",
    "xmm31",
    "k7",
    "x30",
    "v31.4s",
    "p15/m",
    " ",
    ", ",
    "[",
    "]",
    "{",
    "}",
    "-",
    "+",
    "*",
    ":",
    "#",
    "<",
    "!",
    "0x",
    "ffffffffffffffff",
    "9",
    "lsl #",
    "é",
];
