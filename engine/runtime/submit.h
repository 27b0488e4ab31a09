// Submitting work to streams, and waiting for it.
#pragma once

#include <exception>
#include <span>

#include "engine/base/float_mode.h"
#include "engine/runtime/stream.h"

namespace lockstep {

/// Calls `submit`, and waits for `streams`. Whatever fails, no stream is left working in memory
/// that the caller may then free.
template <typename Submit>
void submit_and_synchronise(std::span<Stream* const> streams, const Submit& submit) {
  std::exception_ptr failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      failure = failure ? failure : std::current_exception();
    }
  };
  set_float_mode();
  attempt(submit);
  for (Stream* stream : streams) {
    attempt([&] { stream->finish(); });
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace lockstep
