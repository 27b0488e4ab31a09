// Brings the outputs of some nodes to the host, without making any stream wait.
#pragma once

#include <map>
#include <vector>

#include "engine/runtime/executor.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

class ValueTap final : public Tap {
 public:
  /// `plan` was made with the same nodes `kept`, and outlives the tap.
  ValueTap(const Plan& plan, const NodeFilter& kept);

  void after(const Node& node, const KernelCall& call) override;

  /// A kept node's output in the last evaluation, which had these counts. For a cache_write that is
  /// what each token stored.
  std::vector<float> values(const Node& node, int64_t tokens, int64_t outputs) const;

 private:
  struct Landing {
    std::byte* output;
    std::byte* cells;  ///< Of a cache_write.
  };

  const Plan& plan_;
  std::vector<Buffer> buffers_;
  std::map<const Node*, Landing> landings_;
};

}  // namespace lockstep
