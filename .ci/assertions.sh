# shellcheck shell=bash
# Assertions for the scripts that test corewait on other systems. The script defines run_corewait.

# assert_report FILTER [FLAG...]: asserts a jq condition on the report of the recording `out`.
assert_report() {
  run_corewait show out --json "${@:2}" > report.json
  jq -e "def share(name): [.functions[] | select(.name | contains(name)).share] | add // 0; $1" report.json > /dev/null ||
    { run_corewait show out; echo "false: $1"; false; }
}

# assert_exit_status STATUS COMMAND...: asserts COMMAND's exit status. Its stderr goes to the file `stderr.txt`.
assert_exit_status() {
  local status=0
  "${@:2}" 2> stderr.txt || status=$?
  [ $status = "$1" ] || { cat stderr.txt; echo "exit status $status, expected $1"; false; } >&2
}
