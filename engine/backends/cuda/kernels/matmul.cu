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

/// The call's last input is the up weight.
void multiply_gated(const MatmulMethod& method, const KernelCall& call,
                    TokenPermutation permutation) {
  std::byte* up = call.inputs[call.input_count - 1].data;
  Epilogue epilogue(call.output);
  permutation.up = method.takes_up ? up : nullptr;
  method.multiply(call, permutation, epilogue);
  if (!method.takes_up) {
    permutation.weight.data = up;
    permutation.has_panels = epilogue.gated = true;
    method.multiply(call, permutation, epilogue);
  }
}

/// For two weights that are alike.
Kernel gated_form(Kernel kernel, std::string_view op) {
  kernel.name += "+gate";
  kernel.op = op;
  kernel.accepts = [accepts = kernel.accepts](const KernelCall& call) {
    const TensorView& up = call.inputs[call.input_count - 1];
    return accepts(call) && up.type() == call.inputs[0].type() &&
           up.strides == call.inputs[0].strides;
  };
  return kernel;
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

  Kernel gated = gated_form(kernel, fused::kGatedMatmul);
  gated.run = [method](const KernelCall& call) {
    multiply_gated(method, call, TokenPermutation(call));
  };
  kernels.insert(kernels.end(), {kernel, sum, gated});
}

/// The scratch of a tiled expert_matmul: the sorted permutation, the method's own, and in the gated
/// form the results of the up matrices.
struct SortedScratch {
  SortedScratch(const KernelCall& call, const MatmulMethod& method, bool is_gated)
      : parts(call.scratch),
        sorter(ExpertCall(call, kPanelRows), parts),
        inner(parts.take(method.scratch == nullptr
                             ? 0
                             : method.scratch(call.inputs[0], sorter.permutation().slots))),
        up(TensorView::contiguous(call.output.type(),
                                  parts.take(is_gated ? call.output.type().bytes() : 0))) {}

  ScratchParts parts;
  ExpertSorter sorter;
  std::byte* inner;
  TensorView up;
};

/// A gate's two products share one sort and one set of quantised activations. The gate itself is a
/// kernel of its own: in the epilogue of an expert's short tile it took longer than the product.
void multiply_sorted(const MatmulMethod& method, KernelCall call, bool is_gated) {
  const SortedScratch scratch(call, method, is_gated);
  scratch.sorter.sort(call);
  call.scratch = scratch.inner;
  TokenPermutation permutation = scratch.sorter.permutation();
  method.multiply(call, permutation, Epilogue(call.output));
  if (is_gated) {
    permutation.weight.data = call.inputs[call.input_count - 1].data;
    permutation.output = View(scratch.up);
    permutation.has_panels = true;
    method.multiply(call, permutation, Epilogue(scratch.up));
    call.inputs = {call.output, scratch.up};
    apply_gate(call);
  }
}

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
  Kernel gated = gated_form(kernel, fused::kGatedExpertMatmul);
  if (method.token_tiles.empty()) {
    LOCKSTEP_ASSERT(method.takes_up);
    kernel.run = [method](const KernelCall& call) {
      method.multiply(call, TokenPermutation(ExpertCall(call, kPanelRows)), Epilogue(call.output));
    };
    gated.run = [method](const KernelCall& call) {
      multiply_gated(method, call, TokenPermutation(ExpertCall(call, kPanelRows)));
    };
  } else {
    for (Kernel* form : {&kernel, &gated}) {
      const bool is_gated = form == &gated;
      form->scratch = [=](const KernelCall& call) {
        return SortedScratch(call, method, is_gated).parts.bytes();
      };
      form->run = [=](const KernelCall& call) { multiply_sorted(method, call, is_gated); };
    }
  }
  kernels.insert(kernels.end(), {kernel, gated});
}

}  // namespace lockstep::cuda
