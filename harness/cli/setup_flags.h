// A flag for each setup axis.
#pragma once

#include "engine/models/config.h"
#include "engine/runtime/runtime.h"
#include "harness/cli/command.h"
#include "harness/setup/grid.h"

namespace lockstep {
class Engine;
}

namespace lockstep::cli {

const BackendRegistry& registry();

/// For a command that runs under one setup.
Flags setup_flags();
/// `setup` with the axes that the flags name. Flags that speak of GPUs imply backend=cuda.
Setup read_setup(const Arguments& arguments, Setup setup = {});
/// `base` with the axes of "backend=blas,batch=8".
Setup parse_setup(const std::string& text, const Setup& base);

/// On stderr.
void warn_of_idle_choices(const Setup& setup, const Runtime& runtime, const ModelConfig& config);
void warn_of_idle_choices(const Setup& setup, const Engine& engine);

/// For a command that runs under many: each flag takes a list, and --setup names single ones.
Flags grid_flags();
/// `usual` with the flags' lists in place of its own; or, if any are named, those setups alone.
std::vector<Grid> read_grids(const Arguments& arguments, const std::vector<Grid>& usual);

}  // namespace lockstep::cli
