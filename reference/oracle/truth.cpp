#include "reference/oracle/ops.h"

namespace lockstep::oracle {

Truth blank(const Shape& shape) {
  const std::vector<double> zeros(shape.elements());
  return {{{DType::kF32, shape}, zeros}, zeros};
}

Truth evaluate(const Op& op, const Request& request) {
  return std::visit([&](const auto& concrete) { return compute(concrete, request); }, op);
}

}  // namespace lockstep::oracle
