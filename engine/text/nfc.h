// Unicode's canonical composition, as Hugging Face's `tokenizers` does it.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// `text` must be valid UTF-8.
std::string to_nfc(std::string_view text);

}  // namespace lockstep
