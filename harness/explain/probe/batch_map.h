// Which batch sizes and thread counts give a matrix product the same bits. Every token of a call is
// the same row, so one call shows every result that a row can get at that batch size.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/tensor/shape.h"
#include "harness/engines/engines.h"

namespace lockstep {

struct BatchMap {
  /// The batch sizes at which, with these threads, a row gets one of the same results.
  struct Group {
    /// Numbered from 0 as they were first seen. Several: it depends on the row's place.
    std::vector<int64_t> results;
    std::vector<int64_t> threads;  ///< Empty if the backend has none.
    std::vector<int64_t> batches;
  };

  int64_t results = 0;
  bool finite = true;
  bool repeatable = true;            ///< Whether each batch gave the same in a second call.
  std::optional<std::string> fault;  ///< Of the first result that is outside its error bound.
  std::vector<Group> groups;
};

struct BatchProbe {
  Engines* engines = nullptr;
  Setup setup;
  std::vector<int64_t> batches;
  std::vector<int64_t> threads;
  std::function<void(double share)> on_progress;
};

/// For seeded weights of this type, [rows, width].
BatchMap map_batches(const BatchProbe& probe, const TensorType& weight);

/// 1 to 64, and then both sides of the powers of two and of the halfway points, up to 512.
std::vector<int64_t> usual_batches();

}  // namespace lockstep
