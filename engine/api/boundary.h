// What happens wherever another program's call enters the engine.
#pragma once

#include <cfenv>
#include <filesystem>
#include <new>

#include "engine/api/lockstep/engine.h"
#include "engine/base/error.h"
#include "engine/base/float_mode.h"

namespace lockstep::engine {

/// The default floating-point mode for a scope, then the caller's again. A program that is linked
/// with -ffast-math flushes subnormals, and even reading a number from a file rounds.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
    set_float_mode();
  }
  ~DefaultFloatMode() { std::fesetenv(&callers_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::fenv_t callers_{};
};

/// Calls `action` in the default floating-point mode, and throws only the public exceptions.
template <typename Action>
auto enter(const Action& action) {
  const DefaultFloatMode mode;
  try {
    return action();
  } catch (const lockstep::InputError& error) {
    throw InputError(error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    throw InputError(error.what());
  } catch (const lockstep::Unavailable& error) {
    throw Unavailable(error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace lockstep::engine
