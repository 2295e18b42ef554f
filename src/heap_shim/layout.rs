//! The data that the shim writes and corewait reads. Both crates compile this file.
//!
//! Each process image has one file: a `Header`, `MAX_REGIONS` of `Region`, then `MAX_NODES` of `Node`. It is sparse and
//! mapped shared, so the counts survive `_exit`, `exec` and crashes.

pub const MAX_REGIONS: usize = 1 << 12;
pub const MAX_NODES: usize = 1 << 19;
pub const REGIONS_OFFSET: usize = size_of::<Region>();
pub const NODES_OFFSET: usize = REGIONS_OFFSET + MAX_REGIONS * size_of::<Region>();
pub const FILE_BYTES: usize = NODES_OFFSET + MAX_NODES * size_of::<Node>();

/// The two nodes without an address: the start of a thread, and unknown callers.
pub const ROOT_NODE: u32 = 0;
pub const TRUNCATED_NODE: u32 = 1;

/// The start of a buffer in the shim's binary, which corewait overwrites with the NUL-terminated output directory.
pub const DIRECTORY_PLACEHOLDER: [u8; 24] = *b"<heap output directory>\0";
pub const MAX_DIRECTORY_BYTES: usize = 1024;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    /// Written last, once the process holds the file's `flock`. The lock lasts until it exits or calls `exec`.
    pub pid: u32,
    /// 1 if the process image came from `exec`, and 0 if from `fork`.
    pub is_exec: u32,
    pub region_count: u32,
    pub node_count: u32,
    /// Incremented at each new maximum of the live bytes.
    pub peak_epoch: u64,
    /// Nonzero if an allocation of this process, or of a forked child without a file, was not counted.
    pub is_incomplete: u32,
    /// The block table in the process's memory has `1 << block_table_bits` entries of `[key, value]`.
    pub block_table_bits: u32,
    pub block_table_address: u64,
}

/// An executable mapping.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub inode: u64,
    /// NUL-terminated.
    pub path: [u8; 2016],
}

/// A call stack, and the allocations of its innermost call.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Node {
    pub parent: u32,
    pub region: u32,
    pub return_address: u64,
    /// 0 if unknown.
    pub function_start: u64,
    pub allocation_count: u64,
    pub allocated_bytes: u64,
    pub live_bytes: u64,
    /// `live_bytes` at the peak numbered `peak_epoch`. It is copied on the first change after that peak.
    pub peak_bytes: u64,
    pub peak_epoch: u64,
}

impl Node {
    /// The live bytes at the peak numbered `peak_epoch`, which must be the latest.
    pub fn get_peak_bytes(&self, peak_epoch: u64) -> u64 {
        if self.peak_epoch == peak_epoch { self.peak_bytes } else { self.live_bytes }
    }
}

/// The value for a block's start address in the block table: its size, above its node's index.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Block(pub u64);

impl Block {
    pub const NODE_BITS: u32 = MAX_NODES.ilog2();
    /// A block of at least `1 << MIN_CELL_LEVEL` bytes also has an entry from `compute_cell_key` to its start address.
    pub const MIN_CELL_LEVEL: u32 = 10;

    pub fn size(self) -> u64 {
        self.0 >> Block::NODE_BITS
    }

    pub fn node(self) -> u32 {
        (self.0 % MAX_NODES as u64) as u32
    }
}

/// The key of the aligned cell of `1 << level` bytes that contains `address`. At most one block whose size has that
/// logarithm starts in a cell, and it ends within the next two. The key is odd, unlike a block's address.
pub fn compute_cell_key(address: u64, level: u32) -> u64 {
    (address >> level) << 8 | u64::from(level) << 1 | 1
}

/// The index at which linear probing for `key` starts, in a table of `1 << bits` entries. Neighbouring blocks get
/// neighbouring entries, which saves most cache misses.
pub fn compute_home_index(key: u64, bits: u32) -> usize {
    let group = (key >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits);
    ((group + (key >> 5 & 7)) & ((1 << bits) - 1)) as usize
}
