// What this machine is and has.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <string>

namespace lockstep {

struct GroupLimits {
  int64_t cores = std::numeric_limits<int64_t>::max();
  int64_t memory = std::numeric_limits<int64_t>::max();
};

/// The tightest of this process's control groups and of those above them, since Slurm and systemd
/// set theirs below the root. `root` holds proc and sys.
GroupLimits group_limits(const std::filesystem::path& root = "/");

/// The cores that this process may use, by its affinity and its control group's quota.
int available_cores();

/// The bytes that this process could still fill without being killed; the largest number if
/// unknown.
int64_t available_memory();

/// The bytes of this process that are in memory now.
int64_t resident_memory();

/// "AMD EPYC (family 25, model 1)": virtual machines give many processors one name.
std::string processor_name();

/// "Linux 6.1.0 x86_64".
std::string system_name();

/// "NAME=VALUE" for each of these variables that is set. They change a library's bits.
std::string variables_among(std::initializer_list<const char*> names);

}  // namespace lockstep
