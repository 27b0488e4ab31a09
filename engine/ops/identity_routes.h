#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"
#include "engine/ops/route.h"

namespace lockstep {

/// Routes in which each token takes all of `count` experts, with weights of 1. With them an
/// ExpertMatmul multiplies each head by a matrix of its own. `tokens` gives only their number.
struct IdentityRoutes {
  static constexpr std::string_view kName = "identity_routes";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  int64_t count = 1;

  static constexpr void fields(auto& list) { list.required("count", &IdentityRoutes::count); }

  TensorType infer(const TensorType& tokens) const {
    expect_type("tokens", tokens, {DType::kI32, {tokens.shape[0]}});
    return Route{count}.infer({DType::kF32, {tokens.shape[0], count}});
  }
};

}  // namespace lockstep
