#include "harness/explain/library_call.h"

#include "engine/base/strings.h"
#include "engine/runtime/transfer.h"

namespace lockstep {
namespace {

/// The target's matrix, row and column in a product, if it is there.
std::optional<Element> locate(const LibraryGemm& product, const ProductTarget& target) {
  const int64_t heads = target.element.head - product.first_head;
  const Element found{target.element.row - product.first_token, heads / product.head_step,
                      target.element.column - product.first_column};
  const Shape& shape = product.c.shape;
  const bool inside = product.stage == target.stage && heads >= 0 &&
                      heads % product.head_step == 0 && found.head < shape[0] && found.row >= 0 &&
                      found.row < shape[1] && found.column >= 0 && found.column < shape[2];
  return inside ? std::optional(found) : std::nullopt;
}

/// Calls two functions around the products that make a target, in a site of one batch.
class TargetObserver final : public GemmObserver {
 public:
  using Action = std::function<void(const LibraryGemm&, const Element& where, Stream&)>;

  TargetObserver(const ProductTarget& target, Action before, Action after)
      : target_(target), before_(std::move(before)), after_(std::move(after)) {}

  void before(const LibraryGemm& product, Stream& stream) override {
    act(before_, product, stream);
  }
  void after(const LibraryGemm& product, Stream& stream) override {
    act(after_, product, stream);
  }

  void run(const Site& site, const Side& side) {
    replay(site, side, [this](int64_t /*first*/) { return this; });
  }

 private:
  void act(const Action& action, const LibraryGemm& product, Stream& stream) const {
    if (const std::optional<Element> where = locate(product, target_); where && action) {
      action(product, *where, stream);
    }
  }

  ProductTarget target_;
  Action before_;
  Action after_;
};

}  // namespace

LibraryCall::LibraryCall(Excerpt excerpt, const Side& side, ProductTarget target)
    : site_(std::move(excerpt.site)), side_(side.with_batch(excerpt.batch)), target_(target) {
  target_.element.row -= excerpt.first;
}

std::optional<LibraryCall> LibraryCall::find(const Site& site, const Side& side,
                                             const ProductTarget& target) {
  LibraryCall call(batch_around(site, side, target.element.row), side, target);
  int64_t found = 0;
  const auto capture = [&](const LibraryGemm& product, const Element& where, Stream& stream) {
    ++found;
    call.arguments_ = {.product = product, .matrix = where.head, .row = where.row};
    call.column_ = where.column;
    call.operands_ = {download(product.a, stream).to_floats(),
                      download(product.b, stream).to_floats()};
  };
  TargetObserver(call.target_, capture, {}).run(call.site_, call.side_);
  if (found != 1) {
    return std::nullopt;
  }
  VendorCall& arguments = call.arguments_;
  arguments.live_terms = call.terms();
  arguments.live_columns = call.columns();
  if (site.is<Attention>()) {
    const Tensor& positions = site.problem.operands[Attention::kPositions].tensor;
    int64_t& keys = target.stage == kScoresStage ? arguments.live_columns : arguments.live_terms;
    keys = min64(keys, max64(positions.values<int32_t>()[target.element.row] + 1, 1));
  }
  const Facts& state = side.runtime->backend_for(site.problem.node()).state;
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
  const auto impose = [&](const LibraryGemm& product, const Element& /*where*/, Stream& stream) {
    upload(Tensor::from_floats(product.a.type(), operands.a), product.a, stream);
    upload(Tensor::from_floats(product.b.type(), operands.b), product.b, stream);
  };
  const auto read = [&](const LibraryGemm& product, const Element& where, Stream& stream) {
    row = download(product.c.slice(0, where.head, 1).slice(1, where.row, 1), stream).to_floats();
  };
  TargetObserver(target_, impose, read).run(site_, side_);
  return row;
}

}  // namespace lockstep
