#include "harness/engines/op_groups.h"

#include <cstring>

#include <fmt/core.h>

#include "harness/ops/record.h"

namespace lockstep {

OpResult run_groups(const OpInstance& instance, int64_t batch, const GroupRunner& run_group) {
  OpResult result{Tensor(TensorType{DType::kF32, {instance.rows(), instance.width()}})};
  for (const BatchGroup& group : instance.groups(batch)) {
    std::vector<float> values;
    if (record_of(instance.op).move_pages == nullptr) {
      values = run_group(instance, group, group.first, result);
    } else {
      const OpInstance part = with_rows(instance, group);
      values = run_group(part, {0, group.rows, group.batch}, group.first, result);
      if (record_of(instance.op).state_write) {
        result.cache = values;
        values = written_rows(part, std::move(values), &result.stray_write);
      }
    }
    std::ranges::copy(values, &result.values.view().at<float>(group.first));
  }
  return result;
}

bool is_in_place(const OpInstance& instance) {
  return instance.layout == Layout::kInPlace || aliasing_of(instance.op) == Aliasing::kAlways;
}

Tensor content_for(const Operand& operand, const BatchGroup& group) {
  return operand.kind == Operand::Kind::kPerToken
             ? Tensor(operand.tensor.view().slice(0, group.first, group.rows))
             : operand.tensor;
}

void inspect_input(size_t index, const Inspection& found, const Tensor& content,
                   std::string& stray_write) {
  if (!found.guards_intact || found.content.bytes() != content.bytes()) {
    stray_write = fmt::format("the kernel wrote to input {} or around it", index);
  }
}

std::vector<float> inspect_output(const Inspection& found, std::string& stray_write) {
  if (!found.guards_intact) {
    stray_write = "the kernel wrote outside its output";
  }
  return found.content.to_floats();
}

std::vector<float> written_rows(const OpInstance& instance, std::vector<float> cache,
                                std::string* stray_write) {
  const StateWrite write = record_of(instance.op).state_write.value_or(StateWrite{});
  const Shape& shape = instance.operands[write.cache].shape();
  const std::span<const int32_t> cells = instance.operands[write.cells].indices();
  std::vector<float> rows = read_cells(cache, shape, cells);
  if (stray_write != nullptr) {
    const std::vector<float> before = instance.operands[write.cache].tensor.to_floats();
    for (const int64_t offset : cell_offsets(shape, cells)) {
      std::copy_n(&before[offset], shape.width(), &cache[offset]);
    }
    if (std::memcmp(before.data(), cache.data(), before.size() * sizeof(float)) != 0) {
      *stray_write = "the kernel wrote to cells of the cache that it was not given";
    }
  }
  return rows;
}

}  // namespace lockstep
