// `bench` on a file of op cases.
#pragma once

#include "harness/cli/command.h"

namespace lockstep::cli {

/// Times each op case of the argument "cases" in one batch, under the setup of the flags.
Exit bench_ops(const Arguments& arguments);

}  // namespace lockstep::cli
