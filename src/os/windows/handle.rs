//! The conventions of Win32 calls: handles, and errors.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};

use windows_sys::Win32::Foundation::{HANDLE, WAIT_OBJECT_0};
use windows_sys::Win32::System::Threading::WaitForSingleObject;
use windows_sys::core::BOOL;

pub fn check_status(status: BOOL) -> io::Result<()> {
    if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// `handle` must be null, from a call that has just failed, or else open and without another owner.
pub unsafe fn adopt_handle(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: the caller guarantees it.
    unsafe { HandleOrNull::from_raw_handle(handle) }.try_into().map_err(|_| io::Error::last_os_error())
}

/// Whether the process or thread of `handle` has exited.
pub fn is_signaled(handle: &OwnedHandle) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(handle.as_raw_handle(), 0) == WAIT_OBJECT_0 }
}
