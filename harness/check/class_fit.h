// Finds the precision class that fits the values of a kernel which declares none.
#pragma once

#include "harness/check/checker.h"

namespace lockstep {

/// Of a node in a model. An error that fits no class, and is small, leaves it unchecked.
NodeCheck check_undeclared(OracleSample& sample, const Tensor& output);

/// Of an op that ran alone, which must fit one.
///
/// A kernel is chosen by the number of tokens, so a short last batch may have had another one, and
/// so may each expert. The largest batches' check is the result, unless another fails.
NodeCheck check_each_kernel(OracleSample& sample, const OpResult& result);

/// Bounds that a wrong result breaks and a mended kernel keeps. They admit every precision class
/// that it may have; or, if its error is smaller than that, the class that is nearest to it.
oracle::Truth truth_to_reproduce(OracleSample& sample, const OpResult& wrong);

}  // namespace lockstep
