//! Approximate parameters of each core family, from the vendors' optimization guides. They apply to imported and
//! remote recordings, and to the parameters that calibration does not measure.

use super::identity::CpuIdentity;
use super::parameters::{CoreParameters, OperationCost};

const KIB: u64 = 1024;

/// The parameters that differ most between families.
struct FamilyDefaults {
    issue_width: f32,
    reorder_buffer_size: u64,
    return_stack_depth: u64,
    /// The size and associativity of the L1 data cache and of L2.
    caches: [(u64, u64); 2],
    tlb_entries: [u64; 2],
    mispredict: f32,
}

const fn define_family(
    issue_width: f32,
    reorder_buffer_size: u64,
    return_stack_depth: u64,
    caches: [(u64, u64); 2],
    tlb_entries: [u64; 2],
    mispredict: f32,
) -> FamilyDefaults {
    FamilyDefaults { issue_width, reorder_buffer_size, return_stack_depth, caches, tlb_entries, mispredict }
}

const ZEN2: FamilyDefaults = define_family(5.0, 224, 32, [(32 * KIB, 8), (512 * KIB, 8)], [64, 2048], 18.0);
const ZEN3: FamilyDefaults = define_family(6.0, 256, 32, [(32 * KIB, 8), (512 * KIB, 8)], [64, 2048], 17.0);
const ZEN4: FamilyDefaults = define_family(6.0, 320, 32, [(32 * KIB, 8), (1024 * KIB, 8)], [72, 3072], 17.0);
const ZEN5: FamilyDefaults = define_family(8.0, 448, 52, [(48 * KIB, 12), (1024 * KIB, 16)], [96, 4096], 18.0);
const HASWELL: FamilyDefaults = define_family(4.0, 192, 16, [(32 * KIB, 8), (256 * KIB, 8)], [64, 1024], 16.0);
const SKYLAKE: FamilyDefaults = define_family(4.0, 224, 16, [(32 * KIB, 8), (256 * KIB, 4)], [64, 1536], 17.0);
const ICE_LAKE: FamilyDefaults = define_family(5.0, 352, 32, [(48 * KIB, 12), (1280 * KIB, 20)], [64, 2048], 17.0);
const GOLDEN_COVE: FamilyDefaults = define_family(6.0, 512, 32, [(48 * KIB, 12), (2048 * KIB, 16)], [96, 2048], 17.0);
const ARM_IN_ORDER: FamilyDefaults = define_family(2.0, 8, 8, [(32 * KIB, 4), (256 * KIB, 4)], [16, 1024], 8.0);
const ARM_MIDDLE: FamilyDefaults = define_family(4.0, 128, 16, [(64 * KIB, 4), (512 * KIB, 8)], [48, 1280], 11.0);
const ARM_LARGE: FamilyDefaults = define_family(8.0, 320, 32, [(64 * KIB, 4), (1024 * KIB, 8)], [48, 2048], 11.0);

impl FamilyDefaults {
    fn to_parameters(&self) -> CoreParameters {
        let FamilyDefaults { issue_width, reorder_buffer_size, return_stack_depth, .. } = *self;
        let mut parameters =
            CoreParameters { issue_width, reorder_buffer_size, return_stack_depth, ..CoreParameters::TYPICAL };
        for (level, geometry) in parameters.memory.caches.iter_mut().zip(self.caches) {
            (level.size, level.ways) = geometry;
        }
        parameters.memory.tlb_entries = self.tlb_entries;
        parameters.penalties.mispredict = self.mispredict;
        parameters
    }
}

/// The defaults of `identity`. For a hybrid CPU they are those of its largest core.
pub fn get_default_parameters(identity: &CpuIdentity) -> CoreParameters {
    match *identity {
        CpuIdentity::Amd { family: family @ 0x17.., model } => get_amd_parameters(family, model),
        CpuIdentity::Intel { family: 6, model } => get_intel_parameters(model),
        CpuIdentity::Arm(ref cores) => get_arm_parameters(cores.values().last().and_then(|core| core.get_arm_part())),
        _ => CoreParameters::TYPICAL,
    }
}

fn get_amd_parameters(family: u32, model: u32) -> CoreParameters {
    let defaults = match (family, model) {
        (..0x19, _) => ZEN2,
        (0x19, 0x00..=0x0f | 0x20..=0x2f | 0x40..=0x5f) => ZEN3,
        (0x19, _) => ZEN4,
        _ => ZEN5,
    };
    let mut parameters = defaults.to_parameters();
    parameters.penalties.denormal = 0.0;
    if family < 0x19 {
        parameters.operation_costs.divide = [OperationCost::new(22.0, 22.0), OperationCost::new(30.0, 30.0)];
    } else {
        parameters.penalties.atomic = 8.0;
    }
    parameters
}

fn get_intel_parameters(model: u32) -> CoreParameters {
    let defaults = match model {
        0x3c | 0x3f | 0x45 | 0x46 | 0x3d | 0x47 | 0x4f | 0x56 => HASWELL,
        0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 | 0x55 => SKYLAKE,
        0x7d | 0x7e | 0x6a | 0x6c | 0x8c | 0x8d | 0xa7 => ICE_LAKE,
        0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0x8f | 0xcf | 0xaa | 0xac | 0xb5 | 0xad | 0xae => GOLDEN_COVE,
        _ => return CoreParameters::TYPICAL,
    };
    let mut parameters = defaults.to_parameters();
    // Before Ice Lake, division is microcoded and there is one store port.
    if defaults.issue_width < ICE_LAKE.issue_width {
        parameters.operation_costs.divide = [OperationCost::new(26.0, 8.0), OperationCost::new(40.0, 26.0)];
        (parameters.loads_per_cycle, parameters.stores_per_cycle) = (2.0, 1.0);
    }
    parameters
}

fn get_arm_parameters(part: Option<u32>) -> CoreParameters {
    let defaults = match part {
        Some(0xd03 | 0xd05 | 0xd46 | 0xd80 | 0xd88 | 0xd8a) => ARM_IN_ORDER,
        Some(0xd44 | 0xd48 | 0xd4e | 0xd82 | 0xd40 | 0xd4f | 0xd84 | 0xd4c | 0xd83 | 0xd85 | 0xd8c | 0xd90) | None => {
            ARM_LARGE
        }
        Some(_) => ARM_MIDDLE,
    };
    let mut parameters = defaults.to_parameters();
    (parameters.penalties.denormal, parameters.penalties.spin) = (0.0, 25.0);
    parameters
}
