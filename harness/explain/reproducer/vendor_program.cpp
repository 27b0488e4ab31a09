// The fixed parts of a program are the .in files here; the shared ones are valid as C99 and as C++.
// They call a LibraryGemm's a, b and c by the names x, w and y, since cuBLAS's A is our b.
// cublas.cu.in mirrors engine/backends/cublas/library.cpp, and bound() in checks.c.in mirrors
// oracle::SumErrors.
#include "harness/explain/reproducer/vendor_program.h"

#include <bit>
#include <filesystem>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/support/files.h"
#include "harness/support/process.h"
#include "reference/oracle/downcast.h"

namespace lockstep {
namespace {

constexpr int kFloatDigits = 24;

int digits_of(const LibraryGemm& product) {
  const std::optional<oracle::DowncastFormat> format = oracle::format_of(product.precision);
  return format ? format->digits : kFloatDigits;
}

// The seeds, mix() and seeded() have twins in seeded_main.c.in.
constexpr uint32_t kSeedOfA = 0x10000000U;
constexpr uint32_t kSeedOfB = 0x20000000U;

uint32_t mix(uint32_t state, int64_t key) {
  uint32_t bits = (state + static_cast<uint32_t>(key)) * 0x9E3779B1U;
  bits = (bits ^ (bits >> 16U)) * 0x9E3779B1U;
  return bits ^ (bits >> 15U);
}

/// Magnitudes lie in [2^-8, 1). Over fewer binades, float32 would sum short rows of BF16 products
/// exactly, and so hide their order.
float seeded(uint32_t seed, int64_t matrix, int64_t line, int64_t term, int digits) {
  const uint32_t hash = mix(mix(mix(mix(seed, matrix), line), term), 0);
  const uint32_t bits = (hash & 0x83FFFFFFU) + (119U << 23U);
  return std::bit_cast<float>(bits & (0xFFFFFFFFU << (kFloatDigits - digits)));
}

void check(const VendorCall& call) {
  const Shape& a = call.product.a.shape;
  const Shape& b = call.product.b.shape;
  const Shape& c = call.product.c.shape;
  LOCKSTEP_ASSERT(a.rank() == 3 && c.rank() == 3 && a[0] == c[0] && a[1] == c[1]);
  LOCKSTEP_ASSERT(b == (call.product.transpose_b ? Shape{a[0], c[2], a[2]}  //
                                                 : Shape{a[0], a[2], c[2]}));
  LOCKSTEP_ASSERT(call.product.routine == Routine::kCublasGemm || a[0] == 1);
  LOCKSTEP_ASSERT(call.matrix >= 0 && call.matrix < a[0] && call.row >= 0 && call.row < a[1]);
  LOCKSTEP_ASSERT(call.live_terms >= 0 && call.live_terms <= a[2]);
  LOCKSTEP_ASSERT(call.live_columns > 0 && call.live_columns <= c[2]);
}

bool is_control(char byte) {
  return static_cast<unsigned char>(byte) < ' ' || byte == '\x7F';
}

/// Any text as `//` lines.
std::string comment(std::string_view text) {
  std::string lines;
  for (const std::string& piece : split(text, '\n')) {
    std::string line = "// ";
    for (const char byte : piece) {
      line += is_control(byte) ? ' ' : byte;
    }
    line.erase(line.find_last_not_of(' ') + 1);
    // A final backslash, or its trigraph, would join the next line to this one.
    const bool joins = line.ends_with('\\') || line.ends_with("?\?/");
    lines += line + (joins ? " //\n" : "\n");
  }
  return lines;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    const bool risks_trigraph = byte == '?' && literal.back() == '?';
    if (is_control(byte) || code >= 0x80) {
      literal += fmt::format("\\{:03o}", code);
    } else if (byte == '"' || byte == '\\' || risks_trigraph) {
      literal += {'\\', byte};
    } else {
      literal += byte;
    }
  }
  return literal + '"';
}

bool is_cblas(const VendorReport& report) {
  return report.calls.front().product.routine == Routine::kCblasSgemm;
}

std::string purpose(const VendorReport& report) {
  const bool cblas = is_cblas(report);
  std::string text = fmt::format(
      "Computes y = x w with {}, and checks one row of y against sums in double precision.\n"
      "{}The bound is the worst case for any order of summation.\n",
      cblas ? "cblas_sgemm" : "cuBLAS", cblas ? "" : "To cuBLAS that row is a column of C. ");
  if (report.calls.size() == 1) {
    return text + "\nExit status: 0 if the bound holds, 1 if it is broken, 2 if it could not run.";
  }
  const bool same_inputs = report.calls[0].product.precision == report.calls[1].product.precision;
  text += same_inputs ? "That row has the same inputs in both calls, and is compared bit by bit.\n"
                      : "The two calls differ in precision. Their rows are compared bit by bit.\n";
  return text +
         "\nExit status: 0 if the rows are identical and within the bound, 1 if they differ or "
         "break it,\n2 if it could not run.";
}

std::string commands(const VendorReport& report) {
  const std::filesystem::path source = report.file_name;
  const std::string program = source.stem();
  std::vector<std::string> run = {"./" + program};
  if (!report.operands_file.empty()) {
    run.push_back(report.operands_file);
  }
  if (!report.core_type.empty()) {
    run.insert(run.begin(), "OPENBLAS_CORETYPE=" + report.core_type);
  }
  if (!is_cblas(report)) {
    return fmt::format("  {} && {}", shell_join({"nvcc", source, "-lcublas", "-o", program}),
                       shell_join(run));
  }
  return fmt::format(
      "  {} && {}\n\nAny CBLAS will do. Without OpenBLAS's development package, link with "
      "-l:libopenblas.so.0.\nFor 64-bit integers add -DBLAS_INT=long, and for the OpenBLAS in "
      "numpy's wheel also\n-Dcblas_sgemm=scipy_cblas_sgemm64_.",
      shell_join({"cc", source, "-lopenblas", "-lm", "-o", program}), shell_join(run));
}

std::string opening_comment(const VendorReport& report) {
  std::vector<std::string> paragraphs;
  if (!report.remarks.empty()) {
    paragraphs.push_back(join(report.remarks, "\n"));
  }
  paragraphs.push_back(purpose(report));
  paragraphs.push_back(commands(report));
  if (report.operands_file.empty()) {
    paragraphs.emplace_back("The inputs are pseudo-random, and made by this program.");
  } else {
    paragraphs.push_back(
        fmt::format("WARNING: {} holds a model's weights and data, as they were in a real run.\n"
                    "Share it only if you may share those.",
                    report.operands_file));
  }
  return comment(join(paragraphs, "\n\n"));
}

int64_t leading_dimension(const TensorView& view) {
  return view.strides[1] / bytes_of(view.dtype, 1);
}

int64_t matrix_stride(const TensorView& view) {
  return view.shape[0] == 1 ? 0 : view.strides[0] / bytes_of(view.dtype, 1);
}

/// Takes the views in the order of the library's arguments.
std::string offsets(const TensorView& a, const TensorView& b, const TensorView& c) {
  const auto offset = [](const TensorView& view) {
    return reinterpret_cast<uintptr_t>(view.data) % kAlignment;
  };
  return fmt::format(".a_offset = {}, .b_offset = {}, .c_offset = {}", offset(a), offset(b),
                     offset(c));
}

std::vector<std::string> cblas_arguments(const VendorCall& call) {
  const TensorView& a = call.product.a;
  const TensorView& b = call.product.b;
  const TensorView& c = call.product.c;
  return {
      fmt::format(".threads = {}", call.threads),
      fmt::format(".transb = {}, .m = {}, .n = {}, .k = {}, .lda = {}, .ldb = {}, .ldc = {}",
                  call.product.transpose_b ? "CblasTrans" : "CblasNoTrans", c.shape[1], c.shape[2],
                  a.shape[2], leading_dimension(a), leading_dimension(b), leading_dimension(c)),
      offsets(a, b, c)};
}

std::string_view cuda_type(const TensorView& view) {
  if (view.dtype == DType::kF32) {
    return "CUDA_R_32F";
  }
  return view.dtype == DType::kF16 ? "CUDA_R_16F" : "CUDA_R_16BF";
}

std::vector<std::string> cublas_arguments(const VendorCall& call) {
  // cuBLAS is column-major, so it is asked for c^T = b^T a^T.
  const TensorView& first = call.product.b;
  const TensorView& second = call.product.a;
  const TensorView& c = call.product.c;
  return {
      fmt::format(".transa = {}, .m = {}, .n = {}, .k = {}, .lda = {}, .ldb = {}, .ldc = {}",
                  call.product.transpose_b ? "CUBLAS_OP_T" : "CUBLAS_OP_N", c.shape[2], c.shape[1],
                  second.shape[2], leading_dimension(first), leading_dimension(second),
                  leading_dimension(c)),
      fmt::format(".batch_count = {}, .stride_a = {}, .stride_b = {}, .stride_c = {}", c.shape[0],
                  matrix_stride(first), matrix_stride(second), matrix_stride(c)),
      fmt::format(".a_type = {}, .b_type = {}, .compute = CUBLAS_COMPUTE_32F{}", cuda_type(first),
                  cuda_type(second), call.product.precision == Downcast::kTf32 ? "_FAST_TF32" : ""),
      offsets(first, second, c)};
}

std::string table(const VendorReport& report) {
  std::string text = "\nstatic const struct call calls[] = {\n";
  for (const VendorCall& call : report.calls) {
    text += fmt::format(
        "    {{.label = {},\n     {},\n     .digits = {}, .matrix = {}, .row = {}}},\n",
        string_literal(call.label),
        join(is_cblas(report) ? cblas_arguments(call) : cublas_arguments(call), ",\n     "),
        digits_of(call.product), call.matrix, call.row);
  }
  return text + "};\n";
}

std::string constants(const VendorReport& report) {
  std::string text = fmt::format(
      "\n// The row of x is zero after LIVE_TERMS values. The row of y is checked up to "
      "LIVE_COLUMNS.\n#define LIVE_TERMS {}\n#define LIVE_COLUMNS {}\n#define ALIGNMENT {}\n",
      report.calls.front().live_terms, report.calls.front().live_columns, kAlignment);
  if (!report.operands_file.empty()) {
    int64_t floats = 0;
    for (const VendorCall& call : report.calls) {
      floats += call.product.a.shape.elements() + call.product.b.shape.elements();
    }
    text += fmt::format("#define OPERANDS_PATH {}\n#define OPERANDS_BYTES {}LL\n",
                        string_literal(report.operands_file), bytes_of(DType::kF32, floats));
  }
  return text;
}

}  // namespace

VendorOperands seeded_operands(const VendorCall& call) {
  check(call);
  const LibraryGemm& product = call.product;
  const int digits = digits_of(product);
  VendorOperands operands;
  operands.a.reserve(product.a.shape.elements());
  operands.b.reserve(product.b.shape.elements());
  for (int64_t matrix = -call.matrix; matrix < product.a.shape[0] - call.matrix; ++matrix) {
    for (int64_t row = -call.row; row < product.a.shape[1] - call.row; ++row) {
      for (int64_t term = 0; term < product.a.shape[2]; ++term) {
        const bool masked = matrix == 0 && row == 0 && term >= call.live_terms;
        operands.a.push_back(masked ? 0 : seeded(kSeedOfA, matrix, row, term, digits));
      }
    }
    for (int64_t i = 0; i < product.b.shape[1]; ++i) {
      for (int64_t j = 0; j < product.b.shape[2]; ++j) {
        operands.b.push_back(product.transpose_b ? seeded(kSeedOfB, matrix, i, j, digits)
                                                 : seeded(kSeedOfB, matrix, j, i, digits));
      }
    }
  }
  return operands;
}

std::string vendor_source(const VendorReport& report) {
  LOCKSTEP_ASSERT(report.calls.size() == 1 || report.calls.size() == 2);
  const VendorCall& first = report.calls.front();
  for (const VendorCall& call : report.calls) {
    check(call);
    LOCKSTEP_ASSERT(call.product.routine == first.product.routine);
    LOCKSTEP_ASSERT(call.live_terms == first.live_terms && call.live_columns == first.live_columns);
  }
  const auto part = [](std::string_view name) { return fmt::format("\n{}", embedded_file(name)); };
  constexpr std::string_view kMarker = "@CALLS@\n";
  std::string routine = part(is_cblas(report) ? "cblas.c" : "cublas.cu");
  routine.replace(routine.find(kMarker), kMarker.size(),
                  table(report) + constants(report) + part("helpers.c"));
  return opening_comment(report) + routine + part("checks.c") +
         part(report.operands_file.empty() ? "seeded_main.c" : "file_main.c");
}

}  // namespace lockstep
