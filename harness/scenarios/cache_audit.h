// Keeps its own account of what each sequence's cells must hold. Hits, rollbacks and restores
// compute nothing, so on every backend they keep each bit; and a shift keeps the values, and turns
// the keys within a bound. The oracle cannot see these faults: a node is right on a wrong cache.
#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "harness/scenarios/flaw.h"

namespace lockstep {

class CacheAudit {
 public:
  /// `model` and `pool` outlive the audit.
  CacheAudit(const Model& model, const Script& script, ThreadPool& pool);

  /// To be called after each move. It stops at the first flaw.
  void follow(Player& player);

  const std::optional<Flaw>& flaw() const { return flaw_; }
  /// The largest error of a shifted key, as a share of its bound.
  double worst_shift() const { return worst_shift_; }

 private:
  struct Cell {
    enum class Source : uint8_t { kKnown, kEvaluation, kHit, kShift };
    Token token = 0;
    uint64_t history = 0;            ///< Of the tokens and shifts that led to it.
    Source source = Source::kKnown;  ///< Unless it is known, it has not been read back yet.
    std::vector<uint64_t> digests;   ///< By part.
    // Only where the script shifts: by layer, the keys as they were first read back.
    std::vector<std::vector<float>> first_keys;
    int32_t first_position = 0;
    int32_t shifts = 0;
  };

  struct Sequence {
    int32_t request = 0;
    std::vector<Cell> cells;
  };

  void append(const ScriptToken& entry, Cell::Source source);
  void apply(const Player& player);
  void check_places(Player& player);
  void inspect(Player& player, int32_t slot);
  /// A part is one layer's keys or values.
  void inspect_part(Player& player, int32_t slot, size_t part);
  void judge_shift(const Player& player, int32_t slot, size_t part, std::span<const float> keys);
  void report(const Player& player, int32_t slot, Flaw flaw);

  const Model& model_;
  ThreadPool& pool_;
  bool keeps_keys_;
  std::vector<const Node*> writers_;  ///< By part.
  std::vector<Sequence> sequences_;
  Sequence saved_;
  /// Each history, part and digest that an evaluation stored. A hit may give no other.
  std::unordered_set<uint64_t> stored_;
  std::optional<Flaw> flaw_;
  double worst_shift_ = 0;
};

}  // namespace lockstep
