// Plain float64 matmuls, fast enough for whole models. They have no bounds.
#pragma once

#include "engine/tensor/source.h"
#include "reference/oracle/truth.h"

namespace lockstep::oracle {

/// A Matmul, an ExpertMatmul or a GetRows whose first operand stays in its source. That is decoded
/// a few rows at a time, so memory does not grow with it. `inputs[0]` has only its type.
Array with_stored_weight(const Op& op, const TensorSource& weight, const Request& inputs);

/// Whether the op is one of those three.
bool streams_its_weight(const Op& op);

}  // namespace lockstep::oracle
