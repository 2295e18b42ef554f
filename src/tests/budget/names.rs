//! Which functions a rule covers.

use corewait::report::NamePattern;
use proptest::prelude::*;

use super::run_budget;
use crate::diff::synthetic::write_mojo_recording;
use crate::support::{Sandbox, create_proptest_config};

#[test]
fn pattern_matches_whole_names() {
    let cases: [(&str, &[&str], &[&str]); 12] = [
        (
            "parse",
            &[
                "parse",
                "logs::parse",
                "Table<a::b>::parse(int) const",
                "void parse<int>(int)",
                "parse[abi:cxx11]",
                "parse.isra.0.cold",
                "parse(int) [clone .cold]",
                "(anonymous namespace)::parse",
                "logs::parse::<u8>",
                "logs::parse::h0123456789abcdef",
                "<logs::Row as core::str::FromStr>::parse",
                "main.(*Row).parse",
            ],
            &[
                "parse_header",
                "reparse",
                "parse::next",
                "sort<logs::parse>",
                "run(parse)",
                "parse::{closure#0}",
                "parse@plt",
            ],
        ),
        ("Table::find", &["db::Table<int, long>::find(int)", "<db::Table<K>>::find"], &["HashTable::find", "find"]),
        ("Table<int,long>::find", &["Table<int, long>::find<char>"], &["Table<int, char>::find", "Table::find"]),
        ("Row::next", &["<a::Row as core::Iterator>::next"], &["<a::Column as core::Iterator>::next"]),
        ("Iterator::next", &["<a::Row as core::Iterator>::next"], &["<a::Row>::next"]),
        ("over(long)", &["over(long) const", "a::over"], &["over(double)"]),
        ("parse*", &["parse", "logs::parse_header"], &["reparse", "sort<parse>"]),
        ("*parse*", &["reparse", "sort<parse>"], &["pars"]),
        ("logs::*", &["logs::a::b", "app::logs::a"], &["blogs::a"]),
        ("operator*", &["Vec::operator*(double)"], &["Vec::operator+"]),
        ("Less::operator()", &["Less::operator()", "Less<int>::operator()(int) const"], &["Less::operator[]"]),
        (
            "Key::operator<",
            &["Key::operator<", "a::Key::operator<(b::Key<int>)"],
            &["Key::operator<<", "Key::operator<="],
        ),
    ];
    for (text, matching, others) in cases {
        let pattern = NamePattern::from_whole_name(text);
        matching.iter().for_each(|name| assert!(pattern.matches_name(name), "{text} must match {name}"));
        others.iter().for_each(|name| assert!(!pattern.matches_name(name), "{text} must not match {name}"));
    }
}

#[test]
fn similar_name_does_not_dilute_a_rule() {
    let sandbox = Sandbox::new();
    let write_recording = |directory, functions: &[(&str, u64)]| {
        let code: Vec<_> = functions.iter().map(|&(_, samples)| [("imul rax, rbx", 0), ("ret", samples)]).collect();
        let functions: Vec<_> = functions.iter().zip(&code).map(|(&(name, _), code)| (name, &code[..])).collect();
        write_mojo_recording(&sandbox, directory, &functions);
    };
    let run_rule = |rule| run_budget(&sandbox, rule, &["--baseline", "old"]);
    write_recording("old", &[("logs::parse", 1000), ("parse_header", 20_000)]);
    write_recording("out", &[("logs::parse", 2000), ("parse_header", 20_000)]);
    let (status, text) = run_rule("parse self +20%");
    assert!(status == 1 && text.contains("(covers logs::parse)"), "{text}");
    let (status, text) = run_rule("parse* self +20%");
    assert!(status == 0 && text.contains("(covers parse_header, logs::parse)"), "{text}");

    write_recording("out", &[("parse_header", 20_000)]);
    let (status, text) = run_rule("parse self +20%");
    assert!(status == 2 && text.contains("`parse_header self +20%`, or `*parse* self +20%`"), "{text}");
}

proptest! {
    #![proptest_config(create_proptest_config(1000))]

    #[test]
    fn every_name_matches_itself(name in r"(a|é|::| as | const|\.cold|operator|->|[ <>(){}\[\]*.]){1,12}") {
        prop_assert!(NamePattern::from_whole_name(&name).matches_name(&name));
        prop_assert!(corewait::report::strip_template_arguments(&name).len() <= name.len());
    }
}
