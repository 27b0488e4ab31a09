#include "harness/explain/assessor.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "engine/math/row_digest.h"
#include "harness/explain/problem_parts.h"
#include "harness/measure/judgement.h"
#include "harness/trace/cache_rows.h"

namespace lockstep {
namespace {

/// What the oracle spends on one row, in multiplications.
int64_t row_cost(const Site& site) {
  constexpr int64_t kAttentionPasses = 4;
  constexpr int64_t kElementCost = 8;
  const std::vector<Operand>& operands = site.problem.operands;
  if (site.is<Matmul>()) {
    return operands[0].tensor.shape().elements();
  }
  if (site.is<ExpertMatmul>()) {
    return site.width() * operands[0].tensor.shape().width();
  }
  if (const auto* product = std::get_if<OutProd>(&site.problem.op)) {
    const Shape& first = operands[0].tensor.shape();
    return site.width() * first[first.rank() - (product->first_transposed ? 1 : 2)];
  }
  if (site.is<Attention>()) {
    const auto positions = operands[Attention::kPositions].tensor.values<int32_t>();
    return kAttentionPasses * site.width() * (*std::ranges::max_element(positions) / 2 + 1);
  }
  return kElementCost * site.width();
}

/// About `wanted` indices below `count`: the ends, those of `suspects`, and the rest at random.
std::vector<int64_t> choose(int64_t count, int64_t wanted, const std::vector<Element>& suspects,
                            int64_t Element::*index, math::Random random) {
  std::vector<int64_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  if (wanted >= count) {
    return all;
  }
  std::set<int64_t> chosen = {0, count - 1};
  for (const Element& suspect : suspects) {
    chosen.insert(suspect.*index);
  }
  for (int64_t left = count; std::ssize(chosen) < wanted; --left) {
    std::swap(all[random.below(left)], all[left - 1]);
    chosen.insert(all[left - 1]);
  }
  return {chosen.begin(), chosen.end()};
}

std::vector<int64_t> choose_rows(const Site& site, int64_t budget,
                                 const std::vector<Element>& suspects) {
  // A product can leave out columns as well.
  const int64_t fewest = site.is<Matmul>() ? 16 : 6;
  const int64_t wanted =
      is_whole(site.problem) ? site.rows() : max64(budget / row_cost(site), fewest);
  return choose(site.rows(), wanted, suspects, &Element::row,
                math::Random(0, site.problem.node().name()));
}

std::vector<int64_t> choose_columns(const Site& site, int64_t rows, int64_t budget,
                                    const std::vector<Element>& suspects) {
  constexpr int64_t kFewest = 32;
  if (!site.is<Matmul>()) {
    return {};
  }
  const int64_t terms = site.problem.operands[0].tensor.shape().width();
  return choose(site.width(), max64(budget / (rows * terms), kFewest), suspects, &Element::column,
                math::Random(1, site.problem.node().name()));
}

/// The difference of two values, as infinity if only one is finite.
double distance(float a, float b) {
  const double difference = std::abs(double{a} - b);
  return std::isnan(difference) ? HUGE_VAL : difference;
}

}  // namespace

Assessor::Assessor(const Site& site, int64_t budget, const std::vector<Element>& suspects,
                   ThreadPool& pool)
    : random_inputs_(site.random_inputs),
      width_(site.width()),
      rows_(choose_rows(site, budget, suspects)),
      columns_(choose_columns(site, std::ssize(rows_), budget, suspects)),
      sample_(with_tokens(site.problem, rows_, columns_, true)),
      truths_(sample_, pool) {}

std::vector<float> Assessor::sample_of(const Tensor& values) const {
  const Tensor rows = take_rows(values, rows_);
  if (columns_.empty()) {
    return rows.to_floats();
  }
  std::vector<float> sample;
  for (int64_t row = 0; row < std::ssize(rows_); ++row) {
    for (const int64_t column : columns_) {
      sample.push_back(rows.view().at<const float>(row, column));
    }
  }
  return sample;
}

const oracle::Truth& Assessor::truth(std::optional<Downcast> declared) {
  const oracle::Truth& whole = truths_.given(declared);
  if (!std::holds_alternative<CacheWrite>(sample_.op)) {
    return whole;
  }
  const auto cells = std::as_const(sample_).operands[2].tensor.values<int32_t>();
  written_.result.values = cache_rows(whole.result.values, whole.result.shape(), cells);
  written_.bounds = cache_rows(whole.bounds, whole.result.shape(), cells);
  return written_;
}

Assessment Assessor::assess(const Tensor& values, Downcast declared) {
  const std::vector<float> sample = sample_of(values);
  Judgement judgement = judge(sample, truth(declared), true);
  Assessment assessment{.rms = judgement.rms.value_or(0)};
  if (judgement.first) {
    const int64_t width = std::ssize(sample) / std::ssize(rows_);
    int64_t& index = judgement.first->index;
    const int64_t row = rows_[index / width];
    index = columns_.empty() ? index % width : columns_[index % width];
    assessment.breach = {row, index, judgement.complaint()};
  } else if (random_inputs_ && !judgement.holds()) {
    assessment.breach = {0, 0, judgement.complaint()};
  }
  return assessment;
}

Assessment Assessor::assess(const Replay& replay) {
  Assessment assessment = assess(replay.values, replay.downcast);
  if (!assessment.breach && !replay.trespass.empty()) {
    assessment.breach = {0, 0, replay.trespass, true};
  }
  return assessment;
}

double Assessor::error(const Tensor& values) {
  return compare<double>(sample_of(values), truth(std::nullopt).result.values).relative;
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

}  // namespace lockstep
