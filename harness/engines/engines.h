// Opens the engine that a setup names. This is the one place that knows which kinds there are.
#pragma once

#include "engine/base/thread_pool.h"
#include "harness/engines/engine.h"
#include "harness/engines/model.h"

namespace lockstep {

class ProcessPool;

struct EngineOptions {
  const BackendRegistry* registry = nullptr;
  std::string forced_kernel;
  int64_t timeout = 0;  ///< Seconds that a child process may take to answer. Zero: any.
  /// Whether fresh memory is zeroed, so that a read of stale memory does not pass for a race.
  bool zero_memory = false;
};

/// It outlives the engines that it opens.
class Engines {
 public:
  explicit Engines(EngineOptions options);
  ~Engines();

  Engines(const Engines&) = delete;
  Engines& operator=(const Engines&) = delete;

  const EngineOptions& options() const { return options_; }
  /// For the oracle and the comparisons.
  ThreadPool& pool() { return pool_; }

  /// Throws Unavailable if the machine lacks the setup, and an InputError if the engine refuses it.
  std::shared_ptr<Engine> open(const Setup& setup);
  /// With the setup's batch cut to a multiple of `multiple`, and to at most `widest`.
  Side side(const Setup& setup, int64_t widest, int64_t multiple = 1);
  /// Throws as open() does for a setup that is plainly not here, and starts no program.
  void check_present(const Setup& setup) const;
  /// Ends the child process, if one is running.
  void stop();

  /// For these setups. Throws an InputError if no engine of theirs could read the model.
  static std::unique_ptr<SharedModel> open_model(const ModelName& name,
                                                 std::span<const Setup> setups);
  /// Lockstep's own where it can read the model, so that every engine gets the same tokens. Else
  /// that of the first engine that is here. `model` and this object outlive it.
  ModelInfo info(SharedModel& model, std::span<const Setup> setups);
  /// By the tokenizer of a setup's own program.
  EncodedText tokenize(SharedModel& model, const Setup& setup, const std::string& text,
                       bool parse_special);
  /// What it has said on stderr since the last call, such as that two tokenizers differ.
  std::vector<std::string> take_notes() { return std::exchange(notes_, {}); }

 private:
  EngineOptions options_;
  std::vector<std::string> notes_;
  ThreadPool pool_;
  std::unique_ptr<ProcessPool> processes_;
};

}  // namespace lockstep
