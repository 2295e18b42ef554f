//! The local CPU as the CPUID instruction describes it, for a host without /proc.

use std::arch::x86_64::__cpuid;

use super::{CoreParameters, Machine};
use crate::text::escape_unprintable;

const BRAND_LEAVES: [u32; 3] = [0x8000_0002, 0x8000_0003, 0x8000_0004];

impl Machine {
    /// Sets only the model name and the family's default parameters.
    pub fn from_cpuid() -> Machine {
        let decode_text = |words: &[u32]| {
            let bytes = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
            escape_unprintable(&Vec::from_iter(bytes)).trim().to_owned()
        };
        let (vendor, signature) = (__cpuid(0), __cpuid(1).eax);
        let vendor = decode_text(&[vendor.ebx, vendor.edx, vendor.ecx]);
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        let model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
        let brand = BRAND_LEAVES.map(__cpuid).map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
        Machine {
            model: decode_text(brand.as_flattened()),
            parameters: CoreParameters::from_cpu_id(&format!("{vendor},{family},{model}")),
            ..Machine::default()
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn cpuid_agrees_with_the_kernel() {
        let (actual, expected) = (Machine::from_cpuid(), Machine::from_root("/".as_ref()));
        assert!(actual.model.split_whitespace().eq(expected.model.split_whitespace()), "{}", actual.model);
        assert_eq!(actual.parameters.reorder_buffer_size, expected.parameters.reorder_buffer_size);
    }
}
