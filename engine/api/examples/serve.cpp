// Usage: serve MODEL PROMPT...
// The core of a server. Requests wait for a slot, reuse any prefix that the cache holds, share each
// batch between prefill and decoding, and shift their context when it is full. Each prints a line
// of JSON, whose tokens are those that it would get alone from `lockstep generate`.
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <lockstep/engine.h>

namespace engine = lockstep::engine;

namespace {

constexpr std::int32_t kSlots = 2;
constexpr std::int64_t kContext = 256;
constexpr std::int64_t kKept = 1;  // Attention leans on the first token, so a shift spares it.
constexpr std::size_t kLongestReply = 160;

struct Request {
  std::size_t number = 0;  // Also its seed.
  std::int64_t reused = 0;
  std::vector<engine::Token> pending;  // Not evaluated yet.
  std::vector<engine::Token> reply;
};

class Server {
 public:
  explicit Server(const engine::Model& model) : model_(model), session_(model, options()) {}

  bool idle() const { return running_.empty(); }

  /// False if no slot is free.
  bool admit(std::size_t number, const std::string& text) {
    std::int32_t slot = 0;
    while (running_.count(slot) > 0) {
      ++slot;
    }
    if (slot == kSlots) {
      return false;
    }
    const std::vector<engine::Token> prompt = model_.tokenize(text);
    if (prompt.empty()) {
      throw engine::InputError("a prompt has no tokens");
    }
    const std::int64_t reused = session_.reuse_prefix(slot, prompt);
    running_[slot] = {number, reused, {prompt.begin() + reused, prompt.end()}, {}};
    return true;
  }

  /// One more token for each request.
  void step() {
    std::vector<engine::Input> batch;
    for (const auto& [slot, request] : running_) {
      if (session_.length(slot) == kContext) {
        session_.shift(slot, kKept, (kContext - kKept) / 2);
      }
      for (const engine::Token token : request.pending) {
        batch.push_back({token, slot, false});
      }
      batch.back().output = true;
    }
    for (const engine::Logits& logits : session_.evaluate(batch)) {
      if (!extend(running_.at(logits.sequence), logits)) {
        print(running_.at(logits.sequence));
        running_.erase(logits.sequence);
        session_.clear(logits.sequence);
      }
    }
  }

 private:
  static engine::SessionOptions options() {
    engine::SessionOptions options;
    options.sequences = kSlots;
    options.context = kContext;
    return options;
  }

  /// False when the reply is complete.
  bool extend(Request& request, const engine::Logits& logits) const {
    engine::Sampling sampling;
    sampling.temperature = 0.8F;
    sampling.top_k = 40;
    sampling.seed = request.number;
    const auto index = static_cast<std::int64_t>(request.reply.size());
    const engine::Token token = engine::sample(logits.values, sampling, index);
    if (model_.ends_text(token)) {
      return false;
    }
    request.reply.push_back(token);
    request.pending = {token};
    return request.reply.size() < kLongestReply;
  }

  static void print(const Request& request) {
    std::cout << R"({"request": )" << request.number << R"(, "reused": )" << request.reused
              << R"(, "tokens": [)";
    for (std::size_t index = 0; index < request.reply.size(); ++index) {
      std::cout << (index > 0 ? ", " : "") << request.reply[index];
    }
    std::cout << "]}\n";
  }

  engine::Model model_;
  engine::Session session_;
  std::map<std::int32_t, Request> running_;  // By slot.
};

void serve(const std::string& model, const std::vector<std::string>& prompts) {
  Server server{engine::Model(model)};
  std::size_t next = 0;
  while (next < prompts.size() || !server.idle()) {
    // One arrives at each step, and so finds the prompts before it in the cache.
    if (next < prompts.size() && server.admit(next, prompts[next])) {
      ++next;
    }
    server.step();
  }
}

}  // namespace

int main(int count, char** words) {
  if (count < 3) {
    std::cerr << "usage: serve MODEL PROMPT...\n";
    return 2;
  }
  try {
    serve(words[1], {words + 2, words + count});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
