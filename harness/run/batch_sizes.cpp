#include "harness/run/batch_sizes.h"

#include <set>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

/// Both sides of each tile and dispatch threshold.
void add_thresholds(const Runtime& runtime, const Case& subject, int64_t tokens,
                    std::set<int64_t>& batches) {
  for (const auto& [name, backend] : runtime.backends()) {
    for (const Kernel& kernel : backend.kernels) {
      std::vector<int64_t> edges = kernel.token_tiles;
      edges.push_back(kernel.max_tokens);
      for (const int64_t edge : edges) {
        if ((subject.has_model() || subject.subject() == kernel.op) && edge <= tokens) {
          batches.insert({std::max<int64_t>(edge - 1, 1), edge, edge + 1});
        }
      }
    }
  }
}

}  // namespace

std::vector<int64_t> batches_for(const std::string& word, const Runtime* runtime,
                                 const Case& subject, int64_t tokens) {
  if (word != "edges") {
    return {parse_integer(word).value_or(tokens)};
  }
  std::set<int64_t> batches = {1, 2, 3, 4, 5, 6, 7, 8, 9, tokens};
  for (int64_t power = 16; power < tokens; power *= 2) {
    batches.insert(power);
  }
  if (runtime != nullptr) {
    add_thresholds(*runtime, subject, tokens, batches);
  }
  return {batches.begin(), batches.upper_bound(tokens)};
}

}  // namespace lockstep
