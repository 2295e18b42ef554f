//! Caveats that a report derives from the sampled code.

use corewait::isa::Isa;
use corewait::report::collect_caveats;

use super::synthetic::build_recording;

#[test]
fn hot_sve_code_has_caveat() {
    for (word, expected_count) in [(0x65a2_0020_u32, 1), (0x4e22_cc20, 0)] {
        let mut recording = build_recording(&[("multiply", &[("fmla", 100)])]);
        let library = &mut recording.libraries[0];
        library.isa = Some(Isa::Aarch64);
        library.functions[0].instructions[0].bytes = word.to_le_bytes()[..].into();
        assert_eq!(collect_caveats(&recording).iter().filter(|caveat| caveat.kind == "sve").count(), expected_count);
    }
}
