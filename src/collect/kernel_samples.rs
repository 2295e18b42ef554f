//! Collects the samples that are not user-mode cost: those in the kernel, and those of auxiliary events.

use super::Collector;
use super::kernel_time::KernelTotals;
use super::sample_log::SampleContext;
use super::sources::{KERNEL_SOURCE, Origin};
use super::waits::WaitSample;
use crate::os::clock;
use crate::recording::{CodeAddress, ExecutionMode, KernelEntry, Recording, Unit};
use crate::stream::{AuxiliaryEvent, Sample};

/// The bit of RFLAGS that a fault sets in the saved user state.
const RESUME_FLAG: u64 = 1 << 16;

/// The samples of the main event that became kernel time.
#[derive(Default)]
pub struct KernelSamples {
    has_kernel_mode: bool,
    /// Whether a sample lacked the flags that tell a page fault from an interrupt.
    infers_faults: bool,
    count: u64,
    period_sum: u128,
}

impl KernelSamples {
    /// Places the kernel rows of `recording`, and adds them to the totals of its run.
    pub fn finish_recording(&self, recording: &mut Recording, is_live: bool) {
        recording.place_kernel_rows(self.infers_faults);
        let total = recording.total_cost();
        let run = &mut recording.runs[0];
        // Estimated kernel time counts as the samples that it replaces.
        let (count, period_sum) = (u128::from(run.sample_count + self.count), u128::from(run.total) + self.period_sum);
        run.sample_count = (count * u128::from(total)).checked_div(period_sum).unwrap_or(count) as u64;
        (run.total, run.includes_kernel) = (total, is_live || self.has_kernel_mode);
    }
}

impl Collector {
    /// Declares that the records include context switches and, unless `samples_kernel`, the auxiliary events from which
    /// kernel time is estimated. Call it after `set_unit`.
    pub fn enable_scheduling(&mut self, samples_kernel: bool) {
        self.tracker.has_switches = true;
        self.tracker.kernel_totals = (!samples_kernel).then(|| KernelTotals::new(self.unit));
    }

    /// Collects a sample of the main event as kernel time, and returns true, unless it is user-mode cost or has no user
    /// context.
    pub(super) fn try_add_kernel_sample(&mut self, sample: &mut Sample) -> bool {
        self.kernel_samples.has_kernel_mode |= sample.is_kernel;
        let is_tick = self.unit == Unit::Ns && self.tracker.kernel_totals.is_some();
        let entry = if sample.is_kernel {
            let user_ip =
                sample.registers.as_ref().map(|registers| registers.ip).or(sample.call_chain.first().copied());
            // A thread has no user context before its exec is complete. Imports keep the kernel's own symbols for it.
            let user_ip = user_ip.filter(|&ip| self.locate_address(sample.pid, ip).is_some());
            if user_ip.is_none() && !self.sources.is_live() {
                return false;
            }
            (sample.ip, sample.is_kernel) = user_ip.map_or((0, true), |ip| (ip, false));
            let flags = sample.registers.as_ref().and_then(|registers| registers.flags);
            self.kernel_samples.infers_faults |= flags.is_none() && user_ip.is_some();
            let is_fault = user_ip.is_some() && flags.is_some_and(|flags| flags & RESUME_FLAG != 0);
            if is_fault { KernelEntry::PageFault } else { KernelEntry::Unknown }
        } else if self.is_system_call_return(sample) {
            KernelEntry::SystemCall
        } else {
            is_tick.then(|| self.tracker.add_tick(sample, None));
            return false;
        };
        let context = self.locate_sample(sample);
        self.tracker.add_sample(sample, context);
        self.kernel_samples.count += 1;
        self.kernel_samples.period_sum += u128::from(sample.period);
        if is_tick {
            self.tracker.add_tick(sample, Some(context));
        } else {
            self.add_kernel_weight(context, entry, sample.time, sample.period);
        }
        true
    }

    fn add_kernel_weight(&mut self, context: SampleContext, entry: KernelEntry, time: u64, count: u64) {
        self.sources.entries[context.address.library as usize].sample_count += 1;
        self.add_weight(context, ExecutionMode::Kernel(entry), time, count);
    }

    /// An interrupt that arrives while the kernel has interrupts off is delivered after the system call instruction.
    fn is_system_call_return(&mut self, sample: &Sample) -> bool {
        let address = self.sources.is_live().then(|| self.locate_address(sample.pid, sample.ip)).flatten();
        address.is_some_and(|CodeAddress { library, address: offset }| {
            let elf = match &self.sources.entries[library as usize].origin {
                Origin::Binary(binary) => &binary.elf,
                Origin::Opened(elf) => elf,
                _ => return false,
            };
            let preceding_code = elf.bytes.get(..offset as usize);
            elf.isa.zip(preceding_code).is_some_and(|(isa, code)| code.ends_with(isa.system_call_bytes()))
        })
    }

    pub(super) fn add_auxiliary_sample(&mut self, event: AuxiliaryEvent, sample: &Sample) {
        match event {
            AuxiliaryEvent::UserTime => {
                let landing = self.is_system_call_return(sample).then(|| self.locate_sample(sample));
                self.tracker.add_tick(sample, landing);
            }
            AuxiliaryEvent::PageFaults => {
                let context = self.locate_sample(sample);
                self.tracker.add_faults(sample, context);
            }
            AuxiliaryEvent::Wait(reason) => {
                let context = self.locate_sample(sample);
                // The thread must stay blocked until its stack has been read.
                self.tracker.add_wait(sample.tid, WaitSample { context, reason }, clock::now_ns());
            }
            AuxiliaryEvent::BlockedTime(reason) => {
                let context = self.locate_sample(sample);
                self.tracker.add_polled_wait(sample, Some(WaitSample { context, reason }));
            }
            AuxiliaryEvent::ContinuedWait => self.tracker.add_polled_wait(sample, None),
        }
    }

    /// Counts the time of the threads that are alive at `end`, or else at the last sample.
    pub(super) fn finish_threads(&mut self, end: Option<u64>) {
        self.tracker.finish(end.or(self.sample_log.time_range.map(|(_, last)| last)).unwrap_or(0));
        self.count_charges();
        self.sources.entries[KERNEL_SOURCE as usize].is_sampled |= self.kernel_samples.count > 0;
    }

    pub(super) fn count_charges(&mut self) {
        let mut charges = std::mem::take(&mut self.tracker.charges);
        for charge in charges.drain(..).filter(|charge| charge.count > 0) {
            self.sources.entries[charge.context.address.library as usize].is_sampled = true;
            match charge.mode {
                ExecutionMode::Kernel(entry) => {
                    self.add_kernel_weight(charge.context, entry, charge.time, charge.count)
                }
                mode => self.add_weight(charge.context, mode, charge.time, charge.count),
            }
        }
        self.tracker.charges = charges;
    }
}
