#include "harness/check/checker.h"

#include <algorithm>
#include <cmath>

#include "engine/base/portable.h"
#include "engine/math/row_digest.h"
#include "harness/check/class_fit.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

NodeCheck check_declared(OracleSample& sample, const Tensor& output, Downcast declared) {
  const oracle::Truth& truth = sample.truth(declared);
  NodeCheck check{.score = score(sample.take(output), truth, sample.instance().random_inputs),
                  .is_long_sum = !truth.rms_units.empty()};
  if (!check.failed() && oracle::has_precision_classes(sample.instance().op)) {
    check.precision = oracle::precision_of(declared);
  }
  return check;
}

/// A wrong state shows in no output until the next batch. The fault is reported at the last token
/// of its sequence.
void check_state(OracleSample& sample, const OpResult& result, NodeCheck& check) {
  const BoundScore found = score(result.state, *sample.truth(result.downcast).state, false);
  if (!found.first) {
    return;
  }
  const OpInstance& instance = sample.instance();
  const int64_t each = std::ssize(result.state) / instance.operands.front().shape()[0];
  const int64_t sequence = found.first->index / each;
  const std::span<const int32_t> sequences = instance.operands.back().indices();
  const auto last = std::find(sequences.rbegin(), sequences.rend(), sequence);
  if (last == sequences.rend()) {
    check.stray_write =
        fmt::format("the kernel wrote to the state of sequence {}, which has no token", sequence);
    return;
  }
  check.score = found;
  check.score.first = {(sequences.rend() - last - 1) * instance.width(), found.first->value,
                       found.first->reference};
  check.score.remark = fmt::format("it leaves a wrong state for sequence {}", sequence);
  check.precision.reset();
}

/// Repeats the instance's rows until there are enough values for an RMS score.
OpInstance with_enough_rows(const OpInstance& instance) {
  const int64_t rows = instance.rows();
  const int64_t wanted = std::max(kFewestMatmulRows, ceil_div(kFewestForRms, instance.width()));
  if (instance.is_whole() || is_recurrent(instance.op) || rows >= wanted) {
    return instance;
  }
  std::vector<int64_t> repeated;
  while (std::ssize(repeated) < round_up(wanted, rows)) {
    repeated.push_back(std::ssize(repeated) % rows);
  }
  OpInstance longer = with_rows(instance, repeated);
  longer.cut = [rows, total = std::ssize(repeated)](int64_t batch) {
    return std::vector{BatchGroup{0, total, std::min(batch, rows)}};
  };
  return longer;
}

/// Infinite if only one is finite.
double distance(float a, float b) {
  const double difference = std::abs(double{a} - b);
  return std::isnan(difference) ? HUGE_VAL : difference;
}

}  // namespace

Element NodeCheck::locate(int64_t width) {
  if (!score.first) {
    return {};
  }
  const Element element{score.first->index / width, 0, score.first->index % width};
  score.first->index = element.column;
  return element;
}

std::optional<Element> first_non_finite(const Tensor& values) {
  const std::span<const float> all = values.values<float>();
  const int64_t index =
      std::ranges::find_if(all, [](float y) { return !std::isfinite(y); }) - all.begin();
  const int64_t width = values.shape().width();
  return index < std::ssize(all) ? std::optional(Element{index / width, 0, index % width})
                                 : std::nullopt;
}

std::vector<Element> telling_differences(const Tensor& a, const Tensor& b) {
  constexpr size_t kMost = 4;
  const int64_t width = a.shape().elements() / a.shape()[0];
  std::vector<Element> elements;
  std::vector<std::pair<double, Element>> widest;
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    const float* ours = &a.values<float>()[row * width];
    const float* theirs = &b.values<float>()[row * width];
    std::pair<double, Element> worst(-1, {});
    double size = 0;
    for (int64_t column = 0; column < width; ++column) {
      size = std::isfinite(ours[column]) ? std::max<double>(size, std::abs(ours[column])) : size;
      if (math::canonical_bits(ours[column]) == math::canonical_bits(theirs[column])) {
        continue;
      }
      if (elements.empty()) {
        elements.push_back({row, 0, column});
      }
      if (const double gap = distance(ours[column], theirs[column]); gap > worst.first) {
        worst = {gap, {row, 0, column}};
      }
    }
    if (worst.first > 0) {
      widest.emplace_back(size > 0 ? worst.first / size : HUGE_VAL, worst.second);
    }
  }
  std::stable_sort(widest.begin(), widest.end(),
                   [](const auto& one, const auto& other) { return one.first > other.first; });
  for (size_t index = 0; index < std::min(kMost, widest.size()); ++index) {
    elements.push_back(widest[index].second);
  }
  return elements;
}

NodeCheck check_values(OracleSample& sample, const Tensor& values,
                       std::optional<Downcast> declared) {
  return check_result(sample, {.values = values, .downcast = declared});
}

NodeCheck check_result(OracleSample& sample, const OpResult& result) {
  const bool has_classes = !result.downcast && oracle::has_precision_classes(sample.instance().op);
  OracleSample* part = has_classes ? sample.defined_part() : &sample;
  NodeCheck check{.why_not_checked = "its inputs are not finite"};
  if (part == &sample) {
    check = !has_classes
                ? check_declared(sample, result.values, result.downcast.value_or(Downcast::kNone))
            : result.limit ? check_each_kernel(sample, result)
                           : check_undeclared(sample, result.values);
    if (check.score.first) {
      check.score.first->index = sample.index_in_output(check.score.first->index);
    }
  } else if (part != nullptr) {
    const std::vector<int64_t>& rows = sample.defined_part_rows();
    check = check_result(*part, result.of_rows(rows));
    if (std::optional<Mismatch>& first = check.score.first) {
      const int64_t width = result.values.shape().width();
      first->index = rows[first->index / width] * width + first->index % width;
    }
  }
  check.stray_write = result.stray_write;
  if (!result.state.empty() && result.downcast && !check.failed()) {
    check_state(sample, result, check);
  }
  return check;
}

NodeCheck Checker::check(OracleSample& sample, const OpResult& result, const Side& side,
                         const std::function<OpInstance()>& whole_batch) {
  constexpr double kClearlyHigher = 1.25;
  NodeCheck check = check_result(sample, result);
  const OpInstance& instance = sample.instance();
  if (check.failed() || !check.is_long_sum || check.score.rms || !result.downcast) {
    return check;
  }
  const double rms = rms_score(sample.take(result.values), sample.truth(result.downcast));
  if (rms <= 1) {
    return check;
  }
  double& harmless = harmless_[{instance.node().role, side.setup.to_string()}];
  if (rms <= kClearlyHigher * harmless) {
    return check;
  }
  NodeCheck again;
  if (whole_batch) {
    const OpInstance batch = whole_batch();
    again = check_on_random_inputs(batch, side.with_batch(batch.rows()));
  } else {
    again = check_on_random_inputs(instance, side);
  }
  harmless = again.failed() ? harmless : rms;
  return again.failed() ? again : check;
}

NodeCheck Checker::check_on_random_inputs(const OpInstance& instance, const Side& side) {
  constexpr int64_t kBudget = int64_t{1} << 22;
  const auto random = std::make_shared<OpInstance>(randomised(with_enough_rows(instance)));
  OracleSample sample(*random, random->width(), kBudget, {}, pool_);
  const OpResult result = side.run_op(*random);
  NodeCheck check = check_result(sample, result);
  if (check.score.first) {
    check.score.first->index %= random->width();  // Its rows are not the caller's.
  }
  check.random_instance = random;
  return check;
}

NodeCheck Checker::check_alone(OpInstance batch, const Side& side) {
  // The logits of a batch would take several times their size in guarded copies.
  constexpr int64_t kMostValues = int64_t{1} << 21;
  const int64_t columns = std::max(kMostValues / batch.rows(), kFewestColumns);
  if (Operand& weight = batch.operands.front(); record_of(batch.op).multiplies_by_weight &&
                                                weight.shape().rank() == 2 &&
                                                batch.width() > columns) {
    weight = {weight.kind, weight.read_columns(index_range(batch.width() - columns, columns))};
  }
  const OpResult result = side.with_batch(batch.rows()).run_op(batch);
  NodeCheck check;
  if (const std::optional<Element> poisoned = first_non_finite(result.values)) {
    OracleSample sample(batch, batch.width(), 0, {&*poisoned, 1}, pool_);
    check = check_values(sample, result.values, result.downcast);
  }
  check.stray_write = result.stray_write;
  if (check.score.first) {
    check.score.first->index %= batch.width();  // Its rows are not the caller's.
  }
  return check;
}

bool Checker::fails(const OpInstance& instance, const Element& suspect, const Side& side) try {
  OracleSample sample(instance, instance.width(), kCloseLook, {&suspect, 1}, pool_);
  return check_result(sample, side.run_op(instance)).failed();
} catch (const EngineFailure& failure) {
  return failure.hung ? throw : true;
}

}  // namespace lockstep
