// Sets of numbers as people write them: "1-8,16".
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

/// "0-3", "7": the runs of ascending numbers.
std::vector<std::string> ranges_of(std::span<const int64_t> numbers);

/// Ascending and distinct, from 1 to `largest`; or an InputError.
std::vector<int64_t> parse_ranges(const std::string& text, int64_t largest);

}  // namespace lockstep
