// The patterns in tokenizer.json are written for Oniguruma, and PCRE2 reads some of them otherwise.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// `pattern` with \s, \S and Unicode's classes spelled out as Hugging Face's `tokenizers` means
/// them. For our own patterns: \S may not stand in a set, and the only nested set is that of
/// `[...&&[^...]]`.
std::string to_pcre2_dialect(std::string_view pattern);

}  // namespace lockstep
