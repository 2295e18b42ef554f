#!/usr/bin/env bash
# Format, lints and tests. FREEZE=1 rewrites fixtures/golden instead of comparing with it.
set -euo pipefail
cd "$(dirname "$0")"
cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
# The heap shim is a crate of its own, which cargo does not know.
rustfmt --check --edition 2024 src/heap_shim/lib.rs
clippy-driver src/heap_shim/lib.rs --edition 2024 --crate-type cdylib -C panic=abort -D warnings \
  --emit metadata --out-dir target
cargo test --locked --lib
# Tests that sample a live program can fail when a shared host withholds the CPU. Up to three failed tests are therefore
# named and run once more, one at a time.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
if ! cargo test --locked --test cli -- --color never | tee "$log"; then
  mapfile -t failed_tests < <(sed -n '/^failures:$/,$ s/^    \([a-z0-9_]*::[a-z0-9_:]*\)$/\1/p' "$log")
  ((${#failed_tests[@]} <= 3))
  grep -q "^test result: FAILED\. [0-9]* passed; ${#failed_tests[@]} failed;" "$log"
  echo "running again: ${failed_tests[*]}" >&2
  cargo test --locked --test cli -- --exact --test-threads 1 "${failed_tests[@]}"
fi
