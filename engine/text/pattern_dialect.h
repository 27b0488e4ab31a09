// The patterns in tokenizer.json are written for Oniguruma, and PCRE2 reads some of them otherwise.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// `pattern` with \s, \S and the classes of letters, marks and numbers spelled out as Hugging
/// Face's `tokenizers` means them. For our own patterns: sets may not be nested, and \S may not
/// stand in one.
std::string to_pcre2_dialect(std::string_view pattern);

}  // namespace lockstep
