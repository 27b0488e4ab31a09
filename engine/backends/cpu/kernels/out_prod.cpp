// The order is that of a float matmul: an fma chain in each chunk of terms, and the chunks in
// order.
#include <algorithm>
#include <array>

#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/backends/cpu/packing.h"
#include "engine/backends/outer_call.h"
#include "engine/math/scalar.h"

namespace lockstep::cpu {
namespace {

/// An operand's matrix with its terms along the first axis.
TensorView by_term(const TensorView& matrix, bool transposed) {
  return transposed ? matrix.transposed(0, 1) : matrix;
}

void out_prod_scalar(const KernelCall& call) {
  constexpr int64_t kStrip = 256;
  const OuterCall outer(call);
  const Shape work = {outer.matrices() * outer.rows(), outer.terms() * outer.columns()};
  for_each_row(call, work, [&](int64_t task) {
    const int64_t index = task / outer.rows();
    const int64_t row = task % outer.rows();
    const TensorView a = by_term(outer.matrix(outer.first, index), outer.op.first_transposed);
    const TensorView b = by_term(outer.matrix(outer.second, index), outer.op.second_transposed);
    const auto total = outer.matrix(outer.output, index).row<float>(row);
    for (int64_t start = 0; start < total.size; start += kStrip) {
      const int64_t count = min64(kStrip, total.size - start);
      for (int64_t first = 0; first < outer.terms(); first += kChunk) {
        std::array<float, kStrip> chunk{};
        std::array<float, kStrip> factors;
        for (int64_t k = first; k < min64(outer.terms(), first + kChunk); ++k) {
          decode_columns(b, k, start, count, factors.data());
          for (int64_t i = 0; i < count; ++i) {
            chunk[i] = math::fma(a.at<const float>(k, row), factors[i], chunk[i]);
          }
        }
        for (int64_t i = 0; i < count; ++i) {
          total[start + i] = (first == 0 ? 0 : total[start + i]) + chunk[i];
        }
      }
    }
  });
}

constexpr int64_t kTileRows = 96;
constexpr int64_t kTileColumns = 4 * kLanes;

/// One thread's scratch. Lanes past a tile's last column compute on whatever is there, and are
/// dropped.
struct Staging {
  float first[kTileRows * kChunk];
  float second[kChunk * kTileColumns];
  float totals[kTileRows * kTileColumns];
};

struct Span {
  int64_t first;
  int64_t count;
};

int64_t float_stride(const TensorView& matrix) {
  return matrix.strides[0] / int64_t{sizeof(float)};
}

void copy_transposed(const Routines& routines, const TensorView& matrix, Span rows, Span columns,
                     float* to) {
  routines.transpose(&matrix.at<const float>(rows.first, columns.first), float_stride(matrix),
                     rows.count, columns.count, to, rows.count);
}

/// To [terms, columns].
void stage_second(const Routines& routines, const TensorView& matrix, bool transposed, Span terms,
                  Span columns, float* to) {
  if (transposed) {
    copy_transposed(routines, matrix, columns, terms, to);
    return;
  }
  for (int64_t k = 0; k < terms.count; k += matrix.packed ? kLanes : 1) {
    if (matrix.packed) {
      const std::byte* panel = matrix.data + (terms.first + k) / kLanes * panel_bytes(matrix);
      weight_routines(routines, matrix.dtype)
          .unpack(panel + bytes_of(matrix.dtype, columns.first * kLanes), columns.count,
                  to + k * columns.count);
    } else {
      std::copy_n(&matrix.at<const float>(terms.first + k, columns.first), columns.count,
                  to + k * columns.count);
    }
  }
}

void multiply_tile(const Routines& routines, const OuterCall& outer, int64_t index, Span rows,
                   Span columns, Staging& staging) {
  const TensorView a = outer.matrix(outer.first, index);
  const TensorView b = outer.matrix(outer.second, index);
  std::fill_n(staging.totals, rows.count * kTileColumns, 0.0F);
  for (int64_t first = 0; first < outer.terms(); first += kChunk) {
    const Span terms{first, min64(kChunk, outer.terms() - first)};
    const bool transpose = !outer.op.first_transposed;
    if (transpose) {
      copy_transposed(routines, a, terms, rows, staging.first);
    }
    stage_second(routines, b, outer.op.second_transposed, terms, columns, staging.second);
    routines.run_chains({.a = transpose ? staging.first : &a.at<const float>(rows.first, first),
                         .a_stride = transpose ? terms.count : float_stride(a),
                         .rows = rows.count,
                         .b = staging.second,
                         .b_step = columns.count,
                         .b_stride = kLanes,
                         .vectors = ceil_div(columns.count, kLanes),
                         .length = terms.count,
                         .y = staging.totals,
                         .y_stride = kTileColumns,
                         .add_to_y = true});
  }
  const TensorView y = outer.matrix(outer.output, index);
  for (int64_t row = 0; row < rows.count; ++row) {
    std::copy_n(&staging.totals[row * kTileColumns], columns.count,
                &y.at<float>(rows.first + row, columns.first));
  }
}

void out_prod_vector(const Routines& routines, const KernelCall& call) {
  const OuterCall outer(call);
  const int64_t across = ceil_div(outer.columns(), kTileColumns);
  const int64_t tiles = across * ceil_div(outer.rows(), kTileRows);
  pool_of(call).for_each(outer.matrices() * tiles, [&](int64_t task, int worker) {
    const int64_t row = task % tiles / across * kTileRows;
    const int64_t column = task % across * kTileColumns;
    multiply_tile(routines, outer, task / tiles, {row, min64(kTileRows, outer.rows() - row)},
                  {column, min64(kTileColumns, outer.columns() - column)},
                  reinterpret_cast<Staging*>(call.scratch)[worker]);
  });
}

bool has_dense_operands(const KernelCall& call) {
  const TensorView& second = call.inputs[1];
  return call.inputs[0].has_dense_rows() && (second.packed || second.has_dense_rows()) &&
         call.output.has_dense_rows();
}

int64_t vector_scratch(const KernelCall& call) {
  return call.stream->threads() * int64_t{sizeof(Staging)};
}

}  // namespace

void add_out_prod_kernels(KernelTable& table) {
  table.add_vectors({.op = OutProd::kName,
                     .accepts = has_dense_operands,
                     .scratch = vector_scratch,
                     .token_tiles = {kTileRows}},
                    out_prod_vector);
  table.add_scalar({.op = OutProd::kName, .run = out_prod_scalar});
}

}  // namespace lockstep::cpu
