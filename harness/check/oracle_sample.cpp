#include "harness/check/oracle_sample.h"

#include <algorithm>
#include <cmath>

#include "engine/base/portable.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

// The least that a sample has. The edges are where tiles end.
constexpr int64_t kFewestRows = 6;
constexpr int64_t kEdgeColumns = 8;

std::shared_ptr<const oracle::Array> decode(const Tensor& tensor) {
  return std::make_shared<oracle::Array>(oracle::decode(tensor.type(), tensor.bytes()));
}

/// What float32 may make of a RoPE's angles.
double angle_error(const OpInstance& instance) {
  return instance.angles ? 0x1p-21 * std::ranges::max(instance.angles->positions) : 0;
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
  const bool needs_all_rows = instance.is_whole() || is_recurrent(instance.op);
  rows_ = sample_indices(rows, needs_all_rows ? rows : std::max(budget / (cost * width), fewest), 1,
                         required, name);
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

}  // namespace lockstep
