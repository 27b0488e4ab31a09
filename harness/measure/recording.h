// What a model produced for a few chunks, and the comparison of two such records, a window at a
// time.
#pragma once

#include <map>
#include <vector>

#include "engine/inference/perplexity.h"
#include "harness/measure/comparison.h"

namespace lockstep {

/// Rows are in the order in which their tokens were given, so records of any batch size line up.
struct Recording {
  /// A row of logits, apart from its values.
  struct Prediction {
    int64_t position = 0;
    std::optional<Token> target;  ///< The token that comes next in the text, if there is a text.
    double partition = 0;
    Token choice = 0;
  };

  std::vector<std::vector<float>> layers;
  std::vector<float> logits;
  std::vector<Prediction> predictions;

  /// Empties it, and keeps its memory.
  void clear();
  std::span<const float> row(size_t index) const;
  /// The negative log-likelihood of a row's target, which it must have.
  double loss(size_t index) const;

  /// Fills in each prediction's partition and choice. Rows that equal those of `known` are not
  /// computed again.
  void analyse(ThreadPool& pool, const Recording* known = nullptr);
};

/// How far the logit of `choice` is above the best of the others.
double lead_of(std::span<const float> logits, Token choice);

class ModelMeter {
 public:
  /// Both are analysed.
  void add(const Recording& values, const Recording& reference, ThreadPool& pool);

  Comparison result(const std::string& against) const;

 private:
  void add_row(const Recording& values, const Recording& reference, size_t row, double divergence);

  DifferenceMeter logits_;
  std::vector<DifferenceMeter> layers_;
  std::map<int64_t, double> positions_;
  Mean divergence_;
  Mean loss_change_;
  ModelEffect effect_;
};

}  // namespace lockstep
