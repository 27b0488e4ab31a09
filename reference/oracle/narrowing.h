// The steps by which a kernel may declare that it narrows its inputs.
#pragma once

#include "engine/runtime/kernel.h"
#include "reference/oracle/array.h"

namespace lockstep::oracle {

/// The activations of a product, as a kernel that declares `narrowing` sees them.
Array narrowed_activations(Array x, Narrowing narrowing);

}  // namespace lockstep::oracle
