//! What the recording loop needs from a sampler.

use anyhow::Result;

use super::tracer::Tracer;
use crate::recording::{EventRole, Recording, Unit};
use crate::stream::Record;

/// Receives each record, with the role of its event if it is a sample.
pub type RecordSink<'a> = dyn FnMut(Record, Option<EventRole>) + 'a;

#[derive(Clone, Copy)]
pub struct SamplerOptions {
    /// The running process to sample. With `None`, the next program that this thread starts is sampled.
    pub attached_pid: Option<u32>,
    /// A factor on the default sampling rate.
    pub rate: f64,
    /// Whether to count the top-down events over the whole run.
    pub counts_events: bool,
    /// Whether samples carry stack bytes.
    pub records_stacks: bool,
}

pub trait Sampler {
    /// `counters`, `timer`, `ptrace` or `none`.
    fn name(&self) -> &'static str;

    fn unit(&self) -> Unit;

    /// `None` if the records have no context switches. Otherwise, whether the main event also samples kernel mode.
    fn samples_kernel(&self) -> Option<bool> {
        None
    }

    /// Called once the program has started. `child_pid` is corewait's child, which the sampler must not reap.
    fn start_sampling(&mut self, _child_pid: Option<u32>) {}

    /// Passes on the records that are complete at `now_ns`, in time order. Returns the time of the next call, which may
    /// also come earlier.
    fn poll_records(&mut self, now_ns: u64, sink: &mut RecordSink) -> u64;

    /// Asks the sampler to do as little optional work as it can, because that work delays the program.
    fn set_low_overhead(&mut self, _is_low_overhead: bool) {}

    /// Passes on all remaining records, and releases the program.
    fn stop_sampling(&mut self, sink: &mut RecordSink);

    /// User and kernel time of all threads so far.
    fn read_cpu_time_ns(&mut self) -> u64;

    /// Starts a trace at one of the next samples. `take_trace` gives `tracer` back.
    fn request_trace(&mut self, tracer: Box<Tracer>);

    /// The tracer of the last request, once that request has succeeded or failed.
    fn take_trace(&mut self) -> Option<Box<Tracer>>;

    /// Adds the event names, counter totals and caveats to `recording`, whose run totals are already set.
    fn finish_recording(self: Box<Self>, recording: &mut Recording) -> Result<()>;
}
