// The bytes of the arenas that steps and transfers touch.
#pragma once

#include "engine/runtime/plan.h"

namespace lockstep {

struct Access {
  const Device* device;
  int64_t begin;
  int64_t end;
  std::optional<size_t> slot;  ///< None for scratch.
  bool writes;

  bool overlaps(const Access& other) const {
    return device == other.device && begin < other.end && other.begin < end;
  }

  /// Whether the two must not happen at once. Two writers of one slot are parts of a split matmul,
  /// and have different columns.
  bool conflicts_with(const Access& other) const {
    const bool parts = writes && other.writes && slot && slot == other.slot;
    return overlaps(other) && (writes || other.writes) && !parts;
  }
};

/// What it reads, then its output, then any scratch. Weights are never written, and are left out.
std::vector<Access> accesses_of(const Plan& plan, const Step& step,
                                const std::vector<Argument>& arguments);
std::vector<Access> accesses_of(const Plan& plan, const Transfer& transfer);

bool conflict(const std::vector<Access>& some, const std::vector<Access>& others);

}  // namespace lockstep
