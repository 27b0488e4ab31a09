// A standalone C or CUDA program that makes library calls with the engine's exact arguments, for
// the library's maker to run. It needs nothing of Lockstep.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/runtime/library_gemm.h"

namespace lockstep {

/// One side's call, and the row of its result that is in question.
struct VendorCall {
  std::string label;  ///< "A: backend=blas,batch=1".
  /// Of its pointers, only their remainders modulo kAlignment matter.
  LibraryGemm product;
  int threads = 0;  ///< Zero where the library has none to set.
  int64_t matrix = 0;
  int64_t row = 0;
  /// That row of `a` is zero from here on: attention's masked keys. The calls may differ in their
  /// inner dimension, but not in this.
  int64_t live_terms = 0;
  /// The row's first columns, which every call has and which are compared.
  int64_t live_columns = 0;
};

/// Contiguous, in the shapes of the product's views.
struct VendorOperands {
  std::vector<float> a;
  std::vector<float> b;
};

/// The inputs that the program makes for itself, exact in the call's precision. Calls of one
/// precision agree in the row in question and in the columns that it meets.
VendorOperands seeded_operands(const VendorCall& call);

struct VendorReport {
  std::string file_name;  ///< "blas_call.c"; for the commands in its opening comment.
  /// Lines for that comment: the library, the hardware, and what Lockstep saw.
  std::vector<std::string> remarks;
  /// One or two, of one routine.
  std::vector<VendorCall> calls;
  /// Empty for seeded inputs. Else the program reads this file, which holds each call's `a` and
  /// then its `b` as raw floats, and its comment warns that these are a model's weights and data.
  std::string operands_file;
  std::string core_type;  ///< That OpenBLAS was made to use, if any.
};

/// The program prints each call's arguments and its row's worst error as a share of the bound,
/// and for two calls how many of the row's values differ. It exits with 1 if any differ or a bound
/// is broken.
std::string vendor_source(const VendorReport& report);

}  // namespace lockstep
