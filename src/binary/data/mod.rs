//! Names the data that instructions access. DWARF says which registers and stack slots hold which variables, and a
//! dataflow analysis follows those pointers to each access. It needs no trace, and so serves imports too.

mod control_flow;
mod dataflow;
mod debug_info;
mod globals;
mod naming;
mod resolver;
mod types;
mod value;
mod variables;

use self::control_flow::FunctionCode;
use self::debug_info::DebugInfo;
use self::globals::Globals;
use self::resolver::Resolver;
use self::types::TypeTable;
use super::disassembly::lock_mutex;
use super::{Binary, lines};
use crate::recording::{DataNames, Function};

/// A function is analysed during the run once it has this many sampled addresses.
const MIN_PREPARED_ADDRESSES: usize = 3;

impl Binary {
    /// Analyses the functions that `prepare_address` has disassembled in full, and that are likely to be hot.
    pub fn prepare_data_names(&self) {
        let functions = self.clone_prepared_functions(|partial| {
            partial.prepare_count >= MIN_PREPARED_ADDRESSES
                && !lock_mutex(&self.data_names).contains_key(&partial.layout.bounds.start)
        });
        self.analyze_functions(&functions.iter().collect::<Vec<_>>());
    }

    /// Names the accesses of `functions`, which must be disassembled in full and sorted hottest first.
    pub fn resolve_data_names(&self, functions: &[&Function]) -> DataNames {
        self.analyze_functions(functions);
        let (mut cache, mut names) = (lock_mutex(&self.data_names), DataNames::default());
        functions
            .iter()
            .rev()
            .filter_map(|function| cache.remove(&function.start))
            .for_each(|it| names.merge_names(it));
        names
    }

    /// Adds the names of those of `functions` that `data_names` lacks.
    fn analyze_functions(&self, functions: &[&Function]) {
        let Some(isa) = self.elf.isa.filter(|_| !functions.is_empty()) else { return };
        let line_table = self.has_cheap_lines().then(|| self.lock_line_table()).flatten();
        let is_missing = |function: &&&Function| !lock_mutex(&self.data_names).contains_key(&function.start);
        let mut missing = functions.iter().filter(is_missing).peekable();
        if missing.peek().is_none() {
            return;
        }
        let dwarf_file =
            line_table.as_ref().and(self.files().find(|file| lines::detect_dwarf_compression(file).is_some()));
        let location_sections = self.location_sections.get_or_init(|| {
            [".debug_loc", ".debug_loclists"]
                .map(|name| dwarf_file.and_then(|file| file.read_section(name)).unwrap_or_default())
        });
        let debug_info = DebugInfo::new(line_table.as_ref().map(|table| table.get_context()), location_sections);
        let mut resolver = Resolver::new(TypeTable::new(debug_info), Globals::new(&self.elf, self.files()));
        for function in missing {
            let variables =
                variables::read_variables(&mut resolver.types.debug_info, isa, function.start..function.end);
            let names =
                dataflow::name_accesses(&mut resolver, &FunctionCode::new(isa, &function.instructions), variables);
            lock_mutex(&self.data_names).insert(function.start, names);
        }
    }
}
