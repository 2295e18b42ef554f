//! The process's output file.

use core::ffi::CStr;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicPtr, Ordering, fence};

use crate::layout::{
    DIRECTORY_PLACEHOLDER, FILE_BYTES, Header, MAX_DIRECTORY_BYTES, MAX_NODES, MAX_REGIONS, NODES_OFFSET, Node,
    REGIONS_OFFSET, Region,
};
use crate::system::{self, File};

const NODES_PER_RESERVATION: usize = 64;
const FILE_NAME_DIGITS: usize = 16;

static DIRECTORY: [u8; MAX_DIRECTORY_BYTES] = {
    let mut buffer = [0; MAX_DIRECTORY_BYTES];
    *buffer.first_chunk_mut().unwrap() = DIRECTORY_PLACEHOLDER;
    buffer
};

/// The latest mapping of an output file. A forked child inherits its parent's.
static MAPPING: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());

pub struct Output(NonNull<u8>);

impl Output {
    /// On failure in a forked child, marks the parent's file as incomplete.
    pub fn create() -> Option<Output> {
        let inherited = NonNull::new(MAPPING.load(Ordering::Relaxed)).map(Output);
        let output = Output::map_new_file(inherited.is_none());
        match (&output, inherited) {
            // SAFETY: the state that referred to the parent's mapping was zeroed by the fork.
            (Some(_), Some(inherited)) => unsafe { system::unmap(inherited.0.as_ptr(), FILE_BYTES) },
            (None, Some(mut inherited)) => inherited.header_mut().is_incomplete = 1,
            (_, None) => {}
        }
        output.inspect(|output| MAPPING.store(output.0.as_ptr(), Ordering::Relaxed))
    }

    fn map_new_file(is_exec: bool) -> Option<Output> {
        let pid = system::get_pid();
        let mut output = Output(create_file(pid)?.map_locked(FILE_BYTES)?);
        system::reserve_storage(output.0.as_ptr(), size_of::<Header>()).then_some(())?;
        // `ROOT_NODE` and `TRUNCATED_NODE`.
        output.push_node(Node::default())?;
        output.push_node(Node::default())?;
        output.header_mut().is_exec = is_exec.into();
        fence(Ordering::Release);
        output.header_mut().pid = pid;
        Some(output)
    }

    pub fn header_mut(&mut self) -> &mut Header {
        // SAFETY: the mapping starts with a header.
        unsafe { self.0.cast().as_mut() }
    }

    pub fn regions_mut(&mut self) -> &mut [Region] {
        let count = self.header_mut().region_count as usize;
        // SAFETY: `push_region` keeps `count` within the mapping.
        unsafe { core::slice::from_raw_parts_mut(self.0.add(REGIONS_OFFSET).cast().as_ptr(), count) }
    }

    pub fn nodes_mut(&mut self) -> &mut [Node] {
        let count = self.header_mut().node_count as usize;
        // SAFETY: `push_node` keeps `count` within the mapping.
        unsafe { core::slice::from_raw_parts_mut(self.0.add(NODES_OFFSET).cast().as_ptr(), count) }
    }

    /// Returns the new region's index, or `None` if the file or its file system is full.
    pub fn push_region(&mut self, region: &Region) -> Option<u32> {
        let (index, end) = (self.regions_mut().len(), self.regions_mut().as_mut_ptr_range().end);
        (index < MAX_REGIONS && system::reserve_storage(end, 1)).then_some(())?;
        // SAFETY: `index` is below the capacity.
        unsafe { end.copy_from(region, 1) };
        fence(Ordering::Release);
        self.header_mut().region_count += 1;
        Some(index as u32)
    }

    /// Like `push_region`.
    pub fn push_node(&mut self, node: Node) -> Option<u32> {
        let (index, end) = (self.nodes_mut().len(), self.nodes_mut().as_mut_ptr_range().end);
        let is_reserved = !index.is_multiple_of(NODES_PER_RESERVATION);
        (index < MAX_NODES && (is_reserved || system::reserve_storage(end, NODES_PER_RESERVATION))).then_some(())?;
        // SAFETY: `index` is below the capacity.
        unsafe { end.write(node) };
        fence(Ordering::Release);
        self.header_mut().node_count += 1;
        Some(index as u32)
    }
}

/// Creates a file named after `pid` and the first unused sequence number, in hexadecimal.
fn create_file(pid: u32) -> Option<File> {
    let mut path = [0; MAX_DIRECTORY_BYTES + FILE_NAME_DIGITS + 1];
    // SAFETY: the pointer is to a static. The read is volatile because corewait patches the binary.
    *path.first_chunk_mut()? = unsafe { (&raw const DIRECTORY).read_volatile() };
    let length = CStr::from_bytes_until_nul(&path).ok()?.count_bytes();
    path[length] = b'/';
    for number in u64::from(pid) << 32.. {
        for (index, digit) in path[length + 1..][..FILE_NAME_DIGITS].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(number >> (4 * index) & 15) as usize];
        }
        match File::create_new(CStr::from_bytes_until_nul(&path).ok()?) {
            Err(system::EEXIST) => {}
            result => return result.ok(),
        }
    }
    None
}
