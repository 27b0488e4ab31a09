// A problem in a safetensors file, as `explain` takes it from a model.
// docs/reference/case-files.md has the layout.
#pragma once

#include <filesystem>
#include <string>

#include "harness/records/record.h"

namespace lockstep {

struct StoredProblem {
  Problem problem;
  bool random = false;  ///< Whether its inputs are independent and zero-mean.
};

void write_problem(const StoredProblem& stored, const std::filesystem::path& path);

/// Refuses any operands that a kernel could not safely be given.
StoredProblem read_problem(const std::filesystem::path& path);

/// An op's typed parameters, as a JSON object.
std::string op_parameters(const Op& op);

}  // namespace lockstep
