#include "harness/cases/entry_values.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

bool is_control(char letter) {
  return static_cast<unsigned char>(letter) < ' ' || letter == 0x7F;
}

}  // namespace

std::optional<std::string> given_name(const JsonValue& entry) {
  const std::optional<JsonValue> name = entry.find("name");
  if (!name) {
    return std::nullopt;
  }
  if (name->text().empty() || std::ranges::any_of(name->text(), is_control)) {
    name->refuse_as("a name without control characters");
  }
  return name->text();
}

int64_t count_of(const JsonValue& value, int64_t smallest) {
  const std::string word = value.word();
  return value.blame([&] { return parse_count(word, smallest, kMostEntryCount); });
}

size_t index_among(std::string_view what, const std::string& word,
                   const std::vector<std::string>& known) {
  const auto found = std::ranges::find(known, lowercase(word));
  if (found == known.end()) {
    refuse_unknown(what, word, known);
  }
  return found - known.begin();
}

void refuse_keys(const JsonValue& entry, const std::vector<std::string>& keys,
                 std::string_view why) {
  for (const std::string& key : keys) {
    if (entry.find(key)) {
      refuse("{}: {}", entry[key].place(), why);
    }
  }
}

}  // namespace lockstep
