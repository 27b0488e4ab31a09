#include "harness/check/checker.h"

#include <algorithm>
#include <cmath>

#include "engine/base/portable.h"
#include "engine/math/row_digest.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

// The least that a sample has. The edges are where tiles end.
constexpr int64_t kFewestRows = 6;
constexpr int64_t kFewestMatmulRows = 16;
constexpr int64_t kFewestColumns = 64;
constexpr int64_t kEdgeColumns = 8;

std::shared_ptr<const oracle::Array> decode(const Tensor& tensor) {
  return std::make_shared<oracle::Array>(oracle::decode(tensor.type(), tensor.bytes()));
}

/// A right kernel scores up to 15 on constants, and one that rounds to TF32 at least 27.
constexpr double kLargestScore = 16;
/// On random inputs, it scores under 1.
constexpr double kLargestRandomScore = 2;

/// What float32 may make of a RoPE's angles.
double angle_error(const OpInstance& instance) {
  if (instance.angles) {
    return 0x1p-21 * std::ranges::max(instance.angles->positions);
  }
  return std::holds_alternative<RopeTable>(instance.op)
             ? 0x1p-21 * std::ranges::max(instance.operands[0].indices())
             : 0;
}

using Candidates = std::vector<const oracle::PrecisionClass*>;

/// An overflow in a narrow format is that format's right answer, and a bug all the same.
Candidates candidates_for(OracleSample& sample, const Tensor& output,
                          std::optional<oracle::Precision> limit) {
  const bool is_finite = all_finite(sample.take(output));
  Candidates candidates;
  for (const oracle::PrecisionClass& known :
       sample.classes(oracle::storage_of(output.values<float>())).known) {
    if (candidates.empty() || (is_finite && known.precision <= limit.value_or(known.precision))) {
      candidates.push_back(&known);
    }
  }
  return candidates;
}

/// The values of a sample that one kernel made, and what each precision class makes of those.
class KernelValues {
 public:
  /// `places` are among the sample's values. None for all.
  KernelValues(OracleSample& sample, const Tensor& output, std::vector<int64_t> places = {})
      : sample_(sample), places_(std::move(places)), values_(pick(sample.take(output))) {}

  std::span<const float> values() const { return values_; }
  int64_t place_of(int64_t index) const { return places_.empty() ? index : places_[index]; }

  const oracle::Truth& truth_of(const oracle::PrecisionClass& known) {
    const oracle::Truth& all = sample_.truth_of(known);
    if (places_.empty()) {
      return all;
    }
    return truths_[&known] = {
               {.values = pick(all.result.values)}, pick(all.bounds), pick(all.rms_units)};
  }

  const oracle::PrecisionClass& nearest(Candidates candidates) {
    std::erase_if(candidates, std::mem_fn(&oracle::PrecisionClass::by_rms_alone));
    return **std::ranges::min_element(candidates, {}, [&](const oracle::PrecisionClass* known) {
      const oracle::Truth& truth = truth_of(*known);
      return std::pair(compare<double>(values_, truth.result.values).relative,
                       score(values_, truth, false).worst);
    });
  }

 private:
  template <typename Value>
  std::vector<Value> pick(const std::vector<Value>& all) const {
    if (places_.empty() || all.empty()) {
      return all;
    }
    std::vector<Value> some(places_.size());
    std::ranges::transform(places_, some.begin(), [&](int64_t place) { return all[place]; });
    return some;
  }

  OracleSample& sample_;
  std::vector<int64_t> places_;
  std::vector<float> values_;
  std::map<const oracle::PrecisionClass*, oracle::Truth> truths_;
};

/// Prefers a class whose RMS score is at most 1. Otherwise a coarser class is
/// taken only if it halves the error. The RMS score is needed because, on long rows, one class's
/// worst-case bound also admits the rounding of the next. The inputs need not be random, so the
/// score only tells classes apart.
void fit_class(KernelValues& made, const Candidates& candidates, double largest_score,
               NodeCheck& check) {
  const std::span<const float> values = made.values();
  std::pair<bool, double> best = {true, HUGE_VAL};
  double error = 0;
  for (size_t index = 0; index < candidates.size(); ++index) {
    const oracle::PrecisionClass& candidate = *candidates[index];
    const oracle::Truth& truth = made.truth_of(candidate);
    const double residue = compare<double>(values, truth.result.values).relative;
    error = index == 0 ? residue : error;
    const double rms = rms_score(values, truth);
    const BoundScore found = candidate.by_rms_alone ? BoundScore{rms} : score(values, truth, false);
    if (!found.holds() || !(rms <= largest_score) ||
        (check.precision && !(std::pair(rms > 1, 2 * residue) < best))) {
      continue;
    }
    best = {rms > 1, residue};
    check.precision = candidate.precision;
    check.score = found;
    if (rms <= 1 && (index == 0 || truth.rms_units.empty() || kLargestScore * residue < error)) {
      return;
    }
  }
}

/// An op that ran alone must fit a class, however small its error is.
NodeCheck check_kernel(OracleSample& sample, const OpResult& result, std::vector<int64_t> places) {
  KernelValues made(sample, result.values, std::move(places));
  const Candidates candidates = candidates_for(sample, result.values, result.limit);
  NodeCheck check{.is_long_sum = record_of(sample.instance().op).value_cost != nullptr};
  const bool is_random =
      sample.instance().random_inputs && std::ssize(made.values()) >= kFewestForRms;
  const double largest_score = is_random ? kLargestRandomScore : kLargestScore;
  fit_class(made, candidates, largest_score, check);
  if (check.precision) {
    return check;
  }
  const oracle::PrecisionClass& nearest = made.nearest(candidates);
  check.score = score(made.values(), made.truth_of(nearest), false);
  check.score.rms = rms_score(made.values(), made.truth_of(nearest)) / largest_score;
  check.score.remark =
      fmt::format("no precision fits, and the nearest is {}", name_of(nearest.precision));
  if (std::optional<Mismatch>& first = check.score.first; first && !std::isfinite(first->value)) {
    const auto& known = sample.classes(oracle::Precision::kF32).known;
    const auto narrow = std::ranges::find_if(known, [&](const oracle::PrecisionClass& one) {
      return !std::isfinite(made.truth_of(one).result.values[first->index]);
    });
    check.score.remark = narrow == known.end()
                             ? ""
                             : fmt::format("it overflows, as {} does", name_of(narrow->precision));
  }
  if (std::optional<Mismatch>& first = check.score.first) {
    first->index = made.place_of(first->index);
  }
  return check;
}

/// A short last batch may have had another kernel than the others. The largest batches' check is
/// the result, unless another fails.
NodeCheck check_each_batch_size(OracleSample& sample, const OpResult& result) {
  const int64_t width = result.values.shape().width();
  std::map<int64_t, std::vector<int64_t>, std::greater<>> places;
  for (int64_t place = 0; place < sample.size(); ++place) {
    places[result.batch_sizes[sample.index_in_output(place) / width]].push_back(place);
  }
  std::optional<NodeCheck> kept;
  for (auto& [size, some] : places) {
    NodeCheck check =
        check_kernel(sample, result, places.size() > 1 ? std::move(some) : std::vector<int64_t>{});
    if (!kept || (check.failed() && !kept->failed())) {
      kept = std::move(check);
    }
  }
  return kept.value_or(NodeCheck{});
}

NodeCheck check_undeclared(OracleSample& sample, const Tensor& output) {
  KernelValues made(sample, output);
  const std::span<const float> values = made.values();
  NodeCheck check{.is_long_sum = record_of(sample.instance().op).value_cost != nullptr};
  fit_class(made, candidates_for(sample, output, std::nullopt), kLargestScore, check);
  if (!check.precision) {
    check.score =
        score(values, sample.classes(oracle::storage_of(output.values<float>())).envelope(), false);
  }
  return check.precision || check.failed()
             ? check
             : NodeCheck{.why_not_checked = std::string(kNoClassFits), .fits_no_class = true};
}

NodeCheck check_declared(OracleSample& sample, const Tensor& output, Downcast declared) {
  const oracle::Truth& truth = sample.truth(declared);
  NodeCheck check{.score = score(sample.take(output), truth, sample.instance().random_inputs),
                  .is_long_sum = !truth.rms_units.empty()};
  if (!check.failed() && oracle::has_precision_classes(sample.instance().op)) {
    check.precision = oracle::precision_of(declared);
  }
  return check;
}

/// Repeats the instance's rows until there are enough values for an RMS score.
OpInstance with_enough_rows(const OpInstance& instance) {
  const int64_t rows = instance.rows();
  const int64_t wanted = std::max(kFewestMatmulRows, ceil_div(kFewestForRms, instance.width()));
  if (instance.is_whole() || rows >= wanted) {
    return instance;
  }
  std::vector<int64_t> repeated;
  while (std::ssize(repeated) < round_up(wanted, rows)) {
    repeated.push_back(std::ssize(repeated) % rows);
  }
  OpInstance longer = with_rows(instance, repeated);
  longer.cut = [rows, total = std::ssize(repeated)](int64_t batch) {
    return std::vector{BatchGroup{0, total, std::min(batch, rows)}};
  };
  return longer;
}

/// Infinite if only one is finite.
double distance(float a, float b) {
  const double difference = std::abs(double{a} - b);
  return std::isnan(difference) ? HUGE_VAL : difference;
}

}  // namespace

std::shared_ptr<const oracle::Array> DecodedWeights::of(const Operand& weight,
                                                        const std::vector<int64_t>& columns,
                                                        ThreadPool& pool) {
  // Samples are cheap enough to take again, and so get little memory.
  const int64_t most_kept_values = int64_t{1} << (columns.empty() ? 28 : 24);
  const Key key(weight.source, columns);
  if (const auto kept = kept_.find(key); kept != kept_.end()) {
    return kept->second;
  }
  std::shared_ptr<const oracle::Array> array =
      decode(columns.empty() ? weight.read_all(pool) : weight.read_columns(columns));
  if (kept_values_ + std::ssize(array->values) <= most_kept_values) {
    kept_values_ += std::ssize(array->values);
    kept_[key] = array;
  }
  return array;
}

OracleSample::OracleSample(const OpInstance& instance, int64_t width, int64_t budget,
                           std::span<const Element> suspects, ThreadPool& pool,
                           DecodedWeights* weights)
    : instance_(instance), width_(width), pool_(pool), budget_(budget) {
  constexpr int64_t kUsualValueCost = 8;
  const OpRecord& record = record_of(instance.op);
  const int64_t cost = max64(record.value_cost ? record.value_cost(instance) : kUsualValueCost, 1);
  const std::string name = instance.node().name();

  std::vector<int64_t> required(suspects.size());
  std::ranges::transform(suspects, required.begin(), &Element::row);
  const int64_t fewest = record.multiplies_by_weight ? kFewestMatmulRows : kFewestRows;
  const int64_t rows = instance.rows();
  rows_ =
      sample_indices(rows, instance.is_whole() ? rows : std::max(budget / (cost * width), fewest),
                     1, required, name);
  std::optional<OpInstance> part;
  if (std::ssize(rows_) < rows || record.trim != nullptr) {
    part = with_rows(instance, rows_);
  }
  if (record.trim != nullptr && part) {
    record.trim(*part);
  }

  std::vector<int64_t> chosen;  // Of the weight's rows. Empty for all.
  if (record.multiplies_by_weight) {
    // A row of the output has the columns of each chosen expert in turn.
    const Shape& weight = instance.operands.front().shape();
    const int64_t height = weight[weight.rank() - 2];
    std::ranges::transform(suspects, required.begin(),
                           [&](const Element& suspect) { return suspect.column % height; });
    const int64_t affordable = budget / (std::ssize(rows_) * cost * (width / height));
    chosen = sample_indices(height, std::max(affordable, kFewestColumns), kEdgeColumns, required,
                            name + " columns");
    for (int64_t first = 0; std::ssize(chosen) < height && first < width; first += height) {
      std::ranges::transform(chosen, std::back_inserter(columns_),
                             [&](int64_t column) { return first + column; });
    }
    chosen.resize(columns_.empty() ? 0 : chosen.size());
  }

  for (const Operand& operand : (part ? *part : instance).operands) {
    const std::vector<int64_t> columns = inputs_.empty() ? chosen : std::vector<int64_t>{};
    if (operand.source && weights != nullptr) {
      inputs_.push_back(weights->of(operand, columns, pool));
    } else if (!columns.empty()) {
      inputs_.push_back(decode(operand.read_columns(columns)));
    } else {
      inputs_.push_back(operand.source ? decode(operand.read_all(pool)) : decode(operand.tensor));
    }
  }
}

int64_t OracleSample::size() const {
  return std::ssize(rows_) * (columns_.empty() ? width_ : std::ssize(columns_));
}

OracleSample* OracleSample::defined_part() {
  if (!defined_part_) {
    defined_rows_ = defined_rows(instance_, rows_);
  }
  if (defined_rows_.empty() || defined_rows_ == rows_) {
    return defined_rows_.empty() ? nullptr : this;
  }
  if (!defined_part_) {
    defined_instance_ = std::make_unique<OpInstance>(with_rows(instance_, defined_rows_));
    defined_part_ = std::make_unique<OracleSample>(*defined_instance_, width_, budget_,
                                                   std::span<const Element>{}, pool_);
  }
  return defined_part_.get();
}

const oracle::PrecisionClasses& OracleSample::classes(oracle::Precision stored) {
  if (!classes_.contains(stored)) {
    classes_[stored] = oracle::precision_classes(
        instance_.op, request(), {stored, angle_error(instance_), instance_.had_quantised_keys});
  }
  return classes_.at(stored);
}

const oracle::Truth& OracleSample::truth_of(const oracle::PrecisionClass& known) {
  if (!class_truths_.contains(&known)) {
    // Engines flush subnormal inputs to zero, and a block's scale has no reciprocal down there.
    constexpr double kUnderflow = 0x1p-110;
    oracle::Truth& truth = class_truths_[&known] = known.truth();
    for (double& bound : truth.bounds) {
      bound += kUnderflow;
    }
    for (double& unit : truth.rms_units) {
      unit += unit > 0 ? kUnderflow : 0;
    }
  }
  return class_truths_.at(&known);
}

oracle::Request OracleSample::request() const {
  oracle::Request asked{.pool = &pool_};
  for (const std::shared_ptr<const oracle::Array>& input : inputs_) {
    asked.inputs.push_back(input.get());
  }
  return asked;
}

std::vector<float> OracleSample::take(const Tensor& values) const {
  std::vector<float> sample;
  sample.reserve(size());
  for (const int64_t row : rows_) {
    const std::span<const float> all = values.values<float>().subspan(row * width_, width_);
    sample.insert(sample.end(), all.begin(), columns_.empty() ? all.end() : all.begin());
    for (const int64_t column : columns_) {
      sample.push_back(all[column]);
    }
  }
  return sample;
}

int64_t OracleSample::index_in_output(int64_t index) const {
  const int64_t width = size() / std::ssize(rows_);
  return rows_[index / width] * width_ +
         (columns_.empty() ? index % width : columns_[index % width]);
}

const oracle::Truth& OracleSample::truth(std::optional<Downcast> declared) {
  const auto [entry, added] = truths_.try_emplace(declared);
  oracle::Truth& truth = entry->second;
  if (!added) {
    return truth;
  }
  oracle::Request asked = request();
  asked.declared = declared;
  truth = oracle::evaluate(instance_.op, asked);
  if (const std::optional<StateWrite>& write = record_of(instance_.op).state_write) {
    const Tensor cells = take_rows(instance_.operands[write->cells].tensor, rows_);
    for (std::vector<double>* all : {&truth.result.values, &truth.bounds}) {
      *all = read_cells(*all, truth.result.shape(), cells.values<int32_t>());
    }
  }
  return truth;
}

double OracleSample::error(const Tensor& values) {
  return compare<double>(take(values), truth(std::nullopt).result.values).relative;
}

/// A sum from its first term to its last has about a quarter of the RMS unit on random inputs, and
/// of the bound on the worst ones.
double OracleSample::envelope(Downcast declared) {
  const oracle::Truth& all = truth(declared);
  const bool by_rms = instance_.random_inputs && !all.rms_units.empty();
  double allowed = 0;
  double size = 0;
  for (size_t i = 0; i < all.bounds.size(); ++i) {
    const double unit = by_rms ? all.rms_units[i] : all.bounds[i];
    if (const double value = all.result.values[i]; std::isfinite(value) && std::isfinite(unit)) {
      allowed += unit * unit;
      size += value * value;
    }
  }
  return size > 0 ? std::sqrt(allowed / size) / 4 : 0;
}

Element NodeCheck::locate(int64_t width) {
  if (!score.first) {
    return {};
  }
  const Element element{score.first->index / width, 0, score.first->index % width};
  score.first->index = element.column;
  return element;
}

std::optional<Element> first_non_finite(const Tensor& values) {
  const std::span<const float> all = values.values<float>();
  const int64_t index =
      std::ranges::find_if(all, [](float y) { return !std::isfinite(y); }) - all.begin();
  const int64_t width = values.shape().width();
  return index < std::ssize(all) ? std::optional(Element{index / width, 0, index % width})
                                 : std::nullopt;
}

std::vector<Element> telling_differences(const Tensor& a, const Tensor& b) {
  constexpr size_t kMost = 4;
  const int64_t width = a.shape().elements() / a.shape()[0];
  std::vector<Element> elements;
  std::vector<std::pair<double, Element>> widest;
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    const float* ours = &a.values<float>()[row * width];
    const float* theirs = &b.values<float>()[row * width];
    std::pair<double, Element> worst(-1, {});
    double size = 0;
    for (int64_t column = 0; column < width; ++column) {
      size = std::isfinite(ours[column]) ? std::max<double>(size, std::abs(ours[column])) : size;
      if (math::canonical_bits(ours[column]) == math::canonical_bits(theirs[column])) {
        continue;
      }
      if (elements.empty()) {
        elements.push_back({row, 0, column});
      }
      if (const double gap = distance(ours[column], theirs[column]); gap > worst.first) {
        worst = {gap, {row, 0, column}};
      }
    }
    if (worst.first > 0) {
      widest.emplace_back(size > 0 ? worst.first / size : HUGE_VAL, worst.second);
    }
  }
  std::stable_sort(widest.begin(), widest.end(),
                   [](const auto& one, const auto& other) { return one.first > other.first; });
  for (size_t index = 0; index < std::min(kMost, widest.size()); ++index) {
    elements.push_back(widest[index].second);
  }
  return elements;
}

NodeCheck check_values(OracleSample& sample, const Tensor& values,
                       std::optional<Downcast> declared) {
  return check_result(sample, {.values = values, .downcast = declared});
}

NodeCheck check_result(OracleSample& sample, const OpResult& result) {
  const bool has_classes = !result.downcast && oracle::has_precision_classes(sample.instance().op);
  OracleSample* part = has_classes ? sample.defined_part() : &sample;
  NodeCheck check{.why_not_checked = "its inputs are not finite"};
  if (part == &sample) {
    check = !has_classes
                ? check_declared(sample, result.values, result.downcast.value_or(Downcast::kNone))
            : result.limit ? check_each_batch_size(sample, result)
                           : check_undeclared(sample, result.values);
    if (check.score.first) {
      check.score.first->index = sample.index_in_output(check.score.first->index);
    }
  } else if (part != nullptr) {
    const std::vector<int64_t>& rows = sample.defined_part_rows();
    check = check_result(*part, result.of_rows(rows));
    if (std::optional<Mismatch>& first = check.score.first) {
      const int64_t width = result.values.shape().width();
      first->index = rows[first->index / width] * width + first->index % width;
    }
  }
  check.stray_write = result.stray_write;
  return check;
}

oracle::Truth truth_to_reproduce(OracleSample& sample, const OpResult& wrong) {
  if (!oracle::has_precision_classes(sample.instance().op)) {
    return sample.truth(Downcast::kNone);
  }
  KernelValues made(sample, wrong.values);
  const Candidates candidates = candidates_for(sample, wrong.values, wrong.limit);
  oracle::Truth any = sample.truth_of(*candidates.front());
  for (const oracle::PrecisionClass* known : candidates) {
    constexpr double kRareError = 6;  // In RMS units.
    const oracle::Truth& truth = sample.truth_of(*known);
    for (size_t i = 0; i < any.bounds.size(); ++i) {
      const double own = known->by_rms_alone ? kRareError * truth.rms_units[i] : truth.bounds[i];
      any.bounds[i] =
          std::fmax(any.bounds[i], std::abs(truth.result.values[i] - any.result.values[i]) + own);
    }
  }
  return score(made.values(), any, false).holds() ? sample.truth_of(made.nearest(candidates)) : any;
}

NodeCheck Checker::check(OracleSample& sample, const OpResult& result, const Side& side,
                         const std::function<OpInstance()>& whole_batch) {
  constexpr double kClearlyHigher = 1.25;
  NodeCheck check = check_result(sample, result);
  const OpInstance& instance = sample.instance();
  if (check.failed() || !check.is_long_sum || check.score.rms || !result.downcast) {
    return check;
  }
  const double rms = rms_score(sample.take(result.values), sample.truth(result.downcast));
  if (rms <= 1) {
    return check;
  }
  double& harmless = harmless_[{instance.node().role, side.setup.to_string()}];
  if (rms <= kClearlyHigher * harmless) {
    return check;
  }
  NodeCheck again;
  if (whole_batch) {
    const OpInstance batch = whole_batch();
    again = check_on_random_inputs(batch, side.with_batch(batch.rows()));
  } else {
    again = check_on_random_inputs(instance, side);
  }
  harmless = again.failed() ? harmless : rms;
  return again.failed() ? again : check;
}

NodeCheck Checker::check_on_random_inputs(const OpInstance& instance, const Side& side) {
  constexpr int64_t kBudget = int64_t{1} << 22;
  const auto random = std::make_shared<OpInstance>(randomised(with_enough_rows(instance)));
  OracleSample sample(*random, random->width(), kBudget, {}, pool_);
  const OpResult result = side.run_op(*random);
  NodeCheck check = check_result(sample, result);
  if (check.score.first) {
    check.score.first->index %= random->width();  // Its rows are not the caller's.
  }
  check.random_instance = random;
  return check;
}

NodeCheck Checker::check_alone(OpInstance batch, const Side& side) {
  // The logits of a batch would take several times their size in guarded copies.
  constexpr int64_t kMostValues = int64_t{1} << 21;
  const int64_t columns = std::max(kMostValues / batch.rows(), kFewestColumns);
  if (Operand& weight = batch.operands.front(); record_of(batch.op).multiplies_by_weight &&
                                                weight.shape().rank() == 2 &&
                                                batch.width() > columns) {
    weight = {weight.kind, weight.read_columns(index_range(batch.width() - columns, columns))};
  }
  const OpResult result = side.with_batch(batch.rows()).run_op(batch);
  NodeCheck check;
  if (const std::optional<Element> poisoned = first_non_finite(result.values)) {
    OracleSample sample(batch, batch.width(), 0, {&*poisoned, 1}, pool_);
    check = check_values(sample, result.values, result.downcast);
  }
  check.stray_write = result.stray_write;
  if (check.score.first) {
    check.score.first->index %= batch.width();  // Its rows are not the caller's.
  }
  return check;
}

bool Checker::fails(const OpInstance& instance, const Element& suspect, const Side& side) try {
  OracleSample sample(instance, instance.width(), kCloseLook, {&suspect, 1}, pool_);
  return check_result(sample, side.run_op(instance)).failed();
} catch (const EngineFailure& failure) {
  return failure.hung ? throw : true;
}

}  // namespace lockstep
