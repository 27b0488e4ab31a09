#include "harness/support/ranges.h"

#include <set>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {

std::vector<std::string> ranges_of(std::span<const int64_t> numbers) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return ranges;
}

std::vector<int64_t> parse_ranges(const std::string& text, int64_t largest) {
  std::set<int64_t> numbers;
  for (const std::string& range : split(text, ',')) {
    const std::vector<std::string> ends = split(range, '-');
    const int64_t first = parse_integer(ends.front()).value_or(0);
    const int64_t last = parse_integer(ends.back()).value_or(0);
    if (ends.size() > 2 || first < 1 || last < first || last > largest) {
      refuse("expected a number or a range such as 1-8, within 1 to {}, got \"{}\"",
             with_commas(largest), printable(range));
    }
    for (int64_t number = first; number <= last; ++number) {
      numbers.insert(number);
    }
  }
  return {numbers.begin(), numbers.end()};
}

}  // namespace lockstep
