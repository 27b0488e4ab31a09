#include "engine/models/rearrange.h"

#include <algorithm>
#include <cstring>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/ops/expect.h"
#include "engine/tensor/tensor.h"

namespace lockstep {
namespace {

/// A stack whose `read(matrix, first, count, destination)` gives rows of one matrix.
template <typename Read>
TensorSource stack_of(const TensorType& type, Read read) {
  return {type,
          [type, read = std::move(read)](int64_t first, int64_t count, std::byte* destination) {
            const int64_t rows = type.shape[1];
            for (int64_t done = 0; done < count;) {
              const int64_t row = first + done;
              const int64_t run = min64(count - done, rows - row % rows);
              read(row / rows, row % rows, run, destination + done * type.row_bytes());
              done += run;
            }
          }};
}

}  // namespace

TensorSource stacked(std::vector<TensorSource> matrices) {
  const TensorType one = matrices.front().type;
  const TensorType type{one.dtype, {std::ssize(matrices), one.shape[0], one.shape[1]}};
  return stack_of(type, [all = std::move(matrices)](int64_t matrix, int64_t first, int64_t count,
                                                    std::byte* destination) {
    all[matrix].read_rows(first, count, destination);
  });
}

TensorSource part_of(const TensorSource& source, int64_t first, int64_t count) {
  TensorType type = source.type;
  type.shape[0] = count;
  if (type.shape.rank() == 1) {
    const std::vector<std::byte> all = source.read_all();
    const auto start = all.begin() + bytes_of(type.dtype, first);
    return source_from_bytes(type, {start, start + type.bytes()});
  }
  return {type, [source, first](int64_t row, int64_t rows, std::byte* destination) {
            source.read_rows(first + row, rows, destination);
          }};
}

std::array<TensorSource, 2> matrix_halves(const TensorSource& source) {
  TensorType type = source.type;
  if (type.shape.rank() != 3 || type.shape[1] % 2 != 0) {
    refuse("{} is not two matrices for each expert", type.to_string());
  }
  type.shape[1] /= 2;
  const auto half = [&](int64_t which) {
    return stack_of(
        type, [source, which, rows = type.shape[1]](int64_t matrix, int64_t first, int64_t count,
                                                    std::byte* destination) {
          source.read_rows((2 * matrix + which) * rows + first, count, destination);
        });
  };
  return {half(0), half(1)};
}

std::vector<TensorSource> unstacked(const TensorSource& source) {
  const Shape& shape = source.type.shape;
  if (shape.rank() != 3) {
    refuse("{} is not a matrix for each expert", source.type.to_string());
  }
  const TensorSource rows{{source.type.dtype, {shape.rows(), shape.width()}}, source.read_rows};
  std::vector<TensorSource> matrices;
  matrices.reserve(shape[0]);
  for (int64_t matrix = 0; matrix < shape[0]; ++matrix) {
    matrices.push_back(part_of(rows, matrix * shape[1], shape[1]));
  }
  return matrices;
}

TensorSource every_other_row(const TensorSource& source, int64_t first) {
  TensorType type = source.type;
  if (type.shape.rank() != 2 || type.shape[0] % 2 != 0) {
    refuse("{} is not two matrices row by row", type.to_string());
  }
  type.shape[0] /= 2;
  return {type, [source, first](int64_t row, int64_t count, std::byte* destination) {
            const int64_t size = source.type.row_bytes();
            const std::vector<std::byte> both = source.read(2 * row, 2 * count);
            for (int64_t index = 0; index < count; ++index) {
              std::memcpy(destination + index * size, &both[(2 * index + first) * size], size);
            }
          }};
}

TensorSource transposed_matrix(const TensorSource& source) {
  if (source.type.shape.rank() != 2) {
    return source;
  }
  const TensorType type{source.type.dtype, {source.type.shape[1], source.type.shape[0]}};
  return {type, [source, type](int64_t first, int64_t count, std::byte* destination) {
            const TensorView wanted =
                TensorView::contiguous({type.dtype, {count, type.shape[1]}}, destination);
            constexpr int64_t kBand = 64;
            for (int64_t row = 0; row < type.shape[1]; row += kBand) {
              const int64_t rows = min64(kBand, type.shape[1] - row);
              std::vector<std::byte> bytes = source.read(row, rows);
              const TensorView band =
                  TensorView::contiguous({type.dtype, {rows, type.shape[0]}}, bytes.data());
              copy_elements(band.slice(1, first, count).transposed(0, 1),
                            wanted.slice(1, row, rows));
            }
          }};
}

TensorSource reordered_rows(const TensorSource& source, const Order& stored_index) {
  if (source.type.shape.rank() == 1) {
    return reordered_columns(source, stored_index);
  }
  return {source.type,
          [source, stored_index](int64_t first, int64_t count, std::byte* destination) {
            for (int64_t row = 0; row < count; ++row) {
              source.read_rows(stored_index(first + row), 1,
                               destination + row * source.type.row_bytes());
            }
          }};
}

TensorSource reordered_columns(const TensorSource& given, const Order& stored_index) {
  const TensorSource source =
      info(given.type.dtype).block_size > 1 ? converted(given, DType::kF32) : given;
  std::vector<int64_t> order(source.type.shape.width());
  for (int64_t column = 0; column < std::ssize(order); ++column) {
    order[column] = stored_index(column);
  }
  return {source.type, [source, order](int64_t first, int64_t count, std::byte* destination) {
            const std::vector<std::byte> rows = source.read(first, count);
            const int64_t size = info(source.type.dtype).block_bytes;
            for (int64_t row = 0; row < count; ++row) {
              for (const int64_t column : order) {
                destination = std::copy_n(&rows[row * source.type.row_bytes() + column * size],
                                          size, destination);
              }
            }
          }};
}

TensorSource adjacent_pairs(const TensorSource& source, int64_t head_dim) {
  if (source.type.shape[0] % head_dim != 0 || head_dim % 2 != 0 || source.type.shape.rank() > 2) {
    refuse("{} is not whole heads of {}", source.type.to_string(), head_dim);
  }
  return reordered_rows(source, [head_dim](int64_t index) {
    const int64_t within = index % head_dim;
    return index - within + within / 2 + within % 2 * (head_dim / 2);
  });
}

TensorSource mapped_vector(const TensorSource& source, float (*function)(float)) {
  expect_rank("it", source.type, 1);
  Tensor values(TensorType{DType::kF32, source.type.shape});
  converted(source, DType::kF32).read_rows(0, 1, values.data());
  std::ranges::transform(values.values<float>(), values.values<float>().begin(), function);
  return source_from_bytes(values.type(), values.bytes());
}

TensorSource plus_one(const TensorSource& source) {
  return mapped_vector(source, [](float weight) { return weight + 1; });
}

}  // namespace lockstep
