#include "harness/engines/process/op_runner.h"

#include "engine/base/file.h"
#include "engine/base/portable.h"
#include "engine/runtime/device.h"
#include "harness/engines/op_groups.h"
#include "harness/ops/stored.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

std::vector<int64_t> leading(const auto& numbers, int count) {
  std::vector<int64_t> list(count);
  for (int axis = 0; axis < count; ++axis) {
    list[axis] = numbers[axis];
  }
  return list;
}

Json type_json(const TensorType& type) {
  return {{"type", name_of(type.dtype)}, {"shape", leading(type.shape, type.shape.rank())}};
}

/// A group's operands and output, one after another. An engine's own output is always contiguous.
class OpMemory {
 public:
  OpMemory(const OpInstance& instance, BatchGroup group)
      : instance_(instance), group_(std::move(group)) {
    if (instance.layout == Layout::kFar || instance.layout == Layout::kRepeated) {
      throw Unsupported("another engine is given no tensors past element 2^31");
    }
    for (const Operand& operand : instance.operands) {
      Part& part = parts_.emplace_back();
      if (operand.kind != kWeight) {
        part.content = content_for(operand, group_);
        reserve(part, part.content.type(), instance.layout, operand.kind, operand.pitch);
        part.image->fill(part.content, &bytes_[part.offset]);
      }
    }
    if (!is_in_place(instance)) {
      TensorType type = instance.output_type();
      type.shape[0] = group_.rows;
      reserve(parts_.emplace_back(), type, Layout::kContiguous, kPerToken, 0);
    }
  }

  /// Writes the files, and gives the request that names them.
  Json request(const Setup& setup, EngineProcess& process, ThreadPool& pool) {
    const std::filesystem::path file = process.scratch("memory");
    process.write_scratch(file, bytes_);
    Json request = {{"op", name_of(instance_.op)},
                    {"parameters", Json::parse(op_parameters(instance_.op))},
                    {"setup", process.axis_values(setup)},
                    {"memory", file.string()}};
    if (const std::optional<Angles>& angles = instance_.angles) {
      request["angles"] = Json::parse(op_parameters(angles->table));
      request["angles"]["divisors"] = angles->divisors;
    }
    const auto weight = std::ranges::find(instance_.operands, kWeight, &Operand::kind);
    const std::string weight_file =
        weight != instance_.operands.end() ? process.file_of_weight(*weight, pool).string() : "";
    for (int64_t index = 0; index < ceil_div(group_.rows, group_.batch); ++index) {
      request["batches"].push_back(batch_json(index, weight_file));
    }
    return request;
  }

  /// Gives the output.
  std::vector<float> collect(const std::filesystem::path& path, std::string& stray_write) {
    InputFile(path).read_at(0, std::ssize(bytes_), bytes_.data());
    for (size_t index = 0; index < instance_.operands.size(); ++index) {
      const Part& part = parts_[index];
      if (index == 0 && is_recurrent(instance_.op)) {
        inspect_output(inspect(part), stray_write);  // Only later batches show the state's values.
      } else if (part.image && index != output()) {
        inspect_input(index, inspect(part), part.content, stray_write);
      }
    }
    return inspect_output(inspect(parts_[output()]), stray_write);
  }

 private:
  struct Part {
    std::unique_ptr<GuardedImage> image;  ///< None for a weight.
    int64_t offset = 0;
    Tensor content;
  };

  void reserve(Part& part, const TensorType& type, Layout layout, Operand::Kind kind,
               int64_t pitch) {
    part.image = std::make_unique<GuardedImage>(
        type, layout, false, kind == kPerToken ? group_.batch : type.shape[0], pitch);
    part.offset = std::ssize(bytes_);
    bytes_.resize(round_up(part.offset + part.image->bytes(), kAlignment), kPoison);
  }

  size_t output() const {
    return is_in_place(instance_) ? aliased_input(instance_.op) : parts_.size() - 1;
  }

  Inspection inspect(const Part& part) { return part.image->inspect(&bytes_[part.offset]); }

  Json view_json(const Part& part, int64_t index) {
    const TensorView view = part.image->piece(&bytes_[part.offset], index);
    Json json = type_json(view.type());
    json.update({{"strides", leading(view.strides, view.shape.rank())},
                 {"offset", view.data - bytes_.data()}});
    return json;
  }

  Json batch_json(int64_t index, const std::string& weight_file) {
    Json batch = {{"output", view_json(parts_[output()], index)}};
    for (size_t input = 0; input < instance_.operands.size(); ++input) {
      Json view = parts_[input].image ? view_json(parts_[input], index)
                                      : type_json(instance_.operands[input].type());
      if (!parts_[input].image) {
        view["file"] = weight_file;
      }
      batch["inputs"].push_back(std::move(view));
    }
    if (const std::optional<Angles>& angles = instance_.angles) {
      const auto first = angles->positions.begin() + group_.first + index * group_.batch;
      batch["positions"] =
          std::vector(first, first + min64(group_.batch, group_.rows - index * group_.batch));
    }
    return batch;
  }

  const OpInstance& instance_;
  BatchGroup group_;
  std::vector<Part> parts_;  ///< The operands, and then the output unless it lies over one.
  std::vector<std::byte> bytes_;
};

}  // namespace

OpResult run_in_process(const OpInstance& instance, int64_t batch, const Setup& setup,
                        EngineProcess& process, ThreadPool& pool) {
  const auto run_group = [&](const OpInstance& part, const BatchGroup& group, int64_t first_row,
                             OpResult& result) {
    OpMemory memory(part, group);
    const JsonValue answer = process.ask("run_op", memory.request(setup, process, pool));
    return process.checked("run_op", [&] {
      for (int64_t row = first_row; const JsonValue& kernel : answer["kernels"].list()) {
        result.kernels.add(std::exchange(row, row + group.batch), kernel.text());
      }
      for (int64_t row = 0; row < group.rows; ++row) {
        result.batch_sizes.push_back(
            min64(group.batch, group.rows - row / group.batch * group.batch));
      }
      result.exact = process.description().common.exact;
      result.limit =
          std::max(result.limit, std::optional(read_precision(answer.find("precision"))
                                                   .matmul.value_or(oracle::Precision::kInt8Rows)));
      if (answer.find("f32_sums") && answer["f32_sums"].flag() &&
          result.limit == oracle::Precision::kF16Sums) {
        result.limit = oracle::Precision::kF16;
      }
      return memory.collect(process.scratch("memory"), result.stray_write);
    });
  };
  return run_groups(instance, batch, run_group);
}

std::optional<std::string> source_from_process(const OpInstance& batch,
                                               const std::filesystem::path& file,
                                               const Setup& setup, EngineProcess& process,
                                               ThreadPool& pool) try {
  Json request = OpMemory(batch, {0, batch.rows(), batch.rows()}).request(setup, process, pool);
  request["source"] = {{"name", file.stem().string()},
                       {"file", std::filesystem::absolute(file).string()}};
  const std::optional<JsonValue> source = process.ask("run_op", request).find("ggml_source");
  return source ? std::optional(source->text()) : std::nullopt;
} catch (const Unsupported&) {
  return std::nullopt;
}

}  // namespace lockstep
