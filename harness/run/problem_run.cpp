#include "harness/run/problem_run.h"

#include "engine/base/float_mode.h"
#include "harness/run/staged.h"

namespace lockstep {
namespace {

/// An operand on the device: staged, or loaded as a weight.
struct Placed {
  std::optional<Staged> staged;
  Buffer weight;
  TensorView weight_view;

  TensorView view(int64_t batch_index) const {
    return staged ? staged->piece(batch_index) : weight_view;
  }
};

class Rig {
 public:
  Rig(const Problem& problem, const OpCase& question, int64_t batch, Runtime& runtime)
      : problem_(problem),
        question_(question),
        batch_(batch),
        backend_(runtime.backend_for({.op = problem.op, .role = std::string(name_of(problem.op))})),
        stream_(runtime.stream(*backend_.device)) {
    for (const Operand& operand : problem.operands) {
      operands_.push_back(place(operand, runtime.pool()));
    }
    if (question.layout != Layout::kInPlace && aliasing_of(problem.op) != Aliasing::kAlways) {
      output_.staged.emplace(output_type(problem), question.layout, false, batch, *backend_.device,
                             stream_);
    }
  }

  OpRun run() {
    const Dispatch dispatch(backend_, call_for(0));
    const int64_t batches = ceil_div(question_.tokens, batch_);
    // The last batch may be short and go to another kernel, which may want more scratch.
    int64_t scratch_bytes = 0;
    for (const KernelCall& call : {call_for(0), call_for(batches - 1)}) {
      scratch_bytes = larger(scratch_bytes, dispatch.select(call.tokens).scratch_bytes(call));
    }
    const Staged scratch({DType::kF32, {1, ceil_div(scratch_bytes + 1, sizeof(float))}},
                         Layout::kContiguous, false, 1, *backend_.device, stream_);
    OpRun result;
    set_float_mode();
    for (int64_t index = 0; index < batches; ++index) {
      KernelCall call = call_for(index);
      call.scratch = scratch.piece(0).data;
      stream_.fill(call.scratch, kPoison, scratch_bytes);
      const Kernel& kernel = dispatch.select(call.tokens);
      kernel.run(call);
      result.kernels[kernel.name] = kernel.promise;
      result.narrowing = kernel.narrowing;
    }
    collect(result);
    if (!scratch.inspect().guards_intact) {
      result.trespass = "the kernel wrote outside the scratch that it declared";
    }
    return result;
  }

 private:
  Placed place(const Operand& operand, ThreadPool& pool) {
    const TensorType& type = operand.tensor.type();
    Device& device = *backend_.device;
    Placed placed;
    if (operand.kind == Operand::Kind::kWeight) {
      placed.weight = device.load_weight(source_from_bytes(type, operand.tensor.bytes()), pool);
      placed.weight_view = TensorView::contiguous(type, placed.weight.get());
      placed.weight_view.packed = device.packs(type);
    } else {
      const int64_t rows = operand.kind == Operand::Kind::kPerToken ? batch_ : type.shape[0];
      placed.staged
          .emplace(type, question_.layout, operand.kind == Operand::Kind::kKeyCache, rows, device,
                   stream_)
          .fill(operand.tensor);
    }
    return placed;
  }

  const Placed& output() const { return output_.staged ? output_ : operands_[0]; }

  KernelCall call_for(int64_t index) const {
    KernelCall call{
        .op = &problem_.op, .input_count = operands_.size(), .output = output().view(index)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      call.inputs[i] = operands_[i].view(index);
    }
    call.tokens = smaller(batch_, question_.tokens - index * batch_);
    call.stream = &stream_;
    return call;
  }

  void collect(OpRun& result) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const std::optional<Staged>& staged = operands_[i].staged;
      if (staged && &operands_[i] != &output()) {
        const Staged::Inspection input = staged->inspect();
        if (!input.guards_intact || input.content.bytes() != problem_.operands[i].tensor.bytes()) {
          result.trespass = fmt::format("the kernel wrote to input {} or around it", i);
        }
      }
    }
    if (const std::optional<Staged>& staged = output().staged) {
      const Staged::Inspection written = staged->inspect();
      result.values = written.content.to_floats();
      if (!written.guards_intact) {
        result.trespass = "the kernel wrote outside its output";
      }
    }
  }

  const Problem& problem_;
  const OpCase& question_;
  int64_t batch_;
  const Backend& backend_;
  Stream& stream_;
  std::vector<Placed> operands_;
  Placed output_;  ///< Empty if the output is the first operand.
};

}  // namespace

TensorType output_type(const Problem& problem) {
  std::vector<TensorType> types;
  types.reserve(problem.operands.size());
  for (const Operand& operand : problem.operands) {
    types.push_back(operand.tensor.type());
  }
  return infer(problem.op, types);
}

OpRun run_problem(const Problem& problem, const OpCase& question, int64_t batch, Runtime& runtime) {
  return Rig(problem, question, batch, runtime).run();
}

}  // namespace lockstep
