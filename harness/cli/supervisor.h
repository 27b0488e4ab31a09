// A library runs in our process, where it can print, crash, hang or call exit(). None of that may
// spoil a command's output, or pass for its success.
#pragma once

#include <cstdio>
#include <functional>

#include "harness/cli/command.h"

namespace lockstep::cli {

/// Where a command prints its results. From the first call on, `stdout` itself leads to stderr.
std::FILE* output();

/// Runs `body` in a child process. Throws a ProcessError if that ends in any way but by returning,
/// or finishes no step for `timeout` seconds.
Exit supervised(const Arguments& arguments, int64_t timeout, const std::function<Exit()>& body);

/// "running side A", for the message about a crash. It counts as a heartbeat.
void enter_step(const std::string& step);

}  // namespace lockstep::cli
