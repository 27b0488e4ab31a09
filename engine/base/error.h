// The three ways in which Lockstep fails: bad input, a machine that lacks something, our own
// mistake.
#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/core.h>

namespace lockstep {

/// A file, flag or argument is wrong. The message is one line that names it and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The request is sound, but this machine lacks a library, an instruction set, a device or memory.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws an InputError with a formatted message.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `action`, and puts "`place`: " in front of any InputError that it throws.
template <typename Action>
decltype(auto) with_context(std::string_view place, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace lockstep

/// For our own mistakes, never for input. On in every build; throws std::logic_error.
#define LOCKSTEP_ASSERT(condition)    \
  ((condition) ? static_cast<void>(0) \
               : ::lockstep::assertion_failed(#condition, __FILE__, __LINE__))
