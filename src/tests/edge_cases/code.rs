//! Addresses, instructions and source lines.

use corewait::recording::Recording;

use super::*;

fn load_recording(sandbox: &Sandbox) -> Recording {
    Recording::load(&sandbox.path("out"), Default::default()).unwrap()
}

#[test]
fn addresses_match_objdump_for_each_linker() {
    for flags in ["-pie", "-no-pie", "-static", "-fuse-ld=lld -pie", "-fuse-ld=lld -no-pie", "-fuse-ld=gold"] {
        let sandbox = Sandbox::new();
        sandbox.write_file("program.c", format!("{PRELUDE} WORK(hot) int main(void) {{ spin_for_ms(hot, 60); }}"));
        run_script(
            &sandbox,
            &format!("cc -O2 program.c -o program {flags}; objdump --disassemble=hot program > listing"),
        );
        let (report, listing) = (record_report(&sandbox, ["./program"]), sandbox.read_file("listing"));
        assert_hot(&report, "hot", 0.7);
        for row in find_rows(&report, "function", "hot") {
            assert!(listing.contains(&format!(" {}:\t", row["addr"].as_str().unwrap())), "{flags}: {row}");
        }
    }
}

#[test]
fn inlined_frames_have_source_lines() {
    let sandbox = Sandbox::new();
    let source = r#"
#line 100
static inline __attribute__((always_inline)) unsigned long inner(unsigned long x) { for (int i = 0; i < 99999; i++) x = x * x + 1; return x; }
__attribute__((noinline)) unsigned long outer(unsigned long x) { return inner(x) + 1; }
int main(void) { spin_for_ms(outer, 100); }"#;
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        build_program(&sandbox, "program", source, &[version]);
        let report = record_report(&sandbox, ["./program"]);
        let address = u64::from_str_radix(report["rows"][0]["addr"].as_str().unwrap(), 16).unwrap();
        let recording = load_recording(&sandbox);
        let library = recording.libraries.iter().find(|library| library.name.ends_with("/program")).unwrap();
        let code = &library.functions[library.find_function_index(address).unwrap()].instructions;
        let frames: Vec<_> =
            library.iter_frames(code.iter().find(|instruction| instruction.address == address).unwrap()).collect();
        assert_eq!(
            frames.iter().map(|frame| (&*frame.function, frame.line)).collect::<Vec<_>>(),
            [("inner", 100), ("outer", 101)]
        );
        assert_eq!(*frames[0].file, *sandbox.path("program.c").to_string_lossy());
    }
}

#[test]
fn decoding_resynchronizes_after_invalid_bytes() {
    let sandbox = Sandbox::new();
    let (assembly, expected_directive, expected_mnemonic) = match cfg!(target_arch = "x86_64") {
        true => ("jmp 1f; .byte 0x06, 0x48, 0xb8; 1:", ".byte 0x06, 0x48, 0xb8", "imul"),
        false => ("b 1f; .inst 0xffffffff; 1:", ".inst 0xffffffff", "mul"),
    };
    let source = format!(
        r#"__attribute__((noinline)) unsigned long hot(unsigned long x) {{
            __asm__ volatile("{assembly}");
            for (int i = 0; i < 99999; i++) x = x * x ^ 1;
            return x;
        }}
        int main(void) {{ spin_for_ms(hot, 100); }}"#
    );
    build_program(&sandbox, "program", &source, &[]);
    assert_hot(&record_report(&sandbox, ["./program"]), "hot", 0.8);
    let recording = load_recording(&sandbox);
    let hot = recording
        .libraries
        .iter()
        .flat_map(|library| &library.functions)
        .find(|function| function.name == "hot")
        .unwrap();
    let texts: Vec<&str> = hot.instructions.iter().map(|instruction| &*instruction.text).collect();
    assert!(
        texts.contains(&expected_directive) && texts.iter().any(|text| text.starts_with(expected_mnemonic)),
        "{texts:?}"
    );
}

#[test]
fn large_function_stores_only_sampled_ranges() {
    let sandbox = Sandbox::new();
    let jump = if cfg!(target_arch = "x86_64") { "jmp" } else { "b" };
    let source = format!(
        r#"__attribute__((noinline)) unsigned long huge(unsigned long x) {{
            __asm__ volatile("{jump} 1f; .fill 1200000, 1, 0x91; 1:");
            for (int i = 0; i < 99999; i++) x = x * x ^ 1;
            return x;
        }}
        int main(void) {{ spin_for_ms(huge, 100); }}"#
    );
    build_program(&sandbox, "program", &source, &[]);
    assert_hot(&record_report(&sandbox, ["./program"]), "huge", 0.8);
    assert!(read_recording_text(&sandbox).len() < 500_000);
}

#[test]
fn data_values_and_addresses_are_not_stored() {
    let sandbox = Sandbox::new();
    let source = r#"unsigned long *table, secret;
        __attribute__((noinline)) unsigned long hot(unsigned long n) {
            unsigned long sum = 0;
            while (n--) sum += ((volatile unsigned long *)table)[n & 7] ^ secret;
            return sum;
        }
        int main(void) {
            table = malloc(64), secret = strtoul("5ec2e7c0ffee", 0, 16);
            for (int i = 0; i < 8; i++) table[i] = secret;
            FILE *file = fopen("secrets", "w");
            fprintf(file, "%lx %lu %lx %lu", secret, secret, (long)table >> 12, (long)table / 10000);
            spin_for_ms(hot, 200);
        }"#;
    build_program(&sandbox, "program", source, &["-pie", "-fPIE"]);
    assert_hot(&record_report(&sandbox, ["./program"]), "hot", 0.8);
    let stored = read_recording_text(&sandbox);
    assert_eq!(
        sandbox.read_file("secrets").split(' ').filter(|secret| stored.contains(secret)).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn i386_program_has_symbols_and_caveat() {
    let sandbox = Sandbox::new();
    let source =
        r#"void hot(void) { for (volatile int i = 0; i < 200000000; i++); __asm__("int $0x80" :: "a"(1), "b"(0)); }"#;
    sandbox.write_file("program.c", source);
    run_script(&sandbox, "cc -m32 -O1 -nostdlib -static -e hot program.c -o program; ./program");
    let report = record_report(&sandbox, ["./program"]);
    assert!(sum_function_shares(&report, "hot") > 0.9, "{report}");
    assert!(report["caveats"].to_string().contains("build it for 64 bits"), "{report}");
}
