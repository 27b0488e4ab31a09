// A kernel: one way to compute one op, with what it accepts, rounds and needs.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "engine/ops/op.h"
#include "engine/runtime/device.h"
#include "engine/runtime/narrowing.h"
#include "engine/tensor/view.h"

namespace lockstep {

struct Node;
class ProductObserver;

/// The arguments of one kernel run. While a plan is made, the pointers are null.
struct KernelCall {
  const Op* op = nullptr;
  const Node* node = nullptr;  ///< Whose work this is. No result may depend on it.
  std::array<TensorView, kMaxInputs> inputs;
  size_t input_count = 0;
  TensorView output;
  int64_t tokens = 0;  ///< The extent of the token axis, on which dispatch depends.
  std::byte* scratch = nullptr;
  Stream* stream = nullptr;
  ProductObserver* products = nullptr;  ///< Null unless the kernel is being studied.

  template <typename Concrete>
  const Concrete& parameters() const {
    return std::get<Concrete>(*op);
  }
};

enum class Promise : uint8_t {
  kExact,    ///< The bits of the scalar kernel, whatever the setup.
  kBounded,  ///< Within an error bound derived from the op.
};

struct Kernel {
  std::string name;  ///< "cpu.avx2.matmul_q8_0".
  std::string_view op;
  std::function<void(const KernelCall&)> run;
  /// Judges types, strides and fixed extents, never the token count. Absent: accepts every call.
  std::function<bool(const KernelCall&)> accepts;
  /// Bytes needed for this call and for any with fewer tokens. Absent: none.
  std::function<int64_t(const KernelCall&)> scratch;
  Promise promise = Promise::kExact;
  Narrowing narrowing = Narrowing::kNone;
  /// Dispatch goes on to the next kernel above this count. The kernel is still right there.
  int64_t max_tokens = std::numeric_limits<int64_t>::max();
  /// Token counts at which its tiling changes, for the harness to test both sides of.
  std::vector<int64_t> token_tiles;

  int64_t scratch_bytes(const KernelCall& call) const { return scratch ? scratch(call) : 0; }
};

}  // namespace lockstep
