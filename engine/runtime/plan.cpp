#include "engine/runtime/plan.h"

#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

std::byte* address_of(size_t slot, const Plan::Addresses& addresses, int64_t offset = 0) {
  return addresses.empty() ? nullptr : addresses[slot] + offset;
}

TensorView view_of(const Plan& plan, const Argument& argument, const Counts& counts,
                   const Plan::Addresses& addresses) {
  const Slot& slot = plan.slots[argument.slot];
  const int64_t offset = slot.origin == Origin::kInput
                             ? plan.input_offsets.at(plan.graph->value(argument.value).root)
                             : 0;
  TensorView view =
      plan.graph->view(argument.value, counts, address_of(argument.slot, addresses, offset));
  if (slot.part) {
    view.shape[slot.origin == Origin::kWeight ? 0 : 1] = slot.part->count;
    view.strides = contiguous_strides(view.type());
  }
  view.packed = slot.origin == Origin::kWeight && slot.device->packs(view.type());
  return view;
}

KernelCall call_with(const Plan& plan, const Step& step, const std::vector<Argument>& inputs,
                     const Counts& counts, const Plan::Addresses& addresses) {
  KernelCall call{.op = &step.node->op, .node = step.node, .input_count = inputs.size()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.inputs[i] = view_of(plan, inputs[i], counts, addresses);
  }
  call.output = view_of(plan, {step.node->output, step.output}, counts, addresses);
  call.tokens = plan.graph->count_rows(*step.node, counts);

  const std::optional<RowRange>& rows = plan.slots[inputs[0].slot].part;
  if (step.kind == Step::Kind::kPart && rows && !plan.slots[step.output].part) {
    // The device that gathers a matmul writes its own part in place.
    call.output.data = address_of(step.output, addresses, bytes_of(DType::kF32, rows->first));
    call.output.shape[1] = rows->count;
  }
  return call;
}

}  // namespace

KernelCall Plan::call(const Step& step, const Counts& counts, const Addresses& addresses) const {
  return call_with(*this, step, step.inputs, counts, addresses);
}

KernelCall Plan::fused_call(const Step& step, const Counts& counts,
                            const Addresses& addresses) const {
  KernelCall result = call_with(*this, step, step.arguments(), counts, addresses);
  result.op = step.fusion ? &step.fusion->first->op : result.op;
  return result;
}

RowCopy Plan::copy(const Transfer& transfer, const Counts& counts,
                   const Addresses& addresses) const {
  const Slot& from = slots[transfer.from];
  RowCopy rows{address_of(transfer.to, addresses), address_of(transfer.from, addresses),
               from.bytes};
  if (from.origin == Origin::kInput) {
    return rows;
  }
  const TensorType type = graph->view(from.root, counts, nullptr).type();
  if (!from.part) {
    rows.row_bytes = type.bytes();
    return rows;
  }
  return {address_of(transfer.to, addresses, bytes_of(type.dtype, from.part->first)), rows.from,
          bytes_of(type.dtype, from.part->count), type.shape.rows(), type.row_bytes()};
}

Plan make_plan(const Graph& graph, const Counts& capacity, Runtime& runtime, Device& host,
               const NodeFilter& kept) {
  const RuntimeOptions& options = runtime.options();
  Plan plan{.graph = &graph, .capacity = capacity};
  assign_devices(plan, runtime, host);
  choose_kernels(plan, runtime);
  if (options.fusion) {
    fuse_steps(plan, runtime, kept);
  }
  if (options.streams) {
    assign_streams(plan);
  }
  choose_dequantised(plan, options.dequant_cache);
  assign_memory(plan, options.reuse);
  add_waits(plan);
  check_memory(plan);
  return plan;
}

}  // namespace lockstep
