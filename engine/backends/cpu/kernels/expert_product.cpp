// expert_matmul. The assignments are sorted by expert within the kernel, and each output row has
// one writer, so the order of the work changes no bit.
#include "engine/backends/cpu/kernels/expert_product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/backends/cpu/kernels/products.h"
#include "engine/backends/expert_call.h"
#include "engine/math/routing.h"

namespace lockstep::cpu {
namespace {

/// The assignments in the order of their experts.
struct Lineup {
  Lineup(const ExpertCall& call, ScratchParts& parts)
      : members(parts.take<int64_t>(call.assignments())),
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
      members[--starts[expert_of(assignment)]] = assignment;
    }
  }

  int64_t* members;
  int64_t* starts;  ///< Of each expert's run of members, and then the end of the last.
};

struct GatheredScratch {
  GatheredScratch(const KernelCall& kernel_call, const ExpertCall& call, const Kernel& matmul)
      : parts(kernel_call.scratch),
        lineup(call, parts),
        x(parts.take<float>(call.assignments() * call.width())),
        y(parts.take<float>(call.assignments() * call.rows())),
        inner(parts.take(matmul.scratch_bytes(
            call.product(kernel_call, 0, call.assignments(), nullptr, nullptr)))) {}

  ScratchParts parts;
  Lineup lineup;
  float* x;
  float* y;
  std::byte* inner;
};

void multiply_gathered(const Kernel& matmul, const KernelCall& kernel_call) {
  const ExpertCall call(kernel_call, kLanes);
  const GatheredScratch scratch(kernel_call, call, matmul);
  const Lineup& lineup = scratch.lineup;
  lineup.sort(call);
  for_each_row(kernel_call, call.x.shape, [&](int64_t place) {
    const auto x = call.x.row<const float>(lineup.members[place]);
    for (int64_t i = 0; i < x.size; ++i) {
      scratch.x[place * x.size + i] = x[i];
    }
  });
  for (int64_t expert = 0; expert < call.experts(); ++expert) {
    const int64_t first = lineup.starts[expert];
    KernelCall product =
        call.product(kernel_call, expert, lineup.starts[expert + 1] - first,
                     reinterpret_cast<std::byte*>(scratch.x + first * call.width()),
                     reinterpret_cast<std::byte*>(scratch.y + first * call.rows()));
    product.scratch = scratch.inner;
    if (product.tokens > 0) {
      matmul.run(product);
    }
  }
  for_each_row(kernel_call, call.output.shape, [&](int64_t place) {
    const auto y = call.output.row<float>(lineup.members[place]);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = scratch.y[place * y.size + i];
    }
  });
}

/// Up to Product::kMaxTokens members of one expert.
struct Party {
  int64_t expert;
  int64_t first;
  int64_t count;
};

struct VectorScratch {
  VectorScratch(const KernelCall& kernel_call, const ExpertCall& call, const WeightRoutines& format)
      : quantised(is_quantised(call.weights.dtype)),
        x_stride(quantised ? call.width() / kBlockSize * format.activation_bytes
                           : bytes_of(DType::kF32, call.width())),
        parts(kernel_call.scratch),
        lineup(call, parts),
        parties(parts.take<Party>(call.experts() + call.assignments() / Product::kMaxTokens)),
        x(parts.take(call.assignments() * x_stride)),
        workers(parts.take<float>(
            quantised ? 0 : kernel_call.stream->threads() * Product::kScratchFloats)) {}

  /// Returns how many there are.
  int64_t form_parties(int64_t experts) const {
    int64_t count = 0;
    for (int64_t expert = 0; expert < experts; ++expert) {
      const int64_t end = lineup.starts[expert + 1];
      for (int64_t first = lineup.starts[expert]; first < end; first += Product::kMaxTokens) {
        parties[count++] = {expert, first, min64(Product::kMaxTokens, end - first)};
      }
    }
    return count;
  }

  bool quantised;
  int64_t x_stride;
  ScratchParts parts;
  Lineup lineup;
  Party* parties;
  std::byte* x;
  float* workers;
};

/// The tiles of all experts are shared out at once, so the threads wake once for all of them.
void multiply_vector(const Routines& routines, const KernelCall& kernel_call) {
  const ExpertCall call(kernel_call, kLanes);
  const WeightRoutines& format = weight_routines(routines, call.weights.dtype);
  const VectorScratch scratch(kernel_call, call, format);
  const int64_t* members = scratch.lineup.members;
  scratch.lineup.sort(call);
  for_each_row(kernel_call, call.x.shape, [&](int64_t place) {
    const float* x = dense_row(call.x, members[place]);
    std::byte* gathered = scratch.x + place * scratch.x_stride;
    if (scratch.quantised) {
      format.quantise(x, gathered, call.width() / kBlockSize);
    } else {
      std::memcpy(gathered, x, scratch.x_stride);
    }
  });
  const int64_t row_tasks = ceil_div(call.rows(), Product::kMaxRows);
  const auto run_task = [&](int64_t task, int worker) {
    const Party& party = scratch.parties[task / row_tasks];
    const int64_t first_row = task % row_tasks * Product::kMaxRows;
    const TensorView matrix = call.matrix(party.expert);
    const int64_t stride = matrix.packed ? panel_bytes(matrix) : matrix.strides[0];
    alignas(64) std::array<float, Product::kMaxTokens * Product::kMaxRows> tile;
    const Product product{
        .weights = matrix.data + first_row / (matrix.packed ? kLanes : 1) * stride,
        .weight_stride = stride,
        .rows = min64(Product::kMaxRows, call.rows() - first_row),
        .width = call.width(),
        .x = scratch.x + party.first * scratch.x_stride,
        .x_stride = scratch.x_stride,
        .tokens = party.count,
        .y = tile.data(),
        .y_stride = Product::kMaxRows,
        .scratch =
            scratch.quantised ? nullptr : scratch.workers + worker * Product::kScratchFloats};
    format.multiply(product);
    for (int64_t index = 0; index < party.count; ++index) {
      std::copy_n(&tile[index * Product::kMaxRows], product.rows,
                  dense_row(call.output, members[party.first + index]) + first_row);
    }
  };
  pool_of(kernel_call).for_each(scratch.form_parties(call.experts()) * row_tasks, run_task);
}

void add_vector_kernel(KernelTable& table, const Routines& routines, bool quantised) {
  Kernel kernel{.name = quantised ? "expert_matmul_quantised" : "expert_matmul_float",
                .op = ExpertMatmul::kName,
                .downcast = quantised ? Downcast::kInt8Activations : Downcast::kNone,
                .token_tiles = {Product::kMaxTokens}};
  kernel.accepts = [quantised](const KernelCall& call) {
    return is_quantised(call.inputs[0].dtype) == quantised && accepts_vector_product(call);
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
                .downcast = matmul.downcast};
  kernel.run = [matmul](const KernelCall& call) { multiply_gathered(matmul, call); };
  kernel.accepts = [matmul](const KernelCall& call) {
    return matmul.accepts(ExpertCall(call, kLanes).product(call, 0, 1, nullptr, nullptr));
  };
  kernel.scratch = [matmul](const KernelCall& call) {
    return GatheredScratch(call, ExpertCall(call, kLanes), matmul).parts.bytes();
  };
  return kernel;
}

void add_expert_product_kernels(KernelTable& table) {
  for (const Routines* routines : table.vector_sets) {
    add_vector_kernel(table, *routines, true);
    if (multiplies(*routines, DType::kF32)) {
      add_vector_kernel(table, *routines, false);
    }
  }
  for (const Kernel& matmul : scalar_product_kernels()) {
    table.add_scalar(by_expert(matmul));
  }
}

}  // namespace lockstep::cpu
