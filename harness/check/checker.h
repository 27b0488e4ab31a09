// Decides whether an op's output is right, against the float64 oracle on the op's own inputs. Every
// command asks here, for an op case, a replayed node and a captured one alike.
//
// A kernel that declares its downcast is held to the bound of that precision. One that declares
// nothing is held to the finest precision class that fits.
#pragma once

#include <limits>

#include "harness/check/bound.h"
#include "harness/engines/engine.h"
#include "reference/oracle/classes.h"

namespace lockstep {

/// Budgets, in the oracle's multiplications for one answer.
inline constexpr int64_t kEveryValue = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kCloseLook = int64_t{1} << 26;

inline constexpr std::string_view kNoClassFits =
    "the error matches no known precision, and is too small to prove a bug";

/// The oracle's copies of a model's weights. Those of a small model are decoded only once.
class DecodedWeights {
 public:
  /// Of a matrix: the rows that make these output columns, or all if there are none.
  std::shared_ptr<const oracle::Array> of(const Operand& weight,
                                          const std::vector<int64_t>& columns, ThreadPool& pool);

 private:
  using Key = std::pair<std::shared_ptr<const TensorSource>, std::vector<int64_t>>;

  std::map<Key, std::shared_ptr<const oracle::Array>> kept_;
  int64_t kept_values_ = 0;
};

/// The oracle's answers for an instance: for all its values if the budget allows, and else for a
/// sample that has the edges, the values that the caller suspects, and others drawn at random.
class OracleSample {
 public:
  /// `instance` outlives it, and gives `width` values a row.
  OracleSample(const OpInstance& instance, int64_t width, int64_t budget,
               std::span<const Element> suspects, ThreadPool& pool,
               DecodedWeights* weights = nullptr);

  const OpInstance& instance() const { return instance_; }
  int64_t size() const;
  /// Of the rows for which every engine owes the same result: this sample, a smaller one, or null.
  OracleSample* defined_part();
  /// Of this sample's instance, the rows that the smaller one has.
  const std::vector<int64_t>& defined_part_rows() const { return defined_rows_; }
  /// Its inputs, for a request of the caller's own.
  oracle::Request request() const;

  /// The sampled values of an output [rows, width], and where one of them is in that output.
  std::vector<float> take(const Tensor& values) const;
  int64_t index_in_output(int64_t index) const;

  /// Without a downcast nothing at all is rounded.
  const oracle::Truth& truth(std::optional<Downcast> declared);
  /// For an output whose values have this format. Each truth is computed once.
  const oracle::PrecisionClasses& classes(oracle::Precision stored);
  const oracle::Truth& truth_of(const oracle::PrecisionClass& known);
  /// The norm of the error against float64 with nothing rounded, over the norm of the truth.
  double error(const Tensor& values);
  /// About the largest such error of a right kernel that declares this.
  double envelope(Downcast declared);

 private:
  const OpInstance& instance_;
  int64_t width_;
  ThreadPool& pool_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;  ///< Of a row's values. Empty for all.
  std::vector<std::shared_ptr<const oracle::Array>> inputs_;
  std::map<std::optional<Downcast>, oracle::Truth> truths_;
  std::map<oracle::Precision, oracle::PrecisionClasses> classes_;
  std::map<const oracle::PrecisionClass*, oracle::Truth> class_truths_;
  int64_t budget_;
  std::vector<int64_t> defined_rows_;
  std::unique_ptr<OpInstance> defined_instance_;
  std::unique_ptr<OracleSample> defined_part_;
};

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

/// Bounds that a wrong result breaks and a mended kernel keeps. They admit every precision class
/// that it may have; or, if its error is smaller than that, the class that is nearest to it.
oracle::Truth truth_to_reproduce(OracleSample& sample, const OpResult& wrong);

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
