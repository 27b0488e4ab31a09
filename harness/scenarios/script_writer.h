// Writes an eventful script, and with it the plain ones that it is compared with.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "harness/scenarios/script.h"

namespace lockstep {

class ScriptWriter {
 public:
  /// The tokens that a request goes through.
  struct Text {
    std::vector<Token> tokens;
    int64_t prompt = 0;        ///< The tokens before decoding starts.
    int64_t first_output = 0;  ///< No earlier token is asked for its logits.
    bool drawn = false;        ///< Whether those after the prompt are drawn, and not as listed.
    // Of a text that is compared.
    int32_t first_row = kNoRow;
    int32_t first_output_row = kNoRow;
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

  /// The text lives as long as the writer, and gets a plain script.
  Text& compared(Text text);
  /// The same, without one.
  Text& stranger(Text text) { return texts_.emplace_back(std::move(text)); }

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

  Scripts finish(const Sampling& sampling) &&;

 private:
  void add(Action action);

  std::deque<Text> texts_;
  Script script_;
  int32_t requests_ = 0;
  int32_t rows_ = 0;
  int32_t output_rows_ = 0;
  int64_t tokens_ = 0;
};

/// Refuses a count of tokens that no script should have.
void check_script_size(double tokens);

}  // namespace lockstep
