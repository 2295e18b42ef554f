#!/usr/bin/env bash
# ./check-live.sh [DEV [freeze|counters]]: records each probe and its twin on a device, and checks the blame against its known
# stall. On `local` it also scores probes/cases, unless SKIP_CASES is set. `freeze` then stores the probes' recordings in
# fixtures/live/DEV, where ./check.sh replays them. COREWAIT names the binary to check; without it, this builds one.
# `counters` instead requires the CPU's counters, also checks their stall events, and writes counters-DEV.txt in the
# current directory, to send in. It needs jq and an idle machine.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
device=${1:-local}
[[ $# -le 1 || ($# = 2 && $2 =~ ^(freeze|counters)$) ]] || { echo "usage: $0 [DEV [freeze|counters]]" >&2; exit 2; }
mode=${2-}
device_file_name=${device//[^[:alnum:]._-]/-}
report_path=$PWD/counters-$device_file_name.txt
if [ -z "${COREWAIT-}" ]; then
  cargo build --release --locked --manifest-path "$root/Cargo.toml"
  COREWAIT=${CARGO_TARGET_DIR:-$root/target}/release/corewait
fi
corewait=$(realpath "$(command -v "$COREWAIT")")
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"
mkdir live

# Each probe, its kind, and its stalling instruction on x86-64 or AArch64. Fetch stalls all over `frontend`.
probes='chase miss ^(mov.rax,.*\[|ldr)
stream bandwidth ^(add.rax,.*\[|ldr)
conflict conflict ^(mov.rax,.*\[|ldr)
pages tlb ^(mov.rax,.*\[|ldr)
split split ^(mov.qword|str)
forward forward ^(add.rax,.*\[|ldr)
sharing sharing ^(lock|ldaxr|stlxr)
falseshare false_sharing ^(lock|ldaxr|stlxr)
atomic atomic ^(lock|ldaxr|stlxr)
branchy direction ^(jns|tbz)
dispatch target ^(jmp|br)\b
recurse return ^ret
fmachain chain ^(v?fmadd|mulsd|addsd)
divide divide ^u?div
denormal denormal ^(mulsd|fmul)
timestamp serialize ^(lfence|rdtsc|isb|mrs)
frontend fetch ^(xor|jmp|eor|b)\b
fault fault ^(mov.qword|str)
syscall syscall ^(syscall|svc)
busy throughput ^(add|dec|jne|subs|b\.ne)'
# Each benchmark of docs/accuracy.md, with the limits of its scores.
score_limits='blame-plain causes>=93 twins>=93 blame>=85
blame-kinds-tuning named>=90 false_busy<=0 unknown<=10 savings>=70 high>=95
blame-kinds-held-out named>=80 false_busy<=0 unknown<=10 savings>=50 high>=95'
twin_limit=30
# A core lacks a stall if the twin saves less than this percentage.
min_saving=20
failure_count=0

# report_check TEXT CONDITION...: prints one line, and counts a failure.
report_check() {
  if "${@:2}"; then echo "ok   $1"; else echo "FAIL $1"; failure_count=$((failure_count + 1)); fi
}

# record_probe NAME ARG...: the probe's stdout goes to NAME.txt.
record_probe() {
  "$corewait" record "$device" "live/$1" --sampler "$sampler" -- "$program" "${@:2}" < /dev/null > "$1.txt" 2> log || { cat log >&2; exit 2; }
}

# query_report NAME FILTER: applies the jq FILTER to the report of the probe's kernel.
query_report() {
  "$corewait" show "live/$1" --fn probe_ --top 1 --json | jq -r "$2"
}

# get_kind_percent NAME KIND
get_kind_percent() { query_report "$1" "(.kinds.$2 // 0) * 100 | round"; }

# get_twin_saving NAME: prints the percentage of the time per step that the twin saves.
get_twin_saving() {
  awk '$3 == "ns" { time[count++] = $2 } END { print int(100 - 100 * time[1] / time[0]) }' "$1.txt" "$1-twin.txt"
}

is_attribution_correct() { [[ $top_kind = "$kind" && $row_kind = "$kind" && $text =~ $instruction ]]; }

# is_score_within SUMMARY LIMIT: LIMIT is NAME>=N or NAME<=N, for a score that SUMMARY has as "NAME N".
is_score_within() {
  local name=${2%%[<>]*}
  [[ $1 =~ ${name//_/ }\ ([0-9]+) ]] && awk "BEGIN { exit !(${BASH_REMATCH[1]}${2#"$name"}) }"
}

# get_event_rate NAME ROLE: prints the count of the role's event per million cycles, over all functions.
get_event_rate() {
  "$corewait" show "live/$1" --top 100000 --json | jq "([.rows[].$2] | add) * 1e6 / .total | round"
}

# check_stall_event NAME ROLE: the role's event must be more than twice as frequent in the probe as in its twin.
check_stall_event() {
  local probe_rate twin_rate
  probe_rate=$(get_event_rate "$1" "$2") twin_rate=$(get_event_rate "$1-twin" "$2")
  report_check "$1: $2 event $probe_rate per million cycles, twin $twin_rate" [ "$probe_rate" -gt $((2 * twin_rate)) ]
}

# report_counts NAME: prints the recording's whole-run counts and caveats.
report_counts() {
  echo "     $1: $(tr '\t\n' '= ' < "live/$1/stat.tsv")"
  "$corewait" show "live/$1" --json | jq -r '.caveats[] | "     caveat: " + .message'
}

sampler=auto
if [ "$mode" = counters ]; then
  sampler=counters
  declare -A stall_roles=([chase]=mem [branchy]=br [frontend]=fe)
  echo "writing $report_path"
  exec > >(tee "$report_path") 2>&1
  "$corewait" --version
  "$corewait" doctor "$device" --json | jq -c .
fi

program=$("$corewait" build "$device")
while read -r name kind instruction; do
  record_probe "$name" "$name"
  record_probe "$name-twin" "$name" --twin
  if [ "$mode" = counters ]; then
    report_counts "$name"
    [ -z "${stall_roles[$name]-}" ] || check_stall_event "$name" "${stall_roles[$name]}"
  fi
  saving=$(get_twin_saving "$name")
  if [ "$saving" -lt $min_saving ]; then
    percent=$(get_kind_percent "$name" "$kind")
    report_check "$name: the twin saves $saving%, so this core has no such stall; $kind $percent%" \
      [ "$percent" -lt $twin_limit ]
    rm -r "live/$name" "live/$name-twin"
    continue
  fi
  read -r top_kind percent row_kind text < <(query_report "$name" \
    '[(.kinds | to_entries | max_by(.value) | .key, (.value * 100 | round)), .rows[0].kind, .rows[0].text] | join(" ")')
  report_check "$name: the twin saves $saving%; $top_kind $percent%; top row $row_kind: $text" is_attribution_correct

  percent=$(get_kind_percent "$name-twin" "$kind")
  # `throughput` is no stall, so its twin has it too.
  if [ "$kind" = throughput ]; then limit=(-gt 50); else limit=(-lt "$twin_limit"); fi
  report_check "$name twin: $kind $percent%" [ "$percent" "${limit[@]}" ]
done <<< "$probes"

# The rate that the recording gives the stream probe, against the one that bw measures with no recorder.
bw=$("$corewait" bw "$device" | sed -E 's/.* 1t=([0-9.]+) 2t=.*/\1/')
bytes=$(sed -E 's/.* ([0-9]+) bytes.*/\1/' stream.txt)
sol=$("$corewait" show live/stream --fn probe_stream --bytes "$bytes" --bw "$bw" | awk '$1 == "sol:" { print $2 }')
report_check "stream reads $sol GB/s, and bw $bw GB/s" awk -v a="$sol" -v b="$bw" 'BEGIN { exit !(a > 0.7 * b && a < 1.3 * b) }'

if [[ $device = local && $mode != counters && -z ${SKIP_CASES-} ]]; then
  while read -r benchmark limits; do
    # The benchmark only runs $corewait, so it needs no optimised build.
    COREWAIT=$corewait cargo bench --quiet --locked --profile dev --bench speed --manifest-path "$root/Cargo.toml" \
      -- "$benchmark" < /dev/null | tee scores.txt
    for limit in $limits; do
      report_check "$benchmark: $limit" is_score_within "$(tail -n 1 scores.txt)" "$limit"
    done
  done <<< "$score_limits"
fi

[ $failure_count = 0 ] || { echo "$failure_count checks failed on $device"; exit 1; }
if [ "$mode" = freeze ]; then
  fixture_directory=$root/fixtures/live/$device_file_name
  rm -rf "$fixture_directory"
  mkdir -p "$root/fixtures/live"
  # The listing of `frontend` is megabytes long, and the temporary directory's path is irrelevant.
  rm -rf live/frontend* live/*/contents.tsv
  sed -i "s|$work_directory/||" live/*/*
  mv live "$fixture_directory"
  echo "stored in $fixture_directory"
fi
