// What the float64 oracle makes of an op instance, for as many of its values as a budget allows.
#pragma once

#include <limits>

#include "harness/check/bound.h"
#include "harness/engines/run.h"
#include "reference/oracle/classes.h"

namespace lockstep {

/// Budgets, in the oracle's multiplications for one answer.
inline constexpr int64_t kEveryValue = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kCloseLook = int64_t{1} << 26;

// The least that a sample of a product has.
inline constexpr int64_t kFewestMatmulRows = 16;
inline constexpr int64_t kFewestColumns = 64;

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

}  // namespace lockstep
