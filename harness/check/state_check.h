// Checks of recurrent state between a session's calls. The oracle cannot see these faults: a node
// is right on a wrong state.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/models/layers.h"
#include "harness/engines/engine.h"

namespace lockstep {

/// A state that no call should have changed keeps its bits, on every backend. A new one must be
/// what the same tokens gave before: bit for bit on an exact backend, and else nearly so in the
/// first layer, which has only rounding to differ by. A rollback or a hit may end where no
/// evaluation did. Its tokens are then evaluated in a second session, which never goes back.
class StateTracker {
 public:
  /// Of a sequence's states, as they were last read. Empty once a call has given it new ones.
  using Digests = std::vector<uint64_t>;

  struct Fault {
    NodeId node;
    std::string message;
  };

  /// `model` outlives it.
  StateTracker(SharedModel& model, const Script& script, const Side& side);

  /// Before inspect(), for a state that was left by another call than an evaluation.
  void witness(std::span<const Token> tokens, uint64_t history);

  /// `history` stands for the sequence's tokens.
  std::optional<Fault> inspect(EngineSession& session, int32_t slot, uint64_t history,
                               Digests& digests);

 private:
  struct Seen {
    uint64_t digest;
    std::vector<float> sample;
  };

  /// What is wrong with a new state, or nothing.
  std::string compare_with_earlier(size_t index, uint64_t history, uint64_t digest,
                                   std::span<const float> values);

  SharedModel& model_;
  const std::vector<RecurrentState>& states_;
  Side side_;
  SessionLimits limits_;  ///< Of the witness.
  std::unique_ptr<EngineSession> witness_;
  std::map<std::pair<uint64_t, size_t>, Seen> seen_;  ///< By history and state.
};

}  // namespace lockstep
