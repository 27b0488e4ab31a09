// OpenBLAS holds a set of kernels for each family of processors, and picks one as it loads. Any set
// whose instructions this processor has can be forced, and each sums in its own order.
#pragma once

#include <string>
#include <vector>

namespace lockstep::blas {

/// In lower case, the oldest first.
std::vector<std::string> core_type_names();

/// Those whose instructions this processor has. A build of OpenBLAS may still lack some.
std::vector<std::string> supported_core_types();

/// Throws Unavailable if this processor would stop at one of its instructions.
void require_core_type(const std::string& name);

}  // namespace lockstep::blas
