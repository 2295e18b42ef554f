//! A job object, which holds a program and all of its descendants.

use std::ffi::OsStr;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::Threading::{CREATE_SUSPENDED, SetProcessAffinityMask};

use super::handle::{adopt_handle, check_status};
use super::process::Process;

/// The maximum number of simultaneous processes that are listed.
const MAX_PROCESSES: usize = 1024;

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for its entries.
#[repr(C)]
struct ProcessIdList {
    assigned_count: u32,
    listed_count: u32,
    pids: [usize; MAX_PROCESSES],
}

pub struct Job {
    handle: OwnedHandle,
    pub child: Child,
}

impl Job {
    /// Starts `command` in a new job, pinned to `cpus` if given. The program outlives the job's handle.
    pub fn spawn(mut command: Command, cpus: Option<&[usize]>) -> Result<Job> {
        // SAFETY: both pointers are optional, and the handle is new.
        let handle = unsafe { adopt_handle(CreateJobObjectW(null(), null())) }.context("cannot create a job object")?;
        // The program must be in the job before it can start a process.
        let child = command.creation_flags(CREATE_SUSPENDED).spawn();
        let name = command.get_program().display();
        let child = child.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                anyhow!("cannot run {name}: no such program; check PATH, or start with .\\ for this directory")
            }
            _ => anyhow!("cannot run {name}: {error}"),
        })?;
        let mut job = Job { handle, child };
        job.release_child(cpus).inspect_err(|_| _ = job.child.kill()).with_context(|| format!("cannot run {name}"))?;
        Ok(job)
    }

    fn release_child(&self, cpus: Option<&[usize]>) -> Result<()> {
        let process = self.child.as_raw_handle();
        // SAFETY: both handles are open.
        check_status(unsafe { AssignProcessToJobObject(self.handle.as_raw_handle(), process) })?;
        if let Some(cpus) = cpus {
            let add_cpu = |mask: usize, &cpu: &usize| Some(mask | 1usize.checked_shl(cpu.try_into().ok()?)?);
            let mask = cpus.iter().try_fold(0, add_cpu).context("--cpu takes CPUs 0 to 63 on Windows")?;
            // SAFETY: the handle is open.
            check_status(unsafe { SetProcessAffinityMask(process, mask) })
                .context("--cpu names a CPU that this machine lacks")?;
        }
        let threads = Process::open(self.child.id())?.list_threads();
        Ok(threads.first().context("its thread is inaccessible")?.resume()?)
    }

    pub fn list_pids(&self) -> Vec<u32> {
        let mut list = ProcessIdList { assigned_count: 0, listed_count: 0, pids: [0; MAX_PROCESSES] };
        // SAFETY: the type matches the class. A list that is too short fails, but is filled.
        _ = unsafe { self.query_information(JobObjectBasicProcessIdList, &mut list) };
        list.pids.iter().take(list.listed_count as usize).map(|&pid| pid as u32).collect()
    }

    /// The user and kernel time of all processes that have been in the job.
    pub fn read_cpu_time_ns(&self) -> io::Result<u64> {
        let mut totals = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        // SAFETY: the type matches the class.
        unsafe { self.query_information(JobObjectBasicAccountingInformation, &mut totals) }?;
        Ok(100 * (totals.TotalUserTime + totals.TotalKernelTime) as u64)
    }

    /// # Safety
    /// `T` must have the layout that `class` specifies.
    unsafe fn query_information<T>(&self, class: JOBOBJECTINFOCLASS, value: &mut T) -> io::Result<()> {
        let (buffer, size) = (std::ptr::from_mut(value).cast(), size_of::<T>() as u32);
        // SAFETY: the handle is open, and `buffer` has `size` bytes.
        check_status(unsafe { QueryInformationJobObject(self.handle.as_raw_handle(), class, buffer, size, null_mut()) })
    }

    pub fn terminate_processes(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.handle.as_raw_handle(), 1) };
    }
}

/// Appends `script` to a `cmd /s /c`, which removes the outer quotes and has no escape for inner ones.
pub fn append_cmd_script(command: &mut Command, script: &OsStr) {
    command.raw_arg(["\"".as_ref(), script, "\"".as_ref()].join(OsStr::new("")));
}
