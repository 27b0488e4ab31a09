#include "engine/base/machine.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <vector>

#include <fmt/core.h>
#include <sched.h>
#include <sys/utsname.h>

#include "engine/base/portable.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

/// The value of the first line "`key` : value" of a file, or "".
std::string field_of(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find_first_not_of(" \t", key.size());
    if (line.starts_with(key) && colon != std::string::npos && line[colon] == ':') {
      return line.substr(std::min(line.size(), line.find_first_not_of(' ', colon + 1)));
    }
  }
  return "";
}

/// Version 2 has one file for the processor and version 1 has two. "max" and -1 mean no limit.
void apply_limits(const std::filesystem::path& group, GroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  if ((std::ifstream(group / "cpu.max") >> quota >> period ||
       (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
        std::ifstream(group / "cpu.cfs_period_us") >> period)) &&
      quota > 0 && period > 0) {
    limits.cores = std::min(limits.cores, ceil_div(quota, period));
  }
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(group / file) >> bytes) {
      limits.memory = std::min(limits.memory, bytes);
    }
  }
}

}  // namespace

GroupLimits group_limits(const std::filesystem::path& root) {
  GroupLimits limits;
  std::ifstream file(root / "proc/self/cgroup");
  // Each line is "number:controllers:path". Version 2 lists no controllers.
  for (std::string line; std::getline(file, line);) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    std::filesystem::path group = root / "sys/fs/cgroup" / line.substr(first, second - first);
    apply_limits(group, limits);
    for (const auto& name : std::filesystem::path(line.substr(second + 1)).relative_path()) {
      apply_limits(group /= name, limits);
    }
  }
  return limits;
}

int available_cores() {
  cpu_set_t allowed;
  const int cores =
      ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return static_cast<int>(min64(cores, group_limits().cores));
}

int64_t available_memory() {
  const auto kibibytes = parse_integer(split(field_of("/proc/meminfo", "MemAvailable"), ' ')[0]);
  const int64_t limit = group_limits().memory;
  return kibibytes ? std::min(*kibibytes * 1024, limit) : limit;
}

int64_t resident_memory() {
  const std::string field = field_of("/proc/self/status", "VmRSS");
  const size_t start = std::min(field.size(), field.find_first_not_of(" \t"));
  return 1024 * parse_integer(split(field.substr(start), ' ')[0]).value_or(0);
}

std::string processor_name() {
  const auto field = [](std::string_view key) { return field_of("/proc/cpuinfo", key); };
  const std::string name = field("model name");
  if (name.empty()) {
    return fmt::format("implementer {}, part {}", field("CPU implementer"), field("CPU part"));
  }
  return fmt::format("{} (family {}, model {})", name, field("cpu family"), field("model"));
}

std::string variables_among(std::initializer_list<const char*> names) {
  std::vector<std::string> set;
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      set.push_back(fmt::format("{}={}", name, value));
    }
  }
  return join(set, " ");
}

std::string system_name() {
  utsname system{};
  ::uname(&system);
  return fmt::format("{} {} {}", system.sysname, system.release, system.machine);
}

}  // namespace lockstep
