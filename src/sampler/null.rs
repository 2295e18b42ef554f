//! The sampler of a coverage run without perf events. A thread can have only one tracer, which rules out the ptrace
//! sampler.

use anyhow::Result;

use super::interface::{RecordSink, Sampler};
use super::tracer::Tracer;
use crate::recording::{Caveat, Recording, Unit};

pub struct NullSampler;

impl Sampler for NullSampler {
    fn name(&self) -> &'static str {
        "none"
    }

    fn unit(&self) -> Unit {
        Unit::Ns
    }

    fn poll_records(&mut self, _now_ns: u64, _sink: &mut RecordSink) -> u64 {
        u64::MAX
    }

    fn stop_sampling(&mut self, _sink: &mut RecordSink) {}

    fn read_cpu_time_ns(&mut self) -> u64 {
        0
    }

    fn request_trace(&mut self, _tracer: Box<Tracer>) {}

    fn take_trace(&mut self) -> Option<Box<Tracer>> {
        None
    }

    fn finish_recording(self: Box<Self>, recording: &mut Recording) -> Result<()> {
        let message = "no samples were taken, as --coverage excludes the ptrace sampler; the coverage is unaffected";
        recording.caveats.push(Caveat::new("unsampled", message));
        Ok(())
    }
}
