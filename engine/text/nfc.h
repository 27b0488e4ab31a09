// Unicode's canonical composition and decomposition, as Hugging Face's `tokenizers` does them.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// `text` must be valid UTF-8.
std::string to_nfc(std::string_view text);
std::string to_nfd(std::string_view text);

}  // namespace lockstep
