#include "harness/check/class_fit.h"

#include <algorithm>
#include <cmath>

#include "harness/ops/record.h"

namespace lockstep {
namespace {

/// A right kernel scores up to 15 on constants, and one that rounds to TF32 at least 27.
constexpr double kLargestScore = 16;
/// Of one value, in RMS units, in a class that has no worst case.
constexpr double kRareError = 8;

/// On random inputs a right kernel scores under 1, and a few values of it not much more.
double largest_score_of(const OpInstance& instance, int64_t values) {
  constexpr int64_t kFew = 16;
  return !instance.random_inputs || values < kFew ? kLargestScore : values < kFewestForRms ? 3 : 2;
}

BoundScore score_by_rms(std::span<const float> values, const oracle::Truth& truth, double rms) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - truth.result.values[i]) >
        std::max(truth.bounds[i], kRareError * truth.rms_units[i])) {
      return {HUGE_VAL};
    }
  }
  return {rms};
}

using Candidates = std::vector<const oracle::PrecisionClass*>;

/// An overflow in a narrow format is that format's right answer, and a bug all the same.
Candidates candidates_for(OracleSample& sample, const Tensor& output,
                          std::optional<oracle::Precision> limit) {
  const bool is_finite = all_finite(sample.take(output));
  Candidates candidates;
  for (const oracle::PrecisionClass& known :
       sample.classes(oracle::storage_of(output.values<float>())).known) {
    if (candidates.empty() || (is_finite && known.precision <= limit.value_or(known.precision))) {
      candidates.push_back(&known);
    }
  }
  return candidates;
}

/// The values of a sample that one kernel made, and what each precision class makes of those.
class KernelValues {
 public:
  /// `places` are among the sample's values. None for all.
  KernelValues(OracleSample& sample, const Tensor& output, std::vector<int64_t> places = {})
      : sample_(sample), places_(std::move(places)), values_(pick(sample.take(output))) {}

  std::span<const float> values() const { return values_; }
  int64_t place_of(int64_t index) const { return places_.empty() ? index : places_[index]; }

  const oracle::Truth& truth_of(const oracle::PrecisionClass& known) {
    const oracle::Truth& all = sample_.truth_of(known);
    if (places_.empty()) {
      return all;
    }
    return truths_[&known] = {
               {.values = pick(all.result.values)}, pick(all.bounds), pick(all.rms_units)};
  }

  const oracle::PrecisionClass& nearest(Candidates candidates) {
    std::erase_if(candidates, std::mem_fn(&oracle::PrecisionClass::by_rms_alone));
    return **std::ranges::min_element(candidates, {}, [&](const oracle::PrecisionClass* known) {
      const oracle::Truth& truth = truth_of(*known);
      return std::pair(compare<double>(values_, truth.result.values).relative,
                       score(values_, truth, false).worst);
    });
  }

 private:
  template <typename Value>
  std::vector<Value> pick(const std::vector<Value>& all) const {
    if (places_.empty() || all.empty()) {
      return all;
    }
    std::vector<Value> some(places_.size());
    std::ranges::transform(places_, some.begin(), [&](int64_t place) { return all[place]; });
    return some;
  }

  OracleSample& sample_;
  std::vector<int64_t> places_;
  std::vector<float> values_;
  std::map<const oracle::PrecisionClass*, oracle::Truth> truths_;
};

/// Prefers a class whose RMS score is at most 1. Otherwise a coarser class is
/// taken only if it halves the error. The RMS score is needed because, on long rows, one class's
/// worst-case bound also admits the rounding of the next. The inputs need not be random, so the
/// score only tells classes apart.
void fit_class(KernelValues& made, const Candidates& candidates, double largest_score,
               NodeCheck& check) {
  const std::span<const float> values = made.values();
  std::pair<bool, double> best = {true, HUGE_VAL};
  double error = 0;
  for (size_t index = 0; index < candidates.size(); ++index) {
    const oracle::PrecisionClass& candidate = *candidates[index];
    const oracle::Truth& truth = made.truth_of(candidate);
    const double residue = compare<double>(values, truth.result.values).relative;
    error = index == 0 ? residue : error;
    const double rms = rms_score(values, truth);
    const BoundScore found =
        candidate.by_rms_alone ? score_by_rms(values, truth, rms) : score(values, truth, false);
    if (!found.holds() || !(rms <= largest_score) ||
        (check.precision && !(std::pair(rms > 1, 2 * residue) < best))) {
      continue;
    }
    best = {rms > 1, residue};
    check.precision = candidate.precision;
    check.score = found;
    if (rms <= 1 && (index == 0 || truth.rms_units.empty() || kLargestScore * residue < error)) {
      return;
    }
  }
}

/// An op that ran alone must fit a class, however small its error is.
NodeCheck check_kernel(OracleSample& sample, const OpResult& result, std::vector<int64_t> places) {
  KernelValues made(sample, result.values, std::move(places));
  const Candidates candidates = candidates_for(sample, result.values, result.limit);
  NodeCheck check{.is_long_sum = record_of(sample.instance().op).value_cost != nullptr};
  const double largest_score = largest_score_of(sample.instance(), std::ssize(made.values()));
  fit_class(made, candidates, largest_score, check);
  if (check.precision) {
    return check;
  }
  const oracle::PrecisionClass& nearest = made.nearest(candidates);
  check.score = score(made.values(), made.truth_of(nearest), false);
  check.score.rms = rms_score(made.values(), made.truth_of(nearest)) / largest_score;
  check.score.remark =
      fmt::format("no precision fits, and the nearest is {}", name_of(nearest.precision));
  std::optional<Mismatch>& first = check.score.first;
  const std::vector<double>& truth = made.truth_of(nearest).result.values;
  for (int64_t index = std::ssize(truth) - 1; first && index >= 0; --index) {
    if (!std::isfinite(made.values()[index]) && std::isfinite(truth[index])) {
      first = {index, made.values()[index], truth[index]};
    }
  }
  if (first && !std::isfinite(first->value)) {
    const auto& known = sample.classes(oracle::Precision::kF32).known;
    const auto narrow = std::ranges::find_if(known, [&](const oracle::PrecisionClass& one) {
      return !std::isfinite(made.truth_of(one).result.values[first->index]);
    });
    check.score.remark = narrow == known.end()
                             ? ""
                             : fmt::format("it overflows, as {} does", name_of(narrow->precision));
  }
  if (first) {
    first->index = made.place_of(first->index);
  }
  return check;
}

}  // namespace

NodeCheck check_each_kernel(OracleSample& sample, const OpResult& result) {
  const OpInstance& instance = sample.instance();
  const int64_t width = result.values.shape().width();
  const bool has_experts =
      record_of(instance.op).routes_operand && record_of(instance.op).multiplies_by_weight;
  const auto check_by = [&](const std::function<int64_t(int64_t index)>& kernel_of) {
    std::map<int64_t, std::vector<int64_t>, std::greater<>> places;
    for (int64_t place = 0; place < sample.size(); ++place) {
      places[kernel_of(sample.index_in_output(place))].push_back(place);
    }
    std::optional<NodeCheck> kept;
    for (auto& [kernel, some] : places) {
      const NodeCheck check = check_kernel(
          sample, result, places.size() > 1 ? std::move(some) : std::vector<int64_t>{});
      kept = !kept || check.failed() ? check : kept;
      if (check.failed()) {
        break;
      }
    }
    return kept.value_or(NodeCheck{});
  };
  const NodeCheck check =
      check_by([&](int64_t index) { return result.batch_sizes[index / width]; });
  return check.failed() && has_experts
             ? check_by([&](int64_t index) { return index / instance.operands.front().shape()[1]; })
             : check;
}

NodeCheck check_undeclared(OracleSample& sample, const Tensor& output) {
  KernelValues made(sample, output);
  const std::span<const float> values = made.values();
  NodeCheck check{.is_long_sum = record_of(sample.instance().op).value_cost != nullptr};
  fit_class(made, candidates_for(sample, output, std::nullopt), kLargestScore, check);
  if (!check.precision) {
    check.score =
        score(values, sample.classes(oracle::storage_of(output.values<float>())).envelope(), false);
  }
  return check.precision || check.failed()
             ? check
             : NodeCheck{.why_not_checked = std::string(kNoClassFits), .fits_no_class = true};
}

oracle::Truth truth_to_reproduce(OracleSample& sample, const OpResult& wrong) {
  if (!oracle::has_precision_classes(sample.instance().op)) {
    return sample.truth(Downcast::kNone);
  }
  KernelValues made(sample, wrong.values);
  const Candidates candidates = candidates_for(sample, wrong.values, wrong.limit);
  oracle::Truth any = sample.truth_of(*candidates.front());
  for (const oracle::PrecisionClass* known : candidates) {
    const oracle::Truth& truth = sample.truth_of(*known);
    for (size_t i = 0; i < any.bounds.size(); ++i) {
      const double own =
          std::max(truth.bounds[i], known->by_rms_alone ? kRareError * truth.rms_units[i] : 0);
      any.bounds[i] =
          std::fmax(any.bounds[i], std::abs(truth.result.values[i] - any.result.values[i]) + own);
    }
  }
  return score(made.values(), any, false).holds() ? sample.truth_of(made.nearest(candidates)) : any;
}

}  // namespace lockstep
