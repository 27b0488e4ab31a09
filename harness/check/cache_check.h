// Checks of the KV cache. The oracle cannot see these faults: a node is right on a wrong cache.
#pragma once

#include <unordered_set>

#include "engine/models/model.h"
#include "harness/check/run_checker.h"
#include "harness/check/state_check.h"

namespace lockstep {

/// For an engine whose cache can be read. It keeps its own account of what each sequence's cells
/// must hold. Hits, rollbacks and restores compute nothing, so on every backend they keep each bit.
/// A shift keeps the values, and rotates the keys within a bound. A StateTracker sees to any
/// recurrent state.
class CacheTracker {
 public:
  /// `model` and `pool` outlive it.
  CacheTracker(SharedModel& model, const Script& script, const Side& side, ThreadPool& pool);

  /// Reading every cell back is too slow for a thousand requests, so a load and the kinds that move
  /// no cell are tracked only if the caller is `thorough`.
  static bool applies(const Workload& workload, const Side& side, bool thorough);

  /// To be called after each step. It stops at the first violation.
  void follow(const RunStep& step);

  const std::optional<Violation>& violation() const { return violation_; }
  /// The largest error of a shifted key, as a share of its bound.
  double worst_shift() const { return worst_shift_; }

 private:
  struct Cell {
    enum class Source : uint8_t { kKnown, kEvaluation, kHit, kShift };

    Token token = 0;
    uint64_t history = 0;            ///< Of the tokens and shifts that led to it.
    Source source = Source::kKnown;  ///< Unless it is known, it has not been read back yet.
    std::vector<uint64_t> digests;   ///< Of each layer's keys and values.

    // Only where the script shifts: by layer, the keys as they were first read back.
    std::vector<std::vector<float>> first_keys;
    int32_t first_position = 0;
    int32_t shifts = 0;
  };

  struct Sequence {
    int32_t request = 0;
    std::vector<Cell> cells;
    StateTracker::Digests states;
  };

  void append(const ScriptToken& entry, Cell::Source source);
  void apply(const RunStep& step);
  void check_places(const RunStep& step);
  void inspect(const RunStep& step, int32_t slot);
  void inspect_state(const RunStep& step, int32_t slot);
  /// `layer` is an index into the model's state, and `part` is 0 for keys and 1 for values.
  void inspect_part(const RunStep& step, int32_t slot, size_t layer, size_t part,
                    std::span<const float> held);
  void check_shift(const RunStep& step, int32_t slot, size_t layer, std::span<const float> keys);
  void report(const RunStep& step, int32_t slot, CheckKind kind, std::string message,
              int64_t position, const Node* writer = nullptr);

  const Model& model_;
  const std::vector<KvState>& layers_;
  ThreadPool& pool_;
  bool keeps_keys_;
  StateTracker states_;
  std::vector<Sequence> sequences_;
  Sequence saved_;
  /// Each history, layer, part and digest that an evaluation stored. A hit may give no other.
  std::unordered_set<uint64_t> stored_;
  std::optional<Violation> violation_;
  double worst_shift_ = 0;
};

/// Whether a token's captured nodes have cells to compare.
bool shows_cells(const CheckedToken& token);

/// The layers in which a token must see the same cells in any two runs. After a router a near tie
/// may have given a cell other contents.
int layers_with_equal_cells(SharedModel& model);

/// For an engine that shows only the cells that a token sees. Their number is compared in every
/// layer, and their values in the first `layers`. That tells a fault of state from rounding.
std::optional<Violation> compare_cells(const CheckedToken& plain, const CheckedToken& test_run,
                                       int layers);

/// Whether a token sees as many cells as its position and its layer's window give it.
std::optional<Violation> count_cells(const CheckedToken& token, const Model& model);

}  // namespace lockstep
