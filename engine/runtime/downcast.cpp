#include "engine/runtime/downcast.h"

#include "engine/base/strings.h"

namespace lockstep {

Downcast downcast_for(DType weight_type) {
  if (weight_type == DType::kQ16) {
    return Downcast::kInt16Activations;
  }
  return is_quantised(weight_type) ? Downcast::kInt8Activations : Downcast::kNone;
}

Downcast parse_precision(std::string_view name) {
  std::vector<std::string> known;
  for (const auto& [word, downcast] :
       {std::pair("f32", Downcast::kNone), std::pair("tf32", Downcast::kTf32),
        std::pair("f16", Downcast::kF16), std::pair("bf16", Downcast::kBf16)}) {
    if (word == lowercase(name)) {
      return downcast;
    }
    known.emplace_back(word);
  }
  refuse_unknown("precision", name, known);
}

}  // namespace lockstep
