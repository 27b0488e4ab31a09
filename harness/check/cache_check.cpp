#include "harness/check/cache_check.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <set>

#include "engine/math/random.h"
#include "engine/math/row_digest.h"
#include "harness/engines/model.h"
#include "reference/oracle/ops.h"

namespace lockstep {
namespace {

using enum Action::Kind;

struct KeyMove {
  int32_t from = 0;
  int32_t to = 0;
  int32_t shifts = 0;  ///< Each of which rounded the key again.
};

/// The model's own table, with whatever scaling and factors it has, at one end of each move.
oracle::Array rotations(const Model& model, const Node& table, const std::vector<KeyMove>& moves,
                        int32_t KeyMove::*end, ThreadPool& pool) {
  std::vector<oracle::Array> inputs(table.inputs.size());
  oracle::Request request{.pool = &pool};
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (table.inputs[index] == model.inputs().positions) {
      inputs[index].type = {DType::kI32, {std::ssize(moves)}};
      std::ranges::transform(moves, std::back_inserter(inputs[index].values), end);
    } else {
      const TensorSource& source =
          model.source().tensors.at(model.graph().root_of(table.inputs[index]).name);
      inputs[index] = oracle::decode(source.type, source.read_all());
    }
    request.inputs.push_back(&inputs[index]);
  }
  return oracle::evaluate(table.op, request).result;
}

/// For either value of a pair of this length. A rotation keeps the length of the pair and of its
/// error, so the errors of the shifts add up. Each has a table that is off by a rounding of its own
/// and at most one of its angle, two sums of two products, and a rounding to the cache's type.
double bound_after(int32_t shifts, double length, DType cache) {
  const bool halves = cache == DType::kF16;
  const double growth = (1 + oracle::roundings(2)) * (1 + M_SQRT2 * oracle::roundings(2)) *
                        (1 + (halves ? 0x1p-11 : 0));
  const double underflow = M_SQRT2 * ((halves ? 0x1p-25 : 0) + 2 * oracle::kUnderflow);
  const double total = std::pow(growth, shifts);
  return (total - 1) * length + shifts * total * underflow;
}

/// What keys [moves, kv_heads, head_dim] should be after context shifts: as first stored, and
/// rotated once, in float64, from the position that they had then to the one that they have now.
oracle::Truth shifted_keys(const Model& model, const KvState& state, const std::vector<float>& keys,
                           const std::vector<KeyMove>& moves, ThreadPool& pool) {
  const int64_t heads = state.keys.heads;
  const int64_t width = state.keys.head_dim;
  oracle::Truth truth = oracle::blank({std::ssize(moves), heads, width});
  std::vector<double>& values = truth.result.values;
  values.assign(keys.begin(), keys.end());
  if (!state.rotation) {
    return truth;
  }
  const Node& table = model.graph().node(state.rotation->table);
  const oracle::Array before = rotations(model, table, moves, &KeyMove::from, pool);
  const oracle::Array after = rotations(model, table, moves, &KeyMove::to, pool);
  const bool adjacent =
      std::get<Rope>(model.graph().node(state.rotation->rope).op).style == RopeStyle::kAdjacent;
  const int64_t pairs = before.width();
  for (int64_t row = 0; row < std::ssize(moves) * heads; ++row) {
    const int64_t token = row / heads;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const auto rotation = [&](const oracle::Array& array) {
        return std::complex(array.row(2 * token)[pair], array.row(2 * token + 1)[pair]);
      };
      const int64_t real = row * width + (adjacent ? 2 * pair : pair);
      const int64_t imaginary = real + (adjacent ? 1 : pairs);
      // Dividing takes out any magnitude that the table has, such as YaRN's.
      const std::complex<double> key =
          std::complex(values[real], values[imaginary]) / rotation(before) * rotation(after);
      values[real] = key.real();
      values[imaginary] = key.imag();
      truth.bounds[real] = truth.bounds[imaginary] =
          bound_after(moves[token].shifts, std::abs(key), state.keys.dtype);
    }
  }
  return truth;
}

/// The first node of a layer that shows the keys (part 0) or the values (part 1).
const CapturedNode* first_with(const CheckedToken& token, int layer, size_t part) {
  const auto found = std::ranges::find_if(token.nodes, [&](const CheckedNode& checked) {
    return checked.node.location.layer == layer && checked.node.cells[part];
  });
  return found == token.nodes.end() ? nullptr : &found->node;
}

/// A token's keys, and its values if it showed those too, cell for cell.
std::vector<TensorView> cells_of(const CheckedToken& token, int layer) {
  std::vector<TensorView> parts;
  for (const size_t part : {0, 1}) {
    const CapturedNode* node = first_with(token, layer, part);
    if (const std::optional<Tensor>* cells = node != nullptr ? &node->cells[part] : nullptr;
        cells != nullptr && cells->has_value()) {
      parts.push_back((*cells)->view());
    }
  }
  return parts;
}

/// Over all heads, as a share of the first cell's norm.
double distance(const TensorView& one, int64_t cell, const TensorView& other, int64_t match) {
  DifferenceMeter meter;
  const auto width = static_cast<size_t>(one.shape.width());
  for (int64_t head = 0; head < one.shape[0]; ++head) {
    meter.add<float>({&other.at<const float>(head, match), width},
                     {&one.at<const float>(head, cell), width});
  }
  return meter.result().relative;
}

/// Cells lie in any order, but mostly in runs.
std::string find_missing_cell(std::span<const TensorView> plain,
                              std::span<const TensorView> test_run, double same_cell) {
  const int64_t count = plain.front().shape[1];
  for (size_t part = 0; part < plain.size(); ++part) {
    if (plain[part].shape != test_run[part].shape || plain[part].shape[1] != count) {
      return fmt::format("the token sees {} cells of the cache, and {} in the other run",
                         test_run[part].shape[1], count);
    }
  }
  int64_t next = 0;
  for (int64_t cell = 0; cell < count && std::isfinite(same_cell); ++cell) {
    double nearest = HUGE_VAL;
    for (int64_t tried = 0; tried < count && nearest > same_cell; ++tried, ++next) {
      double apart = 0;
      for (size_t part = 0; part < plain.size(); ++part) {
        apart = std::max(apart, distance(plain[part], cell, test_run[part], next % count));
      }
      nearest = std::min(nearest, apart);
    }
    if (nearest > same_cell) {
      return fmt::format(
          "of the {} cells that the token sees in its plain run, number {} is missing: the nearest "
          "key and value are {:.0f}% away",
          count, cell, 100 * nearest);
    }
  }
  return "";
}

}  // namespace

CacheTracker::CacheTracker(SharedModel& model, const Script& script, const Side& side,
                           ThreadPool& pool)
    : model_(model.model()),
      layers_(model_.state_spec().kv),
      pool_(pool),
      keeps_keys_(script.has(kShift)),
      states_(model, script, side) {}

bool CacheTracker::applies(const Workload& workload, const Side& side, bool thorough) {
  const auto has = [&](Action::Kind kind) { return workload.script->has(kind); };
  return workload.is_scenario() && side.can(Capability::kReadableCache) &&
         (thorough || (workload.script->scenario != "load" &&
                       (has(kReuse) || has(kRollback) || has(kRestore) || has(kShift))));
}

void CacheTracker::follow(const RunStep& step) {
  if (violation_) {
    return;
  }
  if (step.starts_pass) {
    sequences_.assign(step.slots.size(), {});
    stored_.clear();
  }
  std::set<int32_t> others;
  for (const ScriptToken& entry : step.tokens) {
    append(entry, Cell::Source::kEvaluation);
    others.insert(entry.slot);
  }
  if (step.evaluates()) {
    check_places(step);
  } else {
    apply(step);
    inspect(step, step.action->slot);
    // Sequences share pages, so what is done to one may harm any other.
    for (int32_t slot = 0; slot < std::ssize(sequences_) && step.action->kind != kRelease; ++slot) {
      others.insert(slot);
    }
    others.erase(step.action->slot);
  }
  for (int32_t slot = 0; slot < std::ssize(sequences_); ++slot) {
    if (others.contains(slot)) {
      inspect(step, slot);
    } else if (step.evaluates()) {
      // The slot's next evaluation would overwrite any damage.
      inspect_state(step, slot);
    }
  }
}

void CacheTracker::append(const ScriptToken& entry, Cell::Source source) {
  Sequence& sequence = sequences_[entry.slot];
  const uint64_t before = sequence.cells.empty() ? 1 : sequence.cells.back().history;
  sequence.request = entry.request;
  sequence.states.clear();
  sequence.cells.push_back({.token = entry.token,
                            .history = math::mix(math::mix(before) + entry.token),
                            .source = source,
                            .digests = std::vector<uint64_t>(2 * layers_.size()),
                            .first_position = static_cast<int32_t>(sequence.cells.size())});
}

void CacheTracker::apply(const RunStep& step) {
  const Action& action = *step.action;
  Sequence& sequence = sequences_[action.slot];
  std::vector<Cell>& cells = sequence.cells;
  if (action.kind == kSave) {
    saved_ = sequence;
  } else if (action.kind == kRestore) {
    sequence = saved_;
  } else if (action.kind == kShift) {
    cells.erase(cells.begin() + action.length, cells.begin() + action.length + action.discard);
    for (Cell& cell : std::span(cells).subspan(action.length)) {
      cell.history = ~math::mix(cell.history);
      cell.source = Cell::Source::kShift;
      ++cell.shifts;
    }
  } else if (const int64_t kept = action.kind == kRollback ? action.length : 0;
             kept < std::ssize(cells)) {
    cells.resize(kept);
    sequence.states.clear();
  }
  if (action.kind != kReuse) {
    return;
  }
  sequence.request = action.request;
  if (step.reused < action.length || step.reused >= std::ssize(action.tokens)) {
    report(step, action.slot, CheckKind::kHit,
           fmt::format("the cache gave {} tokens of a prompt of {}, and held {}", step.reused,
                       action.tokens.size(), action.length),
           std::min(step.reused, action.length));
    return;
  }
  for (const ScriptToken& entry : std::span(action.tokens).first(step.reused)) {
    append(entry, Cell::Source::kHit);
  }
}

void CacheTracker::check_places(const RunStep& step) {
  for (const Symbol which : {kTokens, kOutputs}) {
    const std::span<const Place> places = step.session->places(which);
    size_t next = 0;
    for (size_t row = 0; row < step.tokens.size(); ++row) {
      const int32_t slot = step.tokens[row].slot;
      const int32_t position = step.trace.tokens[row].position;
      if (which == kOutputs && !step.tokens[row].output) {
        continue;
      }
      if (next >= places.size() || places[next].sequence != slot ||
          places[next].position != position) {
        report(step, slot, CheckKind::kState,
               fmt::format("the session has another place for {} {} of the batch",
                           which == kTokens ? "token" : "output", next),
               position);
      }
      ++next;
    }
  }
}

void CacheTracker::inspect(const RunStep& step, int32_t slot) {
  std::vector<Cell>& cells = sequences_[slot].cells;
  const std::span<const Token> tokens = step.session->tokens(slot);
  const auto [ours, theirs] = std::ranges::mismatch(cells, tokens, {}, &Cell::token);
  if (ours != cells.end() || theirs != tokens.end()) {
    report(step, slot, CheckKind::kState,
           fmt::format("slot {} holds {} tokens, which are not the {} that it should", slot,
                       tokens.size(), cells.size()),
           ours - cells.begin());
  }
  for (size_t layer = 0; layer < layers_.size() && !cells.empty() && !violation_; ++layer) {
    const Both<Tensor> held = step.session->cells(slot, layers_[layer].layer);
    inspect_part(step, slot, layer, 0, held[0].values<float>());
    if (cells.back().source == Cell::Source::kShift && !violation_) {
      check_shift(step, slot, layer, held[0].values<float>());
    }
    inspect_part(step, slot, layer, 1, held[1].values<float>());
  }
  inspect_state(step, slot);
  for (Cell& cell : cells) {
    cell.source = Cell::Source::kKnown;
  }
}

void CacheTracker::inspect_state(const RunStep& step, int32_t slot) {
  Sequence& sequence = sequences_[slot];
  if (sequence.cells.empty() || violation_) {
    return;
  }
  const uint64_t history = sequence.cells.back().history;
  if (!step.evaluates()) {
    states_.witness(step.session->tokens(slot), history);
  }
  if (const std::optional<StateTracker::Fault> fault =
          states_.inspect(*step.session, slot, history, sequence.states)) {
    report(step, slot, CheckKind::kState, fault->message, std::ssize(sequence.cells) - 1,
           &model_.graph().node(fault->node));
  }
}

void CacheTracker::inspect_part(const RunStep& step, int32_t slot, size_t layer, size_t part,
                                std::span<const float> held) {
  using enum Cell::Source;
  std::vector<Cell>& cells = sequences_[slot].cells;
  const bool is_keys = part == 0;
  const size_t index = 2 * layer + part;
  const size_t width = held.size() / cells.size();
  for (int32_t position = 0; position < std::ssize(cells) && !violation_; ++position) {
    Cell& cell = cells[position];
    const std::span<const float> row = held.subspan(position * width, width);
    const uint64_t digest = math::row_digest(row);
    const uint64_t entry = math::mix(math::mix(cell.history + index) + digest);
    const bool is_new = cell.source == kEvaluation || cell.source == kHit;
    const bool must_stay = !is_new && (cell.source == kKnown || !is_keys);
    if (cell.source == kEvaluation) {
      stored_.insert(entry);
    }
    if (must_stay ? digest != cell.digests[index] : is_new && !stored_.contains(entry)) {
      const KvState& state = layers_[layer];
      report(step, slot, CheckKind::kState,
             fmt::format("the {} of layer {} at position {} of slot {} are not {}",
                         is_keys ? "keys" : "values", state.layer, position, slot,
                         must_stay ? "those that were stored" : "any stored for that prefix"),
             position, &model_.graph().node((is_keys ? state.keys : state.values).writer));
    }
    cell.digests[index] = digest;
    if (keeps_keys_ && is_new && is_keys) {
      cell.first_keys.emplace_back(row.begin(), row.end());
    }
  }
}

void CacheTracker::check_shift(const RunStep& step, int32_t slot, size_t layer,
                               std::span<const float> keys) {
  const std::vector<Cell>& cells = sequences_[slot].cells;
  std::vector<float> first_keys;
  std::vector<KeyMove> moves;
  for (auto position = static_cast<int32_t>(step.action->length); position < std::ssize(cells);
       ++position) {
    const Cell& cell = cells[position];
    std::ranges::copy(cell.first_keys[layer], std::back_inserter(first_keys));
    moves.push_back({cell.first_position, position, cell.shifts});
  }
  const KvState& state = layers_[layer];
  const BoundScore found = score(keys.last(first_keys.size()),
                                 shifted_keys(model_, state, first_keys, moves, pool_), false);
  worst_shift_ = std::max(worst_shift_, found.worst);
  if (const std::optional<Mismatch>& first = found.first) {
    const KeyMove& move = moves[first->index / (first_keys.size() / moves.size())];
    report(step, slot, CheckKind::kShift,
           fmt::format("a key of layer {} that moved from position {} to {} of slot {} has {:.9g}, "
                       "and rotated directly {:.9g}; the worst error is {:.3g} times its bound",
                       state.layer, move.from, move.to, slot, first->value, first->reference,
                       found.worst),
           move.to, &model_.graph().node(state.keys.writer));
  }
}

void CacheTracker::report(const RunStep& step, int32_t slot, CheckKind kind, std::string message,
                          int64_t position, const Node* writer) {
  if (!violation_) {
    const TraceRow token{sequences_[slot].request, static_cast<int32_t>(position)};
    violation_ = {kind, std::move(message),
                  (writer != nullptr ? location_of(*writer) : Location{}).at(token), step.index,
                  step.event_of(step.evaluates() ? slot : step.action->slot)};
  }
}

bool shows_cells(const CheckedToken& token) {
  return std::ranges::any_of(
      token.nodes, [](const CheckedNode& checked) { return checked.node.cells[0].has_value(); });
}

int layers_with_equal_cells(SharedModel& model) {
  return model.has_experts() ? 1 : std::numeric_limits<int>::max();
}

std::optional<Violation> compare_cells(const CheckedToken& plain, const CheckedToken& test_run,
                                       int layers) {
  // The cells of layer 0 follow from tokens and positions alone. Rounding to int8 moves them by
  // about 1%, and a position that is off by one rotates a key's fastest pair by a radian. Later
  // layers inherit the rounding of all before them, and only another token's cell is so far off.
  constexpr double kSameFirstCell = 1.0 / 16;
  constexpr double kSameLaterCell = 0.5;
  for (const CheckedNode& checked : test_run.nodes) {
    const int layer = checked.node.location.layer;
    if (&checked.node != first_with(test_run, layer, 0)) {
      continue;
    }
    const std::vector<TensorView> expected = cells_of(plain, layer);
    const std::vector<TensorView> seen = cells_of(test_run, layer);
    const double same_cell = layer == 0 ? kSameFirstCell : kSameLaterCell;
    const std::string message =
        expected.size() == seen.size()
            ? find_missing_cell(expected, seen, layer < layers ? same_cell : HUGE_VAL)
            : "";
    if (!message.empty()) {
      return Violation{CheckKind::kState, message, checked.node.location.at(test_run.token),
                       test_run.token.step, test_run.event};
    }
  }
  return std::nullopt;
}

std::optional<Violation> count_cells(const CheckedToken& token, const Model& model) {
  for (const CheckedNode& checked : token.nodes) {
    const Location& where = checked.node.location;
    const std::optional<Tensor>& keys = checked.node.cells[0];
    if (!keys || model.config().is_encoder() || where.layer < 0 ||
        where.layer >= std::ssize(model.layers())) {
      continue;
    }
    const int64_t window = model.layers()[where.layer].window;
    const bool is_cut = window > 0 && token.token.position >= window;
    const int64_t expected = is_cut ? window : token.token.position + 1;
    if (keys->shape()[1] != expected) {
      return Violation{
          CheckKind::kState,
          fmt::format("at position {} it sees {} keys, and {} {}", token.token.position,
                      keys->shape()[1], is_cut ? "its window has" : "its sequence has", expected),
          where.at(token.token), token.token.step, token.event};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
