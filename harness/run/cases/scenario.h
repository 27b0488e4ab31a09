// A scenario: what happens to a prompt in a session, which must not change its logits.
// docs/reference/scenarios.md describes each kind.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "engine/inference/sampling.h"

namespace lockstep {

struct Scenario {
  enum class Kind : uint8_t {
    kNeighbours,
    kChunks,
    kPrefix,
    kDrafts,
    kRestore,
    kAfter,
    kShift,
    kLoad,
    kStale,
  };

  Kind kind = Kind::kNeighbours;
  /// So many random tokens, a text, or the tokens themselves.
  std::variant<int64_t, std::string, std::vector<Token>> prompt = int64_t{129};
  int64_t new_tokens = 16;  ///< After the prompt: drawn in a load, and else random.
  int64_t requests = 4;     ///< How often the prompt is sent.
  int64_t slots = 4;
  int64_t shifts = 16;  ///< Of each sequence.
  int64_t drafts = 0;   ///< In a load: the most tokens that are guessed in one step.
  Sampling sampling;

  std::string name() const;
  /// Whether this kind has a use for a key of the case file.
  bool takes(const std::string& key) const;

  bool operator==(const Scenario& other) const;
};

/// In the order of the enumeration.
std::vector<std::string> scenario_names();

/// With the defaults of its kind.
Scenario usual_scenario(Scenario::Kind kind);

/// About how many tokens it evaluates, without the model at hand.
double estimated_tokens(const Scenario& scenario);

}  // namespace lockstep
