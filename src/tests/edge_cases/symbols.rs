//! Separate debug files, stripped binaries and unusual symbol names.

use std::os::unix::ffi::OsStrExt;

use super::*;

const SPLIT_DEBUG_SCRIPT: &str = "objcopy --only-keep-debug program program.debug; strip program";
const ADD_DEBUGLINK_SCRIPT: &str = "objcopy --add-gnu-debuglink=program.debug program";

#[test]
fn debuglink_file_is_used_only_for_matching_build() {
    for flags in [&[][..], &["-Wl,--build-id=none"]] {
        let sandbox = Sandbox::new();
        build_busy_loop(&sandbox, "program", "hot", flags);
        build_busy_loop(&sandbox, "other", "wrong", flags);
        let compress = "objcopy --compress-debug-sections program.debug";
        run_script(
            &sandbox,
            &format!("{SPLIT_DEBUG_SCRIPT}; {compress}; {ADD_DEBUGLINK_SCRIPT}; mkdir .debug; mv program.debug .debug"),
        );
        let report = record_report(&sandbox, ["./program"]);
        assert_hot(&report, "hot", 0.8);
        assert!(!find_rows(&report, "file", "program.c").is_empty());
        run_script(&sandbox, "objcopy --only-keep-debug other .debug/program.debug");
        assert_hot(&record_report(&sandbox, ["./program"]), "sub_", 0.8);
    }
}

#[test]
fn debug_file_is_found_by_build_id() {
    let sandbox = Sandbox::new();
    build_busy_loop(&sandbox, "program", "hot", &["-Wl,--build-id=0xab0123456789abcdef"]);
    run_script(
        &sandbox,
        &format!(
            "{SPLIT_DEBUG_SCRIPT}; mkdir -p .debug/.build-id/ab; mv program.debug .debug/.build-id/ab/0123456789abcdef.debug"
        ),
    );
    assert_hot(&record_report(&sandbox, ["./program"]), "hot", 0.8);
}

#[test]
fn mini_debug_info_provides_symbols() {
    let sandbox = Sandbox::new();
    build_busy_loop(&sandbox, "program", "hot", &[]);
    let embed =
        "strip -g program.debug; xz program.debug; objcopy --add-section .gnu_debugdata=program.debug.xz program";
    run_script(&sandbox, &format!("{SPLIT_DEBUG_SCRIPT}; {embed}"));
    assert_hot(&record_report(&sandbox, ["./program"]), "hot", 0.8);
}

#[test]
fn stripped_functions_are_separated_with_or_without_fdes() {
    let source = "WORK(hot) WORK(cold) int main(void) { spin_for_ms(hot, 150); spin_for_ms(cold, 50); }";
    let no_unwind_flags = ["-s", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-falign-functions=16"];
    for flags in [&["-s"][..], &no_unwind_flags] {
        let sandbox = Sandbox::new();
        build_program(&sandbox, "program", source, flags);
        let report = record_report(&sandbox, ["./program"]);
        for (function, expected) in report["functions"].as_array().unwrap().iter().zip([0.75, 0.25]) {
            assert!(function["name"].as_str().unwrap().starts_with("sub_"), "{function}");
            assert!((function["share"].as_f64().unwrap() - expected).abs() < 0.15, "{:#}", report["functions"]);
        }
    }
}

#[test]
fn plt_stubs_are_named() {
    let source = "void tiny(void); unsigned long calls(unsigned long n) { while (n--) tiny(); return 0; }
        int main(void) { spin_for_ms(calls, 200); }";
    let x86_flags = cfg!(target_arch = "x86_64").then_some("-Wl,-z,ibtplt");
    for flags in ["-Wl,-z,lazy", "-Wl,-z,now", "-fuse-ld=lld"].into_iter().chain(x86_flags) {
        let sandbox = Sandbox::new();
        run_script(&sandbox, &format!("echo 'int main(){{}}' | cc -xc - {flags} -Wl,--fatal-warnings"));
        build_program(&sandbox, "libtiny.so", "void tiny(void) {}", &["-shared", "-fPIC"]);
        build_program(&sandbox, "program", source, &[flags, "-fplt", "./libtiny.so"]);
        let report = record_report(&sandbox, ["./program"]);
        assert!(read_recording_text(&sandbox).contains("<tiny@plt>"), "{flags}");
        let program_functions = report["functions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|function| function["dso"].as_str().unwrap().ends_with("/program"));
        let names = program_functions
            .filter(|function| function["share"].as_f64().unwrap() > 0.02)
            .map(|function| function["name"].as_str().unwrap());
        assert_eq!(names.filter(|name| !["calls", "tiny@plt"].contains(name)).collect::<Vec<_>>(), [""; 0], "{flags}");
    }
}

#[test]
fn symbols_are_demangled() {
    let sandbox = Sandbox::new();
    let (cpp, rust) = ("_ZN6shapes6CircleIdE4areaEm", "_ZN4mesh5solve17h0123456789abcdefE");
    build_program(
        &sandbox,
        "program",
        &format!("WORK({cpp}) WORK({rust}) int main(void) {{ spin_for_ms({cpp}, 90); spin_for_ms({rust}, 30); }}"),
        &[],
    );
    let report = record_report(&sandbox, ["./program"]);
    assert_eq!(
        [0, 1].map(|index| &report["functions"][index]["name"]),
        ["shapes::Circle<double>::area", "mesh::solve"]
    );
}

#[test]
fn control_bytes_in_paths_and_symbols_are_escaped() {
    let sandbox = Sandbox::new();
    const PLACEHOLDER: &str = "a_name_of_20_letters";
    build_busy_loop(&sandbox, "program", PLACEHOLDER, &[]);
    let mut program = std::fs::read(sandbox.path("program")).unwrap();
    for index in memchr::memmem::find_iter(&program.clone(), PLACEHOLDER) {
        program[index..][..PLACEHOLDER.len()].copy_from_slice(b"=1+1\t\n\x1b[2J\xff <x>: \"y\"");
    }
    std::fs::write(sandbox.path("program"), program).unwrap();
    let path = OsStr::from_bytes(b"./a [b]\t\n\x1b[1m\xfe (c)");
    std::fs::rename(sandbox.path("program"), sandbox.path(path)).unwrap();
    let report = record_report(&sandbox, [path]);
    assert_hot(&report, r#"=1+1\x09\x0a\x1b[2J\xff <x>: "y""#, 0.8);
    assert!(!find_rows(&report, "dso", r"/a [b]\x09\x0a\x1b[1m\xfe (c)").is_empty());
    assert!(!(read_recording_text(&sandbox) + &sandbox.run_ok(["show", "out"])).contains('\x1b'));
}
