// Which of a bounded attention's three stages differ between two sides. Side B's scores and
// probabilities are overwritten with side A's as it runs, so each stage has identical inputs.
#pragma once

#include <string_view>
#include <vector>

#include "harness/explain/site.h"

namespace lockstep {

inline constexpr std::string_view kSoftmaxStage = "softmax";

struct StageDifference {
  std::string_view stage;
  double relative = 0;
  Element first;
  Element last;
};

/// In their order. Empty unless both sides run in stages. Of a long input only some rows are
/// compared, `row` among them.
std::vector<StageDifference> differing_stages(const Site& site, const Both<Side>& sides,
                                              int64_t row);

}  // namespace lockstep
