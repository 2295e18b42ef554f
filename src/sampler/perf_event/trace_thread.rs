//! Takes traces without attaching to the program.
//!
//! A thread of corewait sleeps on the ring of one CPU, pinned to that CPU. A sample wakes it, so it preempts the
//! sampled thread, whose memory then still matches the sample's registers. The program cannot tell that from ordinary
//! scheduling. Context-switch records show afterwards whether the sampled thread really stayed off every CPU.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};

use super::periodic_thread::PeriodicThread;
use super::rings::{Rings, TimedRecord};
use crate::emulator::RegisterSnapshot;
use crate::os::clock::{self, MICROSECOND};
use crate::os::scheduler;
use crate::sampler::tracer::{TraceOutcome, Tracer};
use crate::stream::Record;

/// The most time from a sample to the preemption of its thread. The sampling interrupt and the wakeup take most of it.
/// A thread that is not preempted at once runs on until the next scheduler tick.
const MAX_PREEMPTION_DELAY_NS: u64 = 60 * MICROSECOND;
const SHUTDOWN_TOKEN: u64 = u64::MAX;

/// The state that the recording loop and the trace thread share.
pub struct SharedState {
    pub rings: Rings,
    /// Present from the request until the trace is taken back.
    tracer: Option<Box<Tracer>>,
    status: RequestStatus,
}

#[derive(Clone, Copy, PartialEq)]
enum RequestStatus {
    Idle,
    Armed {
        cpu: usize,
        timeout_ns: u64,
    },
    Running,
    /// The trace of `tid` is valid unless that thread was scheduled before `end_ns`.
    Unverified {
        tid: u32,
        sample_ns: u64,
        end_ns: u64,
    },
    Finished,
}

pub struct TraceThread {
    state: Arc<Mutex<SharedState>>,
    epoll: Arc<OwnedFd>,
    shutdown_event: OwnedFd,
    /// The thread and its id. It starts with the first request.
    worker: Option<(JoinHandle<()>, u32)>,
    overflow_guard: Option<PeriodicThread>,
}

impl TraceThread {
    pub fn new(rings: Rings) -> io::Result<TraceThread> {
        let (epoll, shutdown_event) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        epoll::add(&epoll, &shutdown_event, epoll::EventData::new_u64(SHUTDOWN_TOKEN), epoll::EventFlags::IN)?;
        let state = Arc::new(Mutex::new(SharedState { rings, tracer: None, status: RequestStatus::Idle }));
        Ok(TraceThread { state, epoll: Arc::new(epoll), shutdown_event, worker: None, overflow_guard: None })
    }

    /// Keeps the rings from overflowing while the recording loop is delayed, as by the tables of a large library.
    pub fn start_overflow_guard(&mut self) {
        let state = self.state.clone();
        self.overflow_guard =
            PeriodicThread::spawn("cw-rings", move || lock_state(&state).rings.read_overdue_rings()).ok();
    }

    /// Requests a trace at the next wakeup of the ring of `cpu`, if one comes before `timeout_ns`.
    pub fn request_trace(&mut self, mut tracer: Box<Tracer>, cpu: Option<usize>, timeout_ns: u64) {
        tracer.reset();
        let pinned_cpu = cpu.filter(|&cpu| self.start_worker().and_then(|tid| scheduler::pin_thread(tid, cpu)).is_ok());
        let mut state = lock_state(&self.state);
        state.tracer = Some(tracer);
        state.status = match pinned_cpu.filter(|&cpu| watch_ring(&self.epoll, &state.rings, cpu).is_ok()) {
            Some(cpu) => RequestStatus::Armed { cpu, timeout_ns },
            None => RequestStatus::Finished,
        };
    }

    /// Returns the records up to `until_ns`, and verifies a finished trace against them.
    pub fn drain_records(&mut self, until_ns: u64) -> Vec<TimedRecord> {
        let mut state = lock_state(&self.state);
        // Context switches during a trace stay pending until that trace can be verified.
        let until_ns = match state.status {
            RequestStatus::Running if until_ns != u64::MAX => return Vec::new(),
            RequestStatus::Unverified { sample_ns, end_ns, .. } if end_ns > until_ns => until_ns.min(sample_ns),
            _ => until_ns,
        };
        let records = state.rings.drain_records(until_ns);
        match state.status {
            RequestStatus::Unverified { tid, sample_ns, end_ns } if end_ns <= until_ns => {
                let during_trace = records.iter().filter(|timed| (sample_ns..end_ns).contains(&timed.time_ns));
                if during_trace.into_iter().any(|timed| may_have_run(&timed.record, tid)) {
                    state.tracer.iter_mut().for_each(|tracer| tracer.outcome = TraceOutcome::Missed);
                }
                state.status = RequestStatus::Finished;
            }
            RequestStatus::Armed { cpu, timeout_ns } if timeout_ns <= until_ns => {
                unwatch_ring(&self.epoll, &state.rings, cpu);
                state.status = RequestStatus::Finished;
            }
            _ => {}
        }
        records
    }

    pub fn has_ring_been_full(&self) -> bool {
        lock_state(&self.state).rings.has_been_full()
    }

    pub fn take_trace(&mut self) -> Option<Box<Tracer>> {
        let mut state = lock_state(&self.state);
        (state.status == RequestStatus::Finished).then(|| {
            state.status = RequestStatus::Idle;
            state.tracer.take()
        })?
    }

    /// Returns the worker's thread id.
    fn start_worker(&mut self) -> io::Result<u32> {
        if let Some((_, tid)) = self.worker {
            return Ok(tid);
        }
        let (state, epoll, (sender, receiver)) = (self.state.clone(), self.epoll.clone(), mpsc::channel());
        let handle = std::thread::Builder::new().name("cw-trace".into()).spawn(move || {
            scheduler::request_wakeup_preemption();
            _ = sender.send(scheduler::get_thread_id());
            run_worker(&state, &epoll);
        })?;
        Ok(self.worker.insert((handle, receiver.recv().map_err(io::Error::other)?)).1)
    }
}

impl Drop for TraceThread {
    fn drop(&mut self) {
        if let Some((handle, _)) = self.worker.take()
            && rustix::io::write(&self.shutdown_event, &1u64.to_ne_bytes()).is_ok()
        {
            _ = handle.join();
        }
    }
}

fn lock_state(state: &Mutex<SharedState>) -> MutexGuard<'_, SharedState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn may_have_run(record: &Record, tid: u32) -> bool {
    matches!(*record, Record::Switch { tid: scheduled_tid, is_out: false, .. } if scheduled_tid == tid)
        || matches!(record, Record::Lost { .. })
}

fn borrow_ring(rings: &Rings, cpu: usize) -> io::Result<BorrowedFd<'_>> {
    // SAFETY: `rings` owns the descriptor for as long as it is borrowed.
    Ok(unsafe { BorrowedFd::borrow_raw(rings.get_owner(cpu)?.as_raw_fd()) })
}

fn watch_ring(epoll: &OwnedFd, rings: &Rings, cpu: usize) -> io::Result<()> {
    let ring = borrow_ring(rings, cpu)?;
    // Polling clears the readiness that earlier samples left.
    poll(&mut [PollFd::new(&ring, PollFlags::IN)], Some(&Timespec::default()))?;
    Ok(epoll::add(epoll, ring, epoll::EventData::new_u64(cpu as u64), epoll::EventFlags::IN)?)
}

fn unwatch_ring(epoll: &OwnedFd, rings: &Rings, cpu: usize) {
    _ = borrow_ring(rings, cpu).map(|ring| epoll::delete(epoll, ring));
}

fn run_worker(state: &Mutex<SharedState>, epoll: &OwnedFd) {
    let mut events = Vec::with_capacity(2);
    loop {
        events.clear();
        if epoll::wait(epoll, rustix::buffer::spare_capacity(&mut events), None).is_err() {
            continue;
        }
        if events.iter().any(|event| { event.data }.u64() == SHUTDOWN_TOKEN) {
            return;
        }
        // Blocking on the lock would let the sampled thread run, so this wakeup is skipped instead.
        let Ok(mut guard) = state.try_lock() else { continue };
        let RequestStatus::Armed { cpu, .. } = guard.status else { continue };
        let Some((pid, tid, sample_ns, registers)) = find_preempted_sample(guard.rings.read_ring(cpu)) else {
            continue;
        };
        let Some(mut tracer) = guard.tracer.take() else { continue };
        unwatch_ring(epoll, &guard.rings, cpu);
        guard.status = RequestStatus::Running;
        drop(guard);
        tracer.capture_trace(pid, tid, registers);
        let end_ns = clock::now_ns();
        tracer.pause_ns = end_ns.saturating_sub(sample_ns);
        let mut guard = lock_state(state);
        (guard.tracer, guard.status) = (Some(tracer), RequestStatus::Unverified { tid, sample_ns, end_ns });
    }
}

/// The process, thread, time and registers of the last sample in `records`, if its thread was preempted right after it.
fn find_preempted_sample(records: &[TimedRecord]) -> Option<(u32, u32, u64, RegisterSnapshot)> {
    let [.., sampled, switched] = records else { return None };
    let sample = sampled.as_sample().filter(|sample| !sample.is_kernel && sample.pid != std::process::id())?;
    let is_preempted = switched.record
        == Record::Switch {
            pid: sample.pid,
            tid: sample.tid,
            time: switched.time_ns,
            is_out: true,
            is_preempted: true,
        }
        && switched.time_ns.saturating_sub(sample.time) <= MAX_PREEMPTION_DELAY_NS;
    // The thread runs on between a precise sample's registers and the interrupt, so its memory no longer matches them.
    let registers = sample.registers.as_deref().filter(|_| is_preempted && !sample.is_precise)?;
    Some((sample.pid, sample.tid, sample.time, RegisterSnapshot::from_sampled(registers)))
}
