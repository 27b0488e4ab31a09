#include "harness/scenarios/script_writer.h"

#include <algorithm>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

using enum Action::Kind;

/// Gives a script the slots and the context that it needs.
void measure(Script& script) {
  std::map<int32_t, int64_t> lengths;
  int64_t saved = 0;
  for (const Action& action : script.actions) {
    int64_t& length = lengths[action.slot];
    if (action.kind == kSave) {
      saved = length;
    } else if (action.kind == kShift) {
      length -= action.discard;
    } else if (action.kind == kRollback) {
      length = action.length;
    } else if (action.kind != kEvaluate) {
      length = action.kind == kRestore ? saved : 0;
    }
    for (const ScriptToken& entry : action.tokens) {
      script.context = max64(script.context, ++lengths[entry.slot]);
    }
  }
  script.slots = lengths.rbegin()->first + 1;
}

Script plain_script(ScriptWriter::Text& text, const Sampling& sampling) {
  Script script{.sampling = sampling};
  for (ScriptWriter::Request request{&text}; request.left() > 0;) {
    const auto [first, last] = text.shifts.equal_range(request.next);
    for (auto shift = first; shift != last; ++shift) {
      script.actions.push_back(
          {.kind = kShift, .length = shift->second.length, .discard = shift->second.discard});
    }
    script.actions.push_back({.tokens = {ScriptWriter::take(request, true)}});
  }
  measure(script);
  return script;
}

}  // namespace

void check_script_size(double tokens) {
  constexpr int64_t kMostTokens = 1 << 24;
  if (tokens > kMostTokens) {
    refuse("the scenario comes to more than {} tokens", with_commas(kMostTokens));
  }
}

ScriptWriter::Text& ScriptWriter::compared(Text text) {
  text.first_row = rows_;
  text.first_output_row = output_rows_;
  rows_ += static_cast<int32_t>(text.tokens.size());
  output_rows_ += static_cast<int32_t>(std::ssize(text.tokens) - text.first_output);
  return texts_.emplace_back(std::move(text));
}

ScriptToken ScriptWriter::take(Request& request, bool output) {
  const Text& text = *request.text;
  LOCKSTEP_ASSERT(request.left() > 0);
  const int64_t index = request.next++;
  const bool decodes = index + 1 >= text.prompt;
  ScriptToken entry{.slot = request.slot,
                    .request = request.number,
                    .token = text.tokens[index],
                    .output = index >= text.first_output && (output || decodes),
                    .draws = text.drawn && decodes && request.left() > 0};
  if (text.drawn && index >= text.prompt) {
    entry.drawn = static_cast<int32_t>(index - text.prompt);
  }
  if (text.first_row != kNoRow) {
    entry.row = static_cast<int32_t>(text.first_row + index);
    entry.output_row = entry.output
                           ? static_cast<int32_t>(text.first_output_row + index - text.first_output)
                           : kNoRow;
  }
  return entry;
}

void ScriptWriter::add(Action action) {
  tokens_ += std::ssize(action.tokens);
  check_script_size(static_cast<double>(tokens_));
  script_.actions.push_back(std::move(action));
}

void ScriptWriter::evaluate(std::vector<ScriptToken> tokens) {
  if (!tokens.empty()) {
    add({.tokens = std::move(tokens)});
  }
}

void ScriptWriter::feed(Request& request, int64_t count, bool outputs) {
  std::vector<ScriptToken> tokens(max64(count, 0));
  std::ranges::generate(tokens, [&] { return take(request, outputs); });
  evaluate(std::move(tokens));
}

void ScriptWriter::decode(Request& request, int64_t left) {
  feed(request, request.text->prompt - request.next);
  while (request.left() > left) {
    feed(request, 1);
  }
}

void ScriptWriter::reuse(Request& request, int64_t cached) {
  std::vector<ScriptToken> tokens(request.text->prompt);
  std::ranges::generate(tokens, [&] { return take(request); });
  add({kReuse, request.slot, request.number, cached, 0, std::move(tokens)});
}

void ScriptWriter::act(Action::Kind kind, const Request& request, int64_t length, int64_t discard) {
  add({kind, request.slot, request.number, length, discard});
  if (kind == kShift) {
    request.text->shifts.emplace(request.next, script_.actions.back());
  }
}

Scripts ScriptWriter::finish(const Sampling& sampling) && {
  Scripts scripts{std::move(script_)};
  scripts.eventful.sampling = sampling;
  measure(scripts.eventful);
  for (Text& text : texts_) {
    if (text.first_row != kNoRow) {
      scripts.plain.push_back(plain_script(text, sampling));
    }
  }
  return scripts;
}

}  // namespace lockstep
