// Which of the axes in which two setups differ changes the result, and between which two values.
#pragma once

#include <functional>
#include <vector>

#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"

namespace lockstep {

/// Whether two setups agree in whatever is being explained.
using Agreement = std::function<bool(const Side& reference, const Side& other)>;

/// In the bits of every node. A run ends at the first batch that differs.
Agreement same_bits(Inquiry& inquiry, const Both<Side>& sides, const Both<const Trace*>& traces);

/// Two neighbours between `agrees` and the larger `differs`, of which `agree` holds for the first
/// alone. There may be many; the search widens its steps from the smaller value, to find one near.
Both<int64_t> bisect(int64_t agrees, int64_t differs, const std::function<bool(int64_t)>& agree);

/// The two sides do not agree. An axis matters if changing it alone, from either side, tells.
std::vector<AxisReport> blame_axes(Inquiry& inquiry, const Both<Side>& sides,
                                   const Agreement& agree);

}  // namespace lockstep
