// What a graph and a runtime come to: who computes each node, where each value lies, and what waits
// for what. The graph itself is never touched.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/runtime/runtime.h"

namespace lockstep {

/// The memory of one value on one device. All the graph's inputs share a slot, and travel as one.
struct Slot {
  ValueId root;
  Origin origin;
  Device* device;
  /// In a split matmul: the weight's rows, or the result's columns, that it holds.
  std::optional<RowRange> part;
  int64_t bytes = 0;
  /// In the device's arena. Weights are not in it.
  int64_t offset = 0;
};

/// Copies a slot to another device: into the slot of the same value there, or for a part into its
/// columns of the whole.
struct Transfer {
  size_t from;
  size_t to;
};

/// A value, and the slot in which a step finds it.
struct Argument {
  ValueId value;
  size_t slot;
};

/// Nodes that one kernel computes, when the last of them is due.
struct Fusion {
  const Node* first;
  std::vector<Argument> inputs;
  Dispatch dispatch;
};

struct Step {
  enum class Kind : uint8_t {
    kWhole,
    kPart,      ///< Some rows of a split matmul.
    kGathered,  ///< No work: a split matmul is whole from here on.
  };

  const Node* node;
  const Backend* backend;
  Kind kind = Kind::kWhole;
  std::vector<Argument> inputs;
  size_t output = 0;
  Dispatch dispatch;

  /// In each step of a fused group. Its memory is laid out so that the steps can also run singly.
  std::optional<Fusion> fusion;
  bool elided = false;  ///< Any but the last of its group: the value never exists.

  int stream_index = 0;  ///< Which of the device's streams it runs on.
  bool in_place = false;
  int64_t scratch_offset = 0;
  int64_t scratch_bytes = 0;
  int64_t dequantised_bytes = 0;  ///< Of its weight, if that is kept dequantised.

  /// The input that it writes over, if it is `in_place`.
  const Argument& aliased() const { return inputs[aliased_input(node->op)]; }
  /// What its kernel reads in production.
  const std::vector<Argument>& arguments() const { return fusion ? fusion->inputs : inputs; }
  const Dispatch& kernels() const { return fusion ? fusion->dispatch : dispatch; }
};

/// Steps [first, last] of a segment, in branches that share no memory which any of them writes.
/// Only here can work finish in another order than the graph's.
struct Region {
  size_t first;
  size_t last;
  int streams;
};

/// One transfer, or consecutive steps on one device. It starts and ends on the device's main
/// stream.
struct Segment {
  Device* device;
  std::optional<Transfer> transfer;
  std::vector<Step> steps;
  std::vector<Region> regions;
  std::vector<size_t> waits;  ///< Earlier segments of other devices, which must be done first.
};

/// The nodes whose values must exist, so that someone can look at them.
using NodeFilter = std::function<bool(const Node&)>;

struct Plan {
  const Graph* graph;
  Counts capacity;  ///< Memory is reserved for these counts.
  std::vector<Slot> slots;
  std::vector<Segment> segments;             ///< In the order in which they are submitted.
  size_t inputs = 0;                         ///< The slot on the host that the caller fills.
  std::map<ValueId, int64_t> input_offsets;  ///< Within that slot, and its copies.
  std::map<ValueId, size_t> outputs;         ///< The slots on the host that it reads.
  std::map<Device*, int64_t> arena_bytes;

  /// The address of each slot. With none, the pointers of calls and copies are null.
  using Addresses = std::vector<std::byte*>;

  /// The call of a step's own node.
  KernelCall call(const Step& step, const Counts& counts, const Addresses& addresses = {}) const;
  /// The call that production makes: that of its fused group, if it has one.
  KernelCall fused_call(const Step& step, const Counts& counts,
                        const Addresses& addresses = {}) const;
  RowCopy copy(const Transfer& transfer, const Counts& counts,
               const Addresses& addresses = {}) const;

  /// Calls `visit(step, device)` for each step that completes a node, in the graph's order.
  template <typename Visit>
  void for_each_node(const Visit& visit) const {
    for (const Segment& segment : segments) {
      for (const Step& step : segment.steps) {
        if (step.kind != Step::Kind::kPart) {
          visit(step, *segment.device);
        }
      }
    }
  }
};

/// `host` holds the graph's inputs and outputs. The plan points into `graph` and `runtime`.
Plan make_plan(const Graph& graph, const Counts& capacity, Runtime& runtime, Device& host,
               const NodeFilter& kept = {});

}  // namespace lockstep
