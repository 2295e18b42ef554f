# shellcheck shell=sh
# The first script sent to a device's shell. It must run in dash, busybox ash and Android's mksh.

# create_temp_directory PARENT...: creates $dir, a private directory in the first PARENT that allows execution.
create_temp_directory() {
  for parent; do
    dir=$(cd "$parent" && mktemp -d "$(pwd -P)/corewait.XXXXXX") || continue
    echo '#!/bin/false' > "$dir/test" && chmod 700 "$dir/test" && [ -x "$dir/test" ] && return
    rm -rf "$dir"
  done 2> /dev/null
  dir=
  return 1
}

# list_process_tree PID: prints PID and all its descendants.
list_process_tree() {
  echo "$1"
  grep -ls "^PPid:.$1\$" /proc/[0-9]*/status | while IFS=/ read -r _ _ child _; do list_process_tree "$child"; done
}

# wait_for_file FILE TENTHS: succeeds if FILE appears within TENTHS tenths of a second.
wait_for_file() {
  remaining_tenths=$2
  until [ -e "$1" ]; do
    [ $((remaining_tenths -= 1)) -ge 0 ] || return 1
    sleep 0.1
  done
}

# stop_process_tree PID_FILE END_FILE SIGNAL...: sends each SIGNAL in turn to a process tree, until END_FILE appears.
stop_process_tree() {
  [ ! -e "$2" ] && read -r root_pid < "$1" || return 0
  end_file=$2 pids=
  shift 2
  for signal in "$@" KILL; do
    [ -d "/proc/$root_pid" ] || break
    pids="$pids $(list_process_tree "$root_pid")"
    # shellcheck disable=SC2086 # a list
    kill "-$signal" $pids
    wait_for_file "$end_file" 15 && break
  done
  # A shell's background jobs ignore SIGINT.
  # shellcheck disable=SC2086
  kill $pids
  return 0
} 2> /dev/null

# Leaves no process or file behind, even if the connection drops or corewait is killed.
clean_up() {
  [ -n "$dir" ] || return
  # The run's connection, and so its shell, may have closed first.
  [ -e "$dir/ended" ] || stop_process_tree "$dir/program" "$dir/status" TERM
  stop_process_tree "$dir/runner" "$dir/ended" TERM
  rm -rf "$dir"
}

trap clean_up EXIT
trap exit HUP TERM PIPE
