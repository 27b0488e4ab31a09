// A sequence outside any session, and the bytes that it is stored as (docs/reference/state.md).
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/models/model.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

/// All that decides which cells a model computes from some tokens. It names no file.
struct ModelIdentity {
  std::string architecture;
  std::string weight_type;  ///< That of most weights.
  std::string kv_type;
  /// Two digests: of the configuration with each tensor's name, type and first, middle and last
  /// rows; and of every weight. A sequence that was saved with the first alone is held to that.
  std::string fingerprint;

  bool operator==(const ModelIdentity& other) const = default;
};

ModelIdentity identify(const Model& model, ThreadPool& pool);

struct SavedSequence {
  ModelIdentity model;
  std::vector<Token> tokens;
  std::optional<int64_t> shifted_from;  ///< The first position that a shift has changed.
  bool exact = true;                    ///< Whether only today's exact orders made it.
  /// For each of StateSpec::kv, in the cache's type: [tokens, heads, head_dim].
  std::vector<Tensor> keys;
  std::vector<Tensor> values;
  std::vector<Tensor> recurrent;  ///< For each of StateSpec::recurrent.
};

/// Throws an InputError that says why `saved` is not a sequence of `model`, if it is not.
void check_saved(const SavedSequence& saved, const Model& model, const ModelIdentity& identity);

/// The same state gives the same bytes on every exact backend and placement.
std::string serialise(const SavedSequence& saved);

/// Throws an InputError for bytes that are something else, of a later format, cut short or damaged.
SavedSequence parse_saved_sequence(std::string_view bytes);

}  // namespace lockstep
