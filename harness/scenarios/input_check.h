// Whether the session gives the graph the tokens, positions and output rows of the script. A node
// is judged on its own inputs, so nothing else would notice.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "engine/runtime/executor.h"
#include "engine/runtime/transfer.h"
#include "harness/scenarios/script.h"

namespace lockstep {

class InputCheck final : public Observer {
 public:
  InputCheck(const ModelInputs& ids, std::span<const ScriptToken> rows) {
    for (int32_t row = 0; row < std::ssize(rows); ++row) {
      expected_[ids.tokens].push_back(rows[row].token);
      expected_[ids.positions].push_back(rows[row].position);
      expected_[ids.sequences].push_back(rows[row].slot);
      if (rows[row].output) {
        expected_[ids.output_rows].push_back(row);
      }
    }
  }

  void before(const Node& node, const Kernel& /*kernel*/, const KernelCall& call) override {
    for (size_t index = 0; index < node.inputs.size() && misled_ == nullptr; ++index) {
      if (const auto expected = expected_.find(node.inputs[index]); expected != expected_.end()) {
        const Tensor given = download(call.inputs[index], *call.stream);
        const auto [ours, theirs] =
            std::ranges::mismatch(expected->second, given.values<int32_t>());
        misled_ = ours == expected->second.end() ? nullptr : &node;
        row_ = ours - expected->second.begin();
      }
    }
  }

  void after(const Node& /*node*/, const Kernel& /*kernel*/, const KernelCall& /*call*/) override {}

  /// The first node that was given others, or null; and its first such row.
  const Node* misled() const { return misled_; }
  int64_t row() const { return row_; }

 private:
  std::map<ValueId, std::vector<int32_t>> expected_;
  const Node* misled_ = nullptr;
  int64_t row_ = 0;
};

}  // namespace lockstep
