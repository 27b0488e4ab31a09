// Cutting text at the matches of a regular expression.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace lockstep {

using PieceSink = std::function<void(std::string_view piece)>;

class Splitter {
 public:
  /// `pattern` is one of our own, in the dialect of tokenizer.json, and matches no empty text.
  explicit Splitter(std::string_view pattern);

  /// Gives `sink` each match and each stretch between matches, in order. `text` must be valid
  /// UTF-8. Safe from several threads at once.
  void split(std::string_view text, const PieceSink& sink) const;

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
};

}  // namespace lockstep
