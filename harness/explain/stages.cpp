#include "harness/explain/stages.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "engine/runtime/library_gemm.h"
#include "engine/runtime/transfer.h"
#include "harness/measure/difference.h"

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

/// Records the first side that it sees, and imposes that on the second.
class StageTap final : public GemmObserver {
 public:
  StageTap(const Site& site, int64_t row)
      : positions_(site.problem.operands[Attention::kPositions].tensor.values<int32_t>()),
        heads_(site.problem.operands[Attention::kQueries].tensor.shape()[1]),
        window_(std::get<Attention>(site.problem.op).window),
        anchor_(row) {
    constexpr int64_t kMostValues = int64_t{1} << 23;
    const int64_t keys = *std::ranges::max_element(positions_) + 2;
    step_ = ceil_div(site.rows() * heads_ * keys, kMostValues);
  }

  /// Absent if the side made no product.
  std::optional<Tensor> run(const Site& site, const Side& side) {
    products_ = 0;
    Replay result = replay(site, side, [&](int64_t first) {
      first_row_ = first;
      return this;
    });
    imposing_ = true;
    return products_ > 0 ? std::optional(std::move(result.values)) : std::nullopt;
  }

  void before(const LibraryGemm& product, Stream& stream) override {
    if (product.stage == kValuesStage) {
      visit(product, product.a, stream, softmax_);
    }
  }

  void after(const LibraryGemm& product, Stream& stream) override {
    if (product.stage == kScoresStage) {
      visit(product, product.c, stream, scores_);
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

  void visit(const LibraryGemm& product, const TensorView& view, Stream& stream, Stage& stage) {
    ++products_;
    std::vector<float> values = download(view, stream).to_floats();
    for (int64_t line = 0; line < view.shape.rows(); ++line) {
      const int64_t row = first_row_ + product.first_token + line % view.shape[1];
      const int64_t head = product.first_head + line / view.shape[1] * product.head_step;
      if (!watches(row)) {
        continue;
      }
      // Masked keys may differ, to no effect.
      const int64_t end = min64(positions_[row] + 1, view.shape.width());
      const int64_t first = window_ > 0 ? max64(0, end - window_) : 0;
      const auto visible =
          std::span(values).subspan(line * view.shape.width() + first, end - first);
      std::vector<float>& recorded = stage.lines[{row, head}];
      if (!imposing_) {
        recorded.assign(visible.begin(), visible.end());
      } else if (recorded.size() == visible.size()) {
        stage.meter.add(row, head, visible, recorded, first);
        std::ranges::copy(recorded, visible.begin());
      }
    }
    if (imposing_) {
      upload(Tensor::from_floats(view.type(), values), view, stream);
    }
  }

  std::span<const int32_t> positions_;
  int64_t heads_;
  int64_t window_;
  int64_t anchor_;
  int64_t step_ = 1;
  int64_t first_row_ = 0;  ///< Of the batch that is running.
  int64_t products_ = 0;
  bool imposing_ = false;
  Stage scores_{StageMeter(kScoresStage)};
  Stage softmax_{StageMeter(kSoftmaxStage)};
};

}  // namespace

std::vector<StageDifference> differing_stages(const Site& site, const Both<Side>& sides,
                                              int64_t row) {
  StageTap tap(site, row);
  const std::optional<Tensor> a = tap.run(site, sides[0]);
  const std::optional<Tensor> b = a ? tap.run(site, sides[1]) : std::nullopt;
  return a && b ? tap.differences(*a, *b) : std::vector<StageDifference>{};
}

}  // namespace lockstep
