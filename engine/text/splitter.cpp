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

}  // namespace

Splitter::Splitter(std::string_view pattern)
    : code_(compile(to_pcre2_dialect(pattern)), pcre2_code_free) {}

void Splitter::split(std::string_view text, const PieceSink& sink) const {
  const auto match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Backing out of a run of spaces takes a step for each, which the default limit would cut short.
  pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());

  for (size_t done = 0; done < text.size(); done = bounds[1]) {
    // Without the flag, each call would check the rest of the text again.
    const int result = pcre2_match(code_.get(), code_units(text), text.size(), done,
                                   PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) {
      sink(text.substr(done));
      return;
    }
    if (result < 0) {
      refuse("the text cannot be split into words: {}", describe(result));
    }
    LOCKSTEP_ASSERT(bounds[1] > bounds[0]);
    if (bounds[0] > done) {
      sink(text.substr(done, bounds[0] - done));
    }
    sink(text.substr(bounds[0], bounds[1] - bounds[0]));
  }
}

}  // namespace lockstep
