//! Tests of the record parser that ring buffers and files share.

use corewait::collect::{Collector, FileLocation};
use corewait::isa::Isa;
use corewait::perf_data::RecordLayout;
use corewait::recording::EventRole;
use corewait::stream::{Mapping, Record, Sample, UserRegisters};
use object::{Object, ObjectSymbol};
use proptest::prelude::*;

use super::synthetic::encode_words;
use crate::support::{Sandbox, create_proptest_config};

const SAMPLE: u32 = 9;
const USER: u16 = 2;

fn parse_sample(layout: RecordLayout, body: &[u64]) -> Sample {
    match layout.parse_record(SAMPLE, USER, &encode_words(body)).unwrap() {
        Some((_, Record::Sample(sample))) => sample,
        other => panic!("{other:?}"),
    }
}

#[test]
fn registers_are_parsed_after_variable_length_fields() {
    // IP, READ, CALLCHAIN, RAW, BRANCH_STACK and REGS_USER; a group with ids and both times; bx, sp, ip and r9.
    let layout = RecordLayout {
        sample_type: 0x1c31,
        read_format: 0b1111,
        branch_sample_type: 1 << 17,
        sample_regs_user: 1 << 1 | 1 << 7 | 1 << 8 | 1 << 17,
        period: 25,
        isa: Some(Isa::X86_64),
        ..RecordLayout::default()
    };
    let start = [&[0x400][..], &[2, 0, 0, 10, 1, 20, 2], &[2, 0x400, 0x500], &[4], &[1, 0, 0x10, 0x20, 0]].concat();
    let parsed = parse_sample(layout, &[&start[..], &[2, 11, 22, 0x400, 99]].concat());
    let mut expected = [0; 32];
    (expected[3], expected[4], expected[9]) = (11, 22, 99);
    assert_eq!(
        (parsed.ip, parsed.period, parsed.registers),
        (0x400, 25, Some(Box::new(UserRegisters { general: expected, ip: 0x400, flags: None })))
    );
    assert_eq!(parse_sample(layout, &[&start[..], &[0]].concat()).registers, None, "a kernel thread has none");
}

#[test]
fn mappings_and_thread_names_are_parsed() {
    let layout = RecordLayout { sample_type: 0b110, sample_id_all: true, ..RecordLayout::default() };
    let parse = |kind, misc, body: &[u64]| {
        layout.parse_record(kind, misc, &encode_words(&[body, &[7, 1234]].concat())).unwrap()
    };
    let mapping = |protection| parse(10, USER, &[7, 0x1000, 0x2000, 0, 0, 55, 0, protection, u64::from(b'x')]);
    let Some((1234, Record::Map(code))) = mapping(5) else { panic!("no mapping") };
    assert_eq!((code.pid, code.inode, &code.path[..]), (7, Some(55), &b"x"[..]));
    assert_eq!(mapping(3), None);
    let comm = |misc| parse(3, misc, &[7 | 8 << 32, u64::from(b'x')]).unwrap().1;
    assert_eq!(comm(0), Record::ThreadName { pid: 7, tid: 8, name: b"x".into() });
    assert_eq!(comm(1 << 13), Record::Exec { pid: 7, name: b"x".into(), time: 1234 });
}

#[test]
fn registers_of_precise_samples_give_no_working_set() {
    const EXACT_IP: u16 = 1 << 14;
    let sandbox = Sandbox::new();
    let path = sandbox.compile_c("list.so", "void *follow(void **node) { return *node; }", &["-shared", "-fPIC"]);
    let image = std::fs::read(path).unwrap();
    let ip = object::File::parse(&*image).unwrap().symbol_by_name("follow").unwrap().address();
    let compute_footprint = |misc: u16| {
        let mut collector = Collector::new(FileLocation::Stored { symfs: Some(sandbox.path("")) });
        collector.add_mapping(Mapping { len: 1 << 20, path: "/list.so".into(), ..Mapping::default() });
        for index in 0..500u64 {
            // IP and REGS_USER, of which the first 8 include the first argument on both instruction sets.
            let layout = RecordLayout {
                sample_type: 0x1001,
                sample_regs_user: 0xff,
                period: 1,
                isa: Isa::HOST,
                ..RecordLayout::default()
            };
            let node_address = (1 << 32) + 64 * (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44);
            let body = encode_words(&[&[ip, 2][..], &[node_address; 8]].concat());
            let (_, record) = layout.parse_record(SAMPLE, misc, &body).unwrap().unwrap();
            collector.add_record(record, |_| Some(EventRole::Main));
        }
        let phases = collector.finish(Default::default(), None).trace_statistics.into_values();
        phases.flat_map(|phase| phase.instructions.into_values()).map(|statistics| statistics.footprint).max()
    };
    assert!(compute_footprint(USER) > Some(1 << 20));
    assert_eq!(compute_footprint(USER | EXACT_IP), None);
}

proptest! {
    #![proptest_config(create_proptest_config(2000))]

    #[test]
    fn trailing_bytes_do_not_affect_sample(
        [sample_type, read_format, branch_sample_type, sample_regs_user]: [u64; 4],
        kind in 0..16u32,
        misc: u16,
        body in prop::collection::vec(prop_oneof![4 => 0..3u64, 1 => any::<u64>()], 0..80),
    ) {
        let isa = Some(Isa::Aarch64);
        let layout = RecordLayout { sample_type, read_format, branch_sample_type, sample_regs_user, isa, sample_id_all: true, period: 1 };
        let body = encode_words(&body);
        _ = layout.parse_record(kind, misc, &body);
        if let Ok(parsed) = layout.parse_record(SAMPLE, misc, &body) {
            prop_assert_eq!(layout.parse_record(SAMPLE, misc, &[&body[..], &[0xff; 16]].concat()).unwrap(), parsed);
        }
    }
}
