// Finding weights that are no numbers, as they are read.
#pragma once

#include <string>

#include "engine/tensor/source.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

/// The same source, but reading a row with a NaN or an infinity, in a value or a block's scale,
/// throws an InputError: "`tensor`, row N: `cause`".
TensorSource refusing_non_finite(TensorSource source, std::string tensor, std::string cause);

/// Makes every NaN of an F16 or F32 tensor the same, since devices differ in the ones that they
/// make.
void canonicalise_nans(Tensor& tensor);

}  // namespace lockstep
