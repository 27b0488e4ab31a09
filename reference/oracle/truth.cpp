#include "reference/oracle/ops.h"

namespace lockstep::oracle {

Truth blank(const Shape& shape) {
  return {{{DType::kF32, shape}, std::vector<double>(shape.elements())},
          std::vector<double>(shape.elements())};
}

Truth evaluate(const Op& op, const Request& request) {
  return std::visit([&](const auto& concrete) { return compute(concrete, request); }, op);
}

}  // namespace lockstep::oracle
