//! Platform-independent sampler records.

/// General-purpose registers, indexed by hardware register number.
pub type Registers = [u64; 32];

/// The user-mode registers of a sampled thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserRegisters {
    pub general: Registers,
    /// Differs from `Sample::ip` in kernel-mode and precise samples. 0 if it was not sampled.
    pub ip: u64,
    /// RFLAGS. perf does not sample PSTATE on AArch64.
    pub flags: Option<u64>,
}

/// Why a thread was not running. `Cpu` means that it was runnable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WaitReason {
    Lock,
    /// A futex that is not known to be a mutex, such as a condition variable or a semaphore.
    Condition,
    Io,
    Sleep,
    Child,
    Cpu,
    Other,
}

/// An event that is sampled to attribute kernel or off-CPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AuxiliaryEvent {
    /// A faulting user instruction. The period is a count of page faults.
    PageFaults,
    /// A user-mode timer tick, where the main event is not one.
    UserTime,
    /// A blocked thread. Context switches give the duration of its wait.
    Wait(WaitReason),
    /// A blocked thread, where there are no context switches. The period is in nanoseconds.
    BlockedTime(WaitReason),
    /// More time, in nanoseconds, for the thread's last `BlockedTime`. The sample has no address.
    ContinuedWait,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Sample(Sample),
    Auxiliary(AuxiliaryEvent, Sample),
    Map(Mapping),
    /// A new thread, which is a new process when `pid` is not `parent`.
    Fork {
        pid: u32,
        tid: u32,
        parent: u32,
        parent_tid: u32,
        time: u64,
    },
    Exec {
        pid: u32,
        name: Vec<u8>,
        time: u64,
    },
    ThreadName {
        pid: u32,
        tid: u32,
        name: Vec<u8>,
    },
    Exit {
        pid: u32,
        tid: u32,
        time: u64,
    },
    /// A thread was scheduled in or out. `is_preempted` means that it left the CPU while it was still runnable.
    Switch {
        pid: u32,
        tid: u32,
        time: u64,
        is_out: bool,
        is_preempted: bool,
    },
    /// The executable mappings of a live process have changed in an unknown way.
    MappingsChanged {
        pid: u32,
    },
    Lost {
        samples: u64,
    },
    Throttle,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// The kernel's event ID, or 0 if samples carry none.
    pub event_id: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub ip: u64,
    pub period: u64,
    pub is_kernel: bool,
    pub is_precise: bool,
    pub registers: Option<Box<UserRegisters>>,
    /// The user stack, from the stack pointer in `registers` upwards. Never saved.
    pub stack: Vec<u8>,
    /// The user-mode part of a call chain that the recorder unwound: the user `ip`, then the return addresses.
    pub call_chain: Vec<u64>,
}

/// An executable memory mapping.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    pub pid: u32,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub path: Vec<u8>,
    pub inode: Option<u64>,
    pub build_id: Option<Vec<u8>>,
}

impl Mapping {
    pub fn is_anonymous(&self) -> bool {
        const PREFIXES: [&[u8]; 7] =
            [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"[anon", b"[heap]", b"[stack"];
        self.path.is_empty() || PREFIXES.iter().any(|prefix| self.path.starts_with(prefix))
    }
}
