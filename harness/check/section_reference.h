// Measures an engine's distance from float64 in units of what its kind of rounding gives.
#pragma once

#include <algorithm>
#include <map>

#include "harness/check/near_ties.h"
#include "harness/check/quantile.h"

namespace lockstep {

/// An engine may be this many times further from float64 than the imitation of its rounding.
inline constexpr double kRatioLimit = 3;
/// It is no further than this if the imitation is of its own kind of rounding.
inline constexpr double kUsualRatio = 2;

/// Of one row from the truth. The norm shows an error in many values, and the peak one in a few.
struct Distance {
  double norm = 0;
  double peak = 0;
  int64_t column = 0;  ///< Of the peak.
};

/// How far a kind of rounding moves each row of a section.
struct Allowance {
  int64_t draws = 0;
  std::vector<Distance> rows;  ///< The largest of all draws.
  double relative = 0;         ///< Of all the values together.
  TieMargins ties;
  /// Of a section with several layers, by row: how far near ties can move it, and whether its own
  /// token has one. Empty if there are none.
  std::vector<Distance> with_ties;
  std::vector<bool> has_tie;
  double largest_flip = 0;  ///< The most that they moved a row, relative to its size.
  double median = 0;        ///< Relative, of an imitation that chooses its own experts.
};

struct RowRatio {
  double ratio = 0;     ///< Zero for a row that the engine does not show.
  double relative = 0;  ///< Its error, relative to what the section adds to its input.
  int64_t column = 0;
};

inline double worst_of(const std::vector<RowRatio>& ratios) {
  return std::ranges::max(ratios, {}, &RowRatio::ratio).ratio;
}

/// An engine's output of a section. A row that it does not show is empty.
using Rows = std::vector<std::span<const float>>;

class SectionReference {
 public:
  /// Computes the truth. `model` outlives it.
  SectionReference(const ReferenceModel& model, const Section& section, std::vector<float> input);

  const Section& section() const { return section_; }

  /// An `allowance` that is empty gets its first draw. One of another run of the same tokens serves
  /// too. If `is_final`, near ties in several layers are allowed for, and it gets more draws while
  /// a ratio is unusual: where few roundings make most of a row's error, one draw may be small by
  /// chance.
  std::vector<RowRatio> measure(const Rows& rows, const oracle::Rounding& rounding,
                                Allowance& allowance, bool is_final) const;

  /// Of all the rows together.
  double relative_error(const Rows& rows) const;

 private:
  Rows rows_of(const std::vector<float>& values) const;
  std::vector<Distance> distances(const Rows& rows, const std::vector<float>& truth) const;
  void draw(const oracle::Rounding& rounding, Allowance& allowance) const;
  void allow_other_routes(Allowance& allowance) const;
  /// `seen` gets the scores of that run.
  std::vector<float> with_routes(const Routes& routes, Scores* seen = nullptr) const;
  /// With each token's `index`th other choice of experts. Empty if no token that `may_change` has
  /// one.
  std::vector<float> with_other_routes(size_t index, const std::function<bool(int64_t)>& may_change,
                                       const TieMargins& margins, Scores* seen = nullptr) const;
  void try_other_routes(const Rows& rows, const Allowance& allowance,
                        std::vector<Distance>& found) const;
  bool search_routes(const Rows& rows, const Allowance& allowance,
                     std::vector<Distance>& found) const;
  std::vector<RowRatio> ratios(const std::vector<Distance>& found, const Allowance& allowance,
                               bool with_ties) const;
  double median_share(const std::vector<Distance>& found) const;
  bool is_one_layer() const;

  const ReferenceModel& model_;
  Section section_;
  std::vector<float> input_;
  int64_t width_;
  Scores scores_;
  std::vector<float> truth_;
  std::vector<double> sizes_;  ///< By row, the norm of what the section adds to its input.
};

}  // namespace lockstep
