#!/usr/bin/env bash
# Writes the pages that the browser tests open into the working directory. Usage: write_pages.sh PATH/TO/corewait
set -euo pipefail
corewait=$1
script_directory=$(dirname "$0")
fixtures=$script_directory/../../fixtures

cp "$fixtures/job.c" "$script_directory/workload.c" .
for name in phases names counters; do
  "$corewait" show "$fixtures/recordings/$name" --html "$name.html"
done
"$corewait" diff "$fixtures"/recordings/{phases,phases-tuned} --html phases-diff.html > /dev/null
"$corewait" diff "$fixtures"/recordings/{names,names} --html names-diff.html > /dev/null

cc -O2 -g -pthread workload.c -o workload
"$corewait" record a -- ./workload || test -f a/meta.txt
"$corewait" record b -- ./workload slow || test -f b/meta.txt
"$corewait" show a --html workload.html
"$corewait" diff a b --html workload-diff.html > /dev/null

# A real compile, for thousands of functions and deep stacks.
for n in $(seq 12); do
  echo "pub fn f$n(v: &[[u16; $n]]) -> String {
    let m: std::collections::BTreeMap<_, _> = v.iter().copied().zip(0..).collect(); format!(\"{m:?}\") }"
done > compile.rs
CW_DIV=5 "$corewait" record compile -- rustc -O --edition 2021 --crate-type lib compile.rs
"$corewait" show compile --html compile.html

# A synthetic recording with more functions than fit on a page.
mkdir -p oversized
printf "command\tsynthetic: oversized\n" > oversized/meta.txt
node "$script_directory/write_oversized_recording.js" oversized
"$corewait" show oversized --html oversized.html
