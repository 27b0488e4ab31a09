#include "harness/scenarios/shifted_keys.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "reference/oracle/ops.h"

namespace lockstep {
namespace {

/// The model's own table, with whatever scaling and factors it has, at one end of each move.
oracle::Array rotations(const Model& model, const Node& table, const std::vector<KeyMove>& moves,
                        int32_t KeyMove::*end, ThreadPool& pool) {
  std::vector<oracle::Array> inputs(table.inputs.size());
  oracle::Question question{.pool = &pool};
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (table.inputs[index] == model.inputs().positions) {
      inputs[index].type = {DType::kI32, {std::ssize(moves)}};
      std::ranges::transform(moves, std::back_inserter(inputs[index].values), end);
    } else {
      const TensorSource& source =
          model.source().tensors.at(model.graph().root_of(table.inputs[index]).name);
      inputs[index] = oracle::decode(source.type, source.read_all());
    }
    question.inputs.push_back(&inputs[index]);
  }
  return oracle::evaluate(table.op, question).result;
}

/// For either value of a pair of this length. A turn keeps the length of the pair and of its error,
/// so the errors of the shifts add up. Each has a table that is off by a rounding of its own and at
/// most one of its angle, two sums of two products, and a rounding to the cache's type.
double bound_after(int32_t shifts, double length, DType cache) {
  const bool halves = cache == DType::kF16;
  const double growth = (1 + oracle::roundings(2)) * (1 + M_SQRT2 * oracle::roundings(2)) *
                        (1 + (halves ? 0x1p-11 : 0));
  const double underflow = M_SQRT2 * ((halves ? 0x1p-25 : 0) + 2 * oracle::kUnderflow);
  const double total = std::pow(growth, shifts);
  return (total - 1) * length + shifts * total * underflow;
}

}  // namespace

oracle::Truth shifted_keys(const Model& model, int layer, const std::vector<float>& keys,
                           const std::vector<KeyMove>& moves, ThreadPool& pool) {
  const KvState& state = model.state_spec().kv[model.state_spec().kv_index(layer)];
  const int64_t heads = state.keys.heads;
  const int64_t width = state.keys.head_dim;
  oracle::Truth truth = oracle::blank({std::ssize(moves), heads, width});
  std::vector<double>& values = truth.result.values;
  values.assign(keys.begin(), keys.end());
  if (!state.rotation) {
    return truth;
  }

  const Node& rope = model.graph().node(state.rotation->rope);
  const Node& table = model.graph().node(state.rotation->table);
  const oracle::Array before = rotations(model, table, moves, &KeyMove::from, pool);
  const oracle::Array after = rotations(model, table, moves, &KeyMove::to, pool);
  const bool adjacent = std::get<Rope>(rope.op).style == RopeStyle::kAdjacent;
  const int64_t pairs = before.width();
  for (int64_t row = 0; row < std::ssize(moves) * heads; ++row) {
    const int64_t token = row / heads;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const auto turn = [&](const oracle::Array& array) {
        return std::complex(array.row(2 * token)[pair], array.row(2 * token + 1)[pair]);
      };
      const int64_t real = row * width + (adjacent ? 2 * pair : pair);
      const int64_t imaginary = real + (adjacent ? 1 : pairs);
      // Dividing takes out any magnitude that the table has, such as YaRN's.
      const std::complex<double> key =
          std::complex(values[real], values[imaginary]) / turn(before) * turn(after);
      values[real] = key.real();
      values[imaginary] = key.imag();
      truth.bounds[real] = truth.bounds[imaginary] =
          bound_after(moves[token].shifts, std::abs(key), state.keys.dtype);
    }
  }
  return truth;
}

}  // namespace lockstep
