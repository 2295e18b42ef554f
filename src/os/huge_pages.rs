//! Finds out whether huge pages back the addresses of another process.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

/// `_IOWR('f', 16, struct pm_scan_arg)`, since Linux 6.7.
const PAGEMAP_SCAN: u32 = 0xc060_6610;
const PAGE_IS_HUGE: u64 = 1 << 6;

/// Whether all large anonymous mappings get huge pages, which is the best guess on a kernel without `PAGEMAP_SCAN`.
static IS_ALWAYS_ENABLED: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").is_ok_and(|modes| modes.contains("[always]"))
});

/// `struct pm_scan_arg`.
#[derive(Default)]
#[repr(C)]
struct ScanRequest {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    regions: u64,
    region_capacity: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

/// Returns a test of whether a huge page backs an address of thread `tid`.
pub fn create_huge_page_test(tid: u32) -> impl Fn(u64) -> bool {
    let pagemap = LazyCell::new(move || File::open(format!("/proc/{tid}/pagemap")).ok());
    move |address| {
        pagemap.as_ref().and_then(|pagemap| scan_page(pagemap, address)).unwrap_or_else(|| *IS_ALWAYS_ENABLED)
    }
}

fn scan_page(pagemap: &File, address: u64) -> Option<bool> {
    let (page_size, mut region) = (rustix::param::page_size() as u64, [0u64; 3]);
    let start = address - address % page_size;
    let mut request = ScanRequest {
        size: size_of::<ScanRequest>() as u64,
        start,
        end: start.checked_add(page_size)?,
        regions: region.as_mut_ptr() as u64,
        region_capacity: 1,
        category_mask: PAGE_IS_HUGE,
        return_mask: PAGE_IS_HUGE,
        ..ScanRequest::default()
    };
    // SAFETY: the kernel writes only to `request` and to the one `struct page_region` in `region`.
    let region_count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN as _, &raw mut request) };
    (region_count >= 0).then_some(region_count > 0)
}
