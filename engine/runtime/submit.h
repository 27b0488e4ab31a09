// Giving work to streams, and seeing it through.
#pragma once

#include <exception>
#include <span>

#include "engine/base/float_mode.h"
#include "engine/runtime/stream.h"

namespace lockstep {

/// Calls `give`, and waits for `streams`. Whatever fails, no stream is left working in memory that
/// the caller may then free.
template <typename Give>
void submit_and_synchronise(std::span<Stream* const> streams, const Give& give) {
  std::exception_ptr failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      failure = failure ? failure : std::current_exception();
    }
  };
  set_float_mode();
  attempt(give);
  for (Stream* stream : streams) {
    attempt([&] { stream->finish(); });
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace lockstep
