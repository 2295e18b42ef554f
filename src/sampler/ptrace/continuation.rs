//! The system calls that complete a transfer which a ptrace stop ended early.
//!
//! The kernel treats a stop like a signal, so a transfer in progress returns the part that it has done. A short result
//! is continued only where nothing but a signal, the end of the data, an error or a timeout can cause one.

use std::collections::VecDeque;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_WAITALL, MSG_WAITFORONE};

use crate::os::descriptor::{DescriptorKind, classify_blocking_descriptor};
use crate::os::ptrace::{self, SystemCall};

/// The kernel transfers at most this many bytes in one call.
const MAX_TRANSFER_BYTES: u64 = 0x7fff_f000;
const MAX_VECTOR_LENGTH: u64 = 1024;
/// Missing from the `libc` crate on AArch64.
const SYS_SENDFILE: i64 = if cfg!(target_arch = "x86_64") { 40 } else { 71 };

/// The rest of a transfer, as one system call that is repeated over a list of segments.
pub struct Continuation {
    call: SystemCall,
    /// The indexes of the arguments that take a segment's address and count, and a file offset that advances.
    address_index: Option<usize>,
    count_index: usize,
    offset_index: Option<usize>,
    /// Bytes per counted item.
    item_size: u64,
    /// The address and count of each remaining segment.
    segments: VecDeque<(u64, u64)>,
}

impl Continuation {
    /// The continuation of `call`, which thread `tid` made and which returned `done_count`. `None` if it is complete.
    pub fn plan(tid: u32, call: SystemCall, done_count: u64) -> Option<Continuation> {
        let mut continuation = Continuation::from_call(tid, call)?;
        let mut remaining_count = MAX_TRANSFER_BYTES;
        for (_, count) in &mut continuation.segments {
            *count = remaining_count.min(*count);
            remaining_count -= *count;
        }
        continuation.advance(done_count);
        continuation.get_next_call()?;
        continuation.adapt_to_descriptors(tid)
    }

    pub fn get_next_call(&self) -> Option<SystemCall> {
        let (&(address, count), mut call) = (self.segments.front()?, self.call);
        self.address_index.into_iter().for_each(|index| call.arguments[index] = address);
        call.arguments[self.count_index] = count;
        Some(call)
    }

    /// Removes `done_count` items from the front.
    pub fn advance(&mut self, mut done_count: u64) {
        self.offset_index.into_iter().for_each(|index| self.call.arguments[index] += done_count);
        while let Some((address, count)) = self.segments.pop_front() {
            if count > done_count {
                return self.segments.push_front((address + done_count * self.item_size, count - done_count));
            }
            done_count -= count;
        }
    }

    pub fn cancel(&mut self) {
        self.segments.clear();
    }

    /// The whole of `call`. Vectored calls become the corresponding call on one buffer.
    fn from_call(tid: u32, call: SystemCall) -> Option<Continuation> {
        let read_word = |address: u64| ptrace::read_word(tid, address).ok();
        let read_vector = |address: u64, length: u64| -> Option<VecDeque<(u64, u64)>> {
            let entries = (0..length.min(MAX_VECTOR_LENGTH)).map(|index| address + 16 * index);
            entries.map(|entry| read_word(entry).zip(read_word(entry + 8))).collect()
        };
        let [first, second, third, fourth, fifth, sixth] = call.arguments;
        let build_buffer_call = |number: i64, extra: u64, segments| Continuation {
            call: SystemCall { number, arguments: [first, 0, 0, extra, 0, 0] },
            address_index: Some(1),
            count_index: 2,
            offset_index: matches!(number, libc::SYS_pread64 | libc::SYS_pwrite64).then_some(3),
            item_size: 1,
            segments,
        };
        let repeat_call = |address_index: Option<usize>, count_index: usize, item_size: u64| {
            let segment = (address_index.map_or(0, |index| call.arguments[index]), call.arguments[count_index]);
            Continuation { call, address_index, count_index, offset_index: None, item_size, segments: [segment].into() }
        };
        let message_size = size_of::<libc::mmsghdr>() as u64;
        Some(match call.number {
            libc::SYS_read
            | libc::SYS_write
            | libc::SYS_pread64
            | libc::SYS_pwrite64
            | libc::SYS_recvfrom
            | libc::SYS_sendto => build_buffer_call(call.number, fourth, [(second, third)].into()),
            libc::SYS_preadv2 | libc::SYS_pwritev2 if sixth as i32 & libc::RWF_NOWAIT != 0 => return None,
            libc::SYS_readv
            | libc::SYS_preadv
            | libc::SYS_preadv2
            | libc::SYS_writev
            | libc::SYS_pwritev
            | libc::SYS_pwritev2 => {
                let is_read = matches!(call.number, libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2);
                let has_offset = !matches!(call.number, libc::SYS_readv | libc::SYS_writev) && fourth as i64 >= 0;
                let numbers = [[libc::SYS_write, libc::SYS_pwrite64], [libc::SYS_read, libc::SYS_pread64]];
                build_buffer_call(
                    numbers[usize::from(is_read)][usize::from(has_offset)],
                    fourth,
                    read_vector(second, third)?,
                )
            }
            // `recvfrom` would discard the control messages that the caller has room for.
            libc::SYS_recvmsg if read_word(second + 32)? != 0 => return None,
            libc::SYS_sendmsg | libc::SYS_recvmsg => {
                let number = if call.number == libc::SYS_sendmsg { libc::SYS_sendto } else { libc::SYS_recvfrom };
                build_buffer_call(number, third, read_vector(read_word(second + 16)?, read_word(second + 24)?)?)
            }
            libc::SYS_getrandom => repeat_call(Some(0), 1, 1),
            SYS_SENDFILE => repeat_call(None, 3, 1),
            libc::SYS_splice | libc::SYS_copy_file_range => repeat_call(None, 4, 1),
            // The kernel writes the remaining time back to the timeout.
            libc::SYS_recvmmsg if fifth != 0 && read_word(fifth)? | read_word(fifth + 8)? == 0 => return None,
            libc::SYS_sendmmsg | libc::SYS_recvmmsg => {
                let segments = [(second, u64::from(third as u32).min(MAX_VECTOR_LENGTH))].into();
                Continuation { segments, ..repeat_call(Some(1), 2, message_size) }
            }
            _ => return None,
        })
    }

    /// `None` if the call can return short on its descriptors without a signal.
    fn adapt_to_descriptors(mut self, tid: u32) -> Option<Continuation> {
        use DescriptorKind::{File, MemoryDevice, MessageSocket, Pipe, StreamSocket};
        let SystemCall { number, arguments } = &mut self.call;
        let [first, _, third, flags, ..] = arguments.map(|argument| argument as i32);
        let classify = |descriptor| classify_blocking_descriptor(tid, descriptor);
        let is_continued = match *number {
            libc::SYS_getrandom | libc::SYS_copy_file_range => true,
            libc::SYS_read | libc::SYS_pread64 => classify(first)? == MemoryDevice,
            libc::SYS_write | libc::SYS_pwrite64 => match classify(first)? {
                // An error after a partial write to a socket raises no SIGPIPE.
                StreamSocket => {
                    (*number, arguments[3], self.offset_index) = (libc::SYS_sendto, MSG_NOSIGNAL as u64, None);
                    true
                }
                kind => kind != File,
            },
            libc::SYS_sendto => {
                arguments[3] |= MSG_NOSIGNAL as u64;
                flags & MSG_DONTWAIT == 0 && classify(first).is_some()
            }
            libc::SYS_recvfrom => {
                flags & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT) == MSG_WAITALL && classify(first)? == StreamSocket
            }
            libc::SYS_sendmmsg | libc::SYS_recvmmsg => {
                flags & (MSG_DONTWAIT | MSG_WAITFORONE) == 0 && classify(first)? == MessageSocket
            }
            SYS_SENDFILE => classify(first)? != Pipe,
            // `splice` from a pipe ends when that pipe is empty.
            _ => {
                arguments[5] |= u64::from(libc::SPLICE_F_NONBLOCK);
                classify(third)? != Pipe
            }
        };
        is_continued.then_some(self)
    }
}
