#include "engine/text/splitter.h"

#include <array>
#include <limits>
#include <new>
#include <string>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/base/error.h"
#include "engine/text/pattern_dialect.h"

namespace lockstep {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

template <typename Object>
Owned<Object> own(Object* object, void (*release)(Object*)) {
  if (object == nullptr) {
    throw std::bad_alloc();
  }
  return {object, release};
}

PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

pcre2_code* compile(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(code_units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP,
                                   &error, &offset, nullptr);
  if (code == nullptr) {
    throw Unavailable("PCRE2 cannot compile the tokenizer's pattern: " + describe(error));
  }
  // Where executable memory is forbidden this fails, and the interpreter finds the same matches.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return code;
}

/// What PCRE2 needs for a match, which costs more to make than a short word does to match.
class Matcher {
 public:
  struct Match {
    int result;
    size_t first;
    size_t last;
  };

  Matcher() {
    // Backing out of a run of spaces takes a step for each, which the default limit would cut
    // short.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
  }

  Match match(const pcre2_code* code, std::string_view text, size_t from) {
    const Match found = match(code, text, from, 0, data_.get());
    if (found.result != PCRE2_ERROR_JIT_STACKLIMIT) {
      return found;
    }
    // A long word can outgrow the compiled code's stack. The interpreter's lies in the match data.
    return match(code, text, from, PCRE2_NO_JIT, new_data().get());
  }

 private:
  static Owned<pcre2_match_data> new_data() {
    return own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  }

  Match match(const pcre2_code* code, std::string_view text, size_t from, uint32_t options,
              pcre2_match_data* data) const {
    // Without the flag, each call would check the rest of the text again.
    const int result = pcre2_match(code, code_units(text), text.size(), from,
                                   options | PCRE2_NO_UTF_CHECK, data, context_.get());
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data);
    return result < 0 ? Match{result, 0, 0} : Match{result, bounds[0], bounds[1]};
  }

  Owned<pcre2_match_data> data_ = new_data();
  Owned<pcre2_match_context> context_ =
      own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

}  // namespace

Splitter::Splitter(std::string_view pattern)
    : code_(compile(to_pcre2_dialect(pattern)), pcre2_code_free) {}

void Splitter::split(std::string_view text, const PieceSink& sink) const {
  // A match is a copy, so `sink` may split with the same matcher.
  thread_local Matcher matcher;
  for (size_t done = 0; done < text.size();) {
    const auto [result, first, last] = matcher.match(code_.get(), text, done);
    if (result == PCRE2_ERROR_NOMATCH) {
      sink(text.substr(done));
      return;
    }
    if (result < 0) {
      refuse("the text cannot be split into words: {}", describe(result));
    }
    LOCKSTEP_ASSERT(last > first);
    if (first > done) {
      sink(text.substr(done, first - done));
    }
    sink(text.substr(first, last - first));
    done = last;
  }
}

}  // namespace lockstep
