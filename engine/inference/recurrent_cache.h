// Reads, writes and copies a model's declared recurrent state between evaluations, as bytes and on
// each layer's own device.
#pragma once

#include <vector>

#include "engine/models/layers.h"
#include "engine/runtime/footprint.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

/// An entry is the state of all the layers. The first entries are those of the plan's sequences,
/// and spare ones follow. All work is done when a call returns or throws.
class RecurrentCache {
 public:
  /// Reserves the spare entries. `plan`, its memory at `addresses` and `runtime` outlive the cache.
  RecurrentCache(const StateSpec& state, const Plan& plan, const Plan::Addresses& addresses,
                 Runtime& runtime, int64_t spares);

  void copy(int64_t from, int64_t to);

  // `index` is into StateSpec::recurrent.
  Tensor read(size_t index, int64_t entry);
  void write(size_t index, int64_t entry, const Tensor& content);

  /// Adds the memory of the spare entries.
  void add_to(Footprint& footprint) const;

 private:
  struct Store {
    TensorType type;
    Device* device;
    Stream* stream;
    std::byte* sequences;
    Buffer spares;
  };

  std::byte* address(const Store& store, int64_t entry) const;

  int64_t sequences_;
  int64_t spares_;
  std::vector<Store> stores_;
  std::vector<Stream*> streams_;
};

}  // namespace lockstep
