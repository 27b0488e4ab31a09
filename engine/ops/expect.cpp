#include "engine/ops/expect.h"

#include <cmath>

#include "engine/ops/orders.h"

namespace lockstep {

void expect_dtype(std::string_view operand, const TensorType& type, DType dtype) {
  if (type.dtype != dtype) {
    refuse("{} must be {}, but is {}", operand, name_of(dtype), type.to_string());
  }
}

void expect_rank(std::string_view operand, const TensorType& type, int rank) {
  if (type.shape.rank() != rank) {
    refuse("{} must have {} axes, but is {}", operand, rank, type.to_string());
  }
}

void expect_type(std::string_view operand, const TensorType& type, const TensorType& expected) {
  if (type != expected) {
    refuse("{} must be {}, but is {}", operand, expected.to_string(), type.to_string());
  }
}

void expect_activations(std::string_view operand, const TensorType& type) {
  expect_dtype(operand, type, DType::kF32);
  if (type.shape.rank() < 2 || type.shape.width() <= 0) {
    refuse("{} must have rows of a fixed width, but is {}", operand, type.to_string());
  }
}

void expect_matrix(std::string_view operand, const TensorType& type) {
  expect_rank(operand, type, 2);
  const DTypeInfo& dtype = info(type.dtype);
  if (dtype.decode == nullptr) {
    refuse("{} must hold real numbers, but is {}", operand, type.to_string());
  }
  if (type.shape.width() % dtype.block_size != 0) {
    refuse("{} is {}, whose rows are not whole blocks of {}", operand, type.to_string(),
           dtype.block_size);
  }
}

void expect_broadcast(std::string_view operand, const TensorType& type, const Shape& target) {
  expect_dtype(operand, type, DType::kF32);
  const int missing = target.rank() - type.shape.rank();
  bool fits = missing >= 0;
  for (int axis = 0; fits && axis < type.shape.rank(); ++axis) {
    fits = type.shape[axis] == 1 || type.shape[axis] == target[axis + missing];
  }
  if (!fits) {
    refuse("{} is {}, which does not broadcast to {}", operand, type.to_string(),
           target.to_string());
  }
}

void expect_cache(std::string_view operand, const TensorType& type) {
  const bool is_float = type.dtype == DType::kF16 || type.dtype == DType::kF32;
  if (!is_float || type.shape.rank() != 4 || type.shape[2] != kPageSize) {
    refuse("{} must be f16 or f32 [pages, kv_heads, {}, head_width], but is {}", operand, kPageSize,
           type.to_string());
  }
}

void expect_not_negative(std::string_view parameter, double value) {
  if (!std::isfinite(value) || value < 0) {
    refuse("{} must be finite and not negative, but is {}", parameter, value);
  }
}

}  // namespace lockstep
