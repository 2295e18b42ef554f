//! The name and plausible range of each core parameter, for storage, validation and display.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use super::parameters::CoreParameters;

const CALIBRATED_KEY: &str = "calibrated";
const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

enum Value<'p> {
    Integer(&'p mut u64),
    PowerOfTwo(&'p mut u64),
    Real(&'p mut f32),
}

struct Parameter<'p> {
    name: &'static str,
    value: Value<'p>,
    range: RangeInclusive<f64>,
}

impl Parameter<'_> {
    fn format_value(&self) -> String {
        match &self.value {
            Value::Integer(value) | Value::PowerOfTwo(value) => value.to_string(),
            Value::Real(value) => ((**value * 100.0).round() / 100.0).to_string(),
        }
    }

    fn parse_value(&mut self, text: &str) -> Result<()> {
        let (name, minimum, maximum) = (self.name, self.range.start(), self.range.end());
        // The comparison is in `f32`, to which a real parameter at the limit of its range was rounded.
        let is_in_range = |number: &f32| (*minimum as f32..=*maximum as f32).contains(number);
        let number = text.parse().ok().filter(is_in_range);
        let number = number.with_context(|| format!("{name} must be a number from {minimum} to {maximum}"))?;
        let parse_integer = || text.parse::<u64>().ok().with_context(|| format!("{name} must be an integer"));
        match &mut self.value {
            Value::Real(value) => **value = number,
            Value::Integer(value) => **value = parse_integer()?,
            Value::PowerOfTwo(value) => {
                ensure!(parse_integer()?.is_power_of_two(), "{name} must be a power of two");
                **value = parse_integer()?;
            }
        }
        Ok(())
    }
}

impl CoreParameters {
    /// The name and value of every parameter. Each value is a JSON number, with at most two decimals.
    pub fn to_entries(mut self) -> Vec<(&'static str, String)> {
        let calibrated = (CALIBRATED_KEY, u8::from(self.is_calibrated).to_string());
        let entries = self.list_parameters().into_iter().map(|parameter| (parameter.name, parameter.format_value()));
        std::iter::once(calibrated).chain(entries).collect()
    }

    /// Sets the parameter `name` from `text`, or fails if the value is implausible. An unknown `name` is ignored,
    /// because a later version may have written it.
    pub fn set_entry(&mut self, name: &str, text: &str) -> Result<()> {
        if name == CALIBRATED_KEY {
            ensure!(matches!(text, "0" | "1"), "{name} must be 0 or 1");
            self.is_calibrated = text == "1";
        }
        let parameter = self.list_parameters().into_iter().find(|parameter| parameter.name == name);
        parameter.map_or(Ok(()), |mut parameter| parameter.parse_value(text))
    }

    /// Copies the plausible parameters of `source`, and returns the names of the others.
    pub fn copy_plausible(&mut self, source: CoreParameters) -> Vec<&'static str> {
        let entries = source.to_entries().into_iter();
        entries.filter(|(name, text)| self.set_entry(name, text).is_err()).map(|(name, _)| name).collect()
    }

    fn list_parameters(&mut self) -> Vec<Parameter<'_>> {
        let integer = |name, value, range| Parameter { name, value: Value::Integer(value), range };
        let power_of_two = |name, value, range| Parameter { name, value: Value::PowerOfTwo(value), range };
        let real = |name, value, range| Parameter { name, value: Value::Real(value), range };
        let (memory, costs, penalties) = (&mut self.memory, &mut self.operation_costs, &mut self.penalties);
        let ([l1, l2, llc], [l1_tlb_entries, l2_tlb_entries]) = (&mut memory.caches, &mut memory.tlb_entries);
        let ([divide32, divide64], [float_divide32, float_divide64]) = (&mut costs.divide, &mut costs.float_divide);
        vec![
            real("cycles_per_ns", &mut self.cycles_per_ns, 0.4..=7.0),
            real("issue_width", &mut self.issue_width, 1.0..=12.0),
            real("loads_per_cycle", &mut self.loads_per_cycle, 0.5..=6.0),
            real("stores_per_cycle", &mut self.stores_per_cycle, 0.4..=4.0),
            real("taken_branches_per_cycle", &mut self.taken_branches_per_cycle, 0.2..=3.0),
            integer("reorder_buffer_size", &mut self.reorder_buffer_size, 4.0..=2048.0),
            integer("return_stack_depth", &mut self.return_stack_depth, 4.0..=256.0),
            integer("predictor_capacity", &mut self.predictor_capacity, 16.0..=MIB),
            power_of_two("line_size", &mut memory.line_size, 32.0..=256.0),
            power_of_two("page_size", &mut memory.page_size, 4.0 * KIB..=64.0 * KIB),
            integer("l1i.size", &mut memory.instruction_cache_size, 8.0 * KIB..=512.0 * KIB),
            integer("l1d.size", &mut l1.size, 8.0 * KIB..=256.0 * KIB),
            integer("l1d.ways", &mut l1.ways, 1.0..=32.0),
            real("l1d.latency", &mut l1.latency, 1.5..=7.0),
            real("l1d.cycles_per_line", &mut l1.cycles_per_line, 0.2..=16.0),
            integer("l2.size", &mut l2.size, 64.0 * KIB..=64.0 * MIB),
            integer("l2.ways", &mut l2.ways, 1.0..=32.0),
            real("l2.latency", &mut l2.latency, 7.0..=40.0),
            real("l2.cycles_per_line", &mut l2.cycles_per_line, 0.5..=32.0),
            integer("llc.size", &mut llc.size, 64.0 * KIB..=2048.0 * MIB),
            integer("llc.ways", &mut llc.ways, 1.0..=64.0),
            real("llc.latency", &mut llc.latency, 12.0..=200.0),
            real("llc.cycles_per_line", &mut llc.cycles_per_line, 1.0..=64.0),
            real("dram.latency", &mut memory.dram_latency, 80.0..=1000.0),
            real("dram.cycles_per_line", &mut memory.dram_cycles_per_line, 2.0..=100.0),
            integer("l1_tlb.entries", l1_tlb_entries, 8.0..=512.0),
            integer("l2_tlb.entries", l2_tlb_entries, 256.0..=8192.0),
            real("forwarding_latency", &mut memory.forwarding_latency, 0.0..=15.0),
            real("multiply.latency", &mut costs.multiply.latency, 1.5..=8.0),
            real("multiply.occupancy", &mut costs.multiply.occupancy, 0.2..=4.0),
            real("divide32.latency", &mut divide32.latency, 4.0..=50.0),
            real("divide32.occupancy", &mut divide32.occupancy, 1.0..=50.0),
            real("divide64.latency", &mut divide64.latency, 4.0..=120.0),
            real("divide64.occupancy", &mut divide64.occupancy, 1.0..=120.0),
            real("vector.latency", &mut costs.vector.latency, 0.8..=5.0),
            real("vector.occupancy", &mut costs.vector.occupancy, 0.1..=2.0),
            real("float_add.latency", &mut costs.float_add.latency, 1.5..=8.0),
            real("float_add.occupancy", &mut costs.float_add.occupancy, 0.1..=2.0),
            real("float_multiply.latency", &mut costs.float_multiply.latency, 2.0..=8.0),
            real("float_multiply.occupancy", &mut costs.float_multiply.occupancy, 0.1..=2.0),
            real("float_multiply_add.latency", &mut costs.float_multiply_add.latency, 2.0..=10.0),
            real("float_multiply_add.occupancy", &mut costs.float_multiply_add.occupancy, 0.1..=2.0),
            real("float_divide32.latency", &mut float_divide32.latency, 5.0..=40.0),
            real("float_divide32.occupancy", &mut float_divide32.occupancy, 0.5..=40.0),
            real("float_divide64.latency", &mut float_divide64.latency, 5.0..=60.0),
            real("float_divide64.occupancy", &mut float_divide64.occupancy, 0.5..=60.0),
            real("convert.latency", &mut costs.convert.latency, 1.0..=12.0),
            real("convert.occupancy", &mut costs.convert.occupancy, 0.1..=4.0),
            real("block.latency", &mut costs.block.latency, 1.0..=200.0),
            real("block.occupancy", &mut costs.block.occupancy, 1.0..=200.0),
            real("penalty.mispredict", &mut penalties.mispredict, 5.0..=40.0),
            real("penalty.return_overflow", &mut penalties.return_overflow, 0.0..=60.0),
            real("penalty.fetch_miss", &mut penalties.fetch_miss, 1.0..=50.0),
            real("penalty.tlb_miss", &mut penalties.tlb_miss, 1.0..=20.0),
            real("penalty.page_walk", &mut penalties.page_walk, 8.0..=400.0),
            real("penalty.line_split", &mut penalties.line_split, 0.0..=30.0),
            real("penalty.page_split_load", &mut penalties.page_split_load, 0.0..=200.0),
            real("penalty.page_split_store", &mut penalties.page_split_store, 0.0..=300.0),
            real("penalty.forwarding_failure", &mut penalties.forwarding_failure, 0.0..=60.0),
            real("penalty.line_transfer", &mut penalties.line_transfer, 20.0..=1000.0),
            real("penalty.atomic", &mut penalties.atomic, 1.0..=100.0),
            real("penalty.fence", &mut penalties.fence, 0.0..=200.0),
            real("penalty.spin", &mut penalties.spin, 0.0..=300.0),
            real("penalty.serialize", &mut penalties.serialize, 1.0..=300.0),
            real("penalty.denormal", &mut penalties.denormal, 0.0..=400.0),
            real("penalty.page_fault", &mut penalties.page_fault, 300.0..=50_000.0),
            real("penalty.system_call", &mut penalties.system_call, 30.0..=10_000.0),
        ]
    }
}
