//! What a file descriptor of another process refers to.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use procfs::FromRead;
use procfs::net::UnixNetEntries;

/// The major number of /dev/zero, /dev/urandom and their relatives.
const MEMORY_DEVICE_MAJOR: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DescriptorKind {
    Pipe,
    /// TCP, or a Unix stream socket.
    StreamSocket,
    /// A socket that keeps message boundaries, or whose protocol is unknown.
    MessageSocket,
    MemoryDevice,
    OtherDevice,
    File,
}

/// The kind of `descriptor` in thread `tid`. `None` if it is closed, or if a transfer on it may end early because of
/// O_NONBLOCK.
pub fn classify_blocking_descriptor(tid: u32, descriptor: i32) -> Option<DescriptorKind> {
    let path = format!("/proc/{tid}/fd/{descriptor}");
    let metadata = fs::metadata(&path).ok()?;
    let kind = match metadata.file_type() {
        file_type if file_type.is_fifo() => DescriptorKind::Pipe,
        file_type if file_type.is_socket() && is_stream_socket(tid, &path, metadata.ino()) => {
            DescriptorKind::StreamSocket
        }
        file_type if file_type.is_socket() => DescriptorKind::MessageSocket,
        file_type if !file_type.is_char_device() => return Some(DescriptorKind::File),
        _ if rustix::fs::major(metadata.rdev()) == MEMORY_DEVICE_MAJOR => return Some(DescriptorKind::MemoryDevice),
        _ => DescriptorKind::OtherDevice,
    };
    let info = fs::read_to_string(format!("/proc/{tid}/fdinfo/{descriptor}")).ok()?;
    let flags = i32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()?;
    (flags & libc::O_NONBLOCK == 0).then_some(kind)
}

fn is_stream_socket(tid: u32, path: &str, inode: u64) -> bool {
    let mut protocol = [0; 32];
    _ = rustix::fs::getxattr(path, "system.sockprotoname", &mut protocol);
    // Before Linux 5.15, Unix sockets of every type have one protocol name.
    let is_listed_as_stream = || {
        let sockets = UnixNetEntries::from_file(format!("/proc/{tid}/net/unix")).map(|entries| entries.0);
        sockets
            .iter()
            .flatten()
            .any(|socket| socket.inode == inode && i32::from(socket.socket_type) == libc::SOCK_STREAM)
    };
    [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|name| protocol.starts_with(name))
        || protocol.starts_with(b"UNIX\0") && is_listed_as_stream()
}
