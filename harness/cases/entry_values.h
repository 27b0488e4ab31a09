// The values that every kind of entry reads alike.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/formats/json.h"

namespace lockstep {

inline constexpr int64_t kMostEntryCount = 1 << 24;

std::optional<std::string> given_name(const JsonValue& entry);

int64_t count_of(const JsonValue& value, int64_t smallest);

/// Whatever the word's case. An unknown one is refused as a `what`.
size_t index_among(std::string_view what, const std::string& word,
                   const std::vector<std::string>& known);

/// Refuses the first of `keys` that the entry has.
void refuse_keys(const JsonValue& entry, const std::vector<std::string>& keys,
                 std::string_view why);

}  // namespace lockstep
