//! Another process: its threads, modules and stack memory.

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::PathBuf;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{HANDLE, HMODULE, NTSTATUS};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Memory::{MEMORY_BASIC_INFORMATION, VirtualQueryEx};
use windows_sys::Win32::System::ProcessStatus::{K32EnumProcessModules, K32GetModuleFileNameExW};
use windows_sys::Win32::System::Threading::*;

use super::handle::{adopt_handle, check_status, is_signaled};
use super::thread::Thread;

const MAX_MODULES: usize = 4096;
const MAX_PATH_LENGTH: usize = 32_768;

#[link(name = "ntdll")]
unsafe extern "system" {
    /// The documented alternative, a Toolhelp snapshot, lists the threads of all processes.
    fn NtGetNextThread(
        process: HANDLE,
        previous: HANDLE,
        access: u32,
        attributes: u32,
        flags: u32,
        next: *mut HANDLE,
    ) -> NTSTATUS;
}

pub struct Process(OwnedHandle);

impl Process {
    pub fn open(pid: u32) -> io::Result<Process> {
        let access = PROCESS_QUERY_INFORMATION | PROCESS_VM_READ | PROCESS_SYNCHRONIZE;
        // SAFETY: the handle is new.
        unsafe { adopt_handle(OpenProcess(access, 0, pid)) }.map(Process)
    }

    pub fn has_exited(&self) -> bool {
        is_signaled(&self.0)
    }

    pub fn is_32_bit(&self) -> bool {
        let mut is_wow64 = 0;
        // SAFETY: the handle is open, and the pointer is valid.
        unsafe { IsWow64Process(self.0.as_raw_handle(), &mut is_wow64) };
        is_wow64 != 0
    }

    pub fn list_threads(&self) -> Vec<Thread> {
        let access = THREAD_QUERY_INFORMATION | THREAD_GET_CONTEXT | THREAD_SUSPEND_RESUME | THREAD_SYNCHRONIZE;
        let (mut threads, mut handle) = (Vec::new(), null_mut());
        // SAFETY: `handle` is null or belongs to the last of `threads`, and is replaced by a new handle.
        unsafe {
            while NtGetNextThread(self.0.as_raw_handle(), handle, access, 0, 0, &mut handle) >= 0 {
                threads.push(Thread::from_handle(OwnedHandle::from_raw_handle(handle)));
            }
        }
        threads
    }

    /// The base address of each module, the executable first. Fails while the loader's list is incomplete.
    pub fn list_module_bases(&self) -> io::Result<Vec<u64>> {
        let (mut modules, mut size) = (vec![null_mut(); MAX_MODULES], 0);
        let capacity = size_of_val(&*modules) as u32;
        // SAFETY: `modules` has `capacity` bytes.
        check_status(unsafe {
            K32EnumProcessModules(self.0.as_raw_handle(), modules.as_mut_ptr(), capacity, &mut size)
        })?;
        Ok(modules.into_iter().take(size as usize / size_of::<HMODULE>()).map(|base| base as u64).collect())
    }

    pub fn read_module_path(&self, base: u64) -> Option<PathBuf> {
        let mut path = vec![0; MAX_PATH_LENGTH];
        // SAFETY: `path` has `MAX_PATH_LENGTH` elements, and `base` is only compared.
        let length = unsafe {
            K32GetModuleFileNameExW(self.0.as_raw_handle(), base as HMODULE, path.as_mut_ptr(), MAX_PATH_LENGTH as u32)
        };
        (length > 0).then(|| OsString::from_wide(&path[..length as usize]).into())
    }

    /// Up to `max_length` bytes, from `address` to the end of its memory region.
    pub fn read_region_suffix(&self, address: u64, max_length: usize) -> io::Result<Vec<u8>> {
        let (handle, mut region) = (self.0.as_raw_handle(), MEMORY_BASIC_INFORMATION::default());
        // SAFETY: `address` is in the other process, and `region` has the given size.
        check_status(unsafe { VirtualQueryEx(handle, address as _, &mut region, size_of_val(&region)) } as i32)?;
        let region_end = region.BaseAddress as usize + region.RegionSize;
        let mut bytes = vec![0u8; region_end.saturating_sub(address as usize).min(max_length)];
        // SAFETY: `bytes` has the given length.
        check_status(unsafe {
            ReadProcessMemory(handle, address as _, bytes.as_mut_ptr().cast(), bytes.len(), null_mut())
        })?;
        Ok(bytes)
    }
}
