//! Chooses a sampler, and opens it.

use anyhow::{Context, Result, anyhow};

use super::access;
use super::capabilities::{AccessError, SamplerKind};
use super::interface::{Sampler, SamplerOptions};
use super::null::NullSampler;
use super::perf_event::PerfEventSampler;
use super::ptrace::PtraceSampler;
use crate::cpu::Machine;
use crate::os::{child, inherited_state, supervisor};
use crate::recording::Unit;

/// Descriptors that are kept free to start the program and to read its files.
const RESERVED_DESCRIPTOR_COUNT: usize = 10;

/// Opens the best sampler that `kind` allows. Call it before the program starts, and before corewait starts a thread.
pub fn open_sampler(kind: SamplerKind, machine: &Machine, options: SamplerOptions) -> Result<Box<dyn Sampler>> {
    if let Some(sampler) = open_perf_sampler(kind, machine, options)? {
        return Ok(sampler);
    }
    supervisor::fork_helper().context("cannot start the helper process of the ptrace sampler")?;
    Ok(Box::new(PtraceSampler::new(options)))
}

/// Like `open_sampler`, for a run whose threads `CoverageTracer` traces. It always moves to the helper process, which
/// removes the breakpoints if corewait is killed.
pub fn open_coverage_sampler(
    kind: SamplerKind,
    machine: &Machine,
    options: SamplerOptions,
) -> Result<Box<dyn Sampler>> {
    access::check_ptrace().map_err(|error| anyhow!("--coverage needs ptrace: {error}"))?;
    supervisor::fork_helper().context("cannot start the helper process of --coverage")?;
    Ok(open_perf_sampler(kind, machine, options)?.unwrap_or_else(|| {
        child::adopt_orphans();
        Box::new(NullSampler)
    }))
}

/// `None` if `kind` selects, or falls back to, ptrace.
fn open_perf_sampler(
    kind: SamplerKind,
    machine: &Machine,
    options: SamplerOptions,
) -> Result<Option<Box<dyn Sampler>>> {
    inherited_state::raise_descriptor_limit();
    let _reserved: Vec<_> = (0..RESERVED_DESCRIPTOR_COUNT).filter_map(|_| std::fs::File::open("/").ok()).collect();
    let open_perf = |machine: &Machine, unit| {
        PerfEventSampler::open(machine, unit, options).map_err(|error| AccessError::from_perf(&error))
    };
    let open_counters =
        || open_perf(&Machine { plans: access::probe_plans(machine)?, ..machine.clone() }, Unit::Cycles);
    let add_advice =
        |source: &'static str| move |error| anyhow!("cannot sample {source}: {error}; or use --sampler auto");
    match kind {
        SamplerKind::Counters => return Ok(Some(Box::new(open_counters().map_err(add_advice("counters"))?))),
        SamplerKind::Timer => {
            return Ok(Some(Box::new(open_perf(machine, Unit::Ns).map_err(add_advice("the timer"))?)));
        }
        SamplerKind::Ptrace => access::check_ptrace().map_err(add_advice("by ptrace"))?,
        SamplerKind::Auto => match open_counters().or_else(|_| open_perf(machine, Unit::Ns)) {
            Ok(sampler) => return Ok(Some(Box::new(sampler))),
            Err(perf_error) => access::check_ptrace()
                .map_err(|ptrace_error| anyhow!("cannot sample at all: {}, and {perf_error}", ptrace_error.reason))?,
        },
    }
    Ok(None)
}
