// Each op in float64, with the error bound that float32 arithmetic must keep. The oracle uses the
// engine's descriptions and none of its arithmetic.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/base/thread_pool.h"
#include "engine/runtime/kernel.h"
#include "reference/oracle/array.h"

namespace lockstep::oracle {

struct Truth {
  Array result;
  /// For each value, the most that a right kernel can be off by, on any input for which
  /// nothing overflows on the way.
  std::vector<double> bounds;
  /// For long sums only: over independent random inputs, error / unit has an RMS of at most 1.
  std::vector<double> rms_units;
  /// Of a recurrent op, if bounds were asked for: its whole state after the last token.
  std::shared_ptr<const Truth> state;
};

struct Request {
  std::vector<const Array*> inputs;
  /// What the kernel under judgement declares. The oracle then takes those steps too, and rounds to
  /// the cache's type. Absent: nothing at all is rounded, and no bounds are needed.
  std::optional<Downcast> declared;
  ThreadPool* pool;
  /// If it is positive, a recurrent state is rounded after each token, to float32's steps over
  /// this.
  double state_stretch = 0;

  const Array& operator[](size_t index) const { return *inputs[index]; }
};

Truth evaluate(const Op& op, const Request& request);

}  // namespace lockstep::oracle
