// A bounded kernel's calls to its library, shown to whoever wants to study them one by one.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/runtime/device.h"
#include "engine/runtime/downcast.h"
#include "engine/tensor/view.h"

namespace lockstep {

enum class Routine : uint8_t {
  kCblasSgemm,
  kCublasGemm,  ///< cublasGemmEx, or for several matrices cublasGemmStridedBatchedEx.
};

/// Attention's two GEMMs. Its softmax turns the `c` of the scores into the `a` of the values.
inline constexpr std::string_view kScoresStage = "scores";
inline constexpr std::string_view kValuesStage = "values";

/// c = a b, or a b^T. The views are [matrices, rows, columns], with dense rows, on the device.
struct LibraryGemm {
  Routine routine;
  std::string_view stage;  ///< Empty in a matmul.
  TensorView a;
  TensorView b;
  TensorView c;
  bool transpose_b = false;
  Downcast precision = Downcast::kNone;

  // Where `c` lies in the kernel's work.
  int64_t first_token = 0;
  int64_t first_column = 0;
  int64_t first_head = 0;
  int64_t head_step = 1;  ///< From one matrix to the next.
};

/// It may read and overwrite the operands, through `stream`.
class GemmObserver {
 public:
  virtual ~GemmObserver() = default;
  virtual void before(const LibraryGemm& gemm, Stream& stream) = 0;
  virtual void after(const LibraryGemm& gemm, Stream& stream) = 0;
};

}  // namespace lockstep
