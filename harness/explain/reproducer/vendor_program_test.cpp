#include "harness/explain/reproducer/vendor_program.h"

#include <algorithm>
#include <cmath>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/testing.h"
#include "harness/support/process.h"
#include "reference/oracle/downcast.h"
#include "reference/oracle/ops.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;

/// A CBLAS that reports what it is given. FIRST, BACKWARDS and SPOIL say how it sums.
constexpr std::string_view kStandIn = R"c(
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#ifndef FIRST
#define FIRST 0
#endif
#ifndef BACKWARDS
#define BACKWARDS 0
#endif
#ifndef SPOIL
#define SPOIL 0
#endif

int threads;
#ifndef NO_THREADS
void openblas_set_num_threads(int count) { threads = count; }
#endif

void cblas_sgemm(int order, int transa, int transb, int m, int n, int k, float alpha,
                 const float* a, int lda, const float* b, int ldb, float beta, float* c, int ldc) {
  printf("got %d %d %d, %dx%dx%d, %g %g, strides %d %d %d, offsets %d %d %d, threads %d\n", order,
         transa, transb, m, n, k, alpha, beta, lda, ldb, ldc, (int)((uintptr_t)a % 256),
         (int)((uintptr_t)b % 256), (int)((uintptr_t)c % 256), threads);
  FILE* seen = fopen("seen.bin", "ab");
  for (int i = 0; i < m; ++i) {
    fwrite(a + i * lda, sizeof(float), k, seen);
  }
  for (int i = 0; i < (transb == 112 ? n : k); ++i) {
    fwrite(b + i * ldb, sizeof(float), transb == 112 ? k : n, seen);
  }
  fclose(seen);

  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      float sum = 0;
      for (int step = FIRST; step < k; ++step) {
        const int term = (BACKWARDS) ? k - 1 - step : step;
        const float weight = transb == 112 ? b[j * ldb + term] : b[term * ldb + j];
        sum = fmaf(a[i * lda + term], weight, sum);
      }
      c[i * ldc + j] = (SPOIL) ? NAN : sum;
    }
  }
}
)c";

struct Sizes {
  int64_t rows = 1;
  int64_t columns = 40;
  int64_t terms = 96;
  bool transpose_b = true;
  int64_t padding = 0;
  int64_t matrices = 1;
  DType dtype = DType::kF32;
};

TensorView view_of(DType dtype, const Shape& shape, int64_t padding) {
  const int64_t size = bytes_of(dtype, 1);
  const int64_t row_stride = (shape[2] + padding) * size;
  return {.dtype = dtype, .shape = shape, .strides = {shape[1] * row_stride, row_stride, size}};
}

/// About the last row of the last matrix.
VendorCall call_of(const Sizes& sizes, Downcast precision = Downcast::kNone) {
  const auto& [rows, columns, terms, transpose_b, padding, matrices, dtype] = sizes;
  const Shape b = transpose_b ? Shape{matrices, columns, terms} : Shape{matrices, terms, columns};
  VendorCall call;
  call.label = fmt::format("batch={}", rows);
  call.product.routine = matrices == 1 ? Routine::kCblasSgemm : Routine::kCublasGemm;
  call.product.a = view_of(dtype, {matrices, rows, terms}, padding);
  call.product.b = view_of(dtype, b, 2 * padding);
  call.product.c = view_of(DType::kF32, {matrices, rows, columns}, 3 * padding);
  call.product.transpose_b = transpose_b;
  call.product.precision = precision;
  call.matrix = matrices - 1;
  call.row = rows - 1;
  call.live_terms = Sizes().terms;
  call.live_columns = Sizes().columns;
  return call;
}

void misalign(LibraryGemm& product, int64_t a, int64_t b, int64_t c) {
  alignas(kAlignment) static std::array<std::byte, 2 * kAlignment> memory;
  product.a.data = &memory[a];
  product.b.data = &memory[b];
  product.c.data = &memory[kAlignment + c];
}

struct Sum {
  float forwards = 0;
  float backwards = 0;
  double exact = 0;
  double magnitude = 0;
};

Sum sum_of(const VendorCall& call, const VendorOperands& operands, int64_t column) {
  const int64_t terms = call.product.a.shape[2];
  const int64_t columns = call.product.c.shape[2];
  const float* a = &operands.a[(call.matrix * call.product.a.shape[1] + call.row) * terms];
  const auto b = [&](int64_t term) {
    const int64_t at = call.product.transpose_b ? column * terms + term : term * columns + column;
    return operands.b[call.matrix * terms * columns + at];
  };
  Sum sum;
  for (int64_t term = 0; term < terms; ++term) {
    sum.forwards = std::fma(a[term], b(term), sum.forwards);
    sum.backwards = std::fma(a[terms - 1 - term], b(terms - 1 - term), sum.backwards);
    sum.exact += double{a[term]} * b(term);
    sum.magnitude += std::abs(double{a[term]} * b(term));
  }
  return sum;
}

std::string raw(const VendorOperands& operands) {
  std::string bytes;
  for (const std::vector<float>* values : {&operands.a, &operands.b}) {
    bytes.append(reinterpret_cast<const char*>(values->data()), values->size() * sizeof(float));
  }
  return bytes;
}

class VendorProgram : public testing::Test {
 protected:
  struct Outcome {
    int status = 0;
    std::string output;
  };

  /// In the test's folder. The status is 127 if there is no such program.
  Outcome execute(std::vector<std::string> words) const {
    std::vector<char*> arguments(words.size() + 1);
    std::transform(words.begin(), words.end(), arguments.begin(),
                   [](std::string& word) { return word.data(); });
    Outcome outcome;
    const ExitStatus status = run_forked(
        [&](int descriptor) {
          ::dup2(descriptor, STDOUT_FILENO);
          ::dup2(descriptor, STDERR_FILENO);
          if (::chdir(folder.path().c_str()) == 0) {
            ::execvp(arguments[0], arguments.data());
          }
          return 127;
        },
        [&](const std::string& line) { outcome.output += line + '\n'; });
    outcome.status = status.signal != 0 ? -status.signal : status.code;
    return outcome;
  }

  /// Builds `report` against a stand-in with one macro set, and runs it.
  Outcome build_and_run(const std::string& macro = "PLAIN") const {
    write_file(folder / "call.c", vendor_source(report));
    write_file(folder / "stand_in.c", kStandIn);
    const Outcome built = execute({"cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror",
                                   "-D" + macro, "call.c", "stand_in.c", "-lm", "-o", "call"});
    EXPECT_EQ(built.status, 0) << built.output;
    return execute({"./call"});
  }

  TemporaryFolder folder;
  VendorReport report{.file_name = "call.c", .calls = {call_of({}), call_of({.rows = 5})}};
};

TEST_F(VendorProgram, PassesALibraryWithOneOrder) {
  const Outcome outcome = build_and_run();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr("batch=5\n  cblas_sgemm(CblasRowMajor, CblasNoTrans, "
                                        "CblasTrans, m=5, n=40, k=96,"));
  EXPECT_THAT(outcome.output, HasSubstr("\n0 of 40 values differ"));
}

TEST_F(VendorProgram, ShowsAnOrderThatDependsOnTheBatch) {
  const VendorOperands operands = seeded_operands(report.calls[0]);
  std::vector<std::string> differences;
  for (int64_t column = 0; column < 40; ++column) {
    const Sum sum = sum_of(report.calls[0], operands, column);
    if (sum.forwards != sum.backwards) {
      differences.push_back(fmt::format("the first is value {}: {:a} and {:a}\n", column,
                                        double{sum.forwards}, double{sum.backwards}));
    }
  }
  const Outcome outcome = build_and_run("BACKWARDS=m>1");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr(fmt::format("\n{} of 40 values", differences.size())));
  EXPECT_THAT(outcome.output, HasSubstr(differences.at(0)));
  EXPECT_THAT(outcome.output, Not(HasSubstr("BROKEN")));
}

TEST_F(VendorProgram, SetsThreadsWhereItCan) {
  report.calls = {call_of({}), call_of({})};
  report.calls[0].threads = 1;
  report.calls[1].threads = 2;
  EXPECT_EQ(build_and_run("BACKWARDS=threads>1").status, 1);

  const Outcome outcome = build_and_run("NO_THREADS");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr("threads: 2 (NOT SET"));
}

TEST_F(VendorProgram, ConvictsADroppedTerm) {
  report.calls.pop_back();
  const Outcome outcome = build_and_run("FIRST=1");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("BOUND BROKEN"));
  EXPECT_THAT(outcome.output, Not(HasSubstr("differ")));
}

TEST_F(VendorProgram, NeverPassesANan) {
  const Outcome outcome = build_and_run("SPOIL=j==3");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("nan of the bound, at value 3 (BOUND BROKEN)"));
}

TEST_F(VendorProgram, UsesTheOraclesBoundAndTheSeededOperandsInEveryPrecision) {
  for (const Downcast precision : {Downcast::kNone, Downcast::kTf32, Downcast::kBf16}) {
    report.calls = {call_of({.rows = 3, .terms = 128}, precision)};
    const VendorOperands operands = seeded_operands(report.calls[0]);
    const oracle::SumErrors errors(96, precision);
    double worst = 0;
    for (int64_t column = 0; column < 40; ++column) {
      const Sum sum = sum_of(report.calls[0], operands, column);
      const double bound = errors.worst * sum.magnitude + errors.underflow;
      worst = std::max(worst, std::abs(sum.forwards - sum.exact) / bound);
    }
    std::filesystem::remove(folder / "seen.bin");
    EXPECT_THAT(build_and_run().output, HasSubstr(fmt::format("error: {:.4g} of the", worst)));
    EXPECT_TRUE(read_file(folder / "seen.bin") == raw(operands));
  }
}

TEST_F(VendorProgram, KeepsTheRowAcrossShapesAndLayouts) {
  report.calls = {
      call_of({.rows = 2, .padding = 1}),
      call_of({.rows = 7, .columns = 50, .terms = 130, .transpose_b = false, .padding = 5})};
  report.calls[1].row = 2;
  report.calls[1].threads = 3;
  misalign(report.calls[1].product, 4, 64, 252);
  const VendorOperands first = seeded_operands(report.calls[0]);
  const VendorOperands second = seeded_operands(report.calls[1]);

  const Outcome outcome = build_and_run();
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output,
              HasSubstr("got 101 111 112, 2x40x96, 1 0, strides 97 98 43, offsets 0 0 0,"));
  EXPECT_THAT(outcome.output, HasSubstr("got 101 111 111, 7x50x130, 1 0, strides 135 60 65, "
                                        "offsets 4 64 252, threads 3"));
  EXPECT_THAT(outcome.output,
              HasSubstr(fmt::format("row 2 of matrix 0 of y starts with {:a}\n",
                                    double{sum_of(report.calls[1], second, 0).forwards})));
  EXPECT_TRUE(read_file(folder / "seen.bin") == raw(first) + raw(second));
}

TEST_F(VendorProgram, ReadsAnOperandsFileAndRefusesAWrongOne) {
  report.calls[1] = call_of({.rows = 5, .transpose_b = false, .padding = 3});
  report.operands_file = "the operands.bin";
  EXPECT_THAT(vendor_source(report), HasSubstr("WARNING: the operands.bin holds a model's"));
  Outcome outcome = build_and_run();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output, HasSubstr("error: the operands.bin: cannot open"));

  std::string bytes;
  for (const VendorCall& call : report.calls) {
    VendorOperands operands = seeded_operands(call);
    for (float& value : operands.a) {
      value *= 3;
    }
    bytes += raw(operands);
  }
  write_file(folder / report.operands_file, bytes);
  EXPECT_EQ(execute({"./call"}).status, 0);
  EXPECT_TRUE(read_file(folder / "seen.bin") == bytes);

  write_file(folder / "short.bin", bytes.substr(4));
  outcome = execute({"./call", "short.bin"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(outcome.output, "error: short.bin: has 33020 bytes, but the operands take 33024\n");
}

TEST_F(VendorProgram, KeepsAnyTextInsideItsCommentsAndStrings) {
  const std::string text = "\"a\" %s {} */ /* ?\?/ ?\?\?) \xC3\xA9\n#error\r#error\t1\\";
  report.remarks = {text, "trigraph ?\?/", "space \\ ", "", std::string("nul\0", 4)};
  report.file_name = text;
  report.calls[0].label = text;
  const Outcome outcome = build_and_run();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr(text + '\n'));
}

TEST_F(VendorProgram, WritesCublasArgumentsInColumnMajorTerms) {
  report.calls = {
      call_of({.transpose_b = false}, Downcast::kTf32),
      call_of({.rows = 5, .padding = 8, .matrices = 3, .dtype = DType::kBf16}, Downcast::kBf16)};
  report.calls[0].product.routine = Routine::kCublasGemm;
  report.calls[1].product.c.strides = {160, 480, 4};  // Heads side by side, as attention's output.
  misalign(report.calls[1].product, 2, 16, 128);
  const std::string source = vendor_source(report);
  EXPECT_THAT(source, HasSubstr(R"(
     .transa = CUBLAS_OP_N, .m = 40, .n = 1, .k = 96, .lda = 40, .ldb = 96, .ldc = 40,
     .batch_count = 1, .stride_a = 0, .stride_b = 0, .stride_c = 0,
     .a_type = CUDA_R_32F, .b_type = CUDA_R_32F, .compute = CUBLAS_COMPUTE_32F_FAST_TF32,
)"));
  EXPECT_THAT(source, HasSubstr(R"(
     .transa = CUBLAS_OP_T, .m = 40, .n = 5, .k = 96, .lda = 112, .ldb = 104, .ldc = 120,
     .batch_count = 3, .stride_a = 4480, .stride_b = 520, .stride_c = 40,
     .a_type = CUDA_R_16BF, .b_type = CUDA_R_16BF, .compute = CUBLAS_COMPUTE_32F,
     .a_offset = 16, .b_offset = 2, .c_offset = 128,
     .digits = 8, .matrix = 2, .row = 4},
)"));
}

TEST_F(VendorProgram, CompilesWithNvcc) {
  report.calls = {call_of({.matrices = 2}), call_of({.rows = 5, .matrices = 2})};
  write_file(folder / "call.cu", vendor_source(report));
  for (const char* nvcc : {"nvcc", "/usr/local/cuda/bin/nvcc"}) {
    const Outcome built = execute({nvcc, "-Xcompiler=-Wall,-Wextra", "call.cu", "-lcublas"});
    if (built.status != 127) {
      EXPECT_EQ(built.status, 0);
      EXPECT_EQ(built.output, "");
      return;
    }
  }
  GTEST_SKIP() << "nvcc is neither on the path nor in /usr/local/cuda/bin";
}

TEST(SeededOperands, AreExactInThePrecisionAndHaveZeroMean) {
  for (const auto& [precision, digits] :
       {std::pair(Downcast::kNone, 24), std::pair(Downcast::kTf32, 11),
        std::pair(Downcast::kF16, 11), std::pair(Downcast::kBf16, 8)}) {
    const VendorOperands operands =
        seeded_operands(call_of({.rows = 200, .columns = 200}, precision));
    for (const std::vector<float>& values : {operands.a, operands.b}) {
      double sum = 0;
      double use_every_digit = 0;
      for (const float value : values) {
        ASSERT_EQ(oracle::round_to_format(value, digits, 15), value);
        use_every_digit += oracle::round_to_format(value, digits - 1, 15) != value ? 1 : 0;
        sum += value;
      }
      EXPECT_NEAR(sum / static_cast<double>(values.size()), 0, 0.01);
      EXPECT_NEAR(use_every_digit / static_cast<double>(values.size()), 0.5, 0.02);
    }
  }
}

TEST(SeededOperands, AgreeAcrossBatchesAndShowTheOrderEvenInBf16) {
  const VendorCall alone = call_of({}, Downcast::kBf16);
  const VendorCall batched =
      call_of({.rows = 4, .columns = 64, .terms = 100, .transpose_b = false, .matrices = 3},
              Downcast::kBf16);
  const VendorOperands alone_operands = seeded_operands(alone);
  const VendorOperands batched_operands = seeded_operands(batched);
  int order_matters = 0;
  for (int64_t column = 0; column < alone.live_columns; ++column) {
    const Sum sum = sum_of(alone, alone_operands, column);
    EXPECT_EQ(sum.exact, sum_of(batched, batched_operands, column).exact);
    order_matters += sum.forwards != sum.backwards ? 1 : 0;
  }
  EXPECT_GE(order_matters, alone.live_columns / 2);
}

}  // namespace
}  // namespace lockstep
