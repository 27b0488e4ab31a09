#include "harness/run/cases/scenario.h"

#include <tuple>

namespace lockstep {

using enum Scenario::Kind;

std::vector<std::string> scenario_names() {
  return {"neighbours", "chunks", "prefix", "drafts", "restore", "after", "shift", "load", "stale"};
}

std::string Scenario::name() const {
  return scenario_names()[static_cast<size_t>(kind)];
}

bool Scenario::takes(const std::string& key) const {
  const bool served = kind == kNeighbours || kind == kLoad;
  if (key == "requests" || key == "slots") {
    return served || (key == "requests" && kind == kChunks);
  }
  return (key != "shifts" || kind == kShift) &&
         ((key != "sampling" && key != "drafts") || kind == kLoad);
}

bool Scenario::operator==(const Scenario& other) const {
  const auto tied = [](const Scenario& one) {
    const Sampling& draws = one.sampling;
    return std::tie(one.kind, one.prompt, one.new_tokens, one.requests, one.slots, one.shifts,
                    one.drafts, draws.temperature, draws.top_k, draws.top_p, draws.min_p,
                    draws.seed);
  };
  return tied(*this) == tied(other);
}

Scenario usual_scenario(Scenario::Kind kind) {
  if (kind == kLoad) {
    return {.kind = kind, .prompt = int64_t{24}, .requests = 1000, .slots = 32};
  }
  return {.kind = kind, .new_tokens = kind == kDrafts ? 80 : 16};
}

double estimated_tokens(const Scenario& scenario) {
  constexpr int64_t kBytesPerToken = 4;
  int64_t length =
      scenario.new_tokens * (scenario.kind == kShift ? scenario.shifts : 1 + scenario.drafts / 2);
  if (const auto* count = std::get_if<int64_t>(&scenario.prompt)) {
    length += *count;
  } else if (const auto* text = std::get_if<std::string>(&scenario.prompt)) {
    length += std::ssize(*text) / kBytesPerToken;
  } else {
    length += std::ssize(std::get<std::vector<Token>>(scenario.prompt));
  }
  return 1.5 * static_cast<double>(length) * static_cast<double>(scenario.requests);
}

}  // namespace lockstep
