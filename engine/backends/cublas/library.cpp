#include "engine/backends/cublas/library.h"

#include <limits>
#include <map>

#include <cublas_v2.h>
#include <dlfcn.h>

#include "engine/backends/cuda/device.h"
#include "engine/base/float_mode.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"

namespace lockstep::cublas {
namespace {

cudaDataType data_type(DType dtype) {
  if (dtype == DType::kF32) {
    return CUDA_R_32F;
  }
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

int to_int(int64_t extent) {
  LOCKSTEP_ASSERT(extent <= std::numeric_limits<int>::max());
  return static_cast<int>(extent);
}

class Library {
 public:
  /// One handle serves each GPU, since making one takes longer than most cases. It is never
  /// destroyed: at exit the driver may be gone first. This returns the current GPU's.
  static Library& get() {
    static auto& libraries = *new std::map<int, Library>();
    int gpu = 0;
    cuda::check(cudaGetDevice(&gpu), "asking for the current GPU");
    if (!libraries.contains(gpu)) {
      libraries.emplace(gpu, Library());
    }
    return libraries.at(gpu);
  }

  const Facts& facts() const { return facts_; }

  void multiply(cudaStream_t stream, std::byte* workspace, const GemmArgs& gemm) {
    // Setting the stream forgets the workspace.
    check(set_stream_(handle_, stream), "setting its stream");
    check(set_workspace_(handle_, workspace, kWorkspaceBytes), "setting its workspace");

    // cuBLAS is column-major, so it is asked for c^T = b^T a^T.
    const auto& [a, b, transpose_b, c, batches, precision, transpose_a] = gemm;
    const cublasOperation_t on_a = transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t on_b = transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int terms = to_int(transpose_a ? a.rows : a.columns);
    const cublasComputeType_t compute =
        precision == Downcast::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    const float one = 1;
    const float zero = 0;
    if (batches == 1) {
      check(
          gemm_(handle_, on_b, on_a, to_int(c.columns), to_int(c.rows), terms, &one, b.data,
                data_type(b.dtype), to_int(b.stride), a.data, data_type(a.dtype), to_int(a.stride),
                &zero, c.data, CUDA_R_32F, to_int(c.stride), compute, CUBLAS_GEMM_DEFAULT),
          "multiplying");
      return;
    }
    check(batched_gemm_(handle_, on_b, on_a, to_int(c.columns), to_int(c.rows), terms, &one, b.data,
                        data_type(b.dtype), to_int(b.stride), b.batch_stride, a.data,
                        data_type(a.dtype), to_int(a.stride), a.batch_stride, &zero, c.data,
                        CUDA_R_32F, to_int(c.stride), c.batch_stride, to_int(batches), compute,
                        CUBLAS_GEMM_DEFAULT),
          "multiplying in batches");
  }

 private:
  // The header overloads these two for C++, so their types cannot be taken from it.
  using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);
  using BatchedGemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                     int, const void*, const void*, cudaDataType, int, int64_t,
                                     const void*, cudaDataType, int, int64_t, const void*, void*,
                                     cudaDataType, int, int64_t, int, cublasComputeType_t,
                                     cublasGemmAlgo_t);

  Library() : facts_(cuda::gpu_facts()), library_(open()) {
    check(find<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle_), "starting");
    std::vector<std::string> version;
    for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
      int number = 0;
      check(find<decltype(cublasGetProperty)>("cublasGetProperty")(part, &number),
            "telling its version");
      version.push_back(std::to_string(number));
    }
    if (const std::string mode =
            variables_among({"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION",
                             "CUBLAS_EMULATION_STRATEGY"});
        !mode.empty()) {
      facts_["mode"] = mode;
    }
    facts_.insert({{"library", "cuBLAS"},
                   {"version", join(version, ".")},
                   {"workspace", human_bytes(kWorkspaceBytes)}});
  }

  static void* open() {
    const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
    for (const std::string& path : {name, fmt::format("{}/{}", LOCKSTEP_CUDA_LIBRARY_DIR, name)}) {
      if (void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        set_float_mode();
        return library;
      }
    }
    throw Unavailable(fmt::format("cuBLAS is not installed ({})", ::dlerror()));
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* symbol = ::dlsym(library_, name);
    if (symbol == nullptr) {
      throw Unavailable(fmt::format("cuBLAS lacks {}", name));
    }
    return reinterpret_cast<Function*>(symbol);
  }

  void check(cublasStatus_t status, const char* action) const {
    if (status == CUBLAS_STATUS_SUCCESS) {
      return;
    }
    const std::string message =
        fmt::format("cuBLAS failed while {}: {}", action, describe_(status));
    if (status == CUBLAS_STATUS_ALLOC_FAILED || handle_ == nullptr) {
      throw Unavailable(message);
    }
    throw std::runtime_error(message);
  }

  Facts facts_;
  void* library_;
  decltype(cublasGetStatusString)* describe_ =
      find<decltype(cublasGetStatusString)>("cublasGetStatusString");
  decltype(cublasSetStream_v2)* set_stream_ =
      find<decltype(cublasSetStream_v2)>("cublasSetStream_v2");
  decltype(cublasSetWorkspace_v2)* set_workspace_ =
      find<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2");
  Gemm* gemm_ = find<Gemm>("cublasGemmEx");
  BatchedGemm* batched_gemm_ = find<BatchedGemm>("cublasGemmStridedBatchedEx");
  cublasHandle_t handle_ = nullptr;
};

}  // namespace

const Facts& library_facts() {
  return Library::get().facts();
}

void multiply(const KernelCall& call, const Purpose& purpose, const GemmArgs& gemm) {
  LOCKSTEP_ASSERT(!gemm.transpose_a || call.gemm_observer == nullptr);
  const auto view = [&](const Matrix& matrix) {
    TensorView result = TensorView::contiguous(
        {matrix.dtype, {gemm.batches, matrix.rows, matrix.columns}}, matrix.data);
    result.strides[0] = bytes_of(matrix.dtype, matrix.batch_stride);
    result.strides[1] = bytes_of(matrix.dtype, matrix.stride);
    return result;
  };
  const auto describe = [&] {
    return LibraryGemm{Routine::kCublasGemm, {},           view(gemm.a),
                       view(gemm.b),         view(gemm.c), gemm.transpose_b,
                       gemm.precision};
  };
  observed(call, purpose, describe, [&] {
    cudaStream_t stream = cuda::stream_of(call);
    Library::get().multiply(stream, call.scratch, gemm);
  });
}

}  // namespace lockstep::cublas
