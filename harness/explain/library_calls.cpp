// Looks inside a node, at the calls that its kernel makes to a library.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/runtime/transfer.h"
#include "harness/explain/steps.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

class StageMeter {
 public:
  explicit StageMeter(std::string_view stage) : result_{stage} {}

  /// The values are those from column `first` on.
  void add(int64_t row, int64_t head, std::span<const float> b, std::span<const float> a,
           int64_t first = 0) {
    meter_.add(b, a);
    if (const std::optional<Mismatch> mismatch = compare(b, a).first) {
      const Element element{row, head, first + mismatch->index};
      result_.first = !differs_ || row < result_.first.row ? element : result_.first;
      result_.last = !differs_ || row > result_.last.row ? element : result_.last;
      differs_ = true;
    }
  }

  void report(std::vector<StageDifference>& differences) const {
    if (differs_) {
      differences.push_back(result_);
      differences.back().relative = meter_.result().relative;
    }
  }

 private:
  DifferenceMeter meter_;
  StageDifference result_;
  bool differs_ = false;
};

/// Records the scores and probabilities of the first side that it runs. It overwrites the second
/// side's with them as that runs, so each stage has identical inputs.
class StageObserver final : public GemmObserver {
 public:
  StageObserver(const OpInstance& instance, int64_t row)
      : instance_(instance), heads_(instance.operands.front().shape()[1]), anchor_(row) {
    constexpr int64_t kMostValues = int64_t{1} << 23;
    int64_t keys = 0;
    for (int64_t index = 0; index < instance.rows(); ++index) {
      visible_.push_back(record_of(instance.op).visible_keys(instance, index));
      keys = std::max(keys, visible_.back().second);
    }
    step_ = ceil_div(instance.rows() * heads_ * (keys + 1), kMostValues);
  }

  /// Absent if the side called no library.
  std::optional<Tensor> run(const Side& side) {
    calls_ = 0;
    OpResult result = side.run_op(instance_, {.observe = [&](int64_t first) {
                                    first_row_ = first;
                                    return this;
                                  }});
    overwrites_ = true;
    return calls_ > 0 ? std::optional(std::move(result.values)) : std::nullopt;
  }

  void before(const LibraryGemm& gemm, Stream& stream) override {
    if (gemm.stage == kValuesStage) {
      visit(gemm, gemm.a, stream, softmax_);
    }
  }

  void after(const LibraryGemm& gemm, Stream& stream) override {
    if (gemm.stage == kScoresStage) {
      visit(gemm, gemm.c, stream, scores_);
    }
  }

  std::vector<StageDifference> differences(const Tensor& a, const Tensor& b) const {
    const int64_t width = a.shape().width() / heads_;
    StageMeter values(kValuesStage);
    for (int64_t line = 0; line < a.shape()[0] * heads_; ++line) {
      if (watches(line / heads_)) {
        values.add(line / heads_, line % heads_, b.values<float>().subspan(line * width, width),
                   a.values<float>().subspan(line * width, width));
      }
    }
    std::vector<StageDifference> result;
    scores_.meter.report(result);
    softmax_.meter.report(result);
    values.report(result);
    return result;
  }

 private:
  struct Stage {
    StageMeter meter;
    std::map<std::pair<int64_t, int64_t>, std::vector<float>> lines;  ///< By row and head.
  };

  bool watches(int64_t row) const { return row % step_ == anchor_ % step_; }

  void visit(const LibraryGemm& gemm, const TensorView& view, Stream& stream, Stage& stage) {
    ++calls_;
    std::vector<float> values = download(view, stream).to_floats();
    for (int64_t line = 0; line < view.shape.rows(); ++line) {
      const int64_t row = first_row_ + gemm.first_token + line % view.shape[1];
      const int64_t head = gemm.first_head + line / view.shape[1] * gemm.head_step;
      if (!watches(row)) {
        continue;
      }
      // Masked keys may differ, to no effect.
      const int64_t end = std::min(visible_[row].second, view.shape.width());
      const int64_t first = std::min(visible_[row].first, end);
      const auto keys = std::span(values).subspan(line * view.shape.width() + first, end - first);
      std::vector<float>& recorded = stage.lines[{row, head}];
      if (!overwrites_) {
        recorded.assign(keys.begin(), keys.end());
      } else if (recorded.size() == keys.size()) {
        stage.meter.add(row, head, keys, recorded, first);
        std::ranges::copy(recorded, keys.begin());
      }
    }
    if (overwrites_) {
      upload(Tensor::from_floats(view.type(), values), view, stream);
    }
  }

  const OpInstance& instance_;
  std::vector<std::pair<int64_t, int64_t>> visible_;  ///< The keys of each row.
  int64_t heads_;
  int64_t anchor_;
  int64_t step_ = 1;
  int64_t first_row_ = 0;  ///< Of the batch that is running.
  int64_t calls_ = 0;
  bool overwrites_ = false;
  Stage scores_{StageMeter(kScoresStage)};
  Stage softmax_{StageMeter(kSoftmaxStage)};
};

/// The target's matrix, row and column in a call, if it is there.
std::optional<Element> locate(const LibraryGemm& gemm, const SumTarget& target) {
  const int64_t heads = target.element.head - gemm.first_head;
  const Element found{target.element.row - gemm.first_token, heads / gemm.head_step,
                      target.element.column - gemm.first_column};
  const Shape& shape = gemm.c.shape;
  const bool inside = gemm.stage == target.stage && heads >= 0 && heads % gemm.head_step == 0 &&
                      found.head < shape[0] && found.row >= 0 && found.row < shape[1] &&
                      found.column >= 0 && found.column < shape[2];
  return inside ? std::optional(found) : std::nullopt;
}

/// Runs a batch, with two functions around the calls that make its target.
class TargetObserver final : public GemmObserver {
 public:
  using Hook = std::function<void(const LibraryGemm&, const Element& where, Stream&)>;

  static void run(const TargetBatch& batch, Hook before, Hook after) {
    TargetObserver observer(batch.target, std::move(before), std::move(after));
    batch.side.run_op(batch.instance, {.observe = [&](int64_t /*first*/) { return &observer; }});
  }

  void before(const LibraryGemm& gemm, Stream& stream) override { call(before_, gemm, stream); }
  void after(const LibraryGemm& gemm, Stream& stream) override { call(after_, gemm, stream); }

 private:
  TargetObserver(const SumTarget& target, Hook before, Hook after)
      : target_(target), before_(std::move(before)), after_(std::move(after)) {}

  void call(const Hook& hook, const LibraryGemm& gemm, Stream& stream) const {
    if (const std::optional<Element> where = locate(gemm, target_); where && hook) {
      hook(gemm, *where, stream);
    }
  }

  SumTarget target_;
  Hook before_;
  Hook after_;
};

/// Through the kernel, whoever wrote it.
SumOrder kernel_order(TargetBatch& batch) {
  const std::optional<Downcast> downcast = batch.side.run_op(batch.instance).downcast;
  if (downcast == Downcast::kInt8Activations || downcast == Downcast::kInt16Activations) {
    return {fmt::format("not a float product: it sums integers, in blocks of {}",
                        downcast == Downcast::kInt8Activations ? kBlockSize : kChunk)};
  }
  if (const DType type = batch.instance.operands[0].type().dtype; !downcast && is_quantised(type)) {
    return {fmt::format("not known: {} weights cannot hold the terms that would show it",
                        name_of(type))};
  }
  const SumProbe probe =
      record_of(batch.instance.op).probe_sum(batch.instance, batch.target.element);
  const auto add = [&](std::span<const float> terms) {
    probe.set_terms(batch.instance, terms);
    const Tensor all = batch.side.run_op(batch.instance).values;
    const std::span<const float> sums = all.values<float>().subspan(probe.first_value, probe.sums);
    return std::vector(sums.begin(), sums.end());
  };
  const bool half_range = probe.term_type == DType::kF16 || downcast == Downcast::kF16;
  return reveal_order({probe.terms, probe.sums, probe.target, half_range, add});
}

SumOrder library_order(const LibraryCall& call) {
  VendorOperands operands = call.operands();
  std::fill_n(operands.a.begin() + call.row_start(), call.terms(), 1.0F);
  const auto add = [&](std::span<const float> terms) {
    for (int64_t index = 0; index < std::ssize(terms); ++index) {
      operands.b[call.term_index(index / call.terms(), index % call.terms())] = terms[index];
    }
    return call.row_given(operands);
  };
  return reveal_order({call.terms(), call.columns(), call.column(),
                       call.arguments().product.precision == Downcast::kF16, add});
}

SumOrder order_of(TargetBatch batch) {
  if (record_of(batch.instance.op).probe_sum != nullptr) {
    return kernel_order(batch);
  }
  const std::optional<LibraryCall> call = LibraryCall::find(std::move(batch));
  return call ? library_order(*call)
              : SumOrder{"not known: this kernel fuses attention, and has no product to probe"};
}

}  // namespace

std::vector<StageDifference> differing_stages(const OpInstance& instance, const Both<Side>& sides,
                                              int64_t row) {
  if (record_of(instance.op).visible_keys == nullptr) {
    return {};
  }
  StageObserver observer(instance, row);
  const std::optional<Tensor> a = observer.run(sides[0]);
  const std::optional<Tensor> b = a ? observer.run(sides[1]) : std::nullopt;
  return a && b ? observer.differences(*a, *b) : std::vector<StageDifference>{};
}

std::vector<SumTarget> sum_targets(const Suspect& suspect,
                                   std::span<const StageDifference> stages) {
  const OpRecord& record = record_of(suspect.instance.op);
  const auto& [row, unused, column] = suspect.element;
  if (record.probe_sum != nullptr || record.inner_matmul != nullptr) {
    return {{"", {row, 0, column}}};
  }
  if (record.visible_keys == nullptr) {
    return {};
  }
  if (stages.empty()) {
    const int64_t head_dim = suspect.instance.output_type().shape.width();
    return {{kScoresStage, {row, column / head_dim, 0}},
            {kValuesStage, {row, column / head_dim, column % head_dim}}};
  }
  std::vector<SumTarget> targets;
  for (const StageDifference& difference : stages) {
    if (difference.stage != kSoftmaxStage) {
      // An early token has too few keys for their order to say much.
      targets.push_back({difference.stage,
                         difference.stage == kScoresStage ? difference.first : difference.last});
    }
  }
  return targets;
}

TargetBatch::TargetBatch(const ExplainContext& context, const OpInstance& whole, const Side& of,
                         SumTarget sum)
    : side(of), target(sum) {
  const BatchGroup batch = whole.batch_holding(sum.element.row, of.batch());
  instance = with_rows(whole, batch);
  target.element.row -= batch.first;
  if (const auto inner_matmul = record_of(whole.op).inner_matmul) {
    instance = inner_matmul(instance, target.element);
    // A `place` rule for the op would not catch a matmul, and the op's rows are never split.
    side = context.side(of.engine->setup_for(whole.node()).with_devices_of({}));
  }
  side = side.with_batch(instance.rows());
}

std::optional<LibraryCall> LibraryCall::find(TargetBatch batch) {
  LibraryCall call(std::move(batch));
  int64_t found = 0;
  const auto capture = [&](const LibraryGemm& gemm, const Element& where, Stream& stream) {
    ++found;
    call.arguments_ = {.product = gemm, .matrix = where.head, .row = where.row};
    call.column_ = where.column;
    call.operands_ = {download(gemm.a, stream).to_floats(), download(gemm.b, stream).to_floats()};
  };
  TargetObserver::run(call.batch_, capture, {});
  if (found != 1) {
    return std::nullopt;
  }
  const auto& [instance, side, target] = call.batch_;
  VendorCall& arguments = call.arguments_;
  arguments.live_terms = call.terms();
  arguments.live_columns = call.columns();
  if (const auto visible_keys = record_of(instance.op).visible_keys) {
    int64_t& keys = target.stage == kScoresStage ? arguments.live_columns : arguments.live_terms;
    keys = std::clamp<int64_t>(visible_keys(instance, target.element.row).second, 1, keys);
  }
  const Facts& state = side.engine->backend_for(instance.node()).state;
  if (const auto threads = state.find("library threads"); threads != state.end()) {
    arguments.threads = static_cast<int>(parse_integer(threads->second).value_or(0));
  }
  return call;
}

int64_t LibraryCall::row_start() const {
  return (arguments_.matrix * arguments_.product.a.shape[1] + arguments_.row) * terms();
}

int64_t LibraryCall::term_index(int64_t column, int64_t term) const {
  return arguments_.matrix * columns() * terms() +
         (arguments_.product.transpose_b ? column * terms() + term : term * columns() + column);
}

std::vector<float> LibraryCall::row_given(const VendorOperands& operands) const {
  std::vector<float> row;
  const auto put = [](const VendorOperands& values, const LibraryGemm& gemm, Stream& stream) {
    upload(Tensor::from_floats(gemm.a.type(), values.a), gemm.a, stream);
    upload(Tensor::from_floats(gemm.b.type(), values.b), gemm.b, stream);
  };
  const auto overwrite = [&](const LibraryGemm& gemm, const Element& /*where*/, Stream& stream) {
    put(operands, gemm, stream);
  };
  const auto read = [&](const LibraryGemm& gemm, const Element& where, Stream& stream) {
    row = download(gemm.c.slice(0, where.head, 1).slice(1, where.row, 1), stream).to_floats();
    put(operands_, gemm, stream);  // One of them may be the model's own weight.
  };
  TargetObserver::run(batch_, overwrite, read);
  return row;
}

std::optional<Orders> orders_of(const ExplainContext& context, const Both<Side>& sides,
                                const Suspect& suspect, std::span<const StageDifference> stages) {
  const std::vector<SumTarget> targets = sum_targets(suspect, stages);
  // Only our own kernels are known to multiply by an expert as they do by any matrix.
  if (targets.empty() ||
      (record_of(suspect.instance.op).inner_matmul != nullptr &&
       !(sides[0].can(Capability::kGraph) && sides[1].can(Capability::kGraph)))) {
    return std::nullopt;
  }
  const SumTarget& target = targets.front();
  return Orders{suspect.instance.node().name(),
                target.stage.empty() ? std::nullopt : std::optional(std::string(target.stage)),
                {order_of({context, suspect.instance, sides[0], target}),
                 order_of({context, suspect.instance, sides[1], target})}};
}

}  // namespace lockstep
