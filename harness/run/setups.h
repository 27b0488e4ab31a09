// The setups of one case: which of them can run, and what becomes of one that cannot.
#pragma once

#include "harness/run/case_input.h"

namespace lockstep {

/// Each hang takes the whole timeout, so after this many a family is given up.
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

  EngineOptions engine_options() const { return {registry, forced_kernel, timeout}; }
};

/// Those of the case's grids, without their batches.
std::vector<Setup> setups_of(const Case& test_case);

class CaseSetups {
 public:
  /// Expands the case's grids. Setups that come to the same run once, and those that the machine or
  /// the engine cannot run are skipped. Families stay together, each with its smallest batch first:
  /// that is its reference.
  CaseSetups(const Case& test_case, const CaseInput& input, const RunContext& context,
             Engines& engines);

  size_t size() const { return runnable_; }
  Result& operator[](size_t index) { return outcome_.results[index]; }
  bool alive(size_t index) const { return !outcome_.results[index].reason.has_value(); }

  /// Calls `measure` for a setup, unless that has dropped out. If it throws, the setup is skipped
  /// for something Unavailable, and fails for anything else but bad input, which goes on up.
  void attempt(size_t index, double share, const std::function<void(const Side&)>& measure);

  void note(const std::string& text) { outcome_.notes.push_back(text); }

  /// Gives a setup its measurements, and the environment that they depend on.
  void record(size_t index, Measurements measured, const Description& engine);

  /// Makes the checks that hold one result to another.
  Outcome finish() &&;

 private:
  void add_point(const Grid::Point& point, std::vector<Result>& skipped);
  void add_setups(const Grid::Point& point);
  std::vector<int64_t> batches_for(const std::string& word, const Engine& engine) const;
  Result blank_result(const Setup& setup) const;
  void note_idle_choices();
  void skip_family(const std::string& family, bool hung, size_t first);

  const Case& case_;
  int64_t widest_;
  int64_t batch_multiple_;
  const RunContext& context_;
  Engines& engines_;

  Outcome outcome_;
  size_t runnable_ = 0;
  std::set<std::string> seen_;
  std::map<std::string, bool> obeyed_;  ///< By choice, as in "streams=off".
  std::set<std::string> offered_kernels_;
};

}  // namespace lockstep
