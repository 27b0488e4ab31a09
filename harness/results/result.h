// What a run found. docs/results.md describes each field.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/measure/comparison.h"
#include "harness/measure/judgement.h"
#include "harness/setup/setup.h"

namespace lockstep {

using Facts = std::map<std::string, std::string>;

struct Check {
  std::string name;
  bool passed = false;
  std::optional<std::string> detail;
};

struct GoldenState {
  std::string state;
  std::optional<std::string> environment;
  std::optional<double> error;
};

struct ModelInput {
  std::string model;
  std::string type;
  std::string kv_type;
  int64_t tokens = 0;
  std::string tokens_digest;
};

struct PerplexityFigures {
  struct Chunk {
    double alone = 0;
    double running = 0;
  };
  double value = 0;
  double standard_error = 0;
  int64_t predictions = 0;
  std::vector<Chunk> chunks;
};

/// What a setup that ran has to show.
struct Measurements {
  std::string promise;  ///< "exact" if every kernel that ran is, else "bounded".
  std::optional<std::string> environment;
  std::optional<Facts> state;
  std::vector<std::string> kernels;
  double seconds = 0;
  std::string inputs_digest;
  std::string digest;
  std::optional<std::vector<std::string>> layer_digests;
  std::vector<Check> checks;
  Comparison drift;
  std::optional<Comparison> gap;
  std::optional<Comparison> accuracy;
  std::optional<Judgement> bound;
  std::optional<GoldenState> golden;
  std::optional<ModelInput> input;
  std::optional<PerplexityFigures> perplexity;

  bool exact() const { return promise == "exact"; }
};

enum class Status : uint8_t { kPassed, kFailed, kSkipped };

struct Result {
  std::string case_name;
  std::string subject;
  Setup setup;
  std::string family;
  /// Nothing passes until it has been checked.
  Status status = Status::kSkipped;
  std::optional<std::string> reason;
  std::optional<std::string> replay;
  std::optional<Measurements> measured;

  /// Records a check of a setup that ran. `failure` is empty if it held.
  void check(const std::string& name, const std::string& failure);
};

/// All that one case gave.
struct Outcome {
  std::vector<Result> results;
  std::map<std::string, Facts> libraries;
  std::vector<std::string> offered_kernels;
  std::vector<std::string> notes;
};

struct Report {
  std::string command;
  int64_t seed = 0;
  std::optional<std::string> forced_kernel;
  std::vector<std::string> cases;  ///< Each as an entry of a case file.
  double seconds = 0;
  std::vector<Result> results;
  std::map<std::string, Facts> libraries;
  std::map<std::string, int64_t> kernels;
  std::vector<std::string> problems;
  std::vector<std::string> notes;

  void add(Outcome outcome);
  void note(const std::string& text);
  int64_t count(Status status) const;
  /// A run with no passed result has shown nothing, and does not pass.
  bool passed() const;
};

}  // namespace lockstep
