#include "harness/ops/instance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "engine/base/portable.h"
#include "engine/base/thread_pool.h"
#include "engine/math/random.h"
#include "harness/ops/record.h"

namespace lockstep {

std::vector<std::string> layout_names() {
  return {"contiguous", "padded", "strided", "permuted", "in_place", "far", "repeated"};
}

Tensor Operand::read_rows(std::span<const int64_t> rows, const Shape& shape) const {
  Tensor taken(TensorType{type().dtype, shape});
  const int64_t row_bytes = type().row_bytes();
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    std::byte* destination = taken.data() + index * row_bytes;
    if (source) {
      source->read_rows(rows[index], 1, destination);
    } else {
      std::memcpy(destination, &tensor.bytes()[rows[index] * row_bytes], row_bytes);
    }
  }
  return taken;
}

Tensor Operand::read_columns(std::span<const int64_t> columns) const {
  Shape part = shape();
  const int64_t height = std::exchange(part[part.rank() - 2], std::ssize(columns));
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < shape().rows(); first += height) {
    for (const int64_t column : columns) {
      rows.push_back(first + column);
    }
  }
  return read_rows(rows, part);
}

Tensor Operand::read_all(ThreadPool& pool) const {
  if (!source) {
    return tensor;
  }
  Tensor all(type());
  const int64_t rows = shape().rows();
  const int64_t step = source->rows_per_piece();
  pool.for_each(ceil_div(rows, step), [&](int64_t piece, int /*worker*/) {
    source->read_rows(piece * step, std::min(step, rows - piece * step),
                      all.data() + piece * step * type().row_bytes());
  });
  return all;
}

Node OpInstance::node() const {
  return {.op = op,
          .role = role.empty() ? std::string(name_of(op)) : role,
          .layer = layer,
          .depth = depth};
}

bool OpInstance::is_whole() const {
  return std::ranges::count(operands, Operand::Kind::kPerToken, &Operand::kind) == 0;
}

TensorType OpInstance::output_type() const {
  std::vector<TensorType> types(operands.size());
  std::ranges::transform(operands, types.begin(), &Operand::type);
  return infer(op, types);
}

int64_t OpInstance::rows() const {
  const auto found = std::ranges::find(operands, Operand::Kind::kPerToken, &Operand::kind);
  return found != operands.end() ? found->shape()[0] : output_type().shape[0];
}

int64_t OpInstance::width() const {
  const std::optional<StateWrite>& write = record_of(op).state_write;
  const Shape shape = write ? operands[write->rows].shape() : output_type().shape;
  return shape.elements() / shape[0];
}

std::vector<BatchGroup> OpInstance::groups(int64_t batch) const {
  if (is_whole()) {
    return {{0, rows(), rows()}};
  }
  return cut ? cut(batch) : std::vector{BatchGroup{0, rows(), std::min(batch, rows())}};
}

BatchGroup OpInstance::group_holding(int64_t row, int64_t batch) const {
  const std::vector<BatchGroup> all = groups(batch);
  return *std::ranges::find_if(
      all, [&](const BatchGroup& group) { return row < group.first + group.rows; });
}

BatchGroup OpInstance::batch_holding(int64_t row, int64_t batch) const {
  BatchGroup group = group_holding(row, batch);
  const int64_t skipped = (row - group.first) / group.batch * group.batch;
  if (is_recurrent(op)) {
    group.rows = std::min(group.rows, skipped + group.batch);
    return group;
  }
  group.first += skipped;
  group.rows = group.batch = std::min(group.batch, group.rows - skipped);
  return group;
}

Tensor take_rows(const Tensor& tensor, std::span<const int64_t> rows) {
  TensorType type = tensor.type();
  const int64_t row_bytes = type.bytes() / type.shape[0];
  type.shape[0] = std::ssize(rows);
  Tensor taken(type);
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    std::memcpy(taken.data() + index * row_bytes, &tensor.bytes()[rows[index] * row_bytes],
                row_bytes);
  }
  return taken;
}

std::vector<int64_t> index_range(int64_t first, int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

std::vector<int64_t> sample_indices(int64_t count, int64_t wanted, int64_t edge,
                                    std::span<const int64_t> required, const std::string& seed) {
  std::vector<int64_t> all = index_range(0, count);
  if (wanted >= count) {
    return all;
  }
  std::set<int64_t> chosen;
  for (int64_t index = 0; index < edge; ++index) {
    chosen.insert({index, count - 1 - index});
  }
  math::Random random(0, seed);
  for (int64_t left = count; std::ssize(chosen) < wanted; --left) {
    std::swap(all[random.below(left)], all[left - 1]);
    chosen.insert(all[left - 1]);
  }
  chosen.insert(required.begin(), required.end());
  return {chosen.begin(), chosen.end()};
}

OpInstance with_rows(const OpInstance& instance, std::span<const int64_t> rows) {
  OpInstance part{instance.op,
                  {},
                  instance.role,
                  instance.layer,
                  instance.depth,
                  instance.layout,
                  instance.random_inputs,
                  instance.angles,
                  instance.had_quantised_keys};
  if (instance.angles && part.angles) {
    part.angles->positions.clear();
    for (const int64_t row : rows) {
      part.angles->positions.push_back(instance.angles->positions[row]);
    }
  }
  for (const Operand& operand : instance.operands) {
    part.operands.push_back(
        operand.kind == Operand::Kind::kPerToken
            ? Operand{operand.kind, take_rows(operand.tensor, rows), operand.pitch}
            : operand);
  }
  return part;
}

OpInstance with_rows(const OpInstance& instance, const BatchGroup& group) {
  OpInstance part = with_rows(instance, index_range(group.first, group.rows));
  if (!group.pages.empty()) {
    record_of(part.op).move_pages(part, group);
  }
  return part;
}

OpInstance joined(std::span<const OpInstance* const> parts) {
  const int64_t each = parts.front()->rows();
  OpInstance whole = with_rows(*parts.front(), std::vector<int64_t>(each * parts.size()));
  for (int64_t first = 0; const OpInstance* part : parts) {
    for (size_t index = 0; index < whole.operands.size(); ++index) {
      if (Operand& operand = whole.operands[index]; operand.kind == Operand::Kind::kPerToken) {
        copy_elements(part->operands[index].tensor.view(),
                      operand.tensor.view().slice(0, first, each));
      }
    }
    if (whole.angles && part->angles) {
      std::ranges::copy(part->angles->positions, whole.angles->positions.begin() + first);
    }
    first += each;
  }
  return whole;
}

std::vector<int64_t> defined_rows(const OpInstance& instance, std::span<const int64_t> rows) {
  const OpRecord& record = record_of(instance.op);
  std::vector<int64_t> defined(rows.begin(), rows.end());
  std::erase_if(defined, [&](int64_t row) {
    constexpr int32_t kLastWithFloatAngles = 1 << 19;
    return (record.visible_keys != nullptr && record.visible_keys(instance, row).second == 0) ||
           (record.op == RopeTable::kName &&
            instance.operands[0].indices()[row] > kLastWithFloatAngles);
  });
  for (size_t index = 0; index < instance.operands.size(); ++index) {
    const Operand& operand = instance.operands[index];
    // A cache has NaN in its dead cells, and a state where a sequence starts.
    if (operand.type().dtype != DType::kF32 || operand.kind == Operand::Kind::kWeight ||
        (record.visible_keys != nullptr && index > 0) ||
        (is_recurrent(instance.op) && index == 0)) {
      continue;
    }
    const auto is_defined = [&](std::span<const float> values) {
      // Subnormal scores tie in a router that flushes them to zero.
      const auto finite = std::ranges::count_if(values, [&](float x) {
        return std::isfinite(x) &&
               (record.route_row == nullptr || std::fpclassify(x) != FP_SUBNORMAL);
      });
      return finite > 0 &&
             finite + (index == record.mask_operand ? std::ranges::count(values, -HUGE_VALF) : 0) ==
                 std::ssize(values);
    };
    const std::span<const float> all = operand.tensor.values<float>();
    const int64_t width = std::ssize(all) / operand.shape()[0];
    if (operand.kind == Operand::Kind::kPerToken) {
      std::erase_if(defined,
                    [&](int64_t row) { return !is_defined(all.subspan(row * width, width)); });
    } else if (!is_defined(all)) {
      return {};
    }
  }
  return is_recurrent(instance.op) && defined.size() < rows.size() ? std::vector<int64_t>{}
                                                                   : defined;
}

OpInstance randomised(OpInstance instance) {
  math::Random random(0, instance.node().name());
  const std::optional<size_t> routes = record_of(instance.op).routes_operand;
  for (size_t index = 0; index < instance.operands.size(); ++index) {
    Operand& operand = instance.operands[index];
    const TensorType type = operand.type();
    const bool is_cache = type.shape.rank() == 4;
    if (type.dtype != DType::kI32 && index != routes && !operand.source &&
        (!instance.angles || index != 1) &&
        (is_cache || operand.kind == Operand::Kind::kPerToken || instance.is_whole())) {
      std::vector<float> values = operand.tensor.to_floats();
      for (float& value : values) {
        value = is_cache && std::isnan(value) ? value : random.normal();
      }
      operand.tensor = Tensor::from_floats(type, values);
    }
  }
  if (const auto constrain = record_of(instance.op).constrain) {
    constrain(instance);
  }
  instance.random_inputs = true;
  return instance;
}

std::vector<int64_t> cell_offsets(const Shape& cache, std::span<const int32_t> cells) {
  std::vector<int64_t> offsets;
  for (const int32_t cell : cells) {
    for (int64_t head = 0; head < cache[1]; ++head) {
      const int64_t row = (cell / kPageSize * cache[1] + head) * kPageSize + cell % kPageSize;
      offsets.push_back(row * cache.width());
    }
  }
  return offsets;
}

}  // namespace lockstep
