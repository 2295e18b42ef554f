//! Builds and opens single perf events.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use perf_event::events::Software;
use perf_event::{Builder, Counter, ReadFormat};

use crate::cpu::Event;
use crate::os::procfs;

const IOCTL_SET_PERIOD: libc::Ioctl = 0x4008_2404;
const IOCTL_SET_OUTPUT: libc::Ioctl = 0x2405;

/// What an event observes, together with every thread and process that the target later creates.
#[derive(Clone, Copy)]
pub enum EventTarget {
    /// The next program that this thread starts, from its exec. The event stays disabled on this thread and the program
    /// inherits it, so the program never runs unobserved.
    NextProgram,
    Thread(u32),
}

pub fn build_software_event(event: Software, target: EventTarget) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.inherit(true).exclude_hv(false);
    match target {
        EventTarget::NextProgram => builder.enable_on_exec(true),
        EventTarget::Thread(tid) => builder.observe_pid(tid as i32).enabled(true),
    };
    builder
}

pub fn build_hardware_event(event: &Event, target: EventTarget) -> Builder<'static> {
    let mut builder = build_software_event(Software::DUMMY, target);
    // The PMU driver of Apple's cores rejects an event without this bit.
    builder.exclude_guest(true);
    let attributes = builder.attrs_mut();
    (attributes.type_, attributes.config) = (event.kind, event.config);
    attributes.config1 = event.config1;
    attributes.set_precise_ip(event.precise_ip.into());
    builder
}

/// The optional attributes that a kernel accepts.
struct KernelFeatures {
    /// `PERF_FORMAT_LOST`, which came in Linux 6.0.
    has_lost_counts: bool,
    /// Build ids in mapping records, which came in Linux 5.12.
    has_build_ids: bool,
}

impl KernelFeatures {
    /// Tries each attribute on a software event, where a refusal cannot be the PMU's.
    fn probe<T>(open: impl Fn(&mut Builder) -> io::Result<T>) -> KernelFeatures {
        let is_supported = |set_attribute: fn(&mut Builder)| {
            let mut builder = build_software_event(Software::DUMMY, EventTarget::NextProgram);
            set_attribute(&mut builder);
            !open(&mut builder).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
        };
        KernelFeatures {
            has_lost_counts: is_supported(|builder| _ = builder.read_format(ReadFormat::LOST)),
            has_build_ids: is_supported(|builder| _ = builder.build_id(true)),
        }
    }

    fn clear_unsupported_attributes(&self, builder: &mut Builder) {
        let attributes = builder.attrs_mut();
        if !self.has_lost_counts {
            attributes.read_format &= !ReadFormat::LOST.bits();
        }
        if !self.has_build_ids {
            attributes.set_build_id(0);
        }
    }
}

/// Opens the event, without the attributes that this kernel lacks or that its PMU rejects.
pub fn open_event(builder: &mut Builder) -> io::Result<Counter> {
    static FEATURES: LazyLock<KernelFeatures> = LazyLock::new(|| KernelFeatures::probe(|builder| builder.build()));
    FEATURES.clear_unsupported_attributes(builder);
    open_with_fallback(builder, |builder| builder.build())
}

/// Calls `open` until the PMU accepts the event: with less precision, and then without `exclude_guest`.
pub fn open_with_fallback<T>(
    builder: &mut Builder,
    mut open: impl FnMut(&mut Builder) -> io::Result<T>,
) -> io::Result<T> {
    loop {
        let error = match open(builder) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP | libc::ENXIO)) => error,
            result => return result,
        };
        let attributes = builder.attrs_mut();
        match (attributes.precise_ip(), attributes.exclude_guest()) {
            (0, 0) => return Err(error),
            (0, _) => attributes.set_exclude_guest(0),
            (precision, _) => attributes.set_precise_ip(precision - 1),
        }
    }
}

/// Whether `error` denies access to thread `tid`, which belongs to a descendant of process `pid` and not to `pid`.
pub fn is_denied_descendant(error: &io::Error, pid: u32, tid: u32) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && procfs::read_thread_stat(pid, tid).is_none()
}

/// Whether `error` says that the target thread has exited.
pub fn has_thread_exited(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

/// Sets the period of `counter` and of the copies that are inherited from now on. Existing copies keep theirs.
pub fn set_period(counter: &Counter, period: u64) -> io::Result<()> {
    // SAFETY: the request reads one u64.
    check_status(unsafe { libc::ioctl(counter.as_raw_fd(), IOCTL_SET_PERIOD, &raw const period) })
}

/// Sends the records of `counter` to the ring buffer of `ring_owner`.
pub fn redirect_output(counter: &Counter, ring_owner: &Counter) -> io::Result<()> {
    // SAFETY: the request takes a descriptor, not a pointer.
    check_status(unsafe { libc::ioctl(counter.as_raw_fd(), IOCTL_SET_OUTPUT, ring_owner.as_raw_fd()) })
}

fn check_status(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the `precise_ip` and `exclude_guest` with which a mock PMU, described by `is_accepted`, opens an event.
    fn open_on_mock_pmu(is_accepted: fn(u64, u64) -> bool) -> Option<(u64, u64)> {
        let mut builder = build_hardware_event(&Event { precise_ip: 2, ..Event::default() }, EventTarget::NextProgram);
        let result = open_with_fallback(&mut builder, |builder| {
            let (precision, exclude_guest) = (builder.attrs().precise_ip(), builder.attrs().exclude_guest());
            let refusal = io::Error::from_raw_os_error(libc::EOPNOTSUPP);
            is_accepted(precision, exclude_guest).then_some((precision, exclude_guest)).ok_or(refusal)
        });
        result.ok()
    }

    #[test]
    fn fallback_keeps_accepted_attributes() {
        assert_eq!(open_on_mock_pmu(|_, exclude_guest| exclude_guest == 1), Some((2, 1)));
        assert_eq!(open_on_mock_pmu(|precision, _| precision < 2), Some((1, 1)));
        assert_eq!(open_on_mock_pmu(|_, exclude_guest| exclude_guest == 0), Some((0, 0)));
        assert_eq!(open_on_mock_pmu(|_, _| false), None);
    }

    #[test]
    fn kernel_without_lost_counts_keeps_precision_and_build_ids() {
        let open_on_linux_5_15 = |builder: &mut Builder| match builder.attrs() {
            attributes if attributes.read_format & ReadFormat::LOST.bits() != 0 => {
                Err(io::Error::from_raw_os_error(libc::EINVAL))
            }
            attributes => Ok((attributes.precise_ip(), attributes.build_id())),
        };
        let mut builder = build_hardware_event(&Event { precise_ip: 2, ..Event::default() }, EventTarget::NextProgram);
        builder.read_format(ReadFormat::LOST).build_id(true);
        KernelFeatures::probe(open_on_linux_5_15).clear_unsupported_attributes(&mut builder);
        assert_eq!(open_with_fallback(&mut builder, open_on_linux_5_15).unwrap(), (2, 1));
    }
}
