// The choices about how a graph runs. With exact backends, none of them changes a bit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep {

struct RuntimeOptions {
  std::string backend = "cpu";
  int threads = 0;                ///< Zero: one for each core.
  std::string isa;                ///< Empty: the best that the processor has.
  std::string blas_library;       ///< Empty: the system's OpenBLAS.
  std::string blas_core;          ///< Empty: the kernels that OpenBLAS picks for the processor.
  std::string precision = "f32";  ///< Of the operands that cuBLAS is given.
  std::string place;              ///< Rules that pin nodes to other backends; see Placement.

  // Where the layers lie; see Offload.
  std::string devices;
  std::optional<int64_t> gpu_layers;  ///< How many of the last leave the host. Absent: all.
  std::string split_mode;
  std::string tensor_split;  ///< Empty: in proportion to free memory.
  int main_gpu = 0;
  int64_t cpu_moe_layers = 0;  ///< How many of the first keep their experts on the host.

  int64_t dequant_cache = 0;  ///< Bytes, over all devices.
  bool fusion = true;
  bool streams = true;      ///< Whether independent branches run at once.
  bool cuda_graphs = true;  ///< Whether evaluations of a few tokens are captured in CUDA graphs.
  bool reuse = true;        ///< Whether values share memory once they are dead.
  bool poison = false;      ///< Whether memory is filled with NaN before a kernel may write it.
  /// Without poison, whether memory starts as zeros. A kernel that reads what nothing wrote then
  /// gives the same bits in every session.
  bool zero_memory = false;
  std::string forced_kernel;

  bool operator==(const RuntimeOptions& other) const = default;
};

}  // namespace lockstep
