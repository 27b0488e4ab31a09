#include "engine/inference/sampling.h"

#include "engine/api/boundary.h"

namespace lockstep::engine {

Token sample(const std::vector<float>& logits, const Sampling& sampling, int64_t index) {
  return enter([&] {
    return lockstep::sample(logits,
                            {.temperature = sampling.temperature,
                             .top_k = sampling.top_k,
                             .top_p = sampling.top_p,
                             .min_p = sampling.min_p,
                             .seed = sampling.seed},
                            index);
  });
}

}  // namespace lockstep::engine
