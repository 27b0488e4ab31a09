// What a graph and a runtime come to: a backend and kernels for each node, and a place for each
// value.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/runtime/runtime.h"

namespace lockstep {

/// The memory of one value on one device.
struct Slot {
  ValueId root;
  Device* device;
  /// In the device's arena. Weights are not in it.
  int64_t offset = 0;
};

/// Copies a value between the host and another device.
struct Transfer {
  size_t from;
  size_t to;
};

struct Step {
  const Node* node;
  const Backend* backend;
  std::vector<Transfer> before;
  std::vector<size_t> inputs;  ///< Slots.
  size_t output = 0;
  std::vector<Transfer> after;
  Dispatch dispatch;
  bool in_place = false;
  int64_t scratch_offset = 0;
  int64_t scratch_bytes = 0;
};

struct Plan {
  const Graph* graph;
  Counts capacity;  ///< Memory is reserved for these counts.
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::map<ValueId, size_t> inputs;  ///< The slots on the host that the caller fills.
  size_t output = 0;                 ///< On the host.
  std::map<Device*, int64_t> arena_bytes;

  /// A step's call for `counts`, given the address of each slot; with none, its pointers are null.
  KernelCall call(const Step& step, const Counts& counts,
                  const std::vector<std::byte*>& addresses = {}) const;
};

/// `host` holds the graph's inputs and its output. The plan points into `graph` and `runtime`.
Plan make_plan(const Graph& graph, const Counts& capacity, Runtime& runtime, Device& host);

}  // namespace lockstep
