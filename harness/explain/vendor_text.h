// The fixed parts of the programs that vendor_source() writes. What both routines share is valid as
// C99 and as C++. A program calls a LibraryProduct's a, b and c by the names x, w and y, since
// cuBLAS's A is our b.
#pragma once

#include <string_view>

namespace lockstep::vendor_text {

/// The start of the program, up to the routine's own members of `struct call`.
inline constexpr std::string_view kCblasHead = R"c(
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Declared here, so that no header is needed. The weak ones are null in any other CBLAS.
enum { CblasRowMajor = 101, CblasNoTrans = 111, CblasTrans = 112 };
void cblas_sgemm(int order, int transa, int transb, int m, int n, int k, float alpha,
                 const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc);
void openblas_set_num_threads(int threads) __attribute__((weak));
char* openblas_get_config(void) __attribute__((weak));

// Every call is row-major, with transa = CblasNoTrans, alpha = 1 and beta = 0.
struct call {
  const char* label;
  int threads;  // Zero leaves the library's default.
  int transb, m, n, k, lda, ldb, ldc;
)c";

inline constexpr std::string_view kCublasHead = R"c(
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vector>

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

// Every call has transb = CUBLAS_OP_N, alpha = 1, beta = 0, a CUDA_R_32F result and
// CUBLAS_GEMM_DEFAULT. A batch of one goes to cublasGemmEx.
struct call {
  const char* label;
  cublasOperation_t transa;
  int m, n, k, lda, ldb, ldc;
  int batch_count;
  long long stride_a, stride_b, stride_c;
  cudaDataType a_type, b_type;
  cublasComputeType_t compute;
)c";

/// The table of calls follows this.
inline constexpr std::string_view kCallTail =
    R"c(  int a_offset, b_offset, c_offset;  // Each pointer's remainder modulo ALIGNMENT, in bytes.
  int digits;                        // Significant bits of each input.
  int matrix, row;                   // The row of y that is checked.
};
)c";

inline constexpr std::string_view kHelpers = R"c(
// Row-major matrices in host memory, with strides in elements.
struct matrices {
  int count, rows, columns;
  long long row_stride, matrix_stride;
  float* values;
};

// y = x w, where w may be stored transposed.
struct product {
  struct matrices x, w, y;
  int transposed;
};

static size_t span(const struct matrices* m) {
  return (size_t)((m->count - 1) * m->matrix_stride + m->rows * m->row_stride);
}

static float* at(const struct matrices* m, int matrix, int row, int column) {
  return m->values + matrix * m->matrix_stride + row * m->row_stride + column;
}

static float* w_at(const struct product* p, int matrix, int term, int column) {
  return p->transposed ? at(&p->w, matrix, column, term) : at(&p->w, matrix, term, column);
}

static void fail(const char* subject, const char* problem) {
  fprintf(stderr, "error: %s: %s\n", subject, problem);
  exit(2);
}

static float* zeros(size_t count) {
  float* values = (float*)calloc(count, sizeof(float));
  if (values == NULL) {
    fail("calloc", "out of memory");
  }
  return values;
}
)c";

/// Each routine defines product_of(), start(), print_arguments() and multiply().
inline constexpr std::string_view kCblasBody = R"c(
// A is x, B is w and C is y.
static struct product product_of(const struct call* call) {
  const int transposed = call->transb == CblasTrans;
  const struct product p = {
      {1, call->m, call->k, call->lda, 0, NULL},
      {1, transposed ? call->n : call->k, transposed ? call->k : call->n, call->ldb, 0, NULL},
      {1, call->m, call->n, call->ldc, 0, NULL},
      transposed};
  return p;
}

static void start(void) {
  printf("%s\n", openblas_get_config ? openblas_get_config() : "A CBLAS other than OpenBLAS");
}

static void print_arguments(const struct call* call) {
  printf("  cblas_sgemm(CblasRowMajor, CblasNoTrans, %s, m=%d, n=%d, k=%d, alpha=1,\n",
         call->transb == CblasTrans ? "CblasTrans" : "CblasNoTrans", call->m, call->n, call->k);
  printf("      A, lda=%d, B, ldb=%d, beta=0, C, ldc=%d)\n", call->lda, call->ldb, call->ldc);
  if (call->threads > 0) {
    printf("  threads: %d%s\n", call->threads,
           openblas_set_num_threads ? "" : " (NOT SET: no openblas_set_num_threads)");
  }
}

// A copy of `m` at `offset` bytes past an aligned address, in a block for the caller to free.
static float* place(const struct matrices* m, int offset, float** block) {
  *block = zeros(span(m) + 2 * ALIGNMENT / sizeof(float));
  char* aligned = (char*)*block + (ALIGNMENT - (uintptr_t)*block % ALIGNMENT);
  return memcpy(aligned + offset, m->values, span(m) * sizeof(float));
}

static void multiply(const struct call* call, const struct product* p) {
  float* blocks[3];
  const float* a = place(&p->x, call->a_offset, &blocks[0]);
  const float* b = place(&p->w, call->b_offset, &blocks[1]);
  float* c = place(&p->y, call->c_offset, &blocks[2]);
  if (call->threads > 0 && openblas_set_num_threads) {
    openblas_set_num_threads(call->threads);
  }
  cblas_sgemm(CblasRowMajor, CblasNoTrans, call->transb, call->m, call->n, call->k, 1, a, call->lda,
              b, call->ldb, 0, c, call->ldc);
  memcpy(p->y.values, c, span(&p->y) * sizeof(float));
  for (int i = 0; i < 3; ++i) {
    free(blocks[i]);
  }
}
)c";

/// The handle's set-up and the calls mirror engine/backends/cublas/library.cpp.
inline constexpr std::string_view kCublasBody = R"c(
// cuBLAS is column-major, so A is w, B is x and C is y: a row of y is a column of C.
static product product_of(const call* call) {
  const bool transposed = call->transa == CUBLAS_OP_T;
  const int w_rows = transposed ? call->m : call->k;
  const int w_columns = transposed ? call->k : call->m;
  return {{call->batch_count, call->n, call->k, call->ldb, call->stride_b, nullptr},
          {call->batch_count, w_rows, w_columns, call->lda, call->stride_a, nullptr},
          {call->batch_count, call->n, call->m, call->ldc, call->stride_c, nullptr},
          transposed};
}

static void check(cudaError_t status, const char* expression) {
  if (status != cudaSuccess) {
    fail(expression, cudaGetErrorString(status));
  }
}

static void check(cublasStatus_t status, const char* expression) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail(expression, cublasGetStatusString(status));
  }
}

#define CHECK(expression) check(expression, #expression)

// Its size decides which algorithms cuBLAS may pick.
static const size_t WORKSPACE_BYTES = 32 << 20;
static void* workspace;
static cudaStream_t stream;
static cublasHandle_t handle;

static void start() {
  cudaDeviceProp gpu;
  int major = 0, minor = 0, patch = 0;
  CHECK(cudaGetDeviceProperties(&gpu, 0));
  CHECK(cublasGetProperty(MAJOR_VERSION, &major));
  CHECK(cublasGetProperty(MINOR_VERSION, &minor));
  CHECK(cublasGetProperty(PATCH_LEVEL, &patch));
  printf("cuBLAS %d.%d.%d on %s\n", major, minor, patch, gpu.name);

  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cublasCreate(&handle));
  CHECK(cudaMalloc(&workspace, WORKSPACE_BYTES));
}

static const char* name_of(cudaDataType type) {
  return type == CUDA_R_16F ? "CUDA_R_16F" : type == CUDA_R_16BF ? "CUDA_R_16BF" : "CUDA_R_32F";
}

static void print_arguments(const call* call) {
  const bool batched = call->batch_count > 1;
  printf("  %s(%s, CUBLAS_OP_N, m=%d, n=%d, k=%d, alpha=1,\n",
         batched ? "cublasGemmStridedBatchedEx" : "cublasGemmEx",
         call->transa == CUBLAS_OP_T ? "CUBLAS_OP_T" : "CUBLAS_OP_N", call->m, call->n, call->k);
  printf("      A, %s, lda=%d, B, %s, ldb=%d, beta=0, C, CUDA_R_32F, ldc=%d,\n",
         name_of(call->a_type), call->lda, name_of(call->b_type), call->ldb, call->ldc);
  if (batched) {
    printf("      strideA=%lld, strideB=%lld, strideC=%lld, batchCount=%d,\n", call->stride_a,
           call->stride_b, call->stride_c, call->batch_count);
  }
  printf("      CUBLAS_COMPUTE_32F%s, CUBLAS_GEMM_DEFAULT)\n",
         call->compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? "_FAST_TF32" : "");
}

// A copy of `m` on the device, at `offset` bytes into a block for the caller to free.
template <typename Element>
static void* upload_as(const matrices& m, int offset, void** block) {
  const std::vector<Element> elements(m.values, m.values + span(&m));  // Exact.
  const size_t bytes = elements.size() * sizeof(Element);
  CHECK(cudaMalloc(block, offset + bytes));
  void* copy = static_cast<char*>(*block) + offset;
  CHECK(cudaMemcpyAsync(copy, elements.data(), bytes, cudaMemcpyHostToDevice, stream));
  CHECK(cudaStreamSynchronize(stream));
  return copy;
}

static void* upload(const matrices& m, cudaDataType type, int offset, void** block) {
  return type == CUDA_R_16F    ? upload_as<__half>(m, offset, block)
         : type == CUDA_R_16BF ? upload_as<__nv_bfloat16>(m, offset, block)
                               : upload_as<float>(m, offset, block);
}

static void multiply(const call* call, const product* p) {
  void* blocks[3];
  const void* a = upload(p->w, call->a_type, call->a_offset, &blocks[0]);
  const void* b = upload(p->x, call->b_type, call->b_offset, &blocks[1]);
  void* c = upload(p->y, CUDA_R_32F, call->c_offset, &blocks[2]);
  const float alpha = 1, beta = 0;

  CHECK(cublasSetStream(handle, stream));  // This forgets the workspace, so it comes first.
  CHECK(cublasSetWorkspace(handle, workspace, WORKSPACE_BYTES));
  if (call->batch_count == 1) {
    CHECK(cublasGemmEx(handle, call->transa, CUBLAS_OP_N, call->m, call->n, call->k, &alpha, a,
                       call->a_type, call->lda, b, call->b_type, call->ldb, &beta, c, CUDA_R_32F,
                       call->ldc, call->compute, CUBLAS_GEMM_DEFAULT));
  } else {
    CHECK(cublasGemmStridedBatchedEx(handle, call->transa, CUBLAS_OP_N, call->m, call->n, call->k,
                                     &alpha, a, call->a_type, call->lda, call->stride_a, b,
                                     call->b_type, call->ldb, call->stride_b, &beta, c, CUDA_R_32F,
                                     call->ldc, call->stride_c, call->batch_count, call->compute,
                                     CUBLAS_GEMM_DEFAULT));
  }
  CHECK(cudaMemcpyAsync(p->y.values, c, span(&p->y) * sizeof(float), cudaMemcpyDeviceToHost,
                        stream));
  CHECK(cudaStreamSynchronize(stream));
  for (void* block : blocks) {
    CHECK(cudaFree(block));
  }
}
)c";

/// bound() mirrors oracle::SumErrors. It is a formula and not a number, so that a maintainer can
/// change the sizes.
inline constexpr std::string_view kChecks = R"c(
// The most by which a float32 sum of the terms, in any order, can be off. Narrower inputs may go to
// hardware that truncates each term and each partial sum, which counts as three roundings a term.
static double bound(const struct call* call, double sum_of_magnitudes) {
  const int narrow = call->digits < 24;
  const double roundings = narrow ? 3.0 * LIVE_TERMS + 2 : 1.0 * LIVE_TERMS;
  const double underflow = (narrow ? 3.0 : 1.0) * LIVE_TERMS * ldexp(1.0, -149);
  const double relative = roundings * ldexp(1.0, -24);
  return relative / (1 - relative) * sum_of_magnitudes + underflow;
}

// Compares the row with sums in double precision. A NaN never passes.
static int is_within_bound(const struct call* call, const struct product* p, const float* row) {
  double worst = 0;
  int worst_column = 0;
  for (int column = 0; column < LIVE_COLUMNS; ++column) {
    double sum = 0, sum_of_magnitudes = 0;
    for (int term = 0; term < p->x.columns; ++term) {
      const double x = *at(&p->x, call->matrix, call->row, term);
      const double w = *w_at(p, call->matrix, term, column);
      sum += x * w;
      sum_of_magnitudes += fabs(x * w);
    }
    const double error = fabs(row[column] - sum);
    const double share = error == 0 ? 0 : error / bound(call, sum_of_magnitudes);
    if (share > worst || isnan(share)) {
      worst = share;
      worst_column = column;
    }
  }
  printf("  worst error: %.4g of the bound, at value %d%s\n", worst, worst_column,
         worst <= 1 ? "" : " (BOUND BROKEN)");
  return worst <= 1;
}

static int have_same_bits(const float* first, const float* second) {
  int different = 0, where = 0;
  for (int column = 0; column < LIVE_COLUMNS; ++column) {
    if (memcmp(&first[column], &second[column], sizeof(float)) != 0 && different++ == 0) {
      where = column;
    }
  }
  printf("\n%d of %d values differ between the calls\n", different, LIVE_COLUMNS);
  if (different > 0) {
    printf("  the first is value %d: %a and %a\n", where, first[where], second[where]);
  }
  return different == 0;
}

static int run(void (*fill)(const struct call*, const struct product*)) {
  const int count = sizeof(calls) / sizeof(calls[0]);
  static float rows[sizeof(calls) / sizeof(calls[0])][LIVE_COLUMNS];
  int passed = 1;
  start();
  for (int i = 0; i < count; ++i) {
    const struct call* call = &calls[i];
    printf("\n%s\n", call->label);
    print_arguments(call);
    printf("  A, B and C modulo %d: %d, %d and %d\n", ALIGNMENT, call->a_offset, call->b_offset,
           call->c_offset);
    fflush(stdout);

    struct product p = product_of(call);
    p.x.values = zeros(span(&p.x));
    p.w.values = zeros(span(&p.w));
    p.y.values = zeros(span(&p.y));
    memset(p.y.values, 0xFF, span(&p.y) * sizeof(float));  // NaN, which beta = 0 must ignore.
    fill(call, &p);
    multiply(call, &p);
    memcpy(rows[i], at(&p.y, call->matrix, call->row, 0), sizeof(rows[i]));
    printf("  row %d of matrix %d of y starts with %a\n", call->row, call->matrix, rows[i][0]);
    passed &= is_within_bound(call, &p, rows[i]);
    free(p.x.values);
    free(p.w.values);
    free(p.y.values);
  }
  for (int i = 1; i < count; ++i) {
    passed &= have_same_bits(rows[0], rows[i]);
  }
  return passed ? 0 : 1;
}
)c";

/// Mirrors seeded_operands().
inline constexpr std::string_view kSeededMain = R"c(
static uint32_t mix(uint32_t state, int key) {
  uint32_t bits = (state + (uint32_t)key) * 0x9E3779B1u;
  bits = (bits ^ (bits >> 16)) * 0x9E3779B1u;
  return bits ^ (bits >> 15);
}

// Either sign, a magnitude in [2^-8, 1), and `digits` significant bits.
static float seeded(uint32_t seed, int matrix, int line, int term, int digits) {
  const uint32_t hash = mix(mix(mix(mix(seed, matrix), line), term), 0);
  const uint32_t bits = ((hash & 0x83FFFFFFu) + (119u << 23)) & (0xFFFFFFFFu << (24 - digits));
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

// Coordinates count from the row that is checked, so that its inputs do not depend on the shape.
static void fill_seeded(const struct call* call, const struct product* p) {
  for (int matrix = 0; matrix < p->x.count; ++matrix) {
    for (int row = 0; row < p->x.rows; ++row) {
      const int terms = matrix == call->matrix && row == call->row ? LIVE_TERMS : p->x.columns;
      for (int term = 0; term < terms; ++term) {
        *at(&p->x, matrix, row, term) =
            seeded(0x10000000u, matrix - call->matrix, row - call->row, term, call->digits);
      }
    }
    for (int column = 0; column < p->y.columns; ++column) {
      for (int term = 0; term < p->x.columns; ++term) {
        *w_at(p, matrix, term, column) =
            seeded(0x20000000u, matrix - call->matrix, column, term, call->digits);
      }
    }
  }
}

int main(void) {
  return run(fill_seeded);
}
)c";

/// Needs OPERANDS_PATH and OPERANDS_BYTES.
inline constexpr std::string_view kFileMain = R"c(
// The file holds each call's x and then its w as raw floats, without padding.
static FILE* operands;

static void read_matrices(const struct matrices* m) {
  const size_t width = (size_t)m->columns;
  for (int matrix = 0; matrix < m->count; ++matrix) {
    for (int row = 0; row < m->rows; ++row) {
      if (fread(at(m, matrix, row, 0), sizeof(float), width, operands) != width) {
        fail("the operands file", "cannot read it");
      }
    }
  }
}

static void fill_from_file(const struct call* call, const struct product* p) {
  (void)call;
  read_matrices(&p->x);
  read_matrices(&p->w);
}

int main(int argc, char** argv) {
  const char* path = argc > 1 ? argv[1] : OPERANDS_PATH;
  operands = fopen(path, "rb");
  if (operands == NULL || fseek(operands, 0, SEEK_END) != 0) {
    fail(path, "cannot open the operands file (give its path as the first argument)");
  }
  const long long bytes = ftell(operands);
  if (bytes != OPERANDS_BYTES) {
    fprintf(stderr, "error: %s: has %lld bytes, but the operands take %lld\n", path, bytes,
            OPERANDS_BYTES);
    return 2;
  }
  rewind(operands);
  return run(fill_from_file);
}
)c";

}  // namespace lockstep::vendor_text
