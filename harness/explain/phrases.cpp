#include "harness/explain/phrases.h"

#include <cmath>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "harness/trace/trace.h"

namespace lockstep {

std::string figure(double value) {
  if (!std::isfinite(value)) {
    return "not finite";
  }
  const bool whole = std::abs(value) >= 10 && std::abs(value) < 1e7;
  return whole ? with_commas(std::llround(value)) : fmt::format("{:.2g}", value);
}

std::string listed(const std::vector<std::string>& words) {
  return words.size() < 2
             ? join(words)
             : fmt::format("{} and {}", join({words.begin(), words.end() - 1}), words.back());
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string sides_phrase(const Both<bool>& sides) {
  return sides[0] && sides[1] ? "both sides" : fmt::format("side {}", kSideNames[sides[0] ? 0 : 1]);
}

std::string token_phrase(const Explanation& explanation, int32_t sequence, int32_t position) {
  if (sequence == TraceRow::kAll || position == TraceRow::kAll) {
    return sequence == TraceRow::kAll ? fmt::format("row {}", position)
                                      : fmt::format("sequence {}", sequence);
  }
  if (explanation.sequences > 1 || explanation.scenario) {
    return fmt::format("position {} of {} {}", position,
                       explanation.scenario ? "request" : "sequence", sequence);
  }
  return fmt::format("{} {}", explanation.is_model ? "position" : "row", position);
}

std::string location_phrase(const Explanation& explanation, const Location& location) {
  return fmt::format("{}, {}", location.node,
                     token_phrase(explanation, location.sequence, location.position));
}

std::string odd_runs_phrase(const RepeatCount& count) {
  return fmt::format("{} of {}", count.odd, counted(count.runs, "run"));
}

}  // namespace lockstep
