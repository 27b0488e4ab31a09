// The tokens or text that an entry gives its model. Each reader adds its part of the name to
// `stem`.
#pragma once

#include "engine/formats/json.h"
#include "harness/cases/case.h"

namespace lockstep {

RandomSequences read_sequences(const JsonValue& entry, std::string& stem);

/// Token ids, a prompt, or a text file, whose path is relative to `folder`.
ChunkedInput read_content(const JsonValue& entry, const std::filesystem::path& folder,
                          std::string& stem);

/// The same, and how it is cut into chunks.
ChunkedInput read_text(const JsonValue& entry, const std::filesystem::path& folder,
                       std::string& stem);

}  // namespace lockstep
