#include "engine/backends/cpu/kernels/table.h"

#include <algorithm>
#include <span>

namespace lockstep::cpu {
namespace {

std::string full_name(std::string_view isa, const Kernel& kernel) {
  return fmt::format("cpu.{}.{}", isa, kernel.name.empty() ? kernel.op : kernel.name);
}

}  // namespace

void KernelTable::add_scalar(Kernel kernel) {
  kernel.name = full_name("scalar", kernel);
  kernels.push_back(std::move(kernel));
}

void KernelTable::add_vector(const Routines& routines, Kernel kernel,
                             void (*run)(const Routines&, const KernelCall&)) {
  kernel.name = full_name(routines.isa, kernel);
  kernel.run = [&routines, run](const KernelCall& call) { run(routines, call); };
  kernels.push_back(std::move(kernel));
}

void KernelTable::add_vectors(const Kernel& kernel,
                              void (*run)(const Routines&, const KernelCall&)) {
  for (const Routines* routines : vector_sets) {
    if (!routines->only_matmuls) {
      add_vector(*routines, kernel, run);
    }
  }
}

bool all_rows_dense(const KernelCall& call) {
  const auto fits = [&](const TensorView& view) {
    return view.has_dense_rows() && view.shape.width() == call.output.shape.width();
  };
  return fits(call.output) &&
         std::ranges::all_of(std::span(call.inputs).first(call.input_count), fits);
}

}  // namespace lockstep::cpu
