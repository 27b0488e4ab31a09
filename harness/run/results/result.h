// What a run found. docs/reference/formats.md describes each field.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/runtime/kernel.h"
#include "harness/check/bound.h"
#include "harness/check/verdict.h"
#include "harness/check/violation.h"
#include "harness/setup/setup.h"
#include "harness/support/names.h"

namespace lockstep {

/// The program and the machine of a run.
struct Environment {
  std::string lockstep;  ///< The version.
  std::string build;
  int64_t numerics = 0;
  std::string compiler;
  std::string system;
  std::string processor;
  int64_t cores = 0;
  std::vector<std::string> isas;

  static Environment here();
};

using Facts = std::map<std::string, std::string>;

/// The key of an environment starts with its backend's name.
inline std::string backend_of_environment(const std::string& key) {
  return key.substr(0, key.find('-'));
}

constexpr auto names_of(Guarantee /*guarantee*/) {
  return name_table("exact", "bounded");
}

/// The paired change in negative log-likelihood, in nats a token.
struct LossChange {
  double mean = 0;
  double standard_error = 0;
};

struct ByPosition {
  std::vector<int64_t> positions;
  std::vector<double> relative;
};

/// What a difference in a model's logits amounts to, and where it comes from.
struct ModelEffect {
  int64_t rows = 0;
  double kl_mean = 0;
  double kl_max = 0;
  int64_t flips = 0;
  double flip_margin = 0;
  std::vector<Difference> by_layer;
  ByPosition by_position;
  std::optional<LossChange> loss_change;
};

/// A result against something named: another setup, or the truth.
struct Comparison {
  std::string against;
  Difference difference;
  std::optional<ModelEffect> effect;
  std::optional<std::vector<Difference>> layers;  ///< Of gradients, which have no effect on logits.
  std::optional<Verdict> verdict;                 ///< Of a model's logits against another setup's.
  std::optional<double> cosine;                   ///< Of embeddings, the lowest of any input's.
};

struct Check {
  CheckKind kind = CheckKind::kBound;
  bool passed = false;
  std::optional<std::string> detail;
  std::optional<bool> excused;  ///< By a known variance.
};

enum class GoldenStatus : uint8_t {
  kMissing,   ///< The store knows nothing of the case.
  kOutdated,  ///< The golden is of other inputs, or of another numerics version.
  kNew,       ///< A bounded result whose environment has no baseline for it.
  kMatched,
  kDiffers,
};

constexpr auto names_of(GoldenStatus /*status*/) {
  return name_table("missing", "outdated", "new", "matched", "differs");
}

/// What a result keeps of its logits, so that a later one can be measured against it.
struct Fingerprint {
  std::vector<double> sketch;
  double tolerance = 0;  ///< The relative movement that rounding can account for.
  std::optional<double> perplexity;
  std::optional<std::string> precision;
  std::optional<int64_t> predictions;  ///< That the perplexity is of.
};

/// How far a result's logits are from an earlier one's.
struct Movement {
  std::optional<double> relative;  ///< Absent if the earlier result kept only its perplexity.
  double tolerance = 0;
  std::optional<double> perplexity_before;
  std::optional<double> perplexity_after;
  std::optional<std::string> precision_change;  ///< "f32 to bf16".
  double loss_tolerance = 0;                    ///< For the logarithm of the perplexity.

  static Movement between(const Fingerprint& before, const Fingerprint& after);
  bool is_rounding() const;
  bool is_graver_than(const Movement& other) const;
  /// "the logits moved by 0.31, where rounding accounts for 0.0012; perplexity went from 7 to 301".
  std::string to_string() const;
};

/// Of the checks against the float64 model.
struct ReferenceFigures {
  std::string precision;  ///< The coarsest that was imitated.
  int64_t layers = 0;
  std::optional<double> layer_ratio;
  std::optional<double> logits_ratio;
  std::optional<double> error;  ///< Of the logits of the first window.
};

struct GoldenState {
  GoldenStatus state = GoldenStatus::kMissing;
  std::optional<std::string> environment;
  std::optional<double> error;
  std::optional<double> drift;
  std::optional<std::string> reason;  ///< Why the golden was stored.
  std::optional<double> gap;
  std::optional<double> envelope;
  std::optional<Movement> movement;  ///< From that baseline, if its bits are others.
};

struct ModelInput {
  std::string model;
  std::string type;
  std::string kv_type;
  int64_t tokens = 0;
  std::string tokens_digest;
  std::optional<std::string> model_digest;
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

/// The completions that the requests of a load scenario gave.
struct Completions {
  int64_t distinct = 0;
  int64_t commonest = 0;        ///< How many requests got the commonest one.
  int64_t distinct_logits = 0;  ///< Completions that differ in any bit of their logits.
  std::string digest;           ///< Of the commonest's tokens.
};

struct ScenarioFigures {
  std::string kind;
  int64_t requests = 0;
  int64_t evaluations = 0;
  int64_t tokens = 0;
  int64_t events = 0;
  int64_t reused = 0;
  std::optional<double> shift_error;
  std::optional<Completions> completions;
};

struct GradientFigures {
  std::string of;
  std::vector<double> losses;  ///< At the start, and after each step.
  std::optional<double> derivative_error;
};

/// The figures of a setup that ran.
struct Measurements {
  Guarantee guarantee = Guarantee::kBounded;  ///< Exact if every kernel that ran is.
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
  std::optional<BoundScore> bound;
  std::optional<GoldenState> golden;
  std::optional<ModelInput> input;
  std::optional<PerplexityFigures> perplexity;
  std::optional<ScenarioFigures> scenario;
  std::optional<GradientFigures> gradients;
  std::optional<ReferenceFigures> reference;
  /// The relative error that its kind of rounding gives. Absent if its bits are the reference's.
  std::optional<double> envelope;
  std::optional<Fingerprint> fingerprint;
  std::optional<int64_t> failed_chunk;  ///< From 0, of a text that has several.
  /// Of an op in another engine: the digest of its first row, which is always in a full batch.
  std::optional<std::string> first_row;

  bool exact() const { return guarantee == Guarantee::kExact; }
  /// Whether its bits are the same on every machine. An external engine's exact ones are its own,
  /// and are held to a baseline.
  bool universal() const { return exact() && !environment; }
};

enum class Status : uint8_t { kPassed, kFailed, kSkipped };

constexpr auto names_of(Status /*status*/) {
  return name_table("passed", "failed", "skipped");
}

struct VarianceNote {
  std::string reason;
  std::string date;
};

struct ExplanationLink {
  std::string folder;  ///< Below that of the results.
  std::string verdict;
};

/// A replay command without its input: "$PROMPT" or "$TOKENS" stands in its place.
using ReplayWords = std::optional<std::vector<std::string>>;

/// As a shell would read it, with those two as variables.
std::optional<std::string> shared_replay(const ReplayWords& words);

struct Result {
  std::string case_name;
  std::string subject;
  Setup setup;
  std::string family;
  /// Nothing passes until it has been checked.
  Status status = Status::kSkipped;
  std::optional<std::string> reason;
  std::optional<std::string> replay;
  ReplayWords replay_words;
  std::optional<Measurements> measured;
  std::optional<VarianceNote> variance;
  std::optional<ExplanationLink> explanation;
  /// Of a skipped setup: it is on this machine, and could not run to its end.
  std::optional<bool> incomplete;
  /// Of a result that passed: what it could not be compared with.
  std::optional<std::string> not_compared;

  void set_replay(std::vector<std::string> words);
  /// Records a check of a setup that ran. `failure` is empty if it passed.
  void check(CheckKind kind, const std::string& failure);
  /// The failed checks that no known variance excuses.
  std::set<CheckKind> failed_checks() const;
  /// Lets the failed checks of these kinds stand without failing the result.
  void excuse(const std::set<CheckKind>& kinds);
};

/// All that one case gave.
struct Outcome {
  std::vector<Result> results;
  std::map<std::string, Facts> libraries;
  std::vector<std::string> offered_kernels;
  std::vector<std::string> notes;
};

/// What a case asked, and how long it took.
struct CaseRecord {
  std::string name;
  std::string entry;  ///< Of a case file, as JSON.
  double seconds = 0;
  std::optional<double> growth_limit;
};

inline constexpr int64_t kMostShards = 10'000;

/// Which part of a run this is.
struct Shard {
  int64_t index = 1;  ///< From 1.
  int64_t count = 1;
  std::string plan;            ///< A digest of the whole run's cases, setups and goldens.
  std::vector<int64_t> cases;  ///< Their places in the whole run.
  int64_t total = 0;
};

struct ShardMachine {
  int64_t shard = 0;
  std::string processor;
  std::string system;
  int64_t cores = 0;
};

struct Report {
  std::string command;
  int64_t seed = 0;
  std::optional<std::string> forced_kernel;
  std::optional<std::string> label;
  std::string directory;
  Environment environment;
  std::string date;
  std::optional<Shard> shard;
  std::vector<ShardMachine> machines;  ///< Of a merged run.
  std::vector<CaseRecord> cases;
  double seconds = 0;
  std::vector<Result> results;
  std::map<std::string, Facts> libraries;
  std::map<std::string, int64_t> kernels;
  std::vector<std::string> problems;
  std::vector<std::string> notes;

  void add(Outcome outcome);
  void note(const std::string& text);
  /// Adds the problems and notes that follow from the results as a whole.
  void conclude();
  /// Takes them out again, from a shard that is to join others.
  void withdraw_conclusions();
  int64_t count(Status status) const;
  int64_t count_not_compared() const;
  /// The passed results of models that could not be held to float64.
  int64_t count_held_to_ceiling() const;
  /// Whether nothing failed, and some setup could not run to its end.
  bool is_incomplete() const;
  /// A run with no passed result has shown nothing, and does not pass; unless it is a shard to
  /// which no case fell.
  bool passed() const;
};

/// The hashes of a result's model and tokens, by the names that a case file gives them.
std::map<std::string, std::string> hashes_of(const Measurements& measured);

/// The figures that limits, known variances and earlier runs are compared with, by name. Each is
/// present only if it was measured:
///
///   drift, kl, flips, perplexity   against the family's smallest batch; the last as a share
///   error                          against float64
///   gap                            of a model, against the first family
///   bound                          the largest share of a bound, a layer's or the envelope
///   included
using Levels = std::map<std::string, double>;

Levels levels_of(const Measurements& measured);

/// Keeps the larger of each.
void raise_to(Levels& levels, const Levels& others);

/// How many times larger a figure may become, unless a case or a flag says otherwise.
inline constexpr double kUsualGrowthLimit = 1.5;

/// A figure up to `floor` has not grown, whatever it was before.
inline bool has_grown(double before, double after, double limit, double floor = 0) {
  return !(after <= std::max(limit * before, floor));
}

/// The drift, gap or error that rounding plainly accounts for, given the envelopes of an earlier
/// and a later result. Two runs that round alike are about 1.4 envelopes apart. A result that was
/// stored without an envelope is taken to have had at most that of an F16 cache.
inline double growth_floor(std::optional<double> before, std::optional<double> after) {
  return 2 * std::min(before.value_or(0x1p-11), after.value_or(0));
}

/// "drift grew from 1.20e-07 to 3.10e-06".
std::string describe_move(const std::string& figure, double before, double after);

/// The same for each figure that has grown past `limit`; empty if none has.
std::string describe_growth(const Levels& before, const Levels& after, double limit,
                            double floor = 0);

/// "0" for nothing at all, so that it cannot be taken for something tiny.
std::string small_number(double value);

/// A count as one, and anything else as a small number.
std::string level_text(const std::string& figure, double value);

}  // namespace lockstep
