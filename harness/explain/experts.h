// What an explanation needs to know of mixtures of experts.
#pragma once

#include <vector>

#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"

namespace lockstep {

/// The weights in a route node's output, without the experts' numbers, which measure nothing.
std::vector<float> route_weights(const Route& route, const Tensor& routes);

/// The rows of a route node's outputs in which the sides choose other experts.
std::vector<int64_t> changed_routes(const Route& route, const Both<Tensor>& routes);

/// One row of a route node's output, with the margin that its `scores` give.
RouteChoice route_choice(const Route& route, const Tensor& routes, const Tensor& scores,
                         int64_t row);

/// One expert's matrix by the tokens of one batch that chose it, as a matmul of one batch.
struct ExpertProduct {
  Site site;
  Side side;  ///< Gives that matmul to the backend that has the expert_matmul.
  Element element;
};

/// The product that makes one value of an expert_matmul on a side.
ExpertProduct expert_product(const Inquiry& inquiry, const Site& site, const Side& side,
                             const Element& element);

}  // namespace lockstep
