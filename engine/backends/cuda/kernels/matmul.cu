#include "engine/backends/cuda/kernels/matmul.cuh"

namespace lockstep::cuda {
namespace {

Kernel kernel_of(const MatmulMethod& method, std::string name, std::string_view op) {
  return {
      .name = std::move(name),
      .op = op,
      .accepts = [method](const KernelCall& call) { return method.takes(call.inputs[0].dtype); },
      .downcast = method.downcast,
      .max_tokens = method.max_tokens,
      .token_tiles = method.token_tiles};
}

void multiply_gated(const MatmulMethod& method, KernelCall call) {
  TokenPermutation permutation(call);
  Epilogue epilogue(call.output);
  permutation.up = method.takes_up ? call.inputs[2].data : nullptr;
  method.multiply(call, permutation, epilogue);
  if (!method.takes_up) {
    call.inputs[0] = call.inputs[2];
    epilogue.gated = true;
    method.multiply(call, TokenPermutation(call), epilogue);
  }
}

void add_with_fused_forms(Kernels& kernels, Kernel kernel, const MatmulMethod& method) {
  const auto multiply = [run = method.multiply](const KernelCall& call, const Epilogue& epilogue) {
    run(call, TokenPermutation(call), epilogue);
  };
  if (method.scratch != nullptr) {
    kernel.scratch = [bytes = method.scratch](const KernelCall& call) {
      return bytes(call.inputs[0], call.tokens);
    };
  }
  kernel.run = [=](const KernelCall& call) { multiply(call, Epilogue(call.output)); };

  Kernel sum = kernel;
  sum.name += "+add";
  sum.op = fused::kMatmulAdd;
  sum.run = [=](const KernelCall& call) {
    Epilogue epilogue(call.output);
    for (size_t input = 2; input < call.input_count; ++input) {
      epilogue.addends[epilogue.addend_count++] =
          Epilogue::Plane(call.inputs[input].broadcast(call.output.shape));
    }
    multiply(call, epilogue);
  };

  Kernel gated = kernel;
  gated.name += "+gate";
  gated.op = fused::kGatedMatmul;
  gated.accepts = [accepts = kernel.accepts](const KernelCall& call) {
    return accepts(call) && call.inputs[2].type() == call.inputs[0].type() &&
           call.inputs[2].strides == call.inputs[0].strides;
  };
  gated.run = [method](const KernelCall& call) { multiply_gated(method, call); };
  kernels.insert(kernels.end(), {kernel, sum, gated});
}

/// The scratch of a tiled expert_matmul: the sorted permutation, and then the method's own.
struct SortedScratch {
  SortedScratch(const KernelCall& call, const MatmulMethod& method)
      : parts(call.scratch),
        sorter(ExpertCall(call, kPanelRows), parts),
        inner(parts.take(method.scratch == nullptr
                             ? 0
                             : method.scratch(call.inputs[0], sorter.permutation().slots))) {}

  ScratchParts parts;
  ExpertSorter sorter;
  std::byte* inner;
};

}  // namespace

void add_matmul(Kernels& kernels, const MatmulMethod& method) {
  if (method.downcast != Downcast::kInt8Activations) {
    add_with_fused_forms(kernels, kernel_of(method, "matmul_" + method.name, Matmul::kName),
                         method);
    return;
  }
  for (const DTypeInfo& type : all_dtypes()) {
    if (method.takes(type.dtype)) {
      Kernel kernel =
          kernel_of(method, "matmul_" + std::string(type.name) + "_" + method.name, Matmul::kName);
      kernel.accepts = [dtype = type.dtype, accepts = kernel.accepts](const KernelCall& call) {
        return call.inputs[0].dtype == dtype && accepts(call);
      };
      add_with_fused_forms(kernels, std::move(kernel), method);
    }
  }
}

void add_expert_matmul(Kernels& kernels, const MatmulMethod& method) {
  Kernel kernel = kernel_of(method, "expert_matmul_" + method.name, ExpertMatmul::kName);
  if (method.token_tiles.empty()) {
    kernel.run = [method](const KernelCall& call) {
      method.multiply(call, TokenPermutation(ExpertCall(call, kPanelRows)), Epilogue(call.output));
    };
  } else {
    kernel.scratch = [method](const KernelCall& call) {
      return SortedScratch(call, method).parts.bytes();
    };
    kernel.run = [method](KernelCall call) {
      const SortedScratch scratch(call, method);
      scratch.sorter.sort(call);
      call.scratch = scratch.inner;
      method.multiply(call, scratch.sorter.permutation(), Epilogue(call.output));
    };
  }
  kernels.push_back(std::move(kernel));
}

}  // namespace lockstep::cuda
