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

/// This process's control group and those above it, each of which may set a limit. Slurm and
/// systemd set theirs below the root.
std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> groups = {"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    for (const auto& name : std::filesystem::path(line.starts_with("0::/") ? line.substr(4) : "")) {
      groups.push_back(groups.back() / name);
    }
  }
  return groups;
}

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  int64_t cores = ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const std::filesystem::path& group : control_groups()) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period && period > 0) {
      cores = std::min(cores, ceil_div(quota, period));
    }
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t available_memory() {
  const auto kibibytes = parse_integer(split(field_of("/proc/meminfo", "MemAvailable"), ' ')[0]);
  int64_t bytes = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  for (const std::filesystem::path& group : control_groups()) {
    if (int64_t limit = 0; std::ifstream(group / "memory.max") >> limit) {
      bytes = std::min(bytes, limit);
    }
  }
  return bytes;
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
