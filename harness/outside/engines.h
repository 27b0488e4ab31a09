// The outside engines of one case. Only one runs at a time, since each may fill a GPU.
#pragma once

#include <memory>

#include "harness/outside/engine.h"

namespace lockstep {

class Engines {
 public:
  explicit Engines(int64_t timeout) : timeout_(timeout) {}

  /// Asks the program, unless it has been asked in this environment.
  const Description& describe(const Setup& setup);

  /// With `model` loaded. Setups that differ only in their batch share the process. It is valid
  /// until the next call.
  Engine& load(const Setup& setup, const std::filesystem::path& model, DType kv_type);

  void stop() { engine_.reset(); }

 private:
  void start(const Setup& setup);

  int64_t timeout_;
  std::map<std::string, Description> descriptions_;  ///< By launch.
  std::unique_ptr<Engine> engine_;
  std::string launch_;           ///< The program and its environment.
  std::optional<Setup> loaded_;  ///< Without a batch.
};

}  // namespace lockstep
