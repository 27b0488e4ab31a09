#include "harness/scenarios/script.h"

#include <algorithm>

#include "engine/base/digest.h"
#include "harness/measure/fingerprint.h"

namespace lockstep {

int64_t Script::widest() const {
  int64_t widest = 1;
  for (const Action& action : actions) {
    widest = max64(widest, std::ssize(action.tokens));
  }
  return widest;
}

int64_t Script::tokens() const {
  int64_t count = 0;
  for (const Action& action : actions) {
    count += std::ssize(action.tokens);
  }
  return count;
}

bool Script::has(Action::Kind kind) const {
  return std::ranges::find(actions, kind, &Action::kind) != actions.end();
}

std::string Scripts::digest() const {
  const Sampling& sampling = eventful.sampling;
  Digest digest;
  digest.add(fmt::format("{},{},{},{},{}", sampling.temperature, sampling.top_k, sampling.top_p,
                         sampling.min_p, sampling.seed));
  for (const Action& action : eventful.actions) {
    std::vector<int64_t> marks = {static_cast<int64_t>(action.kind), action.slot, action.length,
                                  action.discard, std::ssize(action.tokens)};
    for (const ScriptToken& entry : action.tokens) {
      marks.insert(marks.end(), {entry.slot, entry.token, entry.drawn, entry.output ? 1 : 0});
    }
    digest.add_values<int64_t>(marks);
  }
  return short_digest(digest.hex());
}

}  // namespace lockstep
