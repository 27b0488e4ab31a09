#include "engine/runtime/narrowing.h"

#include "engine/base/strings.h"

namespace lockstep {

Narrowing parse_precision(std::string_view name) {
  std::vector<std::string> known;
  for (const auto& [word, narrowing] :
       {std::pair("f32", Narrowing::kNone), std::pair("tf32", Narrowing::kTf32),
        std::pair("f16", Narrowing::kF16), std::pair("bf16", Narrowing::kBf16)}) {
    if (word == lowercase(name)) {
      return narrowing;
    }
    known.emplace_back(word);
  }
  refuse_unknown("precision", name, known);
}

}  // namespace lockstep
