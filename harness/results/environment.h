// The program and the machine of a run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

struct Environment {
  std::string lockstep;  ///< The version.
  std::string build;
  int64_t numerics = 0;
  std::string compiler;
  std::string system;
  std::string processor;
  int64_t cores = 0;
  std::vector<std::string> isas;

  static Environment here();
};

}  // namespace lockstep
