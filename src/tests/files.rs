//! Recordings on disk: native, from the Mojo corewait, hand-edited and corrupted.

mod corruption;
mod format1;
mod generator;
mod hand_edited;
mod mojo;
mod properties;
mod saving;
mod selection;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use corewait::recording::Recording;
use corewait::storage::LoadOptions;

use crate::support::Sandbox;

pub use corruption::generate_mutations;

const LISTING: &str = "\
0000000000001100 <scan>:
    1100:      \tmov\trax, qword ptr [rdi]
    1103:      \tadd\trdi, 0x8
    1107:      \tjne\t0x1100 <scan>
    1109:      \tret

0000000000001200 <idle>:
    1200:      \tret

0000000000001300 <sum up>:
    1300:      \timul\trax, rax
    1304:      \tret
";
const SAMPLES: &str = "cycles\tjob\t1103\t6000\ncycles\tjob\t1300\t2000\nmem\tjob\t1103\t70\n";
const STAT: &str = "cycles\t8000\ninstructions\t4000\np_cycles\t10\nnote\tsynthetic\n";

/// Writes a synthetic recording in the Mojo corewait's format.
fn write_mojo_recording(sandbox: &Sandbox, directory: &str) {
    for (file, text) in [("objdump.txt", LISTING), ("samples.tsv", SAMPLES), ("stat.tsv", STAT)] {
        sandbox.write_file(format!("{directory}/{file}"), text);
    }
}

fn load_recording(directory: &Path) -> anyhow::Result<Recording> {
    Recording::load(directory, LoadOptions { include_timeline: true, include_all_libraries: true })
}

/// The name and bytes of each file in `directory`.
fn read_files(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap_or_default()))
        .collect()
}

#[test]
fn listing_accepts_non_breaking_spaces() {
    let sandbox = Sandbox::new();
    let reports = [" ", "\u{a0}"].map(|space| {
        let code = "    1000:  \tmov\trdi, qword ptr [rdi]\n    1003:  \tjmp\t0x1000\n".replace(' ', space);
        sandbox.write_file("out/objdump.txt", format!("0000000000001000 <walk>:\n{code}"));
        sandbox.write_file("out/samples.tsv", "cycles\tjob\t1003\t900000000\nmem\tjob\t1003\t3000000\n");
        sandbox.run_ok(["show", "out"])
    });
    assert!(reports[0].contains("causes: mem 100%"), "{}", reports[0]);
    assert_eq!(reports[1], reports[0]);
}
