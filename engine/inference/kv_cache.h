// Reads, writes and moves the cells of a model's declared KV state between evaluations. It uses
// each layer's own kernels, on that layer's device. Cells are copied as bytes, except for the keys
// that a context shift rotates.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/page_table.h"
#include "engine/models/layers.h"
#include "engine/runtime/plan.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

/// All work is done when a call returns or throws.
class KvCache {
 public:
  enum Part : uint8_t { kKeys, kValues };

  /// Cells pass through a staging buffer on their device, this many at a time.
  static constexpr int64_t kCellsAtOnce = 4 * kPageSize;

  /// Reserves those buffers. `plan`, its memory at `addresses` and `runtime` outlive the cache.
  KvCache(const StateSpec& state, const Plan& plan, const Plan::Addresses& addresses,
          Runtime& runtime);

  // `index` is into StateSpec::kv. The tensors are [cells, heads, head_dim], in the cache's type.

  /// Every NaN comes back as the same NaN, since devices differ in the ones that they make.
  Tensor read(size_t index, Part part, std::span<const int32_t> cells);
  void write(size_t index, Part part, std::span<const int32_t> cells, const Tensor& content);

  /// Moves cells in every layer. Each layer with RoPE rotates its keys by `position_delta`.
  void move(const CellMoves& moves, int32_t position_delta = 0);

 private:
  /// One device's buffer, and the tensors in it.
  struct Staging {
    Stream* stream = nullptr;
    Buffer memory;
    TensorView rows;                      ///< Room for kCellsAtOnce of the widest cells, as F32.
    TensorView from;                      ///< I32 [kCellsAtOnce]
    TensorView to;                        ///< I32 [kCellsAtOnce]
    std::map<NodeId, TensorView> tables;  ///< F32 [1, 2, pairs] for each RopeTable.
  };

  /// A step of the plan, whose node, backend and device the work here borrows.
  struct StepRef {
    const Step* step = nullptr;
    KernelCall call;
    Device* device = nullptr;
  };

  struct Store {
    PagedTensor tensor;
    StepRef writer;
    std::optional<KeyRotation> rotation;  ///< Only keys have one.
  };

  struct Table {
    StepRef source;
    Op op;  ///< The RopeTable without its magnitude, which the stored keys already have.
  };

  void add_staging(Device& device, int64_t cell_values, Runtime& runtime);
  void fill_tables(int32_t position_delta);
  void move_batch(const Store& store, int64_t count, bool rotate) const;
  TensorView staged_rows(const Store& store, DType dtype, int64_t count) const;
  void gather(const Store& store, const TensorView& rows) const;
  void scatter(const Store& store, const TensorView& rows) const;
  void run(const StepRef& where, const Node& node, const Op& op, std::span<const TensorView> inputs,
           const TensorView& output, int64_t tokens) const;

  const Graph& graph_;
  std::vector<std::array<Store, 2>> layers_;  ///< By Part.
  std::map<NodeId, Table> tables_;
  std::map<Device*, Staging> staging_;
  std::vector<Stream*> streams_;
  Op read_ = CacheRead{};
};

}  // namespace lockstep
