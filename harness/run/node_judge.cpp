#include "harness/run/node_judge.h"

#include "engine/base/portable.h"

namespace lockstep {
namespace {

constexpr int64_t kSampledTokens = 4;
constexpr int64_t kSampledRows = 48;

TensorView last(const TensorView& view, int axis, int64_t count) {
  return view.slice(axis, view.shape[axis] - smaller(count, view.shape[axis]),
                    smaller(count, view.shape[axis]));
}

}  // namespace

const oracle::Array& OracleWeights::last_rows(const std::string& name, int64_t rows) {
  const auto [entry, added] = arrays_.try_emplace({name, rows});
  if (added) {
    const TensorSource& source = model_.source().tensors.at(name);
    TensorType type = source.type;
    if (type.shape.rank() == 2) {
      type.shape[0] = rows;
    }
    entry->second = oracle::decode(type, source.read(source.type.shape.rows() - rows, rows));
  }
  return entry->second;
}

void NodeJudge::start_evaluation(bool has_outputs) {
  active_ = everything_ || (has_outputs && !sampled_);
  sampled_ = sampled_ || has_outputs;
}

bool NodeJudge::judges(const Node& node) const {
  const bool only_moves =
      std::holds_alternative<GetRows>(node.op) || std::holds_alternative<CacheWrite>(node.op);
  return active_ && (everything_ || !only_moves) && judgement_.holds();
}

TensorView NodeJudge::sample(ValueId value, const TensorView& view) const {
  const int64_t extent = graph_.value(value).type.shape[0];
  return !everything_ && (extent == kTokens || extent == kOutputs) ? last(view, 0, kSampledTokens)
                                                                   : view;
}

int64_t NodeJudge::sampled_rows(const Node& node, const KernelCall& call) const {
  const int64_t rows = call.inputs[0].shape.rows();
  return !everything_ && std::holds_alternative<Matmul>(node.op) ? smaller(rows, kSampledRows)
                                                                 : rows;
}

void NodeJudge::before(const Node& node, const Kernel& kernel, const KernelCall& call) {
  if (!judges(node)) {
    return;
  }
  question_ = {.declared = kernel.narrowing, .pool = &pool_};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph_.value(node.inputs[i]);
    if (value.origin == Origin::kWeight) {
      question_.inputs.push_back(&weights_.last_rows(
          value.name, i == 0 ? sampled_rows(node, call) : value.type.shape.rows()));
    } else {
      const Tensor tensor = download(sample(node.inputs[i], call.inputs[i]), *call.stream);
      captured_[i] = oracle::decode(tensor.type(), tensor.bytes());
      question_.inputs.push_back(&captured_[i]);
    }
  }
}

void NodeJudge::after(const Node& node, const Kernel& /*kernel*/, const KernelCall& call) {
  if (!judges(node)) {
    return;
  }
  TensorView output = sample(node.output, call.output);
  if (std::holds_alternative<Matmul>(node.op)) {
    output = last(output, 1, sampled_rows(node, call));
  }
  const oracle::Truth truth = oracle::evaluate(node.op, question_);
  Judgement judgement = judge(download(output, *call.stream).to_floats(), truth, false);
  // A correctly rounded add reaches its bound; only for a long sum is nearness worth reporting.
  const bool telling = !truth.rms_units.empty() || !judgement.holds();
  if (telling && (!judgement_.node || judgement.worst > judgement_.worst)) {
    judgement.node = node.name();
    judgement_ = std::move(judgement);
  }
}

}  // namespace lockstep
