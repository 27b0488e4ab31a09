// The setups of one case, and what running any kind of case has in common.
#pragma once

#include <functional>
#include <set>

#include "engine/runtime/runtime.h"
#include "harness/run/cases/case.h"
#include "harness/run/results/result.h"

namespace lockstep {

class Engines;

/// Each hang takes the whole of the timeout, so after this many a family is given up.
inline constexpr int64_t kMostHangs = 3;

struct RunContext {
  const BackendRegistry* registry = nullptr;
  int64_t seed = 0;
  std::string forced_kernel;
  /// Hears of each setup as it starts, and of the share of the case that is done.
  std::function<void(const Setup&, double share)> on_setup;
  /// Setups that took a worker down with them. They fail, and the rest of their family is skipped.
  std::vector<Result> crashes;
  /// The cases in which each family has hung.
  std::map<std::string, std::set<std::string>> hangs;
  /// Seconds without a heartbeat after which a worker hangs. Zero: never.
  int64_t timeout = 0;
  /// Whether bad input, such as a model or a library that is gone, fails its case or its setup
  /// instead of ending the run.
  bool bad_case_fails = false;
};

/// The kernels that a setup ran.
using KernelSet = std::map<std::string, Guarantee>;

/// For the order of tasks in a second run. It follows from the setup, so that a replay has it too.
inline uint64_t shuffle_seed(const Setup& setup) {
  return math::Random(0, setup.to_string()).bits() | 1U;
}

class Trials {
 public:
  /// Expands the case's grids for an input of `tokens`. Setups that come to the same run once, and
  /// those that the machine lacks are skipped. Families stay together, each with its smallest batch
  /// first: that is its reference. Batches are multiples of `grain`. Without `engines`, which
  /// outlives it, setups of outside engines are skipped.
  Trials(const Case& subject, const RunContext& context, int64_t tokens, int64_t grain = 1,
         Engines* engines = nullptr);

  size_t size() const { return runnable_; }
  Result& operator[](size_t index) { return outcome_.results[index]; }

  /// Calls `measure` with a runtime for a setup, unless that has dropped out. If it throws, the
  /// setup is skipped for something Unavailable and fails for our own mistakes; bad input goes on
  /// up.
  void attempt(size_t index, double share, const std::function<void(Runtime&)>& measure);

  /// The same for a setup of an outside engine, which `measure` starts itself.
  void attempt_outside(size_t index, double share, const std::function<void()>& measure);

  void note(const std::optional<std::string>& text) {
    if (text) {
      outcome_.notes.push_back(*text);
    }
  }

  bool alive(size_t index) const { return !outcome_.results[index].reason.has_value(); }

  /// Gives a setup its measurements, and fills in what follows from the kernels.
  void record(size_t index, Measurements measured, const KernelSet& kernels);

  /// Holds every exact result to the first one of its engine.
  Outcome finish() &&;

 private:
  void add_point(const Grid::Point& point, int64_t tokens, std::vector<Result>& skipped);
  void add_own_point(const Grid::Point& point, int64_t tokens);
  void add_outside_point(const Grid::Point& point, int64_t tokens);
  void add_setup(const Setup& setup, int64_t batch, int64_t tokens);
  void note_obeyed(const Setup& setup, const std::vector<std::string>& idle);
  void guard(size_t index, double share, const std::function<void()>& measure);
  void describe_libraries(const Setup& setup, Measurements& measured);
  void describe_engine(const Setup& setup, Measurements& measured);
  Result blank_result(const Setup& setup) const;
  void note_idle_choices();
  void mark_crash(const Result& crash);
  RuntimeOptions options_for(const Setup& setup) const;

  const Case& case_;
  const RunContext& context_;
  int64_t grain_;
  Engines* engines_;
  Outcome outcome_;
  size_t runnable_ = 0;
  std::set<std::string> seen_;
  std::map<std::string, bool> obeyed_;  ///< By choice, as in "streams=off".
  std::set<std::string> offered_;
};

}  // namespace lockstep
