#include "harness/run/scenario_scripts.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "engine/base/portable.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

using enum Action::Kind;

void check_script_size(double tokens) {
  constexpr int64_t kMostTokens = 1 << 24;
  if (tokens > kMostTokens) {
    refuse("the scenario comes to more than {} tokens", with_commas(kMostTokens));
  }
}

/// Writes an test script, and with it the plain one that it is compared with.
class ScriptWriter {
 public:
  /// The tokens that a request goes through.
  struct Text {
    std::vector<Token> tokens;
    int64_t prompt = 0;          ///< The tokens before decoding starts.
    int64_t first_output = 0;    ///< No earlier token is asked for its logits.
    bool drawn = false;          ///< Whether those after the prompt are drawn, and not as listed.
    int32_t first_row = kNoRow;  ///< In the plain script, of a text that is compared.
    std::multimap<int64_t, Action> shifts;  ///< By the token that they come before.
  };

  /// One sending of a text.
  struct Request {
    Text* text = nullptr;
    int32_t slot = 0;
    int32_t number = 0;
    int64_t next = 0;

    int64_t left() const { return std::ssize(text->tokens) - next; }
  };

  /// The text lives as long as the writer, and has a part in the plain script.
  Text& compared(Text text);
  /// The same, for a text that only keeps the others company.
  Text& unrelated(Text text) { return texts_.emplace_back(std::move(text)); }

  Request send(Text& text, int32_t slot) { return {&text, slot, requests_++}; }

  /// A request's next token. From the prompt's last on, each wants logits.
  static ScriptToken take(Request& request, bool output = false);

  void evaluate(std::vector<ScriptToken> tokens);
  /// So many of a request's tokens at once.
  void feed(Request& request, int64_t count, bool outputs = false);
  /// The rest of its prompt at once, and then a token at a time until `left` remain.
  void decode(Request& request, int64_t left = 0);
  /// Its prompt, of which the cache must give `cached` tokens or more.
  void reuse(Request& request, int64_t cached);
  void act(Action::Kind kind, const Request& request, int64_t length = 0, int64_t discard = 0);

  ScenarioScripts finish(const Scenario& scenario) &&;

 private:
  void add(Action action);

  std::deque<Text> texts_;
  Script script_;
  int32_t requests_ = 0;
  int32_t rows_ = 0;
  int64_t tokens_ = 0;
};

ScriptWriter::Text& ScriptWriter::compared(Text text) {
  text.first_row = rows_;
  rows_ += static_cast<int32_t>(text.tokens.size());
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

ScenarioScripts ScriptWriter::finish(const Scenario& scenario) && {
  script_.sampling = scenario.sampling;
  script_.scenario = scenario.name();
  Script plain{.sampling = scenario.sampling, .scenario = scenario.name()};
  for (Text& text : texts_) {
    if (text.first_row == kNoRow) {
      continue;
    }
    if (!plain.actions.empty()) {
      plain.actions.push_back({kRestart});
    }
    for (Request request{&text}; request.left() > 0;) {
      const auto [first, last] = text.shifts.equal_range(request.next);
      for (auto shift = first; shift != last; ++shift) {
        plain.actions.push_back(
            {.kind = kShift, .length = shift->second.length, .discard = shift->second.discard});
      }
      plain.actions.push_back({.tokens = {take(request, true)}});
    }
  }
  return {std::move(plain), std::move(script_)};
}

using Request = ScriptWriter::Request;
using Text = ScriptWriter::Text;

/// Lengths up to `most`: 1, and those at and beside each block boundary.
std::vector<int64_t> boundaries(int64_t most) {
  std::vector<int64_t> lengths = {1};
  for (int64_t boundary = kPageSize; boundary <= most + 1; boundary += kPageSize) {
    lengths.insert(lengths.end(), {boundary - 1, boundary, boundary + 1});
  }
  std::erase_if(lengths, [&](int64_t length) { return length > most; });
  return lengths;
}

class ScenarioWriter {
 public:
  ScenarioWriter(const ModelInfo& model, const Scenario& scenario, math::Random random)
      : scenario_(scenario), vocabulary_(model.vocabulary), random_(random) {
    if (const auto* count = std::get_if<int64_t>(&scenario.prompt)) {
      prompt_ = extended({}, *count);
    } else if (const auto* text = std::get_if<std::string>(&scenario.prompt)) {
      prompt_ = model.encode(*text, true).ids;
    } else {
      prompt_ = std::get<std::vector<Token>>(scenario.prompt);
    }
    if (prompt_length() < 2) {
      refuse("a scenario needs a prompt of 2 tokens or more, and has {}", prompt_.size());
    }
    model.check_tokens(prompt_);
    model.check_length(prompt_length() + scenario.new_tokens);
  }

  ScenarioScripts write() && {
    constexpr std::array kKinds = {
        &ScenarioWriter::serve,  &ScenarioWriter::chunks,  &ScenarioWriter::prefix,
        &ScenarioWriter::drafts, &ScenarioWriter::restore, &ScenarioWriter::after,
        &ScenarioWriter::shift,  &ScenarioWriter::serve,   &ScenarioWriter::stale};
    (this->*kKinds.at(static_cast<size_t>(scenario_.kind)))();
    return std::move(writer_).finish(scenario_);
  }

 private:
  int64_t prompt_length() const { return std::ssize(prompt_); }
  int64_t up_to(int64_t most) { return 1 + random_.below(most); }
  bool one_in(int64_t count) { return random_.below(count) == 0; }
  /// Small sizes are as likely as large ones, since kernels change among the small.
  int64_t chunk_of(int64_t most) { return up_to(max64(most >> random_.below(5), 1)); }

  Token other_than(Token token) {
    return static_cast<Token>((token + up_to(max64(vocabulary_ - 1, 1))) % vocabulary_);
  }

  std::vector<Token> extended(std::vector<Token> tokens, int64_t count) {
    for (int64_t index = 0; index < count; ++index) {
      tokens.push_back(static_cast<Token>(random_.below(vocabulary_)));
    }
    return tokens;
  }

  template <typename Element>
  void shuffle(std::vector<Element>& elements) {
    for (int64_t left = std::ssize(elements); left > 1; --left) {
      std::swap(elements[left - 1], elements[random_.below(left)]);
    }
  }

  /// A prompt and so many tokens after it, with logits from the prompt's last on.
  Text& text_of(const std::vector<Token>& prompt, int64_t new_tokens) {
    return writer_.compared(
        {extended(prompt, new_tokens), std::ssize(prompt), std::ssize(prompt) - 1});
  }

  /// The scenario's own, with logits wherever they are asked for.
  Text& open_text() {
    return writer_.compared({extended(prompt_, scenario_.new_tokens), prompt_length()});
  }

  /// Someone else fills a slot with so many tokens, and leaves.
  void visit(int32_t slot, int64_t length) {
    Request request = writer_.send(writer_.unrelated({extended({}, length), length}), slot);
    writer_.decode(request);
    writer_.act(kRelease, request);
  }

  /// Continuous batching. No request reuses a prefix, so each computes all of its tokens.
  void serve() {
    const bool load = scenario_.kind == Scenario::Kind::kLoad;
    Text& text = load ? text_of(prompt_, scenario_.new_tokens) : open_text();
    text.drawn = load;
    std::vector<int32_t> free(scenario_.slots);
    std::iota(free.begin(), free.end(), 0);
    std::vector<Request> active;
    int64_t crowd = scenario_.slots;  // How many may be served at once just now.
    for (int64_t waiting = scenario_.requests; waiting > 0 || !active.empty();) {
      while (waiting > 0 && std::ssize(active) < crowd && !one_in(4)) {
        const bool is_unrelated = one_in(load ? 3 : 2);
        const int64_t length = up_to(prompt_length());
        Text& next =
            is_unrelated
                ? writer_.unrelated({extended({}, length + up_to(scenario_.new_tokens)), length})
                : text;
        waiting -= is_unrelated ? 0 : 1;
        shuffle(free);
        active.push_back(writer_.send(next, free.back()));
        free.pop_back();
      }
      step(active, !load);
      for (const Request& request : active) {
        if (request.left() == 0) {
          writer_.act(kRelease, request);
          free.push_back(request.slot);
        }
      }
      std::erase_if(active, [](const Request& request) { return request.left() == 0; });
      crowd = one_in(32) ? up_to(scenario_.slots) : crowd;
    }
  }

  /// One evaluation: a token of each request that decodes, and a chunk of each other one's prompt.
  void step(std::vector<Request>& active, bool sparse_outputs) {
    shuffle(active);
    std::vector<Request*> turns;
    std::map<const Request*, Draft> drafts;
    for (Request& request : active) {
      const int64_t unread = request.text->prompt - request.next;
      const int64_t count = unread > 0 ? min64(chunk_of(prompt_length()), unread) : 1;
      if (one_in(8)) {
        continue;
      }
      const Draft& draft = drafts[&request] = unread > 0 ? Draft{} : start_draft(request);
      turns.insert(turns.end(), draft.right + count + draft.wrong, &request);
    }
    if (one_in(2)) {
      shuffle(turns);
    }
    std::vector<ScriptToken> tokens;
    tokens.reserve(turns.size());
    for (Request* request : turns) {
      tokens.push_back(next_token(*request, drafts[request], sparse_outputs));
    }
    writer_.evaluate(std::move(tokens));
    for (const Request& request : active) {
      if (drafts[&request].wrong > 0) {
        writer_.act(kRollback, request, request.next);
      }
    }
  }

  /// The guesses that a request's next token is evaluated between.
  struct Draft {
    int64_t right = 0;
    int64_t wrong = 0;
    int64_t taken = 0;
  };

  /// No script knows what will be drawn. So the right guesses are tokens that have been drawn, and
  /// are taken back to be evaluated again.
  Draft start_draft(Request& request) {
    if (scenario_.drafts == 0) {
      return {};
    }
    const int64_t guesses = random_.below(scenario_.drafts + 1);
    const int64_t right = min64(random_.below(guesses + 1), request.next - request.text->prompt);
    if (right > 0) {
      request.next -= right;
      writer_.act(kRollback, request, request.next);
    }
    return {right, min64(guesses - right, request.left() - right - 1)};
  }

  ScriptToken next_token(Request& request, Draft& draft, bool sparse_outputs) {
    const int64_t index = draft.taken++;
    if (draft.wrong > 0 && index > draft.right) {
      return {request.slot, request.number, other_than(0), true};
    }
    ScriptToken token = ScriptWriter::take(request, sparse_outputs && one_in(3));
    if (index < draft.right) {
      token.output = token.draws = false;
    }
    return token;
  }

  /// All at once, then cut beside each block boundary, then at random.
  void chunks() {
    Text& text = open_text();
    for (int64_t round = 0; round < scenario_.requests; ++round) {
      Request request = writer_.send(text, 0);
      for (const int64_t cut : boundaries(round == 1 ? request.left() : 0)) {
        writer_.feed(request, cut - request.next, true);
      }
      while (request.left() > 0) {
        writer_.feed(request, round < 2 ? request.left() : chunk_of(request.left()), true);
      }
      writer_.act(kRelease, request);
    }
  }

  void prefix() {
    Text& text = text_of(prompt_, scenario_.new_tokens);
    const auto ask = [&](Text& asked, int32_t slot, int64_t cached, int64_t left) {
      Request request = writer_.send(asked, slot);
      writer_.reuse(request, cached);
      writer_.decode(request, left);
      return request;
    };
    writer_.act(kRelease, ask(text, 0, 0, 0));
    // A full hit on a finished sequence. It stays, and lends its pages to all the rest.
    Request lender = ask(text, 1, prompt_length() - 1, (scenario_.new_tokens + 1) / 2);
    writer_.act(kRelease, ask(text, 2, prompt_length() - 1, 0));
    std::set<int64_t> cuts = {prompt_length()};
    for (const int64_t cut : boundaries(prompt_length())) {
      // Each has a plain run of its own, so a long prompt branches only near its ends.
      if (cut <= kPageSize + 1 || cut + kPageSize + 1 >= prompt_length()) {
        cuts.insert(cut);
      }
    }
    for (const int64_t cut : cuts) {
      std::vector<Token> branch(prompt_.begin(), prompt_.begin() + cut);
      branch.push_back(other_than(text.tokens[cut]));
      const int64_t more = min64(scenario_.new_tokens - 1, 2);
      writer_.act(kRelease, ask(text_of(branch, more), 2 + static_cast<int32_t>(cut % 2), cut, 0));
    }
    writer_.decode(lender);
  }

  /// Each draft starts with some right tokens, and the wrong ones after them are taken back.
  void drafts() {
    Request request = writer_.send(text_of(prompt_, scenario_.new_tokens), 0);
    writer_.feed(request, prompt_length());
    const int64_t context = std::ssize(request.text->tokens);
    for (int64_t round = 0; request.left() > 0; ++round) {
      const int64_t size = min64(2 + round % 7, context - request.next);
      const int64_t right = up_to(size);
      std::vector<ScriptToken> tokens(right);
      std::ranges::generate(tokens, [&] { return ScriptWriter::take(request); });
      for (int64_t wrong = 0; wrong < size - right; ++wrong) {
        const Token token = other_than(request.text->tokens[request.next + wrong]);
        tokens.push_back({request.slot, request.number, token, true});
      }
      writer_.evaluate(std::move(tokens));
      writer_.act(kRollback, request, request.next);
    }
  }

  /// While the sequence is away, unrelateds write over every page that it could come back to.
  void restore() {
    constexpr int32_t kSlots = 2;
    Request request = writer_.send(open_text(), 0);
    const int64_t length = request.left();
    for (const int64_t cut : boundaries(length - 1)) {
      writer_.feed(request, cut - request.next, true);
      writer_.act(kSave, request);
      writer_.act(kRelease, request);
      for (int32_t slot = 0; slot < kSlots; ++slot) {
        visit(slot, min64(cut + 1, length));
      }
      request.slot = (request.slot + 1) % kSlots;
      writer_.act(kRestore, request);
    }
    writer_.decode(request);
  }

  /// In one slot, so that each request gets the pages of those before it.
  void after() {
    Text& long_text = text_of(prompt_, scenario_.new_tokens);
    Text& short_text = text_of(extended({}, min64(prompt_length(), 3)), 1);
    const int64_t longest = std::ssize(long_text.tokens);
    for (const auto& [before, text] :
         {std::pair(int64_t{1}, &long_text), std::pair(longest, &short_text),
          std::pair(longest / 2, &long_text), std::pair(longest, &long_text)}) {
      visit(0, before);
      Request request = writer_.send(*text, 0);
      writer_.decode(request);
      writer_.act(kRelease, request);
    }
  }

  /// Each request finds a stranger's state in its slot. A first chunk of one token looks like
  /// decoding, above all beside a sequence that is; and one of two or three is shorter than a
  /// convolution.
  void stale() {
    Text& text = open_text();
    const int64_t length = std::ssize(text.tokens);
    Request neighbour = writer_.send(writer_.unrelated({extended({}, length), 1}), 1);
    writer_.feed(neighbour, 1);
    for (const auto& [first, has_company] :
         {std::pair(1, false), std::pair(1, true), std::pair(2, false), std::pair(3, true)}) {
      visit(0, min64(length, 8));
      Request request = writer_.send(text, 0);
      for (int64_t chunk = first; request.next < prompt_length(); chunk = 3 * chunk + 2) {
        std::vector<ScriptToken> tokens;
        if (has_company && neighbour.left() > 0) {
          tokens.push_back(ScriptWriter::take(neighbour));
        }
        for (int64_t left = min64(chunk, prompt_length() - request.next); left > 0; --left) {
          tokens.push_back(ScriptWriter::take(request, true));
        }
        writer_.evaluate(std::move(tokens));
      }
      writer_.decode(request);
      writer_.act(kRelease, request);
    }
  }

  /// Two sequences that start on shared pages each drop some tokens, and decode as many, in turns.
  void shift() {
    constexpr int64_t kMostKept = 4;
    const int64_t keep = min64(kMostKept, prompt_length() / 2);
    std::vector<int64_t> discards(scenario_.shifts);
    std::ranges::generate(
        discards, [&] { return up_to(min64(scenario_.new_tokens, prompt_length() - keep)); });
    const int64_t total = std::reduce(discards.begin(), discards.end());
    const int64_t shared = 2 * prompt_length() / 3;
    const std::vector<Token> second =
        extended({prompt_.begin(), prompt_.begin() + shared}, prompt_length() - shared);
    std::array requests = {writer_.send(text_of(prompt_, total), 0),
                           writer_.send(text_of(second, total), 1)};
    writer_.reuse(requests[0], 0);
    writer_.reuse(requests[1], shared);
    for (const int64_t discard : discards) {
      writer_.act(kShift, requests[0], keep, discard);
      writer_.act(kShift, requests[1], 0, discard);
      for (int64_t index = 0; index < discard; ++index) {
        writer_.evaluate({ScriptWriter::take(requests[0]), ScriptWriter::take(requests[1])});
      }
    }
    // The tokens that the first now holds must not get its shifted cells as a prefix.
    std::vector<Token> held = requests[0].text->tokens;
    held.erase(held.begin() + keep, held.begin() + keep + total);
    Request again = writer_.send(text_of(held, 0), 2);
    writer_.reuse(again, keep);
  }

  const Scenario& scenario_;
  int64_t vocabulary_;
  math::Random random_;
  std::vector<Token> prompt_;
  ScriptWriter writer_;
};

}  // namespace

ScenarioScripts write_scripts(const ModelInfo& model, const Scenario& scenario,
                              math::Random random) {
  check_script_size(estimated_tokens(scenario));
  return ScenarioWriter(model, scenario, random).write();
}

}  // namespace lockstep
