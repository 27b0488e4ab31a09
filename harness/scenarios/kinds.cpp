// The script of each kind of scenario.
#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "engine/inference/session.h"
#include "harness/scenarios/script_writer.h"

namespace lockstep {
namespace {

using enum Action::Kind;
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

class Author {
 public:
  Author(const Lexicon& lexicon, const Scenario& scenario, math::Random random)
      : scenario_(scenario), vocabulary_(lexicon.vocabulary), random_(random) {
    if (const auto* count = std::get_if<int64_t>(&scenario.prompt)) {
      prompt_ = extended({}, *count);
    } else if (const auto* text = std::get_if<std::string>(&scenario.prompt)) {
      prompt_ = lexicon.encode(*text, true).ids;
    } else {
      prompt_ = std::get<std::vector<Token>>(scenario.prompt);
    }
    if (prompt_length() < 2) {
      refuse("a scenario needs a prompt of 2 tokens or more, and has {}", prompt_.size());
    }
    lexicon.check_tokens(prompt_);
    lexicon.check_length(prompt_length() + scenario.new_tokens);
  }

  Scripts write() && {
    constexpr std::array kKinds = {&Author::serve,  &Author::chunks,  &Author::prefix,
                                   &Author::drafts, &Author::restore, &Author::after,
                                   &Author::shift,  &Author::serve};
    (this->*kKinds.at(static_cast<size_t>(scenario_.kind)))();
    return std::move(writer_).finish(scenario_.sampling);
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
    Request request = writer_.send(writer_.stranger({extended({}, length), length}), slot);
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
        const bool is_stranger = one_in(load ? 3 : 2);
        const int64_t length = up_to(prompt_length());
        Text& next =
            is_stranger
                ? writer_.stranger({extended({}, length + up_to(scenario_.new_tokens)), length})
                : text;
        waiting -= is_stranger ? 0 : 1;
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
    for (Request& request : active) {
      const int64_t unread = request.text->prompt - request.next;
      const int64_t count = unread > 0 ? min64(chunk_of(prompt_length()), unread) : 1;
      turns.insert(turns.end(), one_in(8) ? 0 : count, &request);
    }
    if (one_in(2)) {
      shuffle(turns);
    }
    std::vector<ScriptToken> tokens;
    tokens.reserve(turns.size());
    for (Request* request : turns) {
      tokens.push_back(ScriptWriter::take(*request, sparse_outputs && one_in(3)));
    }
    writer_.evaluate(std::move(tokens));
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

  /// While the sequence is away, strangers write over every page that it could come back to.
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

Scripts write_scripts(const Lexicon& lexicon, const Scenario& scenario, math::Random random) {
  check_script_size(estimated_tokens(scenario));
  return Author(lexicon, scenario, random).write();
}

}  // namespace lockstep
