// Copies between the host and a strided view in the memory of a stream's device.
#pragma once

#include "engine/runtime/device.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

Tensor download(const TensorView& view, Stream& stream);

/// The gaps between the view's elements keep their content.
void upload(const Tensor& content, const TensorView& view, Stream& stream);

}  // namespace lockstep
