#include "harness/run/problem_run.h"

#include "engine/base/float_mode.h"
#include "harness/run/huge.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// An operand on the device: staged, or loaded as a weight.
struct Placed {
  std::unique_ptr<Staging> staged;
  Tensor content;
  Buffer weight;
  TensorView weight_view;

  TensorView view(int64_t batch_index) const {
    return staged ? staged->piece(batch_index) : weight_view;
  }
};

int64_t copies_for(const Problem& problem, const RunManner& manner) {
  if (manner.layout != Layout::kRepeated) {
    return 1;
  }
  if (manner.batch != manner.tokens || aliasing_of(problem.op) == Aliasing::kAlways ||
      is_whole(problem)) {
    refuse(R"(the layout "repeated" needs batch "all", and an op whose tokens are independent)");
  }
  // Where each row comes to one value, it is the rows that pass the limit.
  const Shape output = output_type(problem).shape;
  const Shape& first = problem.operands[0].tensor.shape();
  const bool reduces = output.width() == 1 && problem.operands[0].kind == Operand::Kind::kPerToken;
  return copies_past_32_bits((reduces ? first : output).elements());
}

RunManner in_one_call(const Problem& problem, RunManner manner) {
  manner.first = 0;
  manner.tokens = manner.batch = tokens_of(problem);
  return manner;
}

/// The shares of rows in which a plan would compute a product, or none.
std::vector<RowRange> parts_of(const Problem& problem, const Device& device,
                               const Runtime& runtime) {
  std::vector<RowRange> parts;
  const Operand& weight = problem.operands[0];
  if (weight.kind == Operand::Kind::kWeight) {
    for (const auto& [owner, rows] :
         runtime.offload().split_rows(problem.op, device, weight.tensor.shape()[0])) {
      parts.push_back(rows);
    }
  }
  return parts;
}

class Rig {
 public:
  Rig(const Problem& problem, const RunManner& manner, Runtime& runtime)
      : problem_(problem),
        node_(problem.node()),
        manner_(manner),
        copies_(copies_for(problem, manner)),
        backend_(runtime.backend_for(node_)),
        device_(*runtime.device_slot_of(node_).device),
        stream_(runtime.stream(device_)),
        parts_(parts_of(problem, device_, runtime)) {
    for (const Operand& operand : problem.operands) {
      operands_.push_back(place(operand, runtime.pool()));
    }
    if (manner.layout != Layout::kInPlace && aliasing_of(problem.op) != Aliasing::kAlways) {
      TensorType type = output_type(problem);
      type.shape[0] = manner.tokens;
      output_.staged = stage(type, Operand::Kind::kPerToken);
    }
  }

  OpRun run() {
    const Dispatch dispatch(backend_, call_for(0));
    const int64_t batches = ceil_div(manner_.tokens, manner_.batch);
    // The last batch may be short and go to another kernel, which may want more scratch.
    int64_t scratch_bytes = 0;
    for (const KernelCall& call : {call_for(0), call_for(batches - 1)}) {
      scratch_bytes = max64(scratch_bytes, dispatch.select(call.tokens).scratch_bytes(call));
    }
    const GuardedScratch scratch(scratch_bytes, device_, stream_);
    OpRun result;
    set_float_mode();
    for (int64_t index = 0; index < batches; ++index) {
      KernelCall call = call_for(index);
      call.scratch = scratch.data();
      if (manner_.poison_every_batch) {
        stream_.fill(call.scratch, kPoison, scratch_bytes);
      }
      if (manner_.observe) {
        call.gemm_observer = manner_.observe(manner_.first + index * manner_.batch);
      }
      const Kernel& kernel = dispatch.select(call.tokens);
      give(kernel, call);
      result.kernels[kernel.name] = kernel.guarantee;
      result.batch_kernels.push_back(kernel.name);
      // One truth serves all the rows, so a backend's narrowing may not depend on the batch.
      LOCKSTEP_ASSERT(index == 0 || result.downcast == kernel.downcast);
      result.downcast = kernel.downcast;
    }
    collect(result);
    if (!scratch.guards_intact()) {
      result.trespass = "the kernel wrote outside the scratch that it declared";
    }
    return result;
  }

  OpTiming time(int64_t calls) {
    KernelCall call = call_for(0);
    const Kernel& kernel = Dispatch(backend_, call).select(call.tokens);
    const GuardedScratch scratch(kernel.scratch_bytes(call), device_, stream_);
    call.scratch = scratch.data();
    give(kernel, call);
    stream_.finish();
    const Stopwatch stopwatch;
    for (int64_t done = 0; done < calls; ++done) {
      give(kernel, call);
    }
    stream_.finish();
    return {kernel.name, stopwatch.seconds() / static_cast<double>(calls)};
  }

 private:
  /// A library's bits may depend on the shape of a part, so the parts run too, all on one device.
  void give(const Kernel& kernel, const KernelCall& call) {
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
      stream_.finish();  // The next batch may change what the observer is after.
    }
  }

  std::unique_ptr<Staging> stage(const TensorType& type, Operand::Kind kind, int64_t pitch = 0) {
    const bool per_token = kind == Operand::Kind::kPerToken;
    const bool transposed = kind == Operand::Kind::kKeyCache;
    const int64_t rows = per_token ? manner_.batch : type.shape[0];
    if (manner_.layout == Layout::kRepeated && per_token) {
      return stage_repeated(type, copies_, device_, stream_);
    }
    if (manner_.layout == Layout::kFar && type.dtype != DType::kI32 && type.shape.rank() > 1) {
      return stage_far(type, transposed, rows, device_, stream_);
    }
    return std::make_unique<Staged>(type, manner_.layout, transposed, rows, device_, stream_,
                                    pitch);
  }

  /// The part of an operand that this run has.
  Tensor content(const Operand& operand) const {
    return operand.kind == Operand::Kind::kPerToken
               ? Tensor(operand.tensor.view().slice(0, manner_.first, manner_.tokens))
               : operand.tensor;
  }

  Placed place(const Operand& operand, ThreadPool& pool) {
    const TensorType& type = operand.tensor.type();
    Placed placed;
    if (operand.kind == Operand::Kind::kWeight) {
      if (!operand.resident) {
        placed.weight = device_.load_weight(source_from_bytes(type, operand.tensor.bytes()), pool);
      }
      placed.weight_view = TensorView::contiguous(
          type, operand.resident ? operand.resident(device_, pool) : placed.weight.get());
      placed.weight_view.packed = device_.packs(type);
    } else {
      placed.content = content(operand);
      placed.staged = stage(placed.content.type(), operand.kind, operand.pitch);
      placed.staged->fill(placed.content);
    }
    return placed;
  }

  const Placed& output() const {
    return output_.staged ? output_ : operands_[aliased_input(problem_.op)];
  }

  KernelCall call_for(int64_t index) const {
    KernelCall call{.op = &problem_.op,
                    .node = &node_,
                    .input_count = operands_.size(),
                    .output = output().view(index)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      call.inputs[i] = operands_[i].view(index);
    }
    call.tokens = copies_ * min64(manner_.batch, manner_.tokens - index * manner_.batch);
    call.stream = &stream_;
    return call;
  }

  void collect(OpRun& result) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const std::unique_ptr<Staging>& staged = operands_[i].staged;
      if (staged && &operands_[i] != &output()) {
        const Staging::Inspection input = staged->inspect();
        if (!input.guards_intact || input.content.bytes() != operands_[i].content.bytes()) {
          result.trespass = fmt::format("the kernel wrote to input {} or around it", i);
        }
      }
    }
    if (const std::unique_ptr<Staging>& staged = output().staged) {
      const Staging::Inspection written = staged->inspect();
      result.values = written.content.to_floats();
      if (!written.guards_intact) {
        result.trespass = "the kernel wrote outside its output";
      }
    }
  }

  const Problem& problem_;
  Node node_;
  const RunManner& manner_;
  int64_t copies_;
  const Backend& backend_;
  Device& device_;
  Stream& stream_;
  std::vector<RowRange> parts_;
  std::vector<Placed> operands_;
  Placed output_;  ///< Empty if the output lies over an operand.
};

}  // namespace

OpRun run_problem(const Problem& problem, const RunManner& manner, Runtime& runtime) {
  return Rig(problem, is_whole(problem) ? in_one_call(problem, manner) : manner, runtime).run();
}

OpTiming time_problem(const Problem& problem, Layout layout, int64_t calls, Runtime& runtime) {
  return Rig(problem, in_one_call(problem, {layout}), runtime).time(calls);
}

}  // namespace lockstep
