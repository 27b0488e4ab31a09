// Reads ggml's tensors from whichever device holds them.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ggml-backend.h>
#include <ggml.h>

namespace adapter {

using Floats = std::vector<float>;

inline bool is_readable(const ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 || tensor->type == GGML_TYPE_F16 ||
         tensor->type == GGML_TYPE_BF16 || tensor->type == GGML_TYPE_I32;
}

/// A Snapshot takes a quantised one too.
inline bool is_readable_cache(const ggml_tensor* tensor) {
  return is_readable(tensor) || ggml_get_type_traits(tensor->type)->to_float != nullptr;
}

/// The scheduler calls its copy of a tensor on another device "CUDA0#NAME#0".
inline std::string original_name(const ggml_tensor* tensor) {
  const std::string_view name = tensor->name;
  const size_t first = name.find('#');
  if (first == std::string_view::npos) {
    return std::string(name);
  }
  return std::string(name.substr(first + 1, name.find('#', first + 1) - first - 1));
}

inline bool is_weight(const ggml_tensor* tensor) {
  return tensor->op == GGML_OP_NONE && original_name(tensor).ends_with(".weight");
}

inline bool is_view(const ggml_tensor* tensor) {
  return tensor->op == GGML_OP_VIEW || tensor->op == GGML_OP_RESHAPE ||
         tensor->op == GGML_OP_PERMUTE || tensor->op == GGML_OP_TRANSPOSE;
}

/// A graph may hold branches for other kinds of input, which are passed over. Older builds have no
/// such flag.
template <typename Flag = ggml_tensor_flag>
bool is_computed(const ggml_tensor* node) {
  if constexpr (requires { Flag::GGML_TENSOR_FLAG_COMPUTE; }) {
    return (node->flags & Flag::GGML_TENSOR_FLAG_COMPUTE) != 0;
  }
  return true;
}

inline float real_parameter(const ggml_tensor* tensor, int index) {
  float value = 0;
  std::memcpy(&value, &tensor->op_params[index], sizeof(value));
  return value;
}

/// A copy on the host, which outlives the graph. Axes are in ggml's order, the innermost first.
class Snapshot {
 public:
  Snapshot() = default;
  explicit Snapshot(const ggml_tensor* tensor)
      : type_(tensor->type),
        is_quantised_(ggml_is_quantized(type_)),
        bytes_(std::make_shared<std::vector<char>>(ggml_nbytes(tensor))) {
    std::memcpy(extents_.data(), tensor->ne, sizeof(extents_));
    std::memcpy(strides_.data(), tensor->nb, sizeof(strides_));
    ggml_backend_tensor_get(tensor, bytes_->data(), 0, bytes_->size());
  }

  int64_t extent(int axis) const { return extents_[axis]; }
  ggml_type type() const { return type_; }

  /// Where each sequence has a cache of its own, attention's tensors have them along the last axis.
  Snapshot of_stream(int64_t stream) const {
    Snapshot part = *this;
    part.offset_ += extents_[3] > 1 ? stream * strides_[3] : 0;
    part.extents_[3] = 1;
    return part;
  }

  /// The first values of a contiguous tensor that is not quantised.
  Snapshot reshaped(const std::array<int64_t, GGML_MAX_DIMS>& extents) const {
    Snapshot other = *this;
    other.extents_ = extents;
    for (int axis = 1; axis < GGML_MAX_DIMS; ++axis) {
      other.strides_[axis] = other.strides_[axis - 1] * extents[axis - 1];
    }
    return other;
  }

  /// A copy in F32, in which axis 1 or 2 takes in the axis after it. Axis 0 changes nothing.
  Snapshot merged(int axis) const {
    if (axis == 0 || extents_[axis + 1] == 1) {
      return *this;
    }
    Snapshot dense;
    dense.strides_[0] = sizeof(float);
    dense.bytes_ = std::make_shared<std::vector<char>>();
    for (int64_t plane = 0; plane < extents_[2] * extents_[3]; ++plane) {
      const Floats values = of_stream(plane / extents_[2]).slice(2, plane % extents_[2]);
      const auto* first = reinterpret_cast<const char*>(values.data());
      dense.bytes_->insert(dense.bytes_->end(), first, first + values.size() * sizeof(float));
    }
    std::array extents = extents_;
    extents[axis] *= std::exchange(extents[axis + 1], 1);
    return dense.reshaped(extents);
  }

  float at(int64_t first, int64_t second, int64_t third = 0) const {
    const char* row = &(*bytes_)[offset_ + second * strides_[1] + third * strides_[2]];
    if (is_quantised_) {
      if (std::exchange(decoded_row_, row) != row) {
        decoded_.resize(extents_[0]);
        ggml_get_type_traits(type_)->to_float(row, decoded_.data(), extents_[0]);
      }
      return decoded_[first];
    }
    const char* place = row + first * strides_[0];
    if (type_ == GGML_TYPE_F16) {
      return ggml_fp16_to_fp32(load<ggml_fp16_t>(place));
    }
    if (type_ == GGML_TYPE_BF16) {
      return ggml_bf16_to_fp32(load<ggml_bf16_t>(place));
    }
    return type_ == GGML_TYPE_I32 ? static_cast<float>(load<int32_t>(place)) : load<float>(place);
  }

  /// All that lies at `index` of axis 1 or 2.
  Floats slice(int axis, int64_t index) const {
    Floats values;
    values.reserve(extents_[0] * extents_[3 - axis]);
    for (int64_t other = 0; other < extents_[3 - axis]; ++other) {
      for (int64_t column = 0; column < extents_[0]; ++column) {
        values.push_back(axis == 1 ? at(column, index, other) : at(column, other, index));
      }
    }
    return values;
  }

 private:
  template <typename Element>
  static Element load(const char* place) {
    Element value;
    std::memcpy(&value, place, sizeof(value));
    return value;
  }

  ggml_type type_ = GGML_TYPE_F32;
  bool is_quantised_ = false;
  std::array<int64_t, GGML_MAX_DIMS> extents_{};
  std::array<size_t, GGML_MAX_DIMS> strides_{};
  std::shared_ptr<std::vector<char>> bytes_;
  size_t offset_ = 0;
  mutable const char* decoded_row_ = nullptr;
  mutable Floats decoded_;
};

}  // namespace adapter
