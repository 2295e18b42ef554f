# shellcheck shell=sh disable=SC2154
# One run on the device. job.rs prepends $dir, $affinity_masks, $attempts, $is_app, and the functions `count_events`,
# `run_recorder` and `exec_program`. This script runs again with the argument `launch`, to start the program.
#
# File descriptors 3, 4 and 6 are the program's stdout, stderr and stdin. The launcher blocks on 5 until counting
# starts. Android does not allow named pipes, so the other synchronization uses files.

launch_program() {
  echo $$ > "$dir/launcher"
  read -r sleep_pid <&5
  (
    read -r pid _ < /proc/self/stat
    echo "$pid" > "$dir/program"
    exec_program
  ) >&3 2>&4 3>&- 4>&- 5<&-
  status=$?
  echo $status > "$dir/status"
  [ -z "$sleep_pid" ] || kill "$sleep_pid"
  exit $status
}

# Pins the launcher and counts its events from another process, so that this work is not sampled. The stat command runs
# `sleep`: its start signals that the counters are ready, and its exit stops them.
pin_and_count() {
  until [ -s "$dir/launcher" ]; do
    [ -d "$dir" ] && [ ! -e "$dir/recorded" ] || return
    sleep 0.02
  done
  read -r launcher < "$dir/launcher"
  for mask in $affinity_masks; do
    taskset -p "$mask" "$launcher" > /dev/null && echo "$mask" > "$dir/pinned" && break
  done
  # shellcheck disable=SC2016 # expanded by the inner shell
  LC_ALL=C count_events sh -c 'echo $$ > "$1"; echo $$ >&5; exec sleep 2147483' sh "$dir/sleep_pid" > "$dir/stat" 2>&1
}

record_once() {
  for attempt in $attempts; do
    echo "$attempt" > "$dir/attempt"
    run_recorder "$attempt" sh "$0" launch > "$dir/log" 2>&1
    if [ -e "$dir/launcher" ] || [ -e "$dir/stopping" ]; then break; fi
  done
  : > "$dir/recorded"
  stop_program
}

# The recorder can exit before the program, as it does when the sampled process exits.
stop_program() {
  [ -e "$dir/status" ] || for file in program sleep_pid; do
    read -r pid < "$dir/$file" && kill "$pid"
  done
}

is_running() { grep -qs '^State:.[^ZX]' "/proc/$1/status"; }

# simpleperf ignores --app if it is given a command, so it runs beside the program. It writes to file descriptor 7 once
# it samples. The program also starts if simpleperf waits for the app, since it may be what starts the app.
record_app() {
  for attempt in $attempts; do
    echo "$attempt" > "$dir/attempt"
    run_recorder "$attempt" > "$dir/log" 2>&1 7> "$dir/sampling" 3>&- 4>&- &
    recorder_pid=$!
    while is_running $recorder_pid; do
      if [ -s "$dir/sampling" ] || grep -qs 'Waiting for process' "$dir/log"; then
        run_beside_recorder
        return
      fi
      sleep 0.05
    done
    [ ! -e "$dir/stopping" ] || return
  done
}

run_beside_recorder() {
  count_events > "$dir/stat" 2>&1 3>&- 4>&- &
  stat_pid=$!
  {
    while [ -d "$dir" ] && { [ ! -s "$dir/program" ] || is_running $recorder_pid; }; do sleep 0.1; done
    stop_program
  } 3>&- 4>&- &
  sh "$0" launch 5< /dev/null
  # simpleperf does not stop on SIGTERM while it waits for the app.
  if [ -s "$dir/sampling" ]; then kill $recorder_pid $stat_pid; else kill -KILL $recorder_pid $stat_pid; fi
  wait $recorder_pid
  remaining_tenths=100
  while is_running $stat_pid; do
    [ $((remaining_tenths -= 1)) -gt 0 ] || kill -KILL $stat_pid
    sleep 0.1
  done
}

[ "$1" != launch ] || launch_program
echo $$ > "$dir/runner"
if $is_app; then
  record_app 3>&1 4>&2 > /dev/null 2>&1
else
  { pin_and_count 5>&1 < /dev/null 3>&- 4>&- | record_once 5<&0 <&6 6<&-; } 3>&1 4>&2 6<&0 2> /dev/null
fi
: > "$dir/ended"
