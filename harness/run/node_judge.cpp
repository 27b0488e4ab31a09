#include "harness/run/node_judge.h"

#include <algorithm>
#include <set>

#include "engine/math/random.h"
#include "engine/runtime/transfer.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

/// The first and last `edge` indices below `count`, and up to `drawn` others.
std::vector<int64_t> sample_of(int64_t count, int64_t edge, int64_t drawn, math::Random& random) {
  std::set<int64_t> indices;
  for (int64_t i = 0; i < min64(edge, count); ++i) {
    indices.insert({i, count - 1 - i});
  }
  for (int64_t i = 0; i < drawn; ++i) {
    indices.insert(random.below(count));
  }
  return {indices.begin(), indices.end()};
}

std::vector<float> columns_of(const Tensor& matrix, const std::vector<int64_t>& columns) {
  std::vector<float> values;
  for (int64_t row = 0; row < matrix.shape().rows(); ++row) {
    for (const int64_t column : columns) {
      values.push_back(matrix.view().row<const float>(row)[column]);
    }
  }
  return values;
}

}  // namespace

const oracle::Array& OracleWeights::whole(const std::string& name, oracle::Array& spare) {
  constexpr int64_t kMostKeptValues = int64_t{1} << 28;
  if (const auto kept = kept_.find(name); kept != kept_.end()) {
    return kept->second;
  }
  const TensorSource& source = model_.source().tensors.at(name);
  const bool fits = kept_values_ + source.type.shape.elements() <= kMostKeptValues;
  kept_values_ += fits ? source.type.shape.elements() : 0;
  return (fits ? kept_[name] : spare) = oracle::decode(source.type, source.read_all());
}

oracle::Array OracleWeights::rows(const std::string& name,
                                  const std::vector<int64_t>& indices) const {
  const TensorSource& source = model_.source().tensors.at(name);
  const int axis = source.type.shape.rank() - 2;  // Experts each give the same rows.
  TensorType type = source.type;
  type.shape[axis] = std::ssize(indices);
  Tensor chosen(type);
  for (int64_t i = 0; i < type.shape.rows(); ++i) {
    const int64_t row =
        i / type.shape[axis] * source.type.shape[axis] + indices[i % indices.size()];
    source.read_rows(row, 1, chosen.data() + i * type.row_bytes());
  }
  return oracle::decode(chosen.type(), chosen.bytes());
}

bool NodeJudge::start_evaluation(bool has_outputs) {
  const bool wanted = everything_ || (has_outputs && !sampled_);
  sampled_ = sampled_ || has_outputs;
  return wanted;
}

bool NodeJudge::judges(const Node& node) const {
  // These only move values, and the oracle would need a whole table or cache.
  const bool too_large = std::holds_alternative<CacheWrite>(node.op) ||
                         (std::holds_alternative<GetRows>(node.op) &&
                          graph_.value(node.inputs[0]).origin == Origin::kWeight);
  return (everything_ || !too_large) && judgement_.holds();
}

Tensor NodeJudge::fetch(const Node& node, ValueId value, const TensorView& view,
                        Stream& stream) const {
  const int64_t extent = graph_.value(value).type.shape[0];
  if (tokens_.empty() || extent > 0 || extent != graph_.rows_of(node)) {
    return download(view, stream);
  }
  Tensor chosen(view.slice(0, 0, std::ssize(tokens_)).type());
  for (int64_t i = 0; i < std::ssize(tokens_); ++i) {
    copy_elements(download(view.slice(0, tokens_[i], 1), stream).view(),
                  chosen.view().slice(0, i, 1));
  }
  return chosen;
}

void NodeJudge::before(const Node& node, const Kernel& kernel, const KernelCall& call) {
  if (!judges(node)) {
    return;
  }
  if (!everything_) {
    math::Random random(0, node.name());
    // Picking the outputs goes from tokens to other rows, so one sample cannot serve for both.
    tokens_ = std::holds_alternative<GetRows>(node.op) ? std::vector<int64_t>{}
                                                       : sample_of(call.tokens, 1, 4, random);
    const bool product =
        std::holds_alternative<Matmul>(node.op) || std::holds_alternative<ExpertMatmul>(node.op);
    weight_rows_ =
        product ? sample_of(call.output.shape.width(), 4, 24, random) : std::vector<int64_t>{};
  }
  question_ = {.declared = kernel.downcast, .pool = &pool_};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph_.value(node.inputs[i]);
    const oracle::Array* input = &captured_[i];
    if (value.origin != Origin::kWeight) {
      const Tensor tensor = fetch(node, node.inputs[i], call.inputs[i], *call.stream);
      captured_[i] = oracle::decode(tensor.type(), tensor.bytes());
    } else if (weight_rows_.empty()) {
      input = &weights_.whole(value.name, captured_[i]);
    } else {
      captured_[i] = weights_.rows(value.name, weight_rows_);
    }
    question_.inputs.push_back(input);
  }
}

void NodeJudge::after(const Node& node, const Kernel& /*kernel*/, const KernelCall& call) {
  heartbeat();
  if (!judges(node)) {
    return;
  }
  const Tensor output = fetch(node, node.output, call.output, *call.stream);
  const oracle::Truth truth = oracle::evaluate(node.op, question_);
  Judgement judgement = judge(
      weight_rows_.empty() ? output.to_floats() : columns_of(output, weight_rows_), truth, false);
  // A correctly rounded add reaches its bound; only for a long sum is nearness worth reporting.
  if (!truth.rms_units.empty() || !judgement.holds()) {
    judgement.node = node.name();
    judgement_.keep_worse(judgement);
  }
}

}  // namespace lockstep
