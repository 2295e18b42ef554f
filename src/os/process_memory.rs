//! Reads the resident pages of another process, without causing a page fault in it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The pagemap entries that one read fetches. Neighbouring pages are usually read together.
const PAGEMAP_BATCH: usize = 8;
const CACHED_BATCH_COUNT: usize = 64;
const PAGE_PRESENT: u64 = 1 << 63;

pub struct ProcessMemory {
    tid: u32,
    pagemap: File,
    /// A direct-mapped cache of the index of a batch, and of which of its pages are resident.
    cached_batches: [Option<(u64, [bool; PAGEMAP_BATCH])>; CACHED_BATCH_COUNT],
}

impl ProcessMemory {
    /// Opens the address space of thread `tid`. This needs the permission that ptrace needs, but does not attach.
    pub fn open(tid: u32) -> io::Result<ProcessMemory> {
        let pagemap = File::open(format!("/proc/{tid}/pagemap"))?;
        Ok(ProcessMemory { tid, pagemap, cached_batches: [None; _] })
    }

    /// Forgets which pages were resident, and reads through thread `tid` of the same process from now on.
    pub fn reset(&mut self, tid: u32) {
        (self.tid, self.cached_batches) = (tid, [None; _]);
    }

    /// Fills `buffer` from `address`. The range must lie in one page. Fails if that page is not resident, because
    /// `process_vm_readv` would fault it in: that allocates memory, reads from disk or wakes a userfaultfd handler.
    pub fn read_resident(&mut self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        if !self.is_resident(address)? {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.read_range(address, buffer)
    }

    /// Up to `length` bytes from `address`, ending before the first page that is not resident.
    pub fn read_resident_prefix(&mut self, address: u64, length: usize) -> Vec<u8> {
        let (page_size, limit) = (rustix::param::page_size() as u64, address.saturating_add(length as u64));
        let mut end = address;
        while end < limit && self.is_resident(end).unwrap_or(false) {
            end = (end / page_size + 1) * page_size;
        }
        let mut bytes = vec![0; (end.min(limit) - address) as usize];
        if self.read_range(address, &mut bytes).is_ok() { bytes } else { Vec::new() }
    }

    fn read_range(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
        // SAFETY: `local` describes `buffer`, and the kernel validates `remote`.
        match unsafe { libc::process_vm_readv(self.tid as i32, &local, 1, &remote, 1, 0) } {
            ..0 => Err(io::Error::last_os_error()),
            length if length as usize == buffer.len() => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn is_resident(&mut self, address: u64) -> io::Result<bool> {
        let page_number = address / rustix::param::page_size() as u64;
        let batch = page_number / PAGEMAP_BATCH as u64;
        let cached = &mut self.cached_batches[batch as usize % CACHED_BATCH_COUNT];
        if cached.is_none_or(|(cached_batch, _)| cached_batch != batch) {
            let mut entries = [0u64; PAGEMAP_BATCH];
            let bytes = bytemuck::cast_slice_mut(&mut entries);
            self.pagemap.read_exact_at(bytes, batch * bytes.len() as u64)?;
            *cached = Some((batch, entries.map(|entry| entry & PAGE_PRESENT != 0)));
        }
        Ok(cached.is_some_and(|(_, is_resident)| is_resident[page_number as usize % PAGEMAP_BATCH]))
    }

    /// The thread's FS base, which perf samples lack. glibc registers a robust futex list that lies in the
    /// thread control block, and the x86-64 TLS ABI starts that block with a pointer to itself.
    #[cfg(target_arch = "x86_64")]
    pub fn find_thread_pointer(&mut self) -> Option<u64> {
        const MAX_LIST_OFFSET: u64 = 1024;
        let (mut list_head, mut list_size) = (0u64, 0usize);
        // SAFETY: the kernel writes one word through each pointer.
        let status =
            unsafe { libc::syscall(libc::SYS_get_robust_list, self.tid, &raw mut list_head, &raw mut list_size) };
        let start = list_head.checked_sub(MAX_LIST_OFFSET).filter(|_| status == 0 && list_head % 8 == 0)?;
        let mut words = [0u64; MAX_LIST_OFFSET as usize / 8];
        let bytes_in_first_page = (start.next_multiple_of(4096) - start).min(MAX_LIST_OFFSET);
        let (low, high) = bytemuck::cast_slice_mut(&mut words).split_at_mut(bytes_in_first_page as usize);
        _ = self.read_resident(start, low);
        _ = self.read_resident(start + bytes_in_first_page, high);
        // The header is `tcb`, `dtv`, `self`. An empty list head also points to itself, but only in its first words.
        let headers = (start..).step_by(8).zip(words.array_windows());
        headers.filter(|&(address, &[tcb, _, own])| tcb == address && own == address).map(|(address, _)| address).last()
    }

    /// The distance from the robust futex list to TPIDR_EL0 depends on the C library's version, so it stays unknown.
    #[cfg(target_arch = "aarch64")]
    pub fn find_thread_pointer(&mut self) -> Option<u64> {
        None
    }
}
