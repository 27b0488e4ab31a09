// How far some values are from their reference.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace lockstep {

struct Mismatch {
  int64_t index = 0;
  double value = 0;
  double reference = 0;
};

/// Where only one side is finite, the magnitudes are infinite. Two NaNs do not differ.
struct Difference {
  int64_t values = 0;
  int64_t differing = 0;  ///< In their float32 bits.
  double share = 0;
  int64_t max_ulps = 0;
  double max_absolute = 0;
  double max_relative = 0;  ///< As a share of the larger magnitude.
  double relative = 0;      ///< The norm of the difference over the norm of the reference.
  std::optional<Mismatch> first;
};

/// Compares a stream of values piece by piece.
class DifferenceMeter {
 public:
  /// Returns the `relative` of this piece alone. `Reference` is float or double. The piece's values
  /// are numbered from `first_index`, or else on from the pieces before.
  template <typename Reference>
  double add(std::span<const float> values, std::span<const Reference> reference,
             std::optional<int64_t> first_index = {});

  /// Takes in another's values, as further pieces. Their indices grow by `offset`, or else by the
  /// number of values so far.
  void merge(const DifferenceMeter& other, std::optional<int64_t> offset = {});

  Difference result() const;

 private:
  /// Returns the absolute difference.
  double measure(int64_t index, float value, double reference);

  Difference difference_;
  double error_squares_ = 0;
  double reference_squares_ = 0;
};

template <typename Reference>
Difference compare(std::span<const float> values, std::span<const Reference> reference) {
  DifferenceMeter meter;
  meter.add(values, reference);
  return meter.result();
}

/// The relative difference of two rows of logits, each counted from its mean, so that
/// log-probabilities are as good as logits.
double centred_difference(std::span<const float> values, std::span<const float> reference);

/// Of the angle between two rows.
double cosine(std::span<const float> a, std::span<const float> b);

/// A relative difference that is zero only for the same bits: the two zeros differ by nothing.
double visible(bool differs, double relative);

bool all_finite(std::span<const float> values);

}  // namespace lockstep
