// expert_matmul. The assignments are sorted by expert within the kernel, and each output row has
// one writer, so the order of the work changes no bit.
#include "engine/backends/cpu/kernels/expert_matmul.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/backends/cpu/kernels/matmul.h"
#include "engine/backends/expert_dequantiser.h"
#include "engine/math/routing.h"

namespace lockstep::cpu {
namespace {

/// The assignments in the order of their experts.
struct TokenPermutation {
  TokenPermutation(const ExpertCall& call, ScratchParts& parts)
      : assignment_at(parts.take<int64_t>(call.assignments())),
        starts(parts.take<int64_t>(call.experts() + 1)) {}

  void sort(const ExpertCall& call) const {
    const auto expert_of = [&](int64_t assignment) {
      return math::routed_expert(
          call.routes.at<const float>(assignment / call.chosen(), 0, assignment % call.chosen()),
          call.experts());
    };
    std::fill_n(starts, call.experts() + 1, 0);
    for (int64_t assignment = 0; assignment < call.assignments(); ++assignment) {
      ++starts[expert_of(assignment)];
    }
    std::partial_sum(starts, starts + call.experts() + 1, starts);
    for (int64_t assignment = call.assignments() - 1; assignment >= 0; --assignment) {
      assignment_at[--starts[expert_of(assignment)]] = assignment;
    }
  }

  int64_t* assignment_at;
  int64_t* starts;  ///< The first slot of each expert, and then the number of slots.
};

struct GatheredScratch {
  GatheredScratch(const KernelCall& kernel_call, const ExpertCall& call, const Kernel& matmul)
      : parts(kernel_call.scratch),
        permutation(call, parts),
        x(parts.take<float>(call.assignments() * call.width())),
        y(parts.take<float>(call.assignments() * call.rows())),
        inner(parts.take(matmul.scratch_bytes(
            call.matmul_call(kernel_call, 0, call.assignments(), nullptr, nullptr)))) {}

  ScratchParts parts;
  TokenPermutation permutation;
  float* x;
  float* y;
  std::byte* inner;
};

void multiply_gathered(const Kernel& matmul, const KernelCall& kernel_call) {
  const ExpertCall call(kernel_call, kLanes);
  const GatheredScratch scratch(kernel_call, call, matmul);
  const TokenPermutation& permutation = scratch.permutation;
  permutation.sort(call);
  for_each_row(kernel_call, call.x.shape, [&](int64_t slot) {
    const auto x = call.x.row<const float>(permutation.assignment_at[slot]);
    for (int64_t i = 0; i < x.size; ++i) {
      scratch.x[slot * x.size + i] = x[i];
    }
  });
  for (int64_t expert = 0; expert < call.experts(); ++expert) {
    const int64_t first = permutation.starts[expert];
    KernelCall matmul_call =
        call.matmul_call(kernel_call, expert, permutation.starts[expert + 1] - first,
                         reinterpret_cast<std::byte*>(scratch.x + first * call.width()),
                         reinterpret_cast<std::byte*>(scratch.y + first * call.rows()));
    matmul_call.scratch = scratch.inner;
    matmul_call.dequantised = dequantised_expert(matmul, kernel_call, call, expert);
    if (matmul_call.tokens > 0) {
      matmul.run(matmul_call);
    }
  }
  for_each_row(kernel_call, call.output.shape, [&](int64_t slot) {
    const auto y = call.output.row<float>(permutation.assignment_at[slot]);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = scratch.y[slot * y.size + i];
    }
  });
}

/// Up to MatmulArgs::kMaxTokens assignments of one expert.
struct ExpertGroup {
  int64_t expert;
  int64_t first;
  int64_t count;
};

struct VectorScratch {
  VectorScratch(const KernelCall& kernel_call, const ExpertCall& call, const WeightRoutines& format)
      : quantised(is_quantised(call.weights.dtype)),
        x_stride(quantised ? format.activation_bytes(call.width())
                           : bytes_of(DType::kF32, call.width())),
        parts(kernel_call.scratch),
        permutation(call, parts),
        groups(
            parts.take<ExpertGroup>(call.experts() + call.assignments() / MatmulArgs::kMaxTokens)),
        x(parts.take(call.assignments() * x_stride)),
        workers(parts.take<float>(
            quantised ? 0 : kernel_call.stream->threads() * MatmulArgs::kScratchFloats)) {}

  /// Returns the number of groups.
  int64_t form_groups(int64_t experts) const {
    int64_t count = 0;
    for (int64_t expert = 0; expert < experts; ++expert) {
      const int64_t end = permutation.starts[expert + 1];
      for (int64_t first = permutation.starts[expert]; first < end;
           first += MatmulArgs::kMaxTokens) {
        groups[count++] = {expert, first, min64(MatmulArgs::kMaxTokens, end - first)};
      }
    }
    return count;
  }

  bool quantised;
  int64_t x_stride;
  ScratchParts parts;
  TokenPermutation permutation;
  ExpertGroup* groups;
  std::byte* x;
  float* workers;
};

/// The tiles of all experts are shared out at once, so the threads wake once for all of them.
void multiply_vector(const Routines& routines, const KernelCall& kernel_call) {
  const ExpertCall call(kernel_call, kLanes);
  const WeightRoutines& format = weight_routines(routines, call.weights.dtype);
  const VectorScratch scratch(kernel_call, call, format);
  const int64_t* assignment_at = scratch.permutation.assignment_at;
  scratch.permutation.sort(call);
  for_each_row(kernel_call, call.x.shape, [&](int64_t slot) {
    const float* x = dense_row(call.x, assignment_at[slot]);
    std::byte* gathered = scratch.x + slot * scratch.x_stride;
    if (scratch.quantised) {
      format.quantise(x, gathered, call.width());
    } else {
      std::memcpy(gathered, x, scratch.x_stride);
    }
  });
  const int64_t row_tasks = ceil_div(call.rows(), MatmulArgs::kMaxRows);
  const auto run_task = [&](int64_t task, int worker) {
    const ExpertGroup& group = scratch.groups[task / row_tasks];
    const int64_t first_row = task % row_tasks * MatmulArgs::kMaxRows;
    const TensorView matrix = call.matrix(group.expert);
    const int64_t stride = matrix.packed ? panel_bytes(matrix) : matrix.strides[0];
    alignas(64) std::array<float, MatmulArgs::kMaxTokens * MatmulArgs::kMaxRows> tile;
    const MatmulArgs matmul_call{
        .weights = matrix.data + first_row / (matrix.packed ? kLanes : 1) * stride,
        .weight_stride = stride,
        .rows = min64(MatmulArgs::kMaxRows, call.rows() - first_row),
        .width = call.width(),
        .x = scratch.x + group.first * scratch.x_stride,
        .x_stride = scratch.x_stride,
        .tokens = group.count,
        .y = tile.data(),
        .y_stride = MatmulArgs::kMaxRows,
        .scratch =
            scratch.quantised ? nullptr : scratch.workers + worker * MatmulArgs::kScratchFloats};
    format.multiply(matmul_call);
    for (int64_t index = 0; index < group.count; ++index) {
      std::copy_n(&tile[index * MatmulArgs::kMaxRows], matmul_call.rows,
                  dense_row(call.output, assignment_at[group.first + index]) + first_row);
    }
  };
  pool_of(kernel_call).for_each(scratch.form_groups(call.experts()) * row_tasks, run_task);
}

/// For all the types that are multiplied as `example` is.
void add_vector_kernel(KernelTable& table, const Routines& routines, const char* name,
                       DType example) {
  Kernel kernel{.name = name,
                .op = ExpertMatmul::kName,
                .downcast = downcast_for(example),
                .token_tiles = {MatmulArgs::kMaxTokens}};
  kernel.accepts = [downcast = kernel.downcast](const KernelCall& call) {
    return downcast_for(call.inputs[0].dtype) == downcast && accepts_vector_matmul(call);
  };
  kernel.scratch = [&routines](const KernelCall& call) {
    return VectorScratch(call, ExpertCall(call, kLanes),
                         weight_routines(routines, call.inputs[0].dtype))
        .parts.bytes();
  };
  table.add_vector(routines, std::move(kernel), multiply_vector);
}

}  // namespace

Kernel by_expert(const Kernel& matmul) {
  Kernel kernel{.name = std::string(matmul.name).insert(matmul.name.find(Matmul::kName), "expert_"),
                .op = ExpertMatmul::kName,
                .guarantee = matmul.guarantee,
                .downcast = matmul.downcast,
                .dequantiser = expert_dequantiser(matmul, kLanes)};
  kernel.run = [matmul](const KernelCall& call) { multiply_gathered(matmul, call); };
  kernel.accepts = [matmul](const KernelCall& call) {
    return matmul.accepts(ExpertCall(call, kLanes).matmul_call(call, 0, 1, nullptr, nullptr));
  };
  kernel.scratch = [matmul](const KernelCall& call) {
    return GatheredScratch(call, ExpertCall(call, kLanes), matmul).parts.bytes();
  };
  return kernel;
}

void add_expert_matmul_kernels(KernelTable& table) {
  for (const Routines* routines : table.vector_sets) {
    for (const auto& [name, example] : {std::pair("expert_matmul_quantised", DType::kQ8_0),
                                        std::pair("expert_matmul_float", DType::kF32),
                                        std::pair("expert_matmul_sliced", DType::kQ16)}) {
      if (multiplies(*routines, example)) {
        add_vector_kernel(table, *routines, name, example);
      }
    }
  }
  for (const Kernel& matmul : scalar_matmul_kernels()) {
    table.add_scalar(by_expert(matmul));
  }
}

}  // namespace lockstep::cpu
