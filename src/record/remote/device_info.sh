# shellcheck shell=sh
# Prints the device's tools and settings as KEY=VALUE lines, and its core speeds as PATH:VALUE lines.
echo "path=$PATH"
# Commands over ssh do not get a login shell's PATH.
for tool in perf simpleperf corewait taskset; do
  echo "$tool=$(PATH=$PATH:~/.cargo/bin:~/.local/bin command -v $tool)"
done
echo "sdk=$(getprop ro.build.version.sdk 2> /dev/null)"
echo "release=$(getprop ro.build.version.release 2> /dev/null)"
echo "paranoid=$(cat /proc/sys/kernel/perf_event_paranoid 2> /dev/null)"
echo "max_rate=$(cat /proc/sys/kernel/perf_event_max_sample_rate 2> /dev/null)"
grep -s . /dev/null /sys/devices/system/cpu/cpu*/cpu_capacity /sys/devices/system/cpu/cpu*/cpufreq/cpuinfo_max_freq
