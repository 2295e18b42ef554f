//! Binaries that cannot be read directly from their mapped path.

use std::io::Write;

use super::*;

#[test]
fn unlinked_executable_is_symbolized() {
    let sandbox = Sandbox::new();
    build_program(
        &sandbox,
        "unlinked",
        "WORK(hot) int main(int n, char **v) { unlink(v[0]); spin_for_ms(hot, 100); }",
        &[],
    );
    let report = record_report(&sandbox, ["./unlinked"]);
    assert_hot(&report, "hot", 0.8);
    assert!(find_rows(&report, "function", "hot")[0]["dso"].as_str().unwrap().ends_with("/unlinked"));
}

#[test]
fn builds_at_same_path_are_distinct_libraries() {
    for (flags, replace) in
        [(&[][..], "mv"), (&[], "cp"), (&["-Wl,--build-id=none"], "mv"), (&["-Wl,--build-id=none"], "cp")]
    {
        let sandbox = Sandbox::new();
        build_busy_loop(&sandbox, "program", "first", flags);
        build_busy_loop(&sandbox, "next", "second", flags);
        let report = record_report(
            &sandbox,
            ["sh", "-c", &format!("./program; {replace} next program; ./program; : > program")],
        );
        assert_hot(&report, "first", 0.3);
        assert_hot(&report, "second", 0.3);
        assert_ne!(
            find_rows(&report, "function", "first")[0]["dso"],
            find_rows(&report, "function", "second")[0]["dso"]
        );
    }
}

#[test]
fn memfd_executable_is_symbolized() {
    let sandbox = Sandbox::new();
    build_busy_loop(&sandbox, "payload", "hot", &[]);
    let loader = r#"int main(int n, char **v) {
        static char bytes[1 << 22];
        int file = memfd_create("payload", MFD_CLOEXEC);
        if (write(file, bytes, read(open("payload", O_RDONLY), bytes, sizeof bytes)) > 0 && !unlink("payload"))
            fexecve(file, v, environ);
        return 1;
    }"#;
    build_program(&sandbox, "loader", loader, &[]);
    assert_hot(&record_report(&sandbox, ["./loader"]), "hot", 0.8);
}

#[test]
fn replaced_library_is_read_from_memory() {
    let sandbox = Sandbox::new();
    build_library(&sandbox, "plugin.so", "hot");
    build_library(&sandbox, "replacement.so", "replacement");
    let host = r#"int main(void) {
        char path[64];
        int file = open("plugin.so", O_RDONLY);
        rename("replacement.so", "plugin.so");
        sprintf(path, "/proc/self/fd/%d", file);
        void *library = dlopen(path, RTLD_NOW);
        close(file);
        spin_for_ms(dlsym(library, "hot"), 200);
    }"#;
    build_program(&sandbox, "host", host, &[]);
    assert_hot(&record_report(&sandbox, ["./host"]), "hot", 0.8);
}

#[test]
fn path_resolves_in_target_mount_namespace() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    build_busy_loop(&sandbox, "bin/program", "outside", &[]);
    build_busy_loop(&sandbox, "image", "inside", &[]);
    let container_script = "unshare -rm sh -ec 'mount -t tmpfs none bin; cp image bin/program; exec bin/program'";
    run_script(&sandbox, container_script);
    assert_hot(&record_report(&sandbox, ["sh", "-c", container_script]), "inside", 0.7);
}

#[test]
fn missing_or_corrupt_section_headers_are_tolerated() {
    const SECTION_TABLE_OFFSET: usize = 0x28;
    for offset in [0, u64::MAX / 2] {
        let sandbox = Sandbox::new();
        build_busy_loop(&sandbox, "program", "hot", &["-rdynamic"]);
        let mut program = std::fs::read(sandbox.path("program")).unwrap();
        program[SECTION_TABLE_OFFSET..][..8].copy_from_slice(&offset.to_le_bytes());
        sandbox.write_file("program", program);
        assert_hot(&record_report(&sandbox, ["./program"]), "hot", 0.8);
    }
}

#[test]
fn vdso_is_disassembled() {
    let sandbox = Sandbox::new();
    let source = "unsigned long read_clock(unsigned long n) { while (n--) { struct timespec t; clock_gettime(CLOCK_MONOTONIC_COARSE, &t); } return 0; }
        int main(void) { spin_for_ms(read_clock, 100); }";
    build_program(&sandbox, "clock", source, &[]);
    assert!(!find_rows(&record_report(&sandbox, ["./clock"]), "dso", "[vdso]").is_empty());
}

#[test]
fn apk_library_is_symbolized() {
    let sandbox = Sandbox::new();
    build_program(&sandbox, "libgame.so", "WORK(hot)", &["-shared", "-fPIC", "-Wl,-e,hot"]);
    let mut apk = zip::ZipWriter::new(std::fs::File::create(sandbox.path("base.apk")).unwrap());
    for (name, content) in
        [("classes.dex", vec![1; 100]), ("lib/libgame.so", std::fs::read(sandbox.path("libgame.so")).unwrap())]
    {
        apk.start_file(name, zip::write::SimpleFileOptions::default().with_alignment(1 << 14)).unwrap();
        apk.write_all(&content).unwrap();
    }
    apk.finish().unwrap();
    let app = r#"#include <elf.h>
    int main(void) {
        char *image = mmap(0, 1 << 18, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("base.apk", O_RDONLY), 2 << 14);
        Elf64_Ehdr *header = (void *)image;
        Elf64_Phdr *segment = (void *)(image + header->e_phoff);
        while (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) segment++;
        spin_for_ms((work_function)(image + header->e_entry - segment->p_vaddr + segment->p_offset), 100);
    }"#;
    build_program(&sandbox, "app", app, &[]);
    let report = record_report(&sandbox, ["./app"]);
    assert_hot(&report, "hot", 0.8);
    assert!(!find_rows(&report, "dso", "base.apk!/lib/libgame.so").is_empty());
}

#[test]
fn library_count_can_exceed_descriptor_limit() {
    let sandbox = Sandbox::new();
    build_library(&sandbox, "template.so", "hot");
    (0..150)
        .for_each(|index| _ = std::fs::copy(sandbox.path("template.so"), sandbox.path(format!("{index}.so"))).unwrap());
    let host = r#"int main(void) {
        char path[32];
        for (int i = 0; i < 150; i++) sprintf(path, "./%d.so", i), spin_for_ms(dlsym(dlopen(path, RTLD_NOW), "hot"), 2);
    }"#;
    build_program(&sandbox, "host", host, &[]);
    let cpu_count = std::thread::available_parallelism().unwrap().get();
    let script = format!("ulimit -n {}; exec \"$0\" record out -- ./host", 48 + 8 * cpu_count);
    expect_success(sandbox.build_command("sh").args(["-c", &script, crate::support::COREWAIT]));
    assert_hot(&sandbox.show_json("out", &[]), "hot", 0.7);
}
