// Brings a CBLAS library into the process. It stays there, since its threads may still run.
#pragma once

#include <string>

namespace lockstep::blas {

/// `path` is a file or a name for the loader; empty is the system's OpenBLAS. A missing OpenBLAS is
/// Unavailable; a named library that does not load is an InputError.
void* load_library(const std::string& path);

/// OpenBLAS picks its core type once, as it loads. So this loads a private copy of `file`, which is
/// loaded already, and asks that copy for `core`.
void* load_copy_as(const std::string& file, const std::string& core);

}  // namespace lockstep::blas
