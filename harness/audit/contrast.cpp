#include "harness/audit/contrast.h"

#include <algorithm>
#include <cmath>

#include "engine/models/forward.h"
#include "harness/explain/effect.h"
#include "harness/measure/difference.h"

namespace lockstep {
namespace {

/// Gives each token of a run its key in a take, or -1 where it has no counterpart.
class Keys {
 public:
  explicit Keys(const Take& take) : take_(take) {}

  std::vector<int64_t> of(const Player& player) {
    std::vector<int64_t> keys;
    for (const ScriptToken& token : player.rows()) {
      if (take_.in_order) {
        keys.push_back(next_++);
      } else {
        keys.push_back(player.has_counterpart(token, take_.played.completion) ? token.row : -1);
      }
    }
    return keys;
  }

 private:
  const Take& take_;
  int64_t next_ = 0;
};

class Contraster {
 public:
  Contraster(Performer& performer, const Take& take)
      : performer_(performer), take_(take), keys_(take), tallies_(take.nodes.size()) {
    for (size_t index = 0; index < take.nodes.size(); ++index) {
      places_[take.nodes[index].place.node] = index;
      tallies_[index].node = {take.nodes[index].place, take.nodes[index].layer_output};
    }
  }

  void see(const Sight& sight) {
    ++result_.evaluations;
    const std::vector<int64_t> keys = keys_.of(sight.player);
    for (const SeenNode& seen : sight.evaluation.nodes) {
      const auto place = places_.find(seen.node.name);
      for (int64_t token = 0; place != places_.end() && token < std::ssize(keys); ++token) {
        const std::map<int64_t, Take::Row>& rows = take_.nodes[place->second].rows;
        if (seen.has(token) && rows.contains(keys[token])) {
          const Both<Moment> moments = {take_.moments.at(keys[token]), sight.moment(token)};
          add_row(rows.at(keys[token]), seen, token, moments, tallies_[place->second]);
        }
      }
    }
    add_effect();
    for (const ScriptToken& token : sight.player.rows()) {
      if (token.draws) {
        result_.completions[token.request] = sight.player.completions().at(token.request);
      }
    }
  }

  Contrast finish(Played played) && {
    for (Tally& tally : tallies_) {
      if (const Difference difference = tally.meter.result(); difference.values > 0) {
        tally.node.relative = difference.relative;
      }
      if (tally.compared) {
        result_.nodes.push_back(tally.node);
      }
    }
    LogitsReport& logits = result_.logits;
    logits.relative = tallies_.back().node.relative.value_or(0);
    logits.kl_mean /= static_cast<double>(logits.rows - logits.non_finite_rows);
    result_.played = std::move(played);
    return std::move(result_);
  }

 private:
  struct Tally {
    Contrast::Node node;
    DifferenceMeter meter;
    bool compared = false;
  };

  void add_row(const Take::Row& row, const SeenNode& seen, int64_t token,
               const Both<Moment>& moments, Tally& tally) {
    const ScriptToken& played = moments[1].token;
    tally.compared = true;
    if (!tally.node.first && row.digest != seen.digest(token)) {
      tally.node.first = moments;
      tally.node.place.sequence = played.request;
      tally.node.place.position = played.position;
      tally.node.kernels = {row.kernel, seen.kernel(token)};
    }
    const Both<std::span<const float>> values = {row.values, seen.values(token)};
    if (values[0].empty() || values[0].size() != values[1].size()) {
      if (seen.is_logits() && !take_.in_order) {
        refuse("one side has {} logits a token, and the other {}", values[0].size(),
               values[1].size());
      }
      return;
    }
    const double apart = tally.meter.add(values[1], values[0]);
    if (!seen.is_logits()) {
      return;
    }
    if (!(apart < furthest_)) {
      furthest_ = std::isnan(apart) ? HUGE_VAL : apart;
      result_.furthest = moments;
    }
    for (const size_t side : kSides) {
      if (!result_.not_finite[side] && !is_finite(values[side])) {
        result_.not_finite[side] = moments[side];
      }
      logits_[side].insert(logits_[side].end(), values[side].begin(), values[side].end());
    }
    outputs_.push_back({played.request, played.position});
  }

  void add_effect() {
    if (outputs_.empty()) {
      return;
    }
    const LogitsReport more = compare_logits(
        logits_[0], logits_[1], outputs_, [&](Token token) { return performer_.token_text(token); },
        performer_.pool());
    LogitsReport& all = result_.logits;
    const int64_t finite = more.rows - more.non_finite_rows;
    all.rows += more.rows;
    all.non_finite_rows += more.non_finite_rows;
    all.kl_mean += finite > 0 ? more.kl_mean * static_cast<double>(finite) : 0;
    all.kl_max = std::max(all.kl_max, more.kl_max);
    all.flips.insert(all.flips.end(), more.flips.begin(), more.flips.end());
    logits_ = {};
    outputs_.clear();
  }

  Performer& performer_;
  const Take& take_;
  Keys keys_;
  std::map<std::string, size_t> places_;
  std::vector<Tally> tallies_;
  double furthest_ = 0;
  Contrast result_;
  // Of one evaluation.
  Both<std::vector<float>> logits_;
  std::vector<TraceRow> outputs_;
};

}  // namespace

Take record_take(Performer& performer, const Part& part, Watch::Nodes nodes, bool in_order) {
  Take take{in_order};
  std::map<std::string, size_t> places;
  int64_t next = 0;
  take.played = performer.play(part, nodes, [&](const Sight& sight) {
    for (int64_t token = 0; token < std::ssize(sight.player.rows()); ++token) {
      const int64_t key = in_order ? next++ : sight.player.rows()[token].row;
      take.moments[key] = sight.moment(token);
      for (const SeenNode& seen : sight.evaluation.nodes) {
        if (places.try_emplace(seen.node.name, take.nodes.size()).second) {
          take.nodes.push_back(
              {{seen.node.name, seen.node.op, seen.node.layer}, seen.is_layer_output()});
        }
        if (seen.has(token)) {
          const std::span<const float> values =
              in_order ? std::span<const float>{} : seen.values(token);
          take.nodes[places.at(seen.node.name)].rows[key] = {
              seen.digest(token), {values.begin(), values.end()}, seen.kernel(token)};
        }
      }
    }
    return true;
  });
  std::ranges::stable_partition(
      take.nodes, [](const Take::Node& node) { return node.place.node != kLogitsRole; });
  return take;
}

const Contrast::Node* Contrast::first() const {
  const auto found =
      std::ranges::find_if(nodes, [](const Node& node) { return node.first.has_value(); });
  return found == nodes.end() ? nullptr : &*found;
}

Contrast contrast(Performer& performer, const Take& take, const Part& part, Watch::Nodes nodes) {
  Contraster contraster(performer, take);
  Played played = performer.play(part, nodes, [&](const Sight& sight) {
    contraster.see(sight);
    return true;
  });
  return std::move(contraster).finish(std::move(played));
}

bool agree(Performer& performer, const Take& take, const Part& part) {
  Keys keys(take);
  const std::map<int64_t, Take::Row>& expected = take.nodes.back().rows;
  bool same = true;
  performer.play(part, Watch::Nodes::kNone, [&](const Sight& sight) {
    const std::vector<int64_t> found = keys.of(sight.player);
    for (int64_t token = 0; token < std::ssize(found) && same; ++token) {
      same = !sight.player.rows()[token].output || !expected.contains(found[token]) ||
             expected.at(found[token]).digest == sight.evaluation.nodes.back().digest(token);
    }
    return same;
  });
  return same;
}

}  // namespace lockstep
