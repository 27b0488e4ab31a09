#include "engine/inference/embed.h"

#include <algorithm>

namespace lockstep {

std::vector<std::vector<float>> embed(const Model& model, Session& session,
                                      std::span<const std::vector<Token>> inputs) {
  if (!model.config().is_encoder()) {
    refuse("{} is not an embedding model", model.source().name);
  }
  const SessionLimits& limits = session.limits();
  const int64_t longest = std::min(limits.batch, limits.context);
  for (const std::vector<Token>& input : inputs) {
    if (input.empty() || std::ssize(input) > longest) {
      refuse("input {} has {} tokens, and the session takes 1 to {}", &input - inputs.data(),
             input.size(), longest);
    }
    model.check_tokens(input);
  }
  std::vector<std::vector<float>> embeddings;
  session.clear();
  while (!inputs.empty()) {
    std::vector<BatchToken> batch;
    int32_t count = 0;
    while (count < std::min({std::ssize(inputs), limits.sequences, limits.outputs}) &&
           std::ssize(batch) + std::ssize(inputs[count]) <= limits.batch) {
      for (const Token token : inputs[count]) {
        batch.push_back({token, count, false});
      }
      batch.back().output = true;
      ++count;
    }
    session.stream(batch, [&](Place /*place*/, std::span<const float> row) {
      embeddings.emplace_back(row.begin(), row.end());
    });
    session.clear();
    inputs = inputs.subspan(count);
  }
  return embeddings;
}

}  // namespace lockstep
