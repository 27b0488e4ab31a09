// The cells of a plan's KV cache between evaluations: reads, writes and moves them with each
// layer's own kernels, on its own device.
#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "engine/inference/page_table.h"
#include "engine/runtime/plan.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

/// All work is done when a call returns or throws.
class KvCache {
 public:
  enum Part : uint8_t { kKeys, kValues };

  /// Cells pass through a buffer on their device, this many at a time.
  static constexpr int64_t kCellsAtOnce = 4 * kPageSize;

  /// Reserves those buffers. `plan`, its memory at `addresses` and `runtime` outlive the cache.
  KvCache(const Plan& plan, const Plan::Addresses& addresses, Runtime& runtime);

  /// [cells, kv_heads, head_dim], in the cache's type and with one NaN for all devices.
  Tensor read(int layer, Part part, std::span<const int32_t> cells);
  void write(int layer, Part part, std::span<const int32_t> cells, const Tensor& content);

  /// In every layer. Unless `turn` is zero, RoPE turns the keys by that many positions on the way.
  void move(const CellMoves& moves, int32_t turn = 0);

 private:
  /// One device's buffer, and the tensors in it.
  struct Staging {
    Stream* stream = nullptr;
    Buffer memory;
    TensorView rows;   ///< F32 [kCellsAtOnce, kv_heads, head_dim]
    TensorView from;   ///< I32 [kCellsAtOnce]
    TensorView to;     ///< The same.
    TensorView table;  ///< F32 [1, 2, pairs]
  };

  /// A step of the plan, whose node, backend and device the work here borrows.
  struct Post {
    const Step* step = nullptr;
    KernelCall call;
    Device* device = nullptr;
  };

  struct Layer {
    std::array<Post, 2> writes;  ///< By Part.
    const Node* rope = nullptr;
  };

  void add_buffer(Device& device, Runtime& runtime);
  void move_batch(std::span<const int32_t> from, std::span<const int32_t> to, bool turns);
  void share_rotation(int32_t turn);
  TensorView load(const Post& write, int64_t count) const;
  void store(const Post& write, int64_t count) const;
  void run(const Post& post, const Node& node, const Op& op, std::span<const TensorView> inputs,
           const TensorView& output, int64_t tokens) const;

  std::map<Device*, Staging> buffers_;
  std::vector<Stream*> streams_;
  std::vector<Layer> layers_;
  Post table_;   ///< The model's RopeTable, if it has one.
  Op rotation_;  ///< That op without its magnitude, which the keys already have.
  Op read_ = CacheRead{};
};

}  // namespace lockstep
