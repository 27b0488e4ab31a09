// An op with its inputs, at its true batch shape. An op case, a node that was taken from a model
// and a reproducer are each one of these, and any engine that runs single ops can run it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/tensor/source.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

class Device;
class ThreadPool;

/// How an op's operands and output lie in memory.
enum class Layout : uint8_t {
  kContiguous,
  kPadded,    ///< Dense rows with gaps between them, at an address that no vector is aligned to.
  kStrided,   ///< A gap after every element.
  kPermuted,  ///< The axes in reverse order.
  kInPlace,   ///< The output over the input that the op allows.
  kFar,       ///< A first stride so long that the last row lies past element 2^31.
  kRepeated,  ///< The tokens again and again in one batch, until a tensor passes 2^31 elements.
};

/// In the order of the enumeration.
std::vector<std::string> layout_names();

struct Operand {
  enum class Kind : uint8_t {
    kPerToken,  ///< Its first axis is the tokens; a batch sees its own rows.
    kShared,    ///< Every batch sees all of it.
    kWeight,    ///< Shared, and loaded as a model's weight is.
    kKeyCache,  ///< Shared, and stored with its last two axes exchanged.
  };

  Kind kind;
  Tensor tensor;  ///< Empty if there is a `source`.
  /// Bytes from token to token, for a window on wider rows. Zero: as the layout has it.
  int64_t pitch = 0;
  /// A model's weight stays in its file, since a check reads only a few of its rows.
  std::shared_ptr<const TensorSource> source;
  /// For a weight that is kept loaded, its address on a device. Absent: each run loads it.
  std::function<std::byte*(Device&, ThreadPool&)> resident;

  const TensorType& type() const { return source ? source->type : tensor.type(); }
  const Shape& shape() const { return type().shape; }
  std::span<const int32_t> indices() const { return tensor.values<int32_t>(); }

  /// Some rows, counted over all axes but the last, as a tensor of `shape`.
  Tensor read_rows(std::span<const int64_t> rows, const Shape& shape) const;
  /// Of a weight: the rows of each matrix that make these output columns.
  Tensor read_columns(std::span<const int64_t> columns) const;
  Tensor read_all(ThreadPool& pool) const;
};

/// Consecutive rows that a setup evaluates in batches of one size, the last of them perhaps short.
struct BatchGroup {
  int64_t first = 0;
  int64_t rows = 0;
  int64_t batch = 0;
  /// For each page of the setup's cache, the instance's page that it holds, or -1. Empty if the two
  /// caches are laid out alike.
  std::vector<int32_t> pages;
  int32_t first_sequence = 0;  ///< The instance's number for the setup's sequence 0.
};

/// One value of an instance's output, or of a stage of attention.
struct Element {
  int64_t row = 0;
  int64_t head = 0;
  int64_t column = 0;
};

/// What a RoPE's table was made of, for an engine that computes its own.
struct Angles {
  RopeTable table;
  std::vector<int32_t> positions;  ///< Of each token.
  std::vector<float> divisors;     ///< Of the frequencies, if there are any.
};

struct OpInstance {
  Op op;
  std::vector<Operand> operands;

  // Of the model's node that it was taken from, if any; `place` rules go by them.
  std::string role;
  int layer = kNoLayer;
  Depth depth;

  Layout layout = Layout::kContiguous;
  /// Whether the inputs are independent and zero-mean, so that the RMS bound applies.
  bool random_inputs = false;
  std::optional<Angles> angles;
  bool had_quantised_keys = false;  ///< Of another engine's attention, whose cache is in F32 here.
  /// How a setup of this batch size cuts the rows. Absent: evenly.
  std::function<std::vector<BatchGroup>(int64_t batch)> cut;

  Node node() const;
  /// Whether no operand has a token axis to cut, as in a sum over the batch. Such an instance runs
  /// in one call, whatever the batch size.
  bool is_whole() const;
  /// Throws an InputError if the op refuses the operands.
  TensorType output_type() const;
  /// The extent of the token axis; of a whole instance, the first extent of its output.
  int64_t rows() const;
  /// The values that one of those rows gives, or writes to the state.
  int64_t width() const;

  std::vector<BatchGroup> groups(int64_t batch) const;
  BatchGroup group_holding(int64_t row, int64_t batch) const;
  /// The same, narrowed to the one batch that holds the row. A recurrent op keeps the batches
  /// before that one, since they make its state.
  BatchGroup batch_holding(int64_t row, int64_t batch) const;
};

/// Some indices of a tensor's first axis.
Tensor take_rows(const Tensor& tensor, std::span<const int64_t> rows);

/// `first` to `first + count - 1`.
std::vector<int64_t> index_range(int64_t first, int64_t count);

/// Ascending indices below `count`: the `edge` first and last, those that are `required`, and
/// others at random until there are `wanted`.
std::vector<int64_t> sample_indices(int64_t count, int64_t wanted, int64_t edge,
                                    std::span<const int64_t> required, const std::string& seed);

/// The instance for some of its rows, cut evenly. The rows of a recurrent op keep their results
/// only beside all the earlier rows of their sequences.
OpInstance with_rows(const OpInstance& instance, std::span<const int64_t> rows);
/// The same for a group, with the cache laid out as the group has it.
OpInstance with_rows(const OpInstance& instance, const BatchGroup& group);
/// The rows of instances that share their other operands, one after another.
OpInstance joined(std::span<const OpInstance* const> parts);
/// Those of the `rows` for which every engine owes the same result: their inputs are finite, and
/// their mask leaves something.
std::vector<int64_t> defined_rows(const OpInstance& instance, std::span<const int64_t> rows);
/// With zero-mean normal values in place of the activations and the live cells of the cache.
OpInstance randomised(OpInstance instance);

/// Where each row along the last axis of `cells` starts, in a contiguous cache
/// [pages, kv_heads, page, head_dim].
std::vector<int64_t> cell_offsets(const Shape& cache, std::span<const int32_t> cells);

/// The contents of those cells, as [cells, kv_heads, head_dim].
template <typename Value>
std::vector<Value> read_cells(const std::vector<Value>& cache, const Shape& shape,
                              std::span<const int32_t> cells) {
  std::vector<Value> rows;
  for (const int64_t offset : cell_offsets(shape, cells)) {
    rows.insert(rows.end(), &cache[offset], &cache[offset] + shape.width());
  }
  return rows;
}

}  // namespace lockstep
