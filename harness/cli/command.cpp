#include "harness/cli/command.h"

#include "harness/setup/axes.h"

namespace lockstep::cli {

int64_t Arguments::count(const std::string& flag, int64_t fallback, int64_t smallest,
                         int64_t largest) const {
  return parsed(flag, [&](const std::string& word) { return parse_count(word, smallest, largest); })
      .value_or(fallback);
}

std::vector<std::string> Arguments::flags() const {
  std::vector<std::string> names;
  names.reserve(values_.size());
  for (const auto& entry : values_) {
    names.push_back(entry.first);
  }
  return names;
}

Arguments Arguments::with(const std::string& flag, const std::string& value) const {
  Arguments other = *this;
  other.values_[flag] = {value};
  return other;
}

Arguments Arguments::without(const std::vector<std::string>& flags) const {
  Arguments rest = *this;
  for (const std::string& flag : flags) {
    rest.values_.erase(flag);
  }
  return rest;
}

std::vector<std::string> Arguments::repeat(const std::vector<std::string>& flags) const {
  std::vector<std::string> words;
  for (const std::string& flag : flags) {
    if (has(flag) && all(flag).empty()) {
      words.push_back(flag);
    }
    for (const std::string& value : all(flag)) {
      words.insert(words.end(), {flag, value});
    }
  }
  return words;
}

}  // namespace lockstep::cli
