#include "harness/scenarios/cache_audit.h"

#include <algorithm>
#include <set>

#include "engine/math/row_digest.h"
#include "harness/measure/judgement.h"
#include "harness/scenarios/shifted_keys.h"

namespace lockstep {
namespace {

using enum Action::Kind;

bool is_keys(size_t part) {
  return part % 2 == 0;
}

int layer_of(size_t part) {
  return static_cast<int>(part / 2);
}

}  // namespace

CacheAudit::CacheAudit(const Model& model, const Script& script, ThreadPool& pool)
    : model_(model), pool_(pool), keeps_keys_(script.has(kShift)), sequences_(script.slots) {
  for (const KvState& layer : model.state_spec().kv) {
    LOCKSTEP_ASSERT(layer.layer == layer_of(writers_.size()));
    writers_.push_back(&model.graph().node(layer.keys.writer));
    writers_.push_back(&model.graph().node(layer.values.writer));
  }
}

void CacheAudit::follow(Player& player) {
  if (flaw_) {
    return;
  }
  std::set<int32_t> others;
  for (const ScriptToken& entry : player.rows()) {
    append(entry, Cell::Source::kEvaluation);
    others.insert(entry.slot);
  }
  if (!player.rows().empty()) {
    check_places(player);
  } else {
    apply(player);
    inspect(player, player.action().slot);
    // Sequences share pages, so what is done to one may harm any other.
    for (int32_t slot = 0; slot < std::ssize(sequences_) && player.action().kind != kRelease;
         ++slot) {
      others.insert(slot);
    }
    others.erase(player.action().slot);
  }
  for (const int32_t slot : others) {
    inspect(player, slot);
  }
}

void CacheAudit::append(const ScriptToken& entry, Cell::Source source) {
  Sequence& sequence = sequences_[entry.slot];
  const uint64_t before = sequence.cells.empty() ? 1 : sequence.cells.back().history;
  sequence.request = entry.request;
  sequence.cells.push_back({.token = entry.token,
                            .history = math::mix(math::mix(before) + entry.token),
                            .source = source,
                            .digests = std::vector<uint64_t>(writers_.size()),
                            .first_position = static_cast<int32_t>(sequence.cells.size())});
}

void CacheAudit::apply(const Player& player) {
  const Action& action = player.action();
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
  } else {
    cells.resize(action.kind == kRollback ? action.length : 0);
  }
  if (action.kind != kReuse) {
    return;
  }
  sequence.request = action.request;
  if (player.reused() < action.length || player.reused() >= std::ssize(action.tokens)) {
    report(player, action.slot,
           {.check = "hit",
            .complaint = fmt::format("the cache gave {} tokens of a prompt of {}, and held {}",
                                     player.reused(), action.tokens.size(), action.length),
            .position = static_cast<int32_t>(min64(player.reused(), action.length))});
    return;
  }
  for (const ScriptToken& entry : std::span(action.tokens).first(player.reused())) {
    append(entry, Cell::Source::kHit);
  }
}

void CacheAudit::check_places(Player& player) {
  for (const Symbol which : {kTokens, kOutputs}) {
    const std::span<const ScriptToken> rows = player.rows(which);
    const auto [ours, theirs] = std::ranges::mismatch(
        rows, player.session().places(which), [](const ScriptToken& entry, Place place) {
          return entry.slot == place.sequence && entry.position == place.position;
        });
    if (ours != rows.end()) {
      report(player, ours->slot,
             {.check = "state",
              .complaint = fmt::format("the session has another place for {} {} of the batch",
                                       which == kTokens ? "token" : "output", ours - rows.begin()),
              .position = ours->position});
    }
  }
}

void CacheAudit::inspect(Player& player, int32_t slot) {
  std::vector<Cell>& cells = sequences_[slot].cells;
  const std::span<const Token> tokens = player.session().tokens(slot);
  const auto [ours, theirs] = std::ranges::mismatch(cells, tokens, {}, &Cell::token);
  if (ours != cells.end() || theirs != tokens.end()) {
    report(player, slot,
           {.check = "state",
            .complaint = fmt::format("slot {} holds {} tokens, which are not the {} that it should",
                                     slot, tokens.size(), cells.size()),
            .position = static_cast<int32_t>(ours - cells.begin())});
  }
  for (size_t part = 0; part < writers_.size() && !cells.empty() && !flaw_; ++part) {
    inspect_part(player, slot, part);
  }
  for (Cell& cell : cells) {
    cell.source = Cell::Source::kKnown;
  }
}

void CacheAudit::inspect_part(Player& player, int32_t slot, size_t part) {
  using enum Cell::Source;
  std::vector<Cell>& cells = sequences_[slot].cells;
  const Tensor held = is_keys(part) ? player.session().keys(slot, layer_of(part))
                                    : player.session().values(slot, layer_of(part));
  const size_t width = held.values<float>().size() / cells.size();
  for (int32_t position = 0; position < std::ssize(cells) && !flaw_; ++position) {
    Cell& cell = cells[position];
    const std::span<const float> row = held.values<float>().subspan(position * width, width);
    const uint64_t digest = math::row_digest(row);
    const uint64_t entry = math::mix(math::mix(cell.history + part) + digest);
    const bool is_new = cell.source == kEvaluation || cell.source == kHit;
    const bool must_stay = !is_new && (cell.source == kKnown || !is_keys(part));
    if (cell.source == kEvaluation) {
      stored_.insert(entry);
    }
    if (must_stay ? digest != cell.digests[part] : is_new && !stored_.contains(entry)) {
      const char* wanted = must_stay ? "those that were stored" : "any stored for that prefix";
      report(player, slot,
             {.check = "state",
              .complaint = fmt::format("the {} of layer {} at position {} of slot {} are not {}",
                                       is_keys(part) ? "keys" : "values", layer_of(part), position,
                                       slot, wanted),
              .node = writers_[part],
              .position = position});
    }
    cell.digests[part] = digest;
    if (keeps_keys_ && is_new && is_keys(part)) {
      cell.first_keys.emplace_back(row.begin(), row.end());
    }
  }
  if (is_keys(part) && cells.back().source == Cell::Source::kShift && !flaw_) {
    judge_shift(player, slot, part, held.values<float>());
  }
}

void CacheAudit::judge_shift(const Player& player, int32_t slot, size_t part,
                             std::span<const float> keys) {
  const std::vector<Cell>& cells = sequences_[slot].cells;
  std::vector<float> first_keys;
  std::vector<KeyMove> moves;
  for (auto position = static_cast<int32_t>(player.action().length); position < std::ssize(cells);
       ++position) {
    const Cell& cell = cells[position];
    std::ranges::copy(cell.first_keys[layer_of(part)], std::back_inserter(first_keys));
    moves.push_back({cell.first_position, position, cell.shifts});
  }
  const Judgement judgement =
      judge(keys.last(first_keys.size()),
            shifted_keys(model_, layer_of(part), first_keys, moves, pool_), false);
  worst_shift_ = std::max(worst_shift_, judgement.worst);
  if (const std::optional<Mismatch>& first = judgement.first) {
    const KeyMove& move = moves[first->index / (first_keys.size() / moves.size())];
    report(player, slot,
           {.check = "shift",
            .complaint = fmt::format(
                "a key of layer {} that moved from position {} to {} of slot {} has {:.9g}, and "
                "rotated directly {:.9g}; the worst error is {:.3g} times its bound",
                layer_of(part), move.from, move.to, slot, first->value, first->reference,
                judgement.worst),
            .node = writers_[part],
            .position = move.to});
  }
}

void CacheAudit::report(const Player& player, int32_t slot, Flaw flaw) {
  if (!flaw_) {
    flaw.move = player.move();
    flaw.request = sequences_[slot].request;
    flaw.occasion = player.occasion(player.rows().empty() ? player.action().slot : slot);
    flaw_ = std::move(flaw);
  }
}

}  // namespace lockstep
