// One batch of an op as ggml sees it: its inputs, and an expression on them.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>

#include "harness/adapters/llama.cpp/files.h"

namespace adapter {

using Bytes = std::vector<char>;

/// A tensor in the request's memory, in its file of weights, or in bytes of its own. Axes are in
/// ggml's order, the innermost first.
struct View {
  View() = default;

  explicit View(const Json& json)
      : type(type_named(json.at("type"))),
        rank(static_cast<int>(json.at("shape").size())),
        offset(json.value("offset", size_t{0})),
        file(json.value("file", "")) {
    for (int axis = 0; axis < rank; ++axis) {
      ne[axis] = json["shape"][rank - 1 - axis];
      nb[axis] = file.empty() ? json.at("strides")[rank - 1 - axis].get<size_t>() : 0;
    }
    settle();
  }

  template <typename Element>
  View(ggml_type of, std::array<int64_t, GGML_MAX_DIMS> extents, const std::vector<Element>& values)
      : type(of), ne(extents), own(values.size() * sizeof(Element)) {
    std::memcpy(own.data(), values.data(), own.size());
    settle();
  }

  size_t dense_stride(int axis) const {
    if (axis < 2) {
      return axis == 0 ? ggml_type_size(type)
                       : (ggml_is_quantized(type) ? ggml_row_size(type, ne[0]) : nb[0] * ne[0]);
    }
    return nb[axis - 1] * ne[axis - 1];
  }

  /// An axis with no stride, or with one index, gets that of a contiguous tensor.
  void settle() {
    for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
      nb[axis] = nb[axis] == 0 || ne[axis] == 1 ? dense_stride(axis) : nb[axis];
    }
  }

  bool has_dense_rows() const { return nb[0] == dense_stride(0); }
  bool is_contiguous() const {
    return has_dense_rows() && nb[1] == dense_stride(1) && nb[2] == dense_stride(2) &&
           nb[3] == dense_stride(3);
  }
  int64_t rows() const { return ne[1] * ne[2] * ne[3]; }

  View swapped(int first, int second) const {
    View other = *this;
    std::swap(other.ne[first], other.ne[second]);
    std::swap(other.nb[first], other.nb[second]);
    other.settle();
    return other;
  }

  /// With an axis cut in two, the inner of which has `inner` indices. The last axis must be unused.
  View split(int axis, int64_t inner) const {
    View other = *this;
    std::shift_right(other.ne.begin() + axis, other.ne.end(), 1);
    std::shift_right(other.nb.begin() + axis, other.nb.end(), 1);
    other.ne[axis] = inner;
    other.nb[axis] = nb[axis];
    other.ne[axis + 1] /= inner;
    other.nb[axis + 1] *= inner;
    other.settle();
    return other;
  }

  ggml_type type = GGML_TYPE_F32;
  int rank = GGML_MAX_DIMS;
  std::array<int64_t, GGML_MAX_DIMS> ne = {1, 1, 1, 1};
  std::array<size_t, GGML_MAX_DIMS> nb{};
  size_t offset = 0;
  std::string file;
  Bytes own;
};

/// llama.cpp asks for this in attention.
inline ggml_tensor* with_f32_sums(ggml_tensor* node) {
  node->op_params[node->op == GGML_OP_FLASH_ATTN_EXT ? 3 : 0] = GGML_PREC_F32;
  return node;
}

/// Of a flash attention or a softmax. `sinks` may be null.
inline ggml_tensor* with_sinks(ggml_tensor* node, ggml_tensor* sinks) {
  (node->op == GGML_OP_SOFT_MAX ? ggml_soft_max_add_sinks : ggml_flash_attn_ext_add_sinks)(node,
                                                                                           sinks);
  return node;
}

/// Of the inputs `in`, the floats `f` and the integers `n`. It is C too, so a reproducer has the
/// very words that ran.
struct Expression {
  const char* text;
  ggml_tensor* (*build)(ggml_context* ctx, ggml_tensor* const* in, const float* f, const int* n);
};

#define ADAPTER_EXPRESSION(call)                                                           \
  Expression {                                                                             \
#call, [](ggml_context * ctx, ggml_tensor* const* in, [[maybe_unused]] const float* f, \
              [[maybe_unused]] const int* n) { return call; }                              \
  }

inline constexpr size_t kMostInputs = 6;

struct OpCall {
  Expression expression;
  std::vector<View> inputs;  ///< The rest of `in` is null.
  std::vector<float> floats;
  std::vector<int> integers;
  /// If ggml's result is not yet the op's output: what makes that of its bytes.
  std::function<Floats(const Bytes&)> finish;
};

/// One batch of a request.
struct OpBatch {
  template <typename Element>
  Element& at(const View& view, int64_t first, int64_t second = 0, int64_t third = 0,
              int64_t fourth = 0) const {
    return reinterpret_cast<Element&>(
        memory[view.offset + first * view.nb[0] + second * view.nb[1] + third * view.nb[2] +
               fourth * view.nb[3]]);
  }

  float real(const char* parameter) const { return request.at("parameters").at(parameter); }

  const Json& request;
  Bytes& memory;  ///< The host's copy, in which a recurrent op keeps its state between batches.
  std::vector<View> in;
  View output;
  std::vector<int32_t> positions;  ///< Of a RoPE's tokens.
};

}  // namespace adapter
