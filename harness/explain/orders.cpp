#include "harness/explain/orders.h"

#include <algorithm>

#include "harness/explain/experts.h"

namespace lockstep {
namespace {

/// Through the kernel, whoever wrote it: the terms are the weights, and the activations are ones.
SumOrder matmul_order(const Site& site, const Side& side, const Element& element) {
  Excerpt excerpt = batch_around(site, side, element.row);
  const Side batched = side.with_batch(excerpt.batch);
  const Downcast downcast = replay(excerpt.site, batched).downcast;
  if (downcast == Downcast::kInt8Activations) {
    return {"not a float product: it sums integers, in blocks of 32"};
  }
  std::vector<Operand>& operands = excerpt.site.problem.operands;
  std::ranges::fill(operands[1].tensor.values<float>(), 1.0F);
  TensorType type = operands[0].tensor.type();
  type.dtype = is_quantised(type.dtype) ? DType::kF32 : type.dtype;  // As the library gets them.
  const int64_t row = element.row - excerpt.first;
  const auto add = [&](std::span<const float> terms) {
    operands[0].tensor = Tensor::from_floats(type, terms);
    return Tensor(replay(excerpt.site, batched).values.view().slice(0, row, 1)).to_floats();
  };
  return reveal_order({type.shape[1], type.shape[0], element.column,
                       type.dtype == DType::kF16 || downcast == Downcast::kF16, add});
}

/// The same for an out_prod: the terms are those of its second operand, in each of its matrices.
SumOrder outer_order(const Site& site, const Side& side, const Element& element) {
  Excerpt excerpt = batch_around(site, side, element.row);
  const Side batched = side.with_batch(excerpt.batch);
  std::vector<Operand>& operands = excerpt.site.problem.operands;
  std::ranges::fill(operands[0].tensor.values<float>(), 1.0F);
  const bool transposed = std::get<OutProd>(site.problem.op).second_transposed;
  const TensorType type = operands[1].tensor.type();
  const int64_t sums = output_type(site.problem).shape.width();
  const int64_t count = type.shape[type.shape.rank() - (transposed ? 1 : 2)];
  const int64_t start = (element.row - excerpt.first) * site.width() + element.column / sums * sums;
  const auto add = [&](std::span<const float> terms) {
    std::vector<float> values(type.shape.elements());
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const int64_t at = index % (sums * count);
      values[index] = terms[transposed ? at : at % sums * count + at / sums];
    }
    operands[1].tensor = Tensor::from_floats(type, values);
    const Tensor all = replay(excerpt.site, batched).values;
    const std::span<const float> row = all.values<float>().subspan(start, sums);
    return std::vector(row.begin(), row.end());
  };
  const bool halves =
      type.dtype == DType::kF16 || replay(excerpt.site, batched).downcast == Downcast::kF16;
  return reveal_order({count, sums, element.column % sums, halves, add});
}

SumOrder stage_order(const Site& site, const Side& side, const ProductTarget& target) {
  const std::optional<LibraryCall> call = LibraryCall::find(site, side, target);
  if (!call) {
    return {"not known: this kernel fuses attention, and has no product to probe"};
  }
  VendorOperands operands = call->operands();
  std::fill_n(operands.a.begin() + call->row_start(), call->terms(), 1.0F);
  const auto add = [&](std::span<const float> terms) {
    for (int64_t index = 0; index < std::ssize(terms); ++index) {
      operands.b[call->term_index(index / call->terms(), index % call->terms())] = terms[index];
    }
    return call->row_given(operands);
  };
  return reveal_order({call->terms(), call->columns(), call->column(),
                       call->arguments().product.precision == Downcast::kF16, add});
}

}  // namespace

std::vector<ProductTarget> product_targets(const Suspect& suspect, const NodeFinding& finding) {
  const Site& site = suspect.site;
  if (site.is<Matmul>() || site.is<ExpertMatmul>() || site.is<OutProd>()) {
    return {{"", {suspect.spot.row, 0, suspect.column}}};
  }
  if (!site.is<Attention>()) {
    return {};
  }
  std::vector<ProductTarget> targets;
  for (const StageDifference& difference : finding.stages) {
    if (difference.stage != kSoftmaxStage) {
      // An early token has too few keys for their order to say much.
      targets.push_back({difference.stage,
                         difference.stage == kScoresStage ? difference.first : difference.last});
    }
  }
  if (finding.stages.empty()) {
    const int64_t width = site.problem.operands[Attention::kQueries].tensor.shape().width();
    const int64_t head = suspect.column / width;
    targets = {{kScoresStage, {suspect.spot.row, head, 0}},
               {kValuesStage, {suspect.spot.row, head, suspect.column % width}}};
  }
  return targets;
}

SumOrder order_of(const Inquiry& inquiry, const Site& site, const Side& side,
                  const ProductTarget& target) {
  if (site.is<ExpertMatmul>()) {
    const ExpertProduct product = expert_product(inquiry, site, side, target.element);
    return matmul_order(product.site, product.side, product.element);
  }
  if (site.is<OutProd>()) {
    return outer_order(site, side, target.element);
  }
  return site.is<Matmul>() ? matmul_order(site, side, target.element)
                           : stage_order(site, side, target);
}

}  // namespace lockstep
