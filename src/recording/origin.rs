//! Separates the user's code from dependencies and from system and standard libraries.

use super::{Library, file_name};

/// Who wrote a piece of code. Reports prefer a source position of the smallest variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CodeOrigin {
    User,
    /// A package that a package manager fetched.
    Dependency,
    /// The toolchain, the standard library or the operating system.
    System,
}

/// Substrings of the paths of toolchain and C library sources.
const SYSTEM_SOURCE_PATTERNS: [&str; 20] = [
    "/rust/deps/",
    // The standard `HashMap`, whose path is that of a registry package.
    "/hashbrown-",
    "/libcxx/include/",
    "/lib/rustlib/",
    "/library/core/src/",
    "/library/alloc/src/",
    "/library/std/src/",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/gcc-cross/",
    "/lib/clang/",
    "/libgcc/",
    "/libstdc++-v3/",
    "/compiler-rt/",
    "/sysdeps/",
    "/usr/local/go/src/",
    "/usr/lib/go",
    "/VC/Tools/MSVC/",
    "/Windows Kits/",
];

/// Substrings of the directories of Cargo, Conan, vcpkg, CMake's FetchContent, Go, pip and npm, and of installed headers.
const DEPENDENCY_PATTERNS: [&str; 13] = [
    "/cargo/registry/",
    "/cargo/git/",
    "/registry/src/",
    "/git/checkouts/",
    "/.conan/",
    "/.conan2/",
    "/vcpkg_installed/",
    "/vcpkg/",
    "/_deps/",
    "/pkg/mod/",
    "/site-packages/",
    "/node_modules/",
    "/usr/local/include/",
];

/// Prefixes of the paths of a Linux distribution's and of Android's binaries, and of `[vdso]` and `[kernel]`.
const SYSTEM_LIBRARY_DIRECTORIES: [&str; 9] =
    ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib/", "/lib64/", "/bin/", "/system/", "/apex/", "["];

/// Prefixes of the file names of language runtimes, which a toolchain or a container can put in any directory.
const RUNTIME_LIBRARY_NAMES: [&str; 10] = [
    "libc.so",
    "libm.so",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
    "libgomp",
];

const STANDARD_NAMESPACES: [&str; 4] = ["std::", "core::", "alloc::", "hashbrown::"];

/// Whether `name` is in a standard namespace, or is reserved for the implementation.
pub fn is_standard_name(name: &str) -> bool {
    let name = name.trim_start_matches(['<', '&', '*']).trim_start_matches("mut ");
    name == "_start"
        || name.starts_with("__")
        || name.starts_with('[')
        || STANDARD_NAMESPACES.iter().any(|scope| name.starts_with(scope))
}

impl CodeOrigin {
    pub fn from_source_path(path: &str) -> CodeOrigin {
        let is_match = |pattern: &&str| path.contains(pattern);
        let is_rust_toolchain = path.starts_with("/rustc/") || path.starts_with("library/") && path.ends_with(".rs");
        if is_rust_toolchain || SYSTEM_SOURCE_PATTERNS.iter().any(is_match) {
            CodeOrigin::System
        } else if DEPENDENCY_PATTERNS.iter().any(is_match) {
            CodeOrigin::Dependency
        } else {
            CodeOrigin::User
        }
    }

    pub fn from_library(library: &Library) -> CodeOrigin {
        CodeOrigin::from_library_path(&library.name)
    }

    pub fn from_library_path(path: &str) -> CodeOrigin {
        if SYSTEM_LIBRARY_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
            || path.get(1..11).is_some_and(|prefix| prefix.eq_ignore_ascii_case(":/Windows/"))
            || RUNTIME_LIBRARY_NAMES.iter().any(|name| file_name(path).starts_with(name))
        {
            CodeOrigin::System
        } else {
            CodeOrigin::from_source_path(path).min(CodeOrigin::Dependency)
        }
    }
}
