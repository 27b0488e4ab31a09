#include "harness/engines/native/op_runner.h"

#include "engine/base/float_mode.h"
#include "engine/base/portable.h"
#include "harness/engines/native/guarded_memory.h"
#include "harness/engines/op_groups.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

/// An operand on the device: in guarded memory, or loaded as a weight.
struct DeviceOperand {
  std::unique_ptr<GuardedTensor> guarded;
  Tensor content;
  Buffer weight;
  TensorView weight_view;

  TensorView view(int64_t batch_index) const {
    return guarded ? guarded->piece(batch_index) : weight_view;
  }
};

int64_t copies_for(const OpInstance& instance, const BatchGroup& group) {
  if (instance.layout != Layout::kRepeated) {
    return 1;
  }
  if (group.batch != group.rows || aliasing_of(instance.op) == Aliasing::kAlways ||
      instance.is_whole() || is_recurrent(instance.op)) {
    refuse(R"(the layout "repeated" needs batch "all", and an op whose tokens are independent)");
  }
  // Where each row comes to one value, it is the rows that pass the limit.
  const Shape output = instance.output_type().shape;
  const Operand& first = instance.operands[0];
  const bool reduces = output.width() == 1 && first.kind == kPerToken;
  return copies_past_32_bits((reduces ? first.shape() : output).elements());
}

/// The shares of rows in which a plan would compute a matmul, or none.
std::vector<RowRange> parts_of(const OpInstance& instance, const Device& device,
                               const Runtime& runtime) {
  std::vector<RowRange> parts;
  const Operand& weight = instance.operands[0];
  if (weight.kind == kWeight) {
    for (const auto& [owner, rows] :
         runtime.offload().split_rows(instance.op, device, weight.shape()[0])) {
      parts.push_back(rows);
    }
  }
  return parts;
}

/// Some consecutive rows of an instance, on their device.
class OpRunner {
 public:
  OpRunner(const OpInstance& instance, BatchGroup group, Runtime& runtime)
      : instance_(instance),
        node_(instance.node()),
        group_(std::move(group)),
        copies_(copies_for(instance, group_)),
        backend_(runtime.backend_for(node_)),
        device_(*runtime.device_slot_of(node_).device),
        stream_(runtime.stream(device_)),
        parts_(parts_of(instance, device_, runtime)) {
    for (const Operand& operand : instance.operands) {
      operands_.push_back(load(operand, runtime.pool()));
    }
    if (!is_in_place(instance)) {
      TensorType type = instance.output_type();
      type.shape[0] = group_.rows;
      output_.guarded = reserve(type, kPerToken);
    }
  }

  /// Gives the output. `first_row` is that of the group in `result`.
  std::vector<float> run(const OpOptions& options, int64_t first_row, OpResult& result) {
    const Dispatch dispatch(backend_, call_for(0));
    const int64_t batches = ceil_div(group_.rows, group_.batch);
    // The last batch may be short and go to another kernel, which may want more scratch.
    int64_t scratch_bytes = 0;
    for (const KernelCall& call : {call_for(0), call_for(batches - 1)}) {
      scratch_bytes = std::max(scratch_bytes, dispatch.select(call.tokens).scratch_bytes(call));
    }
    const GuardedScratch scratch(scratch_bytes, device_, stream_);

    set_float_mode();
    for (int64_t index = 0; index < batches; ++index) {
      const int64_t row = first_row + index * group_.batch;
      KernelCall call = call_for(index);
      call.scratch = scratch.data();
      call.gemm_observer = options.observe ? options.observe(row) : nullptr;
      if (options.poison_every_batch) {
        stream_.fill(call.scratch, kPoison, scratch_bytes);
      }
      const Kernel& kernel = dispatch.select(call.tokens);
      submit(kernel, call);
      result.kernels.add(row, kernel.name);
      result.exact = result.exact && kernel.guarantee == Guarantee::kExact;
      // One truth serves all the rows, so a backend's downcast may not depend on the batch.
      LOCKSTEP_ASSERT(result.downcast.value_or(kernel.downcast) == kernel.downcast);
      result.downcast = kernel.downcast;
    }
    std::vector<float> values = collect(result);
    if (!scratch.guards_intact()) {
      result.stray_write = "the kernel wrote outside the scratch that it declared";
    }
    return values;
  }

  OpTiming time(int64_t calls) {
    KernelCall call = call_for(0);
    const Kernel& kernel = Dispatch(backend_, call).select(call.tokens);
    const GuardedScratch scratch(kernel.scratch_bytes(call), device_, stream_);
    call.scratch = scratch.data();
    submit(kernel, call);
    stream_.finish();
    const Stopwatch stopwatch;
    for (int64_t done = 0; done < calls; ++done) {
      submit(kernel, call);
    }
    stream_.finish();
    return {kernel.name, stopwatch.seconds() / static_cast<double>(calls)};
  }

 private:
  /// A library's bits may depend on the shape of a part, so the parts run too, all on one device.
  void submit(const Kernel& kernel, const KernelCall& call) {
    if (parts_.empty()) {
      stream_.run(kernel, call);
    }
    for (const RowRange& rows : parts_) {
      KernelCall part = call;
      part.inputs[0].data += rows.first * call.inputs[0].type().row_bytes();
      part.inputs[0].shape[0] = rows.count;
      part.output = call.output.slice(1, rows.first, rows.count);
      part.first_column = rows.first;
      stream_.run(kernel, part);
    }
    if (call.gemm_observer != nullptr) {
      stream_.finish();  // The next batch may change what the observer looks for.
    }
  }

  std::unique_ptr<GuardedTensor> reserve(const TensorType& type, Operand::Kind kind,
                                         int64_t pitch = 0) {
    const Layout layout = instance_.layout;
    const bool transposed = kind == kKeyCache;
    const int64_t rows = kind == kPerToken ? group_.batch : type.shape[0];
    if (layout == Layout::kRepeated && kind == kPerToken) {
      return guard_repeated(type, copies_, device_, stream_);
    }
    if (layout == Layout::kFar && type.dtype != DType::kI32 && type.shape.rank() > 1) {
      return guard_far(type, transposed, rows, device_, stream_);
    }
    return guard(type, layout, transposed, rows, device_, stream_, pitch);
  }

  DeviceOperand load(const Operand& operand, ThreadPool& pool) {
    const TensorType& type = operand.type();
    DeviceOperand loaded;
    if (operand.kind == kWeight) {
      if (!operand.resident) {
        loaded.weight = device_.load_weight(
            operand.source ? *operand.source : source_from_bytes(type, operand.tensor.bytes()),
            pool);
      }
      loaded.weight_view = TensorView::contiguous(
          type, operand.resident ? operand.resident(device_, pool) : loaded.weight.get());
      loaded.weight_view.packed = device_.packs(type);
    } else {
      loaded.content = content_for(operand, group_);
      loaded.guarded = reserve(loaded.content.type(), operand.kind, operand.pitch);
      loaded.guarded->fill(loaded.content);
    }
    return loaded;
  }

  const DeviceOperand& output() const {
    return output_.guarded ? output_ : operands_[aliased_input(instance_.op)];
  }

  KernelCall call_for(int64_t index) const {
    KernelCall call{.op = &instance_.op,
                    .node = &node_,
                    .input_count = operands_.size(),
                    .output = output().view(index)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      call.inputs[i] = operands_[i].view(index);
    }
    call.tokens = copies_ * std::min(group_.batch, group_.rows - index * group_.batch);
    call.stream = &stream_;
    return call;
  }

  /// Each group has sequences of its own, and adds what it has changed.
  void collect_state(OpResult& result) const {
    const std::span<const float> before = operands_.front().content.values<float>();
    const std::vector<float> after =
        inspect_output(operands_.front().guarded->inspect(), result.stray_write);
    if (result.state.empty()) {
      result.state = after;
    }
    for (size_t i = 0; i < after.size(); ++i) {
      if (bit_cast<uint32_t>(after[i]) != bit_cast<uint32_t>(before[i])) {
        result.state[i] = after[i];
      }
    }
  }

  std::vector<float> collect(OpResult& result) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const std::unique_ptr<GuardedTensor>& guarded = operands_[i].guarded;
      if (i == 0 && is_recurrent(instance_.op)) {
        collect_state(result);
      } else if (guarded && &operands_[i] != &output()) {
        inspect_input(i, guarded->inspect(), operands_[i].content, result.stray_write);
      }
    }
    return inspect_output(output().guarded->inspect(), result.stray_write);
  }

  const OpInstance& instance_;
  Node node_;
  BatchGroup group_;
  int64_t copies_;
  const Backend& backend_;
  Device& device_;
  Stream& stream_;
  std::vector<RowRange> parts_;
  std::vector<DeviceOperand> operands_;
  DeviceOperand output_;  ///< Empty if the output lies over an operand.
};

}  // namespace

OpResult run_instance(const OpInstance& instance, int64_t batch, const OpOptions& options,
                      Runtime& runtime) {
  const auto run_group = [&](const OpInstance& part, const BatchGroup& group, int64_t first_row,
                             OpResult& result) {
    return OpRunner(part, group, runtime).run(options, first_row, result);
  };
  return run_groups(instance, batch, run_group);
}

OpTiming time_instance(const OpInstance& instance, int64_t calls, Runtime& runtime) {
  return OpRunner(instance, {0, instance.rows(), instance.rows()}, runtime).time(calls);
}

}  // namespace lockstep
