// An op instance in a safetensors file, as `explain` takes it from a model.
// docs/reference/case-files.md has the layout.
#pragma once

#include <filesystem>
#include <string>

#include "harness/ops/instance.h"

namespace lockstep {

/// Without its layout, which a case file gives.
void write_instance(const OpInstance& instance, const std::filesystem::path& path,
                    ThreadPool& pool);

/// Refuses any operands that a kernel could not safely be given.
OpInstance read_instance(const std::filesystem::path& path);

/// An op's typed parameters, as a JSON object.
std::string op_parameters(const Op& op);

}  // namespace lockstep
