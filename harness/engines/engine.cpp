#include "harness/engines/engine.h"

#include <algorithm>

#include "engine/base/digest.h"
#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

std::string_view lack_of(Capability capability) {
  switch (capability) {
    case Capability::kCache:
      return "keeps no cache between evaluations, which scenarios and decoding need";
    case Capability::kTimer:
      return "does not time itself";
    case Capability::kOps:
      return "cannot run a single op";
    case Capability::kOperands:
      return "does not show the operands of its nodes";
    case Capability::kGradients:
      return "runs only the forward pass";
    default:
      return "cannot do that";
  }
}

[[noreturn]] void was_not_asked() {
  assertion_failed("the caller has asked for the capability", __FILE__, __LINE__);
}

}  // namespace

std::string environment_key(const std::string& name, const Facts& facts) {
  std::string words = name;
  for (const char* fact : {"library", "version", "links", "core", "mode", "hardware"}) {
    words += facts.contains(fact) ? " " + facts.at(fact) : "";
  }
  std::string key;
  for (const char letter : lowercase(words)) {
    const bool plain =
        (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '.';
    if (plain || !key.ends_with('-')) {
      key += plain ? letter : '-';
    }
  }
  constexpr size_t kLongestKey = 120;
  key = key.substr(0, key.find_last_not_of('-') + 1);
  key.erase(0, key.find_first_not_of("-."));
  return key.size() <= kLongestKey
             ? key
             : key.substr(0, kLongestKey) + short_digest(Digest().add(key).hex());
}

std::span<const Token> EngineSession::tokens(int32_t /*sequence*/) const {
  was_not_asked();
}

std::span<const Place> EngineSession::places(Symbol /*rows*/) const {
  was_not_asked();
}

Both<Tensor> EngineSession::cells(int32_t /*sequence*/, int /*layer*/) {
  was_not_asked();
}

Tensor EngineSession::recurrent_state(int32_t /*sequence*/, size_t /*index*/) {
  was_not_asked();
}

void Engine::require(Capability capability) const {
  if (!can(capability)) {
    throw Unsupported(fmt::format("{} {}", description().name, lack_of(capability)));
  }
}

std::vector<Token> Engine::generate(SharedModel& model, std::span<const Token> prompt,
                                    const Generation& generation,
                                    const std::function<bool(Token)>& accept) {
  require(Capability::kCache);
  Script script{{Action{}}, generation.sampling};
  for (const Token token : prompt) {
    script.actions.front().tokens.push_back({.token = token});
  }
  for (int32_t drawn = 0; drawn < generation.count; ++drawn) {
    ScriptToken& last = script.actions.back().tokens.back();
    last.output = last.draws = true;
    if (drawn + 1 < generation.count) {
      script.actions.push_back({.tokens = {{.drawn = drawn}}});
    }
  }
  std::vector<Token> tokens;
  const auto on_step = [&](const RunStep& step) {
    const bool accepted = std::ranges::all_of(step.drawn, accept);
    tokens.insert(tokens.end(), step.drawn.begin(),
                  accepted ? step.drawn.end() : step.drawn.begin());
    return accepted;
  };
  run(model, script, generation.batch, {.on_step = on_step});
  return tokens;
}

OpResult Engine::run_op(const OpInstance& /*instance*/, int64_t /*batch*/,
                        const OpOptions& /*options*/) {
  require(Capability::kOps);
  was_not_asked();
}

const Backend& Engine::backend_for(const Node& /*node*/) const {
  was_not_asked();
}

}  // namespace lockstep
