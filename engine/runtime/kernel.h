// A kernel: one way to compute one op, with what it accepts, rounds and needs.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/ops/op.h"
#include "engine/runtime/device.h"
#include "engine/runtime/downcast.h"
#include "engine/tensor/view.h"

namespace lockstep {

struct Node;
class GemmObserver;

/// The arguments of one kernel run. While a plan is made, the pointers are null.
struct KernelCall {
  const Op* op = nullptr;
  const Node* node = nullptr;  ///< Whose work this is. No result may depend on it.
  std::array<TensorView, kMaxInputs> inputs;
  size_t input_count = 0;
  TensorView output;
  int64_t tokens = 0;  ///< The extent of the token axis, on which dispatch depends.
  std::byte* scratch = nullptr;
  std::byte* dequantised =
      nullptr;  ///< The first input as the kernel's Dequantiser left it, if kept.
  Stream* stream = nullptr;
  /// Allows programmatic dependent launch: a GPU kernel starts before prior ones end, then waits.
  bool allow_dependent_launch = false;
  int64_t first_column = 0;               ///< Of a split matmul's part, for `gemm_observer` alone.
  GemmObserver* gemm_observer = nullptr;  ///< Null unless the kernel is being studied.

  template <typename Concrete>
  const Concrete& parameters() const {
    return std::get<Concrete>(*op);
  }
};

enum class Guarantee : uint8_t {
  kExact,    ///< The bits of the scalar kernel, whatever the setup.
  kBounded,  ///< Within an error bound derived from the op.
};

/// How a kernel that dequantises its weight in every call can have that done once. It then makes
/// the same library calls on the same values.
struct Dequantiser {
  std::string form;  ///< Kernels that name one form can share the copy.
  /// Zero for a weight that is not worth a copy.
  std::function<int64_t(const TensorView& weight)> bytes;
  /// From the call's first input to its `dequantised`.
  std::function<void(const KernelCall&)> fill;
};

struct Kernel {
  std::string name;     ///< "cpu.avx2.matmul_q8_0".
  std::string_view op;  ///< The name of an op, or one of fused_ops.h.
  std::function<void(const KernelCall&)> run;
  /// Tests types, strides and fixed extents, never the token count. Absent: accepts every call.
  std::function<bool(const KernelCall&)> accepts;
  /// Bytes needed for this call and for any with fewer tokens. Absent: none.
  std::function<int64_t(const KernelCall&)> scratch;
  Guarantee guarantee = Guarantee::kExact;
  Downcast downcast = Downcast::kNone;
  /// Dispatch goes on to the next kernel above this count. The kernel is still right there.
  int64_t max_tokens = std::numeric_limits<int64_t>::max();
  /// Token counts at which its tiling changes, for the harness to test both sides of.
  std::vector<int64_t> token_tiles;
  std::optional<Dequantiser> dequantiser;

  int64_t scratch_bytes(const KernelCall& call) const { return scratch ? scratch(call) : 0; }
};

}  // namespace lockstep
