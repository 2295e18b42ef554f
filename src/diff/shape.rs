//! Instruction shapes: instruction text with registers and addresses masked.

use compact_str::CompactString;
use rustc_hash::FxHashMap;

use crate::isa::Instruction;
use crate::report::SelectedFunction;

pub fn list_instructions<'p>(function: &SelectedFunction<'p>) -> &'p [Instruction] {
    function.profile.function.map_or(&[], |function| &function.instructions)
}

/// Assigns the same ID to instructions that are equal after registers and addresses are masked.
#[derive(Default)]
pub struct ShapeInterner(FxHashMap<CompactString, u32>);

impl ShapeInterner {
    pub fn intern_function(&mut self, function: &SelectedFunction) -> Vec<u32> {
        let mut shape = String::new();
        let intern_instruction = |instruction: &Instruction| {
            shape.clear();
            match function.profile.library.isa {
                Some(isa) => isa.write_normalized(&instruction.text, &mut shape),
                None => shape.push_str(&instruction.text),
            }
            let next_id = self.0.len() as u32;
            *self.0.entry(shape.as_str().into()).or_insert(next_id)
        };
        list_instructions(function).iter().map(intern_instruction).collect()
    }
}
