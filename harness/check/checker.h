// Decides whether an op's output is right, against the float64 oracle on the op's own inputs. Every
// command asks here, for an op case, a replayed node and a captured one alike.
//
// A kernel that declares its downcast is held to the bound of that precision. One that declares
// nothing is held to the finest precision class that fits.
#pragma once

#include "harness/check/bound.h"
#include "harness/check/oracle_sample.h"
#include "harness/engines/engine.h"

namespace lockstep {

inline constexpr std::string_view kNoClassFits =
    "the error matches no known precision, and is too small to prove a bug";

struct NodeCheck {
  BoundScore score;  ///< Its first value is numbered in the whole output.
  std::string stray_write;
  /// Of an op that has precision classes, unless it failed or was not checked.
  std::optional<oracle::Precision> precision;
  std::string why_not_checked;
  bool fits_no_class = false;  ///< Whether that is why.
  /// Other ops reach a score of 1 by correct rounding, so only the scores of long sums are
  /// reported.
  bool is_long_sum = false;
  /// If it failed only on random inputs: the instance that has them.
  std::shared_ptr<const OpInstance> random_instance;

  bool failed() const { return !score.holds() || !stray_write.empty(); }
  std::string failure() const { return score.holds() ? stray_write : score.failure(); }
  /// Numbers the first wrong value within its row of `width`, and gives its place.
  Element locate(int64_t width);
};

/// Of an output [rows, width].
std::optional<Element> first_non_finite(const Tensor& values);

/// Where two outputs [rows, width] first differ, and where they differ most for their rows' size.
std::vector<Element> telling_differences(const Tensor& a, const Tensor& b);

/// On the sample's own inputs alone.
NodeCheck check_values(OracleSample& sample, const Tensor& values,
                       std::optional<Downcast> declared);
NodeCheck check_result(OracleSample& sample, const OpResult& result);

class Checker {
 public:
  explicit Checker(ThreadPool& pool) : pool_(pool) {}

  ThreadPool& pool() const { return pool_; }
  DecodedWeights& weights() { return weights_; }

  /// `result` is what `side` made of the sample's instance. A loss of precision can hide under the
  /// worst-case bound, so if the RMS error is suspicious and the side can run the op, it runs again
  /// on random inputs, where that error decides. If the instance is only some rows of a batch,
  /// `whole_batch` gives all of it.
  NodeCheck check(OracleSample& sample, const OpResult& result, const Side& side,
                  const std::function<OpInstance()>& whole_batch = {});

  /// Runs one batch in guarded and poisoned memory. That shows what no run of a model can: a write
  /// out of place, or a read of memory that nothing has written.
  NodeCheck check_alone(OpInstance batch, const Side& side);

  /// Runs the instance on the side, and takes a close look at one of its values. A crash fails.
  bool fails(const OpInstance& instance, const Element& suspect, const Side& side);

 private:
  NodeCheck check_on_random_inputs(const OpInstance& instance, const Side& side);

  ThreadPool& pool_;
  DecodedWeights weights_;
  /// By role and setup, the highest RMS score that random inputs have shown to be harmless.
  std::map<std::pair<std::string, std::string>, double> harmless_;
};

}  // namespace lockstep
