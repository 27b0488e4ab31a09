// Checks that the ops' validators share. Each throws an InputError that names the operand.
#pragma once

#include <string_view>

#include "engine/base/error.h"
#include "engine/tensor/shape.h"

namespace lockstep {

void expect_dtype(std::string_view operand, const TensorType& type, DType dtype);
void expect_rank(std::string_view operand, const TensorType& type, int rank);
void expect_type(std::string_view operand, const TensorType& type, const TensorType& expected);

/// F32 values whose last axis is fixed, and which have a token axis before it.
void expect_activations(std::string_view operand, const TensorType& type);

/// A matrix of any type but integers, in whole blocks.
void expect_matrix(std::string_view operand, const TensorType& type);

/// F32 values that repeat to fill `target`.
void expect_broadcast(std::string_view operand, const TensorType& type, const Shape& target);

/// F16 or F32 [pages, kv_heads, 64, head_dim].
void expect_cache(std::string_view operand, const TensorType& type);

/// A finite parameter that is not negative.
void expect_not_negative(std::string_view parameter, double value);

}  // namespace lockstep
