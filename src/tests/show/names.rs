//! The folding of long names, and the formatting of source positions.

use corewait::render::show::format::format_source_position;
use corewait::report::fold_name;
use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use crate::support::create_proptest_config;

pub const SORT_INSTANCE: &str = "std::__introsort_loop<__gnu_cxx::__normal_iterator<Item*, std::vector<Item, \
    std::allocator<Item> > >, long, __gnu_cxx::__ops::_Iter_comp_iter<rank_items(std::vector<Item, \
    std::allocator<Item> >&)::{lambda(Item const&, Item const&)#1}> >";

#[test]
fn folding_keeps_user_part() {
    let quicksort = "core::slice::sort::stable::quicksort::quicksort::<app::Item, <[app::Item]>::sort_by<app::main::{closure#0}>::{closure#0}>";
    for (name, max_width, expected) in [
        (SORT_INSTANCE, 60, "std::__introsort_loop<…Item, rank_items::{lambda#1}>"),
        (SORT_INSTANCE, 44, "…__introsort_loop<…rank_items::{lambda#1}>"),
        (SORT_INSTANCE, 38, "…__introsort…<…rank_items::{lambda#1}>"),
        ("__sort<__gnu_cxx::__ops::_Iter_comp_iter<rank(int)::<lambda(int, int)> > >", 30, "__sort<…rank::{lambda}>"),
        ("<[alloc::string::String]>::sort_by::<app::order::{closure#0}>", 40, "[…]::sort_by<app::order::{closure#0}>"),
        (quicksort, 40, "…quicksort<…app::main::{closure#0}>"),
        ("<app::table::Table<alloc::string::String> as core::ops::drop::Drop>::drop", 30, "app::table::Table<…>::drop"),
        ("<alloc::vec::Vec<u8> as app::codec::Encode>::encode", 30, "app::codec::Encode::encode"),
        ("(anonymous namespace)::Heap<std::pair<int, long> >::operator<<", 30, "{anon}::Heap<…>::operator<<"),
        ("db::storage::btree::Cursor::seek_first", 20, "…Cursor::seek_first"),
        ("std::vector<int>::push_back", 30, "std::vector<int>::push_back"),
    ] {
        assert_eq!(fold_name(name, max_width), expected);
    }
}

#[test]
fn rust_positions_name_their_crate() {
    for (file, expected) in [
        ("/rustc/0a1b/library/core/src/slice/mod.rs", "core/slice/mod.rs:7"),
        ("/root/.cargo/registry/src/index-1f/regex-automata-0.4.9-rc1/src/dfa/mod.rs", "regex-automata/dfa/mod.rs:7"),
        ("/home/ann/logs/src/main.rs", "logs/main.rs:7"),
        ("/home/ann/job.rs", "job.rs:7"),
        ("/home/ann/logs/src/main.c", "main.c:7"),
    ] {
        assert_eq!(format_source_position(file, 7), expected);
    }
}

proptest! {
    #![proptest_config(create_proptest_config(1024))]

    #[test]
    fn folding_never_widens_any_name(name in "(::|<|>|\\(|\\)|\\{|\\}|, | as |->|operator|std|é|数|a){0,40}", max_width in 0usize..60) {
        let folded = fold_name(&name, max_width);
        prop_assert!(folded.width() <= name.width() && (name.width() > max_width || folded == name));
    }
}
