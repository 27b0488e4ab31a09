#include "harness/run/demands.h"

#include "engine/base/strings.h"
#include "harness/results/levels.h"

namespace lockstep {
namespace {

std::string thawed(const Case& subject, const Measurements& measured) {
  std::vector<std::string> complaints;
  for (const auto& [which, hash] : hashes_of(measured)) {
    if (subject.hashes.contains(which) && subject.hashes.at(which) != hash) {
      complaints.push_back(fmt::format("the hash of the {} is {}, but {} was frozen", which, hash,
                                       printable(subject.hashes.at(which))));
    }
  }
  return complaints.empty() ? ""
                            : join(complaints, "; ") + "; `golden update --reason` accepts that";
}

}  // namespace

std::map<std::string, std::string> hashes_of(const Measurements& measured) {
  const ModelInput input = measured.input.value_or(ModelInput{});
  return {{"model", input.model_digest.value_or("")}, {"tokens", input.tokens_digest}};
}

void check_demands(const Case& subject, Result& result) {
  if (!result.measured) {
    return;
  }
  const Measurements& measured = *result.measured;
  const Levels levels = levels_of(measured);
  const std::string against = measured.drift.against;
  if (!subject.hashes.empty()) {
    result.check(CheckKind::kFrozen, thawed(subject, measured));
  }
  bool limited = false;
  std::vector<std::string> complaints;
  for (const auto& [figure, limit] : subject.limits) {
    const auto level = levels.find(figure);
    limited = limited || level != levels.end();
    if (level != levels.end() && level->second > limit) {
      complaints.push_back(fmt::format("{} is {}, over the limit of {}", figure,
                                       level_text(figure, level->second), limit));
    }
  }
  if (limited) {
    result.check(
        CheckKind::kLimit,
        complaints.empty() ? "" : fmt::format("against {}, {}", against, join(complaints, "; ")));
  }
}

}  // namespace lockstep
