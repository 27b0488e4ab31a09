#include "harness/check/run_comparison.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "engine/models/forward.h"
#include "harness/check/cache_check.h"

namespace lockstep {
namespace {

using enum oracle::Precision;
using oracle::Rounding;
using Nodes = Watch::Nodes;

/// A section in which some token is further from float64 than is usual.
struct Excess {
  ShownSection shown;
  RowRatio worst;
  int64_t worst_token = 0;
  int64_t first_token = 0;  ///< Over the limit, or else the worst.
  int64_t failing_tokens = 0;

  bool fails() const { return worst.ratio > kRatioLimit; }
};

/// The checks of one run of some sequences.
class RunComparison {
 public:
  RunComparison(Checker& checker, const Workload& workload, const Side& side,
                SequenceReference& sequences, ComparedRun run)
      : checker_(checker),
        workload_(workload),
        side_(side),
        sequences_(sequences),
        model_(sequences.model),
        run_(std::move(run)),
        layers_(shown_layers(model_, run_.watched, run_.first_checked)),
        logits_(run_.follows_logits ? shown_logits(model_, run_.plain) : std::nullopt) {
    std::erase_if(layers_, [&](const ShownSection& shown) {
      return run_.only_head && shown.section.to->layer != kNoLayer;
    });
    for (ShownSection& shown : layers_) {
      leave_out_replayed(shown);
    }
  }

  /// The nodes of the worst token may show a coarser precision than was known, which is then tried.
  ReferenceFindings check(KnownPrecisions known) && {
    for (std::optional<KnownPrecisions> tried; known != tried;) {
      tried = known;
      findings_ = {.rounding = choose_rounding(known),
                   .is_guessed = !known.matmul || !known.attention,
                   .is_partial = layers_.empty() && !logits_ && !run_.only_head};
      if (const std::optional<Excess> excess = check_layers()) {
        look_closer(*excess, known);
      }
    }
    check_logits(known);
    if (!findings_.violations.empty()) {
      // They were drawn on wrong inputs, and must not serve another run.
      std::erase_if(sequences_.allowances,
                    [](const auto& entry) { return entry.first.first.from != nullptr; });
    }
    return std::move(findings_);
  }

  bool fails(std::optional<int> layer, const Rounding& rounding) {
    findings_.rounding = rounding;
    if (!layer) {
      return logits_ && measure(sequences_.whole(), *logits_).fails();
    }
    return std::ranges::any_of(layers_, [&](const ShownSection& shown) {
      return shown.section.to->layer == *layer && measure(truth_of(shown), shown).fails();
    });
  }

 private:
  /// A replay rounds the layers before this one in its own way, so the state that it leaves is not
  /// that of the traced inputs. The envelope and the nodes' bounds hold those tokens.
  void leave_out_replayed(ShownSection& shown) const {
    const int layer = shown.section.to->layer;
    if (layer <= 0 || !model_.model().config().is_recurrent(layer)) {
      return;
    }
    const std::vector<int64_t>& tokens = model_.tokens_of(*shown.section.to);
    for (size_t row = 0; row < tokens.size(); ++row) {
      if (tokens[row] >= run_.first_replayed) {
        shown.output[row] = {};
      }
    }
  }

  SectionReference truth_of(const ShownSection& shown) const {
    return {model_, shown.section, shown.input_values(model_)};
  }

  /// By the median of a few layers, so that a fault in one does not pass for a precision.
  Rounding choose_rounding(const KnownPrecisions& known) {
    constexpr size_t kMostProbes = 5;
    const std::vector<Rounding> all =
        possible_roundings(known, *workload_.model, run_.watched, run_.shifts);
    const size_t count = all.size() == 1 ? 0 : std::min(kMostProbes, layers_.size());
    for (size_t probe = probes_.size(); probe < count; ++probe) {
      const ShownSection& shown = layers_[probe * layers_.size() / count];
      probes_.emplace(&shown, truth_of(shown));
    }
    const auto level = [&](const Rounding& rounding, double share) {
      std::vector<double> levels;
      levels.reserve(probes_.size() + 1);
      for (const auto& [shown, truth] : probes_) {
        levels.push_back(
            ratio_at(share, sequences_.measure(truth, shown->output, rounding, false), *shown));
      }
      if (layers_.empty() && logits_) {
        levels.push_back(ratio_at(
            share, sequences_.measure(sequences_.whole(), logits_->output, rounding, false),
            *logits_));
      }
      return quantile(levels, 0.5);
    };
    return finest_fitting(all, level);
  }

  /// The quantile among the tokens of evaluations of one size, since precision may follow the size.
  double ratio_at(double share, const std::vector<RowRatio>& ratios,
                  const ShownSection& shown) const {
    std::map<int32_t, int64_t> sizes;
    for (const TraceRow& token : run_.plain.tokens) {
      ++sizes[token.step];
    }
    std::map<int64_t, std::vector<double>> by_size;
    for (size_t row = 0; row < ratios.size(); ++row) {
      const int32_t step = run_.plain.tokens[model_.tokens_of(*shown.section.to)[row]].step;
      if (ratios[row].ratio > 0) {
        by_size[sizes[step]].push_back(ratios[row].ratio);
      }
    }
    double largest = 0;
    for (const auto& [size, all] : by_size) {
      largest = std::max(largest, quantile(all, share));
    }
    return largest;
  }

  Excess measure(const SectionReference& truth, const ShownSection& shown) {
    const std::vector<RowRatio> ratios =
        sequences_.measure(truth, shown.output, findings_.rounding, true);
    const auto worst = std::ranges::max_element(ratios, {}, &RowRatio::ratio);
    const auto is_over = [](const RowRatio& row) { return row.ratio > kRatioLimit; };
    const auto first = std::find_if(ratios.begin(), worst, is_over);
    const std::vector<int64_t>& tokens = model_.tokens_of(*shown.section.to);
    return {shown, *worst, tokens[worst - ratios.begin()], tokens[first - ratios.begin()],
            std::ranges::count_if(ratios, is_over)};
  }

  /// Gives the first section that fails, or else the worst.
  std::optional<Excess> check_layers() {
    std::optional<Excess> worst;
    for (const ShownSection& shown : layers_) {
      const auto probe = probes_.find(&shown);
      Excess excess =
          probe != probes_.end() ? measure(probe->second, shown) : measure(truth_of(shown), shown);
      findings_.layers += shown.section.to->layer == kNoLayer ? 0 : 1;
      if (!worst || excess.worst.ratio > worst->worst.ratio) {
        findings_.layer_ratio = excess.worst.ratio;
        worst = std::move(excess);
      }
      if (worst->fails()) {
        break;
      }
    }
    return worst;
  }

  /// Our exact kernels have their error bounds and their goldens, and no need of an envelope.
  void check_logits(KnownPrecisions& known) {
    const bool is_pinned =
        side_.can(Capability::kReferenceBits) && side_.engine->description().exact;
    if (!logits_ || (is_pinned && !layers_.empty())) {
      return;
    }
    const SectionReference& truth = sequences_.whole();
    // Further draws would only confirm what a layer has shown.
    const bool is_final = findings_.violations.empty();
    const std::vector<RowRatio> ratios =
        sequences_.measure(truth, logits_->output, findings_.rounding, is_final);
    findings_.logits_ratio = worst_of(ratios);
    findings_.error = truth.relative_error(logits_->output);
    findings_.envelope = sequences_.allowances.at({truth.section(), findings_.rounding}).relative;
    if (is_final && (layers_.empty() || worst_of(ratios) > kRatioLimit)) {
      look_closer(measure(truth, *logits_), known);
    }
  }

  Violation violation_of(const Excess& excess) const {
    const Section& section = excess.shown.section;
    const bool is_whole = section.from == nullptr && section.to->layer == kNoLayer;
    const char* head = section.to->role == kLogitsRole ? "the output head" : "the pooling";
    const std::string part =
        section.to->layer == kNoLayer ? head : fmt::format("layer {}", section.to->layer);
    const TraceRow& first = run_.watched.tokens[excess.first_token];
    const std::string size =
        std::isfinite(excess.worst.ratio)
            ? fmt::format(
                  "off by a relative {:.2g}, which is {:.3g} times what rounding to {} gives",
                  excess.worst.relative, excess.worst.ratio, name_of(findings_.rounding.coarsest()))
            : "not finite";
    return {is_whole ? CheckKind::kEnvelope : CheckKind::kLayer,
            fmt::format("{} {}, at {}position {}",
                        is_whole ? "they are" : fmt::format("{} on its own input is", part), size,
                        excess.failing_tokens > 1
                            ? fmt::format("{} tokens, the first at ", excess.failing_tokens)
                            : "",
                        first.position) +
                (findings_.is_guessed ? "; that precision is assumed, as the engine declares none"
                                      : ""),
            location_of(*section.to).at(first),
            first.step,
            run_.event,
            excess.worst.relative,
            excess.worst.column};
  }

  /// Checks the nodes of the token that is furthest off, if that is unusual, and reports a failure.
  void look_closer(const Excess& excess, KnownPrecisions& known) {
    if (excess.worst.ratio <= kUsualRatio) {
      return;
    }
    Violation violation = violation_of(excess);
    const bool is_layer = violation.check == CheckKind::kLayer;
    CheckPlan plan{.tokens = {run_.watched.tokens[excess.first_token],
                              run_.watched.tokens[excess.worst_token]},
                   .layer = is_layer ? std::optional(violation.location.layer) : std::nullopt,
                   .column = excess.worst.column};
    RunChecker nodes(checker_, side_, std::move(plan));
    if (side_.can(Capability::kOperands)) {
      nodes.run(workload_, {});
    }
    std::optional<Violation> cause = nodes.findings().earliest_violation();
    const KnownPrecisions found = nodes.findings().precisions;
    const bool unfitting_attention = nodes.findings().unfitting_op == Attention::kName;
    const std::vector<CheckedToken> tokens = std::move(nodes).take_tokens();
    cause = cause ? cause : count_cells(tokens.front(), model_.model());
    if (cause) {
      violation.location = cause->location.at(run_.watched.tokens[excess.first_token]);
      findings_.violations.push_back(*cause);
    } else if (excess.fails() && is_layer) {
      const auto if_known = [](const auto& before, const auto& now) {
        return before ? now : std::nullopt;
      };
      known.merge({if_known(known.matmul, found.matmul), if_known(known.attention, found.attention),
                   if_known(known.other, found.other)});
      if (unfitting_attention && known.attention == kF16) {
        known.attention = kF16Sums;  // Its errors on few keys are those of F16 alone.
      }
      const std::optional<Location> node = locate(excess, tokens);
      const CheckedNode* checked = node ? tokens.back().find(node->node) : nullptr;
      violation.is_of_inputs = checked != nullptr && checked->check.precision;
      violation.location =
          node.value_or(violation.location).at(run_.watched.tokens[excess.first_token]);
    }
    if (excess.fails()) {
      findings_.violations.push_back(std::move(violation));
    }
  }

  /// The earlier of a node whose large error fits no precision, and one whose values are not ours.
  /// `tokens` are the first that fails, where a fault starts, and the worst, where it is clearest.
  std::optional<Location> locate(const Excess& excess, std::span<const CheckedToken> tokens) const {
    constexpr double kLargeShare = 0.1;
    const Section& section = excess.shown.section;
    // Watching every node may change the bits, so the layer's input is taken from the same run.
    const Trace trace =
        run_.again({.nodes = Nodes::kAll, .values = true, .keep = [&](const TracedNode& node) {
                      return node.layer == section.to->layer;
                    }});
    const std::vector<ShownSection> all = trace.tokens.size() == model_.tokens().size()
                                              ? shown_layers(model_, trace, 0)
                                              : std::vector<ShownSection>{};
    const auto shown = std::ranges::find(all, section, &ShownSection::section);
    std::optional<Location> unlike;
    for (const int64_t token : std::set{excess.first_token, excess.worst_token}) {
      if (!unlike && shown != all.end()) {
        unlike = first_wrong_node(model_, trace, *shown, token, findings_.rounding);
      }
    }
    for (const TracedNode& node : trace.nodes) {
      const CheckedNode* checked = tokens.back().find(node.name);
      if (checked != nullptr && checked->check.fits_no_class &&
          checked->error > kLargeShare * excess.worst.relative) {
        return checked->node.location;
      }
      if (unlike && unlike->node == node.name) {
        return checked != nullptr ? checked->node.location : unlike;
      }
    }
    return std::nullopt;
  }

  Checker& checker_;
  const Workload& workload_;
  const Side& side_;
  SequenceReference& sequences_;
  const ReferenceModel& model_;
  ComparedRun run_;
  std::vector<ShownSection> layers_;
  std::optional<ShownSection> logits_;
  std::map<const ShownSection*, SectionReference> probes_;
  ReferenceFindings findings_;
};

}  // namespace

void ReferenceFindings::merge(const ReferenceFindings& more) {
  rounding = rounding.with_coarser_of(more.rounding);
  is_guessed = is_guessed || more.is_guessed;
  is_partial = is_partial || more.is_partial;
  layers = std::max(layers, more.layers);
  for (const auto figure : {&ReferenceFindings::layer_ratio, &ReferenceFindings::logits_ratio}) {
    this->*figure = std::max(this->*figure, more.*figure);
  }
  // These two stand for the first check, which is the same one in every run.
  error = error ? error : more.error;
  envelope = envelope ? envelope : more.envelope;
  violations.insert(violations.end(), more.violations.begin(), more.violations.end());
}

Verdict verdict_between(const std::optional<ReferenceFindings>& a,
                        const std::optional<ReferenceFindings>& b) {
  if (!a || !b || a->layers == 0 || b->layers == 0) {
    return Verdict::kDifferent;
  }
  if (a->rounding == b->rounding) {
    return Verdict::kRounding;
  }
  const bool has_one_cache = a->rounding.cache_bits == b->rounding.cache_bits;
  return has_one_cache && (a->is_guessed || b->is_guessed) ? Verdict::kDifferent
                                                           : Verdict::kPrecision;
}

ReferenceFindings compare_run(Checker& checker, const Workload& workload, const Side& side,
                              SequenceReference& sequences, ComparedRun run,
                              const KnownPrecisions& known) {
  return RunComparison(checker, workload, side, sequences, std::move(run)).check(known);
}

bool section_fails(Checker& checker, const Workload& workload, const Side& side,
                   SequenceReference& sequences, ComparedRun run, std::optional<int> layer,
                   const Rounding& rounding) {
  return RunComparison(checker, workload, side, sequences, std::move(run)).fails(layer, rounding);
}

}  // namespace lockstep
