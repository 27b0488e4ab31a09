#include "harness/outside/ruling.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "engine/math/random.h"
#include "harness/support/process.h"
#include "reference/oracle/classes.h"

namespace lockstep {
namespace {

using oracle::Array;
using oracle::PrecisionClasses;
using oracle::Truth;

/// A node as the oracle can take it: one problem, or one for each KV head, whose outputs follow
/// each other.
struct Problems {
  std::deque<Array> operands;  ///< That the classes refer to.
  std::vector<PrecisionClasses> parts;
  std::vector<float> output;
  std::vector<int64_t> places;  ///< Of each output among the node's, if they are a sample.

  template <typename Choose>
  Truth joined(const Choose& choose) const {
    Truth all;
    for (const PrecisionClasses& part : parts) {
      const Truth truth = choose(part);
      std::ranges::copy(truth.result.values, std::back_inserter(all.result.values));
      std::ranges::copy(truth.bounds, std::back_inserter(all.bounds));
      std::ranges::copy(truth.rms_units, std::back_inserter(all.rms_units));
    }
    return all;
  }

  Truth truth(size_t index) const {
    return joined([&](const PrecisionClasses& part) { return part.known[index].truth(); });
  }
};

bool is_finite(const Array& array) {
  return std::ranges::all_of(array.values, [](double value) { return std::isfinite(value); });
}

bool all_f16(const Array& array) {
  return std::ranges::all_of(
      array.values, [](double value) { return oracle::round_to_format(value, 11, 15) == value; });
}

void expect(bool holds) {
  if (!holds) {
    refuse("its shapes are not those of the op");
  }
}

const Array& cache_part(const NodeOperands& node, const char* name) {
  expect(node.parts.contains(name) && node.parts.at(name).shape().rank() == 3 &&
         node.parts.at("x").rows() % node.parts.at(name).shape()[0] == 0);
  return node.parts.at(name);
}

/// Both ends, where tails are, others at random, and the one that differs most from `other`'s.
std::vector<int64_t> sample_rows(const NodeOperands& node, const NodeOperands* other, bool all) {
  constexpr int64_t kEnds = 8;
  constexpr int64_t kSample = 64;
  const std::vector<double>& y = node.parts.at("y").values;
  const int64_t count = std::ssize(y);
  math::Random random(0, node.name);
  std::set<int64_t> rows;
  for (int64_t row = 0; row < count; ++row) {
    if (all || row < kEnds || row >= count - kEnds || !std::isfinite(y[row]) ||
        random.below(count) < kSample - 2 * kEnds) {
      rows.insert(row);
    }
  }
  if (other != nullptr && std::ssize(other->parts.at("y").values) == count) {
    const auto apart = [&](int64_t row) {
      return std::abs(y[row] - other->parts.at("y").values[row]);
    };
    int64_t furthest = 0;
    for (int64_t row = 1; row < count; ++row) {
      furthest = apart(row) > apart(furthest) ? row : furthest;
    }
    rows.insert(furthest);
  }
  return {rows.begin(), rows.end()};
}

void add_weight_product(const NodeOperands& node, const NodeOperands* other, const Bench& bench,
                        Problems& problems) {
  if (bench.weights == nullptr || !bench.weights->contains(node.weight)) {
    refuse("its weights could not be read");
  }
  const TensorSource& source = bench.weights->at(node.weight);
  const Array& x = node.parts.at("x");
  const Array& y = node.parts.at("y");
  const Shape& shape = source.type.shape;
  expect(shape.rank() > 1 && x.rows() == 1 && y.rows() == 1 && x.width() == shape.width() &&
         y.width() == shape[shape.rank() - 2] && node.expert >= 0 &&
         node.expert < shape.rows() / y.width());
  problems.places = sample_rows(node, other, bench.every_value);
  problems.output.clear();
  std::vector<std::byte> bytes;
  for (const int64_t row : problems.places) {
    std::ranges::copy(source.read(node.expert * y.width() + row, 1), std::back_inserter(bytes));
    problems.output.push_back(static_cast<float>(y.values[row]));
  }
  const Array& weight = problems.operands.emplace_back(
      oracle::decode({source.type.dtype, {std::ssize(problems.places), x.width()}}, bytes));
  problems.parts.push_back(oracle::product_classes(weight, x, all_f16(y), *bench.pool));
}

/// Queries by keys, or probabilities by values.
void add_cache_products(const NodeOperands& node, const Bench& bench, Problems& problems) {
  const bool mixes = node.op == "values";
  const Array& cache = cache_part(node, mixes ? "values" : "keys");
  const Array& x = node.parts.at("x");
  const int64_t cells = cache.shape()[1];
  const int64_t rows = mixes ? cache.width() : cells;
  const int64_t group = x.rows() / cache.shape()[0];
  expect(x.width() == (mixes ? cells : cache.width()) &&
         std::ssize(problems.output) == x.rows() * rows);
  const bool f16_outputs = all_f16(node.parts.at("y"));
  for (int64_t head = 0; head < cache.shape()[0]; ++head) {
    Array& weight = problems.operands.emplace_back(Array{{cache.type.dtype, {rows, x.width()}}});
    for (int64_t index = 0; index < rows * x.width(); ++index) {
      const int64_t row = index / x.width();
      const int64_t term = index % x.width();
      weight.values.push_back(cache.row(head * cells + (mixes ? term : row))[mixes ? row : term]);
    }
    const Array& heads = problems.operands.emplace_back(
        Array{{DType::kF32, {group, x.width()}}, {x.row(head * group), x.row((head + 1) * group)}});
    problems.parts.push_back(oracle::product_classes(weight, heads, f16_outputs, *bench.pool));
  }
}

/// Throws an InputError that says why the node cannot be judged.
void pose(const NodeOperands& node, const NodeOperands* other, const Bench& bench,
          Problems& problems) {
  for (const auto& [name, part] : node.parts) {
    if (name != "y" && !is_finite(part)) {
      refuse("its inputs are not finite");
    }
  }
  const Array& x = node.parts.at("x");
  const Array& y = node.parts.at("y");
  problems.output.assign(y.values.begin(), y.values.end());
  if (node.op == "matmul" || node.op == "expert_matmul") {
    add_weight_product(node, other, bench, problems);
  } else if (node.op == "scores" || node.op == "values") {
    add_cache_products(node, bench, problems);
  } else if (node.op == "attention") {
    const Array& keys = cache_part(node, "keys");
    const Array& values = cache_part(node, "values");
    expect(keys.shape() == values.shape() && keys.width() == x.width() && x.shape() == y.shape());
    problems.parts.push_back(
        oracle::attention_classes(x, keys, values, node.parameter, *bench.pool));
  } else {
    const std::map<std::string, Op> ops = {{"rms_norm", RmsNorm{node.parameter}},
                                           {"layer_norm", LayerNorm{node.parameter}},
                                           {"softmax", Softmax{node.parameter}}};
    if (!ops.contains(node.op)) {
      refuse("the oracle does not know its op");
    }
    expect(x.shape() == y.shape());
    problems.parts.push_back(oracle::row_classes(ops.at(node.op), x, *bench.pool));
  }
}

/// Zero where the oracle has no units. A captured input need not be random, so this only tells
/// classes apart: on long rows the worst case of one hides the rounding of the next.
double rms_score(std::span<const float> values, const Truth& truth) {
  double squares = 0;
  for (size_t i = 0; i < truth.rms_units.size(); ++i) {
    const double error = values[i] - truth.result.values[i];
    squares += error == 0 ? 0 : std::pow(error / truth.rms_units[i], 2);
  }
  return std::sqrt(squares / static_cast<double>(values.size()));
}

/// A class whose RMS score is at most 1 goes before one whose is not. Among equals, a later one
/// must leave less than half the error.
void find_class(const Problems& problems, Ruling& ruling) {
  // A right kernel scores up to 15 on constants, and one that rounds to TF32 at least 27.
  constexpr double kLargestScore = 16;
  const std::vector<oracle::PrecisionClass>& classes = problems.parts.front().known;
  const std::span<const float> output = problems.output;
  // An overflow in a narrow format is that format's right answer, and a bug all the same.
  const bool finite = std::ranges::all_of(output, [](float value) { return std::isfinite(value); });
  std::pair<bool, double> best = {true, HUGE_VAL};
  for (size_t index = 0; index < (finite ? classes.size() : 1); ++index) {
    const Truth truth = problems.truth(index);
    const double residue = compare<double>(output, truth.result.values).relative;
    ruling.error = index == 0 ? residue : ruling.error;
    const double score = rms_score(output, truth);
    const Judgement judgement =
        classes[index].by_rms ? Judgement{score} : judge(output, truth, false);
    if (!judgement.holds() || !(score <= kLargestScore) ||
        (ruling.judgement && !(std::pair(score > 1, 2 * residue) < best))) {
      continue;
    }
    best = {score > 1, residue};
    ruling.precision = classes[index].name;
    ruling.judgement = judgement;
    if (score <= 1 && (index == 0 || kLargestScore * residue < ruling.error)) {
      return;
    }
  }
}

Ruling rule_on_node(const NodeOperands& node, const NodeOperands* other, const Bench& bench) {
  Ruling ruling{node.name, node.op, node.layer};
  if (bench.weights != nullptr && bench.weights->contains(node.weight)) {
    ruling.inputs.push_back(bench.weights->at(node.weight).type.to_string());
  }
  for (const auto& [name, part] : node.parts) {
    (name == "y" ? ruling.output : ruling.inputs.emplace_back()) = part.type.to_string();
  }
  Problems problems;
  try {
    pose(node, other, bench, problems);
  } catch (const InputError& error) {
    ruling.why_not = error.what();
    return ruling;
  }
  find_class(problems, ruling);
  if (!ruling.judgement) {
    const Truth envelope =
        problems.joined([](const PrecisionClasses& part) { return part.envelope(); });
    Judgement judgement = judge(problems.output, envelope, false);
    if (judgement.holds()) {
      ruling.why_not = kNoClassFits;
      return ruling;
    }
    if (judgement.first && !problems.places.empty()) {
      judgement.first->index = problems.places[judgement.first->index];
    }
    ruling.judgement = judgement;
  }
  ruling.judgement->node = node.name;
  return ruling;
}

}  // namespace

std::vector<Ruling> rule_on(const Operands& operands, const Bench& bench, const Operands* other) {
  std::vector<Ruling> rulings;
  for (const NodeOperands& node : operands) {
    const NodeOperands* counterpart = nullptr;
    if (other != nullptr) {
      const auto found = std::ranges::find(*other, node.name, &NodeOperands::name);
      counterpart = found == other->end() ? nullptr : &*found;
    }
    rulings.push_back(rule_on_node(node, counterpart, bench));
    heartbeat();
  }
  return rulings;
}

std::optional<std::string> doubt_about(const std::vector<Ruling>& rulings,
                                       const std::string& family) {
  const auto doubtful = std::ranges::find(rulings, kNoClassFits, &Ruling::why_not);
  if (doubtful == rulings.end()) {
    return std::nullopt;
  }
  return fmt::format("On {}, some nodes of {} were not judged: {}. `explain` counts them.", family,
                     doubtful->op, kNoClassFits);
}

std::optional<Judgement> worst_of(const std::vector<Ruling>& rulings) {
  Judgement worst;
  for (const Ruling& ruling : rulings) {
    worst.keep_worse(ruling.judgement.value_or(Judgement{}));
  }
  return worst.node ? std::optional(worst) : std::nullopt;
}

}  // namespace lockstep
