//! Builds the sampled libraries' tables and disassembles their code during the run, on an idle CPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::listing::ListingPredictor;
use crate::binary::Binary;
use crate::os::host;

pub struct Job {
    pub binary: Arc<Binary>,
    /// Newly sampled offsets.
    pub offsets: Vec<u64>,
    /// The offsets of new call sites, possibly repeated.
    pub call_site_offsets: Vec<u64>,
    pub is_notable: bool,
}

pub struct Preparer {
    worker: Option<JoinHandle<()>>,
    is_stopped: Arc<AtomicBool>,
    predictor: Arc<Mutex<ListingPredictor>>,
    /// The number of CPUs available to corewait, which a container can limit.
    cpu_count: usize,
    /// The threads sampled since the last `poll_ready`, at most `cpu_count`.
    running_tids: Vec<u32>,
}

impl Preparer {
    pub fn new() -> Preparer {
        let cpu_count = host::count_usable_cpus();
        Preparer {
            worker: None,
            is_stopped: Arc::default(),
            predictor: Arc::default(),
            cpu_count,
            running_tids: Vec::new(),
        }
    }

    pub fn add_running_thread(&mut self, tid: u32) {
        if self.running_tids.len() < self.cpu_count && !self.running_tids.contains(&tid) {
            self.running_tids.push(tid);
        }
    }

    /// Returns the running threads, whose CPUs the worker must avoid, or `None` unless `has_work`, the worker is
    /// idle and a CPU is free. The worker runs at normal priority: an unprivileged thread cannot leave SCHED_IDLE, and a
    /// starved thread delays process exit.
    pub fn poll_ready(&mut self, has_work: bool) -> Option<Vec<u32>> {
        let running_tids = std::mem::take(&mut self.running_tids);
        let is_ready = has_work
            && running_tids.len() < self.cpu_count
            && self.worker.as_ref().is_none_or(JoinHandle::is_finished)
            && host::has_free_cpu() == Some(true);
        is_ready.then_some(running_tids)
    }

    pub fn start_jobs(&mut self, jobs: Vec<Job>, busy_cpus: impl Iterator<Item = usize>) {
        let (is_stopped, predictor) = (self.is_stopped.clone(), self.predictor.clone());
        let work = move || {
            let Ok(mut predictor) = predictor.lock() else { return };
            for Job { binary, offsets, mut call_site_offsets, is_notable } in
                jobs.into_iter().filter(|job| job.binary.is_intact())
            {
                let with_lines = is_notable || binary.has_cheap_lines();
                let list_addresses = |offsets: Vec<u64>| {
                    let addresses = offsets.into_iter().filter_map(|offset| binary.elf.offset_to_address(offset));
                    addresses.take_while(|_| !is_stopped.load(Ordering::Relaxed))
                };
                list_addresses(offsets).for_each(|address| predictor.prepare_address(&binary, address, with_lines));
                call_site_offsets.sort_unstable();
                call_site_offsets.dedup();
                list_addresses(call_site_offsets).for_each(|address| binary.prepare_call_site(address, with_lines));
                if is_notable && !is_stopped.load(Ordering::Relaxed) {
                    binary.prepare_data_names();
                }
            }
        };
        self.worker = host::spawn_batch_thread("prepare", busy_cpus, work).ok();
    }
}

impl Drop for Preparer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}
