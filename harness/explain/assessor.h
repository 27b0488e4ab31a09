// Judges outputs of a site against the oracle: all of them if that is affordable, and else a sample
// that has the edges, the values that the caller suspects, and others drawn at random.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/explain/site.h"
#include "harness/run/truths.h"

namespace lockstep {

/// A value outside its bound, or a write out of place.
struct Breach {
  int64_t row = 0;
  int64_t column = 0;
  std::string complaint;
  bool trespass = false;
};

struct Assessment {
  std::optional<Breach> breach;
  /// The RMS score of a long sum. It convicts only on random inputs, and on others casts suspicion.
  double rms = 0;
};

class Assessor {
 public:
  /// About `budget` multiplications in float64 go into each answer of the oracle.
  Assessor(const Site& site, int64_t budget, const std::vector<Element>& suspects,
           ThreadPool& pool);

  int64_t sample_size() const {
    return std::ssize(rows_) * (columns_.empty() ? width_ : std::ssize(columns_));
  }

  Assessment assess(const Tensor& values, Downcast declared);
  /// The same, and a trespass is a breach.
  Assessment assess(const Replay& replay);

  /// The norm of the error against float64 with nothing narrowed, over that of the truth.
  double error(const Tensor& values);

 private:
  std::vector<float> sample_of(const Tensor& values) const;
  const oracle::Truth& truth(std::optional<Downcast> declared);

  bool random_inputs_;
  int64_t width_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> columns_;  ///< Empty for all.
  Problem sample_;
  Truths truths_;
  oracle::Truth written_;  ///< Of a cache_write: the rows of its tokens.
};

/// Where two outputs of a site first differ, and where they differ most for the size of their rows.
std::vector<Element> telling_differences(const Tensor& a, const Tensor& b);

}  // namespace lockstep
