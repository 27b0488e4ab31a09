#include "harness/history/movement.h"

#include <algorithm>

#include <fmt/core.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

/// A pair of results that had the same inputs.
struct MeasuredPair {
  const ResultPair& pair;
  const Measurements& before;
  const Measurements& after;

  bool moved() const {
    return before.digest != after.digest || before.layer_digests != after.layer_digests;
  }
};

std::optional<int64_t> first_moved_layer(const std::vector<MeasuredPair>& moved) {
  std::optional<int64_t> first;
  for (const MeasuredPair& both : moved) {
    const std::vector<std::string> none;
    const std::vector<std::string> layers = both.before.layer_digests.value_or(none);
    const auto differing =
        std::ranges::mismatch(layers, both.after.layer_digests.value_or(layers)).in1;
    if (const int64_t layer = differing - layers.begin(); differing != layers.end()) {
      first = std::min(first.value_or(layer), layer);
    }
  }
  return first;
}

/// From the text of its setup, which may have axes that this program does not know.
std::string reference_batch(const Measurements& measured) {
  const std::vector<std::string> choices = split(measured.drift.against, ',');
  const auto batch = std::ranges::find_if(
      choices, [](const std::string& choice) { return choice.starts_with("batch="); });
  return batch == choices.end() ? "" : *batch;
}

std::string gap_family(const Measurements& measured) {
  return measured.gap ? split(measured.gap->against, ',').front() : "";
}

/// Of the pair that moved most, for what rounding accounts for.
std::optional<Movement> largest_movement(const std::vector<MeasuredPair>& moved) {
  std::optional<Movement> largest;
  for (const MeasuredPair& both : moved) {
    const std::optional<Fingerprint>& after = both.after.fingerprint;
    std::optional<Fingerprint> before = both.before.fingerprint;
    if (const std::optional<PerplexityFigures>& perplexity = both.before.perplexity;
        after && !before && perplexity) {
      before = {.tolerance = after->tolerance, .perplexity = perplexity->value};
    }
    if (before && after) {
      const Movement one = Movement::between(*before, *after);
      largest = !largest || one.is_graver_than(*largest) ? one : largest;
    }
  }
  return largest;
}

/// The largest before and after, among the pairs that have the figure on both sides.
std::optional<Move> move_of(const std::vector<MeasuredPair>& pairs, const std::string& figure) {
  std::optional<Move> move;
  for (const MeasuredPair& both : pairs) {
    const Levels before = levels_of(both.before);
    const Levels after = levels_of(both.after);
    // Drift from another batch size is another figure.
    const bool alike =
        figure == "error" ||
        (figure == "drift" ? reference_batch(both.before) == reference_batch(both.after)
                           : gap_family(both.before) == gap_family(both.after));
    if (alike && before.contains(figure) && after.contains(figure)) {
      const Move known = move.value_or(Move{});
      move = {std::max(known.before, before.at(figure)), std::max(known.after, after.at(figure))};
    }
  }
  return move;
}

/// Why the new bits are no regression, if someone has stored them or a variance covers them. No
/// variance covers a movement that rounding cannot account for.
std::optional<std::string> acceptance_of(const std::vector<MeasuredPair>& moved,
                                         bool needs_reason) {
  const bool is_rounding = largest_movement(moved).value_or(Movement{}).is_rounding();
  std::optional<std::string> accepted;
  for (const MeasuredPair& both : moved) {
    const GoldenState golden = both.after.golden.value_or(GoldenState{});
    const std::optional<VarianceNote>& variance = both.pair.after.variance;
    const bool measured_against_it =
        std::ranges::count(both.after.checks, CheckKind::kVariance, &Check::kind) > 0;
    if (variance && measured_against_it && is_rounding &&
        both.pair.after.status == Status::kPassed) {
      accepted = variance->reason;
    } else if (golden.state == GoldenStatus::kMatched && (golden.reason || !needs_reason)) {
      accepted =
          golden.reason ? golden.reason : accepted.value_or("these bits are the stored ones");
    } else {
      return std::nullopt;
    }
  }
  return accepted;
}

/// " (OpenBLAS version: 0.3.21 to 0.3.30)".
std::string cause_of(const MovementInput& input, const ResultPair& pair) {
  std::vector<std::string> causes;
  std::ranges::transform(library_changes(input.before, input.after, pair),
                         std::back_inserter(causes), &EnvironmentChange::to_string);
  return causes.empty() ? "" : fmt::format(" ({})", join(causes, "; "));
}

Change bits_change(const PairedCase& paired, const std::vector<MeasuredPair>& all,
                   const std::vector<MeasuredPair>& moved) {
  Change change{.kind = ChangeKind::kBitsMoved,
                .case_name = paired.case_name,
                .family = paired.family,
                .results = std::ssize(moved),
                .setup = moved.front().pair.after.setup.to_string(),
                .detail = fmt::format("{} of {} results have other bits", moved.size(), all.size()),
                .first_layer = first_moved_layer(moved),
                .drift = move_of(all, "drift"),
                .error = move_of(all, "error"),
                .gap = move_of(all, "gap"),
                .movement = largest_movement(moved)};
  if (change.first_layer) {
    change.detail += fmt::format(", from layer {} on", *change.first_layer);
  } else if (moved.front().after.layer_digests) {
    change.detail += ", in the logits alone";
  }
  return change;
}

/// The figures that have grown past `floor`, or else those that have shrunk. Logits that have moved
/// by more than rounding accounts for count as growth.
std::optional<Change> drift_change(Change change, double limit, double floor) {
  for (const ChangeKind kind : {ChangeKind::kDriftGrew, ChangeKind::kDriftShrank}) {
    std::vector<std::string> moves;
    for (const auto& [figure, move] :
         {std::pair("drift", change.drift), std::pair("error", change.error),
          std::pair("gap", change.gap)}) {
      if (move &&
          (kind == ChangeKind::kDriftGrew ? has_grown(move->before, move->after, limit, floor)
                                          : has_grown(move->after, move->before, limit))) {
        moves.push_back(describe_move(figure, move->before, move->after));
      }
    }
    if (kind == ChangeKind::kDriftGrew && change.movement && !change.movement->is_rounding()) {
      moves.push_back(change.movement->to_string());
    }
    if (!moves.empty()) {
      change.kind = kind;
      change.detail = join(moves);
      return change;
    }
  }
  return std::nullopt;
}

bool is_within_rounding(const Change& bits, const std::vector<MeasuredPair>& all, double limit) {
  double floor = 0;
  for (const MeasuredPair& both : all) {
    floor = std::max(floor, growth_floor(both.before.envelope, both.after.envelope));
  }
  const std::optional<Change> beyond = drift_change(bits, limit, floor);
  return !beyond || beyond->kind != ChangeKind::kDriftGrew;
}

}  // namespace

void add_movement(const MovementInput& input, Changes& changes) {
  const PairedCase& paired = input.paired;
  std::vector<MeasuredPair> all;
  int64_t other_inputs = 0;
  for (const ResultPair& pair : paired.pairs) {
    const std::optional<Measurements>& before = pair.before.measured;
    const std::optional<Measurements>& after = pair.after.measured;
    if (!before || !after) {
      continue;
    }
    if (before->inputs_digest == after->inputs_digest) {
      all.push_back({pair, *before, *after});
    } else {
      ++other_inputs;
    }
  }
  if (other_inputs > 0) {
    changes.changes.push_back(
        {.kind = ChangeKind::kInputsChanged,
         .case_name = paired.case_name,
         .family = paired.family,
         .results = other_inputs,
         .detail = "the model or the inputs differ, so the bits say nothing"});
  }
  std::vector<MeasuredPair> moved;
  std::ranges::copy_if(all, std::back_inserter(moved), &MeasuredPair::moved);
  changes.compared += std::ssize(all);
  changes.not_compared += std::ranges::count_if(moved, [](const MeasuredPair& both) {
    return both.after.fingerprint && !both.before.fingerprint;
  });
  changes.same_bits += std::ssize(all) - std::ssize(moved);
  if (moved.empty()) {
    return;
  }

  const bool exact = std::ranges::any_of(moved, [](const MeasuredPair& both) {
    return both.before.universal() && both.after.universal();
  });
  // Bits that move as a failure comes or goes are already reported with that failure.
  const bool passing = std::ranges::all_of(moved, [](const MeasuredPair& both) {
    return both.pair.before.status == Status::kPassed && both.pair.after.status == Status::kPassed;
  });
  const bool failing = std::ranges::any_of(
      moved, [](const MeasuredPair& both) { return both.pair.after.status == Status::kFailed; });
  Change bits = bits_change(paired, all, moved);
  const std::string cause = cause_of(input, moved.front().pair);
  if (std::optional<Change> drift = drift_change(bits, input.growth_limit, 0);
      drift && !exact && (drift->kind == ChangeKind::kDriftGrew || !failing)) {
    if (drift->kind == ChangeKind::kDriftGrew) {
      drift->accepted = acceptance_of(moved, !input.rules.trust_baselines);
      if (!drift->accepted && !input.rules.strict &&
          is_within_rounding(bits, all, input.growth_limit)) {
        drift->accepted = "rounding accounts for it";
      }
      drift->regression = !drift->accepted;
    }
    drift->detail += cause;
    changes.changes.push_back(std::move(*drift));
  }
  bits.accepted = acceptance_of(moved, !exact);
  bits.regression = exact && passing && !bits.accepted;
  bits.detail += cause;
  changes.changes.push_back(std::move(bits));
}

}  // namespace lockstep
