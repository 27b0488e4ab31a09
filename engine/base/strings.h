// Small helpers for parsing words and for writing messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// "91,226,112", whatever the locale.
std::string with_commas(int64_t number);

/// "1.5 GiB".
std::string human_bytes(int64_t bytes);

/// ASCII letters in lower case, whatever the locale.
std::string lowercase(std::string_view text);

/// Text from a file as it may stand in a one-line message: control bytes escaped, long text cut.
std::string printable(std::string_view text);

/// The pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");

/// The whole of `text` as a decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);

/// Throws: `word` is not one of `known`. The message lists them, and suggests a near one.
[[noreturn]] void refuse_unknown(std::string_view what, std::string_view word,
                                 const std::vector<std::string>& known);

}  // namespace lockstep
