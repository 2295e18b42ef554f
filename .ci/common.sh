# shellcheck shell=bash
# Definitions shared by the scripts in this directory.
export CW_RIG=${CW_RIG:-${XDG_CACHE_HOME:-$HOME/.cache}/corewait-rig}

# retry_command COMMAND...: for downloads, which fail intermittently.
retry_command() {
  "$@" || { sleep 5; "$@"; } || { sleep 20; "$@"; }
}
