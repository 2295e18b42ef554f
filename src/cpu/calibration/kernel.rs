//! Microbenchmark kernels. They are assembly, so that an unoptimised build measures the same instructions.

/// Runs `iterations` iterations, which must be at least 1. Each kernel defines the meaning of the other arguments.
pub type Kernel = unsafe extern "C" fn(data: *mut u8, iterations: usize, count: usize, stride: usize, seed: usize);

/// A kernel that accesses only the first 8 bytes of its data, and ignores the arguments after `iterations`.
#[derive(Clone, Copy)]
pub struct UnrolledKernel(pub Kernel);

/// The number of operations in one iteration of an unrolled kernel.
pub const UNROLL_COUNT: usize = 16;

macro_rules! define_kernel {
    ($(#[$attribute:meta])* $name:ident, $($text:expr),+) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name(_data: *mut u8, _iterations: usize, _count: usize, _stride: usize, _seed: usize) {
            std::arch::naked_asm!(concat!($($text),+))
        }
    };
}
pub(super) use define_kernel;
