//! Access to debugging information entries (DIEs) by their offset in `.debug_info`. Units are indexed on demand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{
    AttributeValue, DebugInfoOffset, DebugLoc, DebugLocLists, DebuggingInformationEntry, DwAt, Dwarf, EndianSlice,
    Expression, LittleEndian, LocationLists, Operation, UnitRef,
};
use rustc_hash::FxHashMap;

use crate::binary::Bytes;

pub type Reader = EndianSlice<'static, LittleEndian>;
type Entry = DebuggingInformationEntry<Reader>;
/// Location expressions, each with the range of code in which it is valid.
type LocationList<'d> = Vec<(Range<u64>, Expression<EndianSlice<'d, LittleEndian>>)>;

/// The bytes of `.debug_info` after which no further unit is indexed, and no unit is searched for a global's type.
const MAX_INDEXED_BYTES: usize = 24 << 20;
const MAX_SEARCHED_BYTES: usize = 2 << 20;
const MAX_ORIGIN_DEPTH: usize = 4;
const LIBRARY_NAMESPACES: [&[u8]; 5] = [b"std", b"core", b"alloc", b"hashbrown", b"__gnu_cxx"];

struct IndexedUnit {
    unit: gimli::Unit<Reader>,
    /// Its bytes in `.debug_info`.
    range: Range<usize>,
    /// The code ranges of each function, the entry first, and its DIE.
    functions: Vec<(Vec<Range<u64>>, usize)>,
    /// The sorted DIE offsets of the standard library's namespaces.
    library_ranges: Vec<Range<usize>>,
}

#[derive(Clone)]
pub struct Die<'d> {
    dwarf: &'d Dwarf<Reader>,
    unit: Rc<IndexedUnit>,
    pub entry: Entry,
}

pub struct DebugInfo<'d> {
    context: Option<&'d addr2line::Context<Reader>>,
    dwarf: Option<&'d Dwarf<Reader>>,
    locations: LocationLists<EndianSlice<'d, LittleEndian>>,
    /// The sorted offsets of all units.
    unit_offsets: Vec<usize>,
    units: BTreeMap<usize, Rc<IndexedUnit>>,
    indexed_bytes: usize,
    /// The DIE of each static variable in `units`, by address.
    globals: FxHashMap<u64, usize>,
}

impl<'d> DebugInfo<'d> {
    /// `location_sections` holds `.debug_loc` and `.debug_loclists`, which `context` lacks.
    pub fn new(context: Option<&'d addr2line::Context<Reader>>, location_sections: &'d [Bytes; 2]) -> DebugInfo<'d> {
        let [version_4, version_5] = location_sections;
        DebugInfo {
            context,
            dwarf: None,
            locations: LocationLists::new(
                DebugLoc::new(version_4, LittleEndian),
                DebugLocLists::new(version_5, LittleEndian),
            ),
            unit_offsets: Vec::new(),
            units: BTreeMap::new(),
            indexed_bytes: 0,
            globals: FxHashMap::default(),
        }
    }

    /// The function that contains `address`, and its entry address.
    pub fn find_function(&mut self, address: u64) -> Option<(Die<'d>, u64)> {
        let UnitRef { dwarf, unit } = self.context?.find_dwarf_and_unit(address).skip_all_loads()?;
        if self.dwarf.replace(dwarf).is_none() {
            self.unit_offsets = dwarf.units().map_while(|header| Some(header.ok()?.offset().0)).collect();
        }
        let unit = self.load_unit(unit.header.offset().0)?;
        let (ranges, offset) =
            unit.functions.iter().find(|(ranges, _)| ranges.iter().any(|range| range.contains(&address)))?;
        Some((self.read_die(*offset)?, ranges[0].start))
    }

    pub fn find_global(&mut self, address: u64) -> Option<Die<'d>> {
        for index in 0..self.unit_offsets.partition_point(|&offset| offset < MAX_SEARCHED_BYTES) {
            if self.globals.contains_key(&address) {
                break;
            }
            self.load_unit(self.unit_offsets[index]);
        }
        self.read_die(*self.globals.get(&address)?)
    }

    pub fn read_die(&mut self, offset: usize) -> Option<Die<'d>> {
        let index = self.unit_offsets.partition_point(|&start| start <= offset).checked_sub(1)?;
        let unit = self.load_unit(self.unit_offsets[index])?;
        let entry = unit.unit.entry(gimli::UnitOffset(offset - unit.range.start)).ok()?;
        Some(Die { dwarf: self.dwarf?, unit, entry })
    }

    /// Follows abstract origins and specifications from `die`, and returns the first value of `read`.
    pub fn find_inherited<T>(&mut self, die: &Die<'d>, read: impl Fn(&Die<'d>) -> Option<T>) -> Option<T> {
        let mut origin: Option<Die> = None;
        for _ in 0..MAX_ORIGIN_DEPTH {
            let current = origin.as_ref().unwrap_or(die);
            if let Some(value) = read(current) {
                return Some(value);
            }
            let offset = current.read_reference(gimli::DW_AT_abstract_origin);
            origin = Some(self.read_die(offset.or(current.read_reference(gimli::DW_AT_specification))?)?);
        }
        None
    }

    /// Whether `die` is declared in a namespace of the standard library.
    pub fn is_library(&mut self, die: &Die<'d>) -> bool {
        let find_range = |die: &Die| {
            let ranges = &die.unit.library_ranges;
            let next = ranges.get(ranges.partition_point(|range| range.end <= die.get_offset()));
            next?.contains(&die.get_offset()).then_some(())
        };
        self.find_inherited(die, find_range).is_some()
    }

    /// The location expressions of the variable `die`. A single expression is valid in the ranges of its `scope`.
    pub fn read_locations(&self, die: &Die, scope: &[Range<u64>]) -> Option<LocationList<'d>> {
        let unit = &die.unit.unit;
        let offset = match die.entry.attr_value(gimli::DW_AT_location)? {
            AttributeValue::Exprloc(expression) => {
                let expression = Expression(EndianSlice::new(expression.0.slice(), LittleEndian));
                return Some(scope.iter().map(|range| (range.clone(), expression)).collect());
            }
            AttributeValue::LocationListsRef(offset) => offset,
            AttributeValue::DebugLocListsIndex(index) => {
                self.locations.get_offset(unit.encoding(), unit.loclists_base, index).ok()?
            }
            _ => return None,
        };
        let addresses = self.dwarf?.debug_addr.borrow(|section| EndianSlice::new(section.slice(), LittleEndian));
        let mut list =
            self.locations.locations(offset, unit.encoding(), unit.low_pc, &addresses, unit.addr_base).ok()?;
        Some(
            std::iter::from_fn(|| list.next().ok()?)
                .map(|entry| (entry.range.begin..entry.range.end, entry.data))
                .collect(),
        )
    }

    fn load_unit(&mut self, start: usize) -> Option<Rc<IndexedUnit>> {
        if !self.units.contains_key(&start) && self.indexed_bytes < MAX_INDEXED_BYTES {
            let dwarf = self.dwarf?;
            let header = dwarf.debug_info.header_from_offset(DebugInfoOffset(start)).ok()?;
            let range = start..start + header.length_including_self();
            self.indexed_bytes += range.len();
            let unit = dwarf.unit(header).ok()?;
            let mut unit = IndexedUnit { unit, range, functions: Vec::new(), library_ranges: Vec::new() };
            // The entries before a corrupt one stay usable.
            _ = unit.index_entries(dwarf, &mut self.globals);
            self.units.insert(start, Rc::new(unit));
        }
        self.units.get(&start).cloned()
    }
}

impl IndexedUnit {
    fn index_entries(&mut self, dwarf: &Dwarf<Reader>, globals: &mut FxHashMap<u64, usize>) -> gimli::Result<()> {
        let unit = self.unit.unit_ref(dwarf);
        let (mut entries, mut entry) = (self.unit.entries_raw(None)?, Entry::null());
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), self.range.start + entries.next_offset().0);
            if let Some(range) = self.library_ranges.last_mut().filter(|range| depth <= 1 && range.end > offset) {
                range.end = offset;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let has_attribute = |name| abbreviation.attributes().iter().any(|attribute| attribute.name() == name);
            let is_relevant = match abbreviation.tag() {
                gimli::DW_TAG_namespace => depth == 1,
                gimli::DW_TAG_subprogram => has_attribute(gimli::DW_AT_low_pc) || has_attribute(gimli::DW_AT_ranges),
                gimli::DW_TAG_variable => has_attribute(gimli::DW_AT_location),
                _ => false,
            };
            if !is_relevant {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            entry.attrs.clear();
            entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
            match abbreviation.tag() {
                gimli::DW_TAG_subprogram => self.functions.push((read_ranges(unit, &entry), offset)),
                gimli::DW_TAG_variable => {
                    globals.extend(read_static_address(unit, &entry).map(|address| (address, offset)))
                }
                _ if read_name(unit, &entry).is_some_and(|name| LIBRARY_NAMESPACES.contains(&name)) => {
                    self.library_ranges.push(offset..self.range.end);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl<'d> Die<'d> {
    pub fn get_offset(&self) -> usize {
        self.unit.range.start + self.entry.offset().0
    }

    pub fn get_encoding(&self) -> gimli::Encoding {
        self.unit.unit.encoding()
    }

    pub fn read_name(&self) -> Option<&'static [u8]> {
        read_name(self.unit.unit.unit_ref(self.dwarf), &self.entry)
    }

    pub fn read_ranges(&self) -> Vec<Range<u64>> {
        read_ranges(self.unit.unit.unit_ref(self.dwarf), &self.entry)
    }

    pub fn read_number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    /// The offset of the DIE that the attribute `name` refers to.
    pub fn read_reference(&self, name: DwAt) -> Option<usize> {
        match self.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.unit.range.start.checked_add(offset.0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        }
    }

    /// Calls `visit` with each DIE inside this one, in preorder. The `depth` of a child's entry is 1.
    pub fn visit_descendants(&self, mut visit: impl FnMut(&Die<'d>)) {
        let Ok(mut entries) = self.unit.unit.entries_raw(Some(self.entry.offset())) else { return };
        let mut die = self.clone();
        _ = entries.read_entry(&mut die.entry);
        while entries.next_depth() > 0
            && let Ok(is_present) = entries.read_entry(&mut die.entry)
        {
            if is_present {
                visit(&die);
            }
        }
    }
}

fn read_name(unit: UnitRef<Reader>, entry: &Entry) -> Option<&'static [u8]> {
    Some(unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.slice())
}

fn read_ranges(unit: UnitRef<Reader>, entry: &Entry) -> Vec<Range<u64>> {
    let ranges = unit.die_ranges(entry).into_iter().flatten();
    ranges.map_while(|range| range.ok().map(|range| range.begin..range.end)).collect()
}

fn read_static_address(unit: UnitRef<Reader>, entry: &Entry) -> Option<u64> {
    let mut operations = entry.attr(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => Some(address),
        (Some(Operation::PlusConstant { value }), None) => address.checked_add(value),
        _ => None,
    }
}
