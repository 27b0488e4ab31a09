#include "harness/run/tally.h"

#include <algorithm>
#include <cmath>

#include "engine/math/random.h"

namespace lockstep {
namespace {

ModelEffect effect_of(const LogitsDifference& logits, const Difference& difference) {
  // A row that is not finite on one side has no divergence, and must not pass for a small one.
  const bool spoiled = logits.non_finite_rows > 0 && difference.differing > 0;
  ModelEffect effect{.rows = logits.rows,
                     .kl_mean = spoiled ? NAN : logits.divergence.value(),
                     .kl_max = spoiled ? NAN : logits.kl_max,
                     .flips = std::ssize(logits.flips)};
  for (const TopTokenMismatch& flip : logits.flips) {
    effect.flip_margin = std::max(effect.flip_margin, flip.choices[0].margin);
  }
  for (const auto& [position, relative] : logits.by_position) {
    effect.by_position.positions.push_back(position);
    effect.by_position.relative.push_back(relative);
  }
  if (const Mean& loss = logits.loss_change; loss.count() > 1) {
    effect.loss_change = {spoiled ? NAN : loss.value(), loss.standard_error()};
  }
  return effect;
}

}  // namespace

Comparison Drift::result(bool has_layers) const {
  const LogitsDifference logits = comparator.logits();
  DifferenceMeter results;
  std::vector<Difference> layers;
  for (const NodeDifference& node : comparator.nodes()) {
    if (has_layers && node.location.layer == std::ssize(layers) && node.values()) {
      layers.push_back(node.meter.result());
    }
    if (!node.layer_output || !has_layers) {
      results.merge(node.meter);
    }
  }
  Comparison comparison{against, results.result()};
  comparison.cosine = logits.cosine;
  if (logits.rows > 0) {
    comparison.effect = effect_of(logits, comparison.difference);
    comparison.effect->by_layer = std::move(layers);
  } else if (has_layers && !logits.cosine) {
    comparison.layers = std::move(layers);
  }
  return comparison;
}

ScenarioFigures scenario_figures(const std::string& kind, const RunSummary& summary) {
  ScenarioFigures figures{kind,
                          std::ssize(summary.requests),
                          summary.evaluations,
                          summary.tokens,
                          summary.events,
                          summary.reused};
  std::map<std::vector<Token>, int64_t> texts;
  std::set<uint64_t> bits;
  for (const auto& [number, request] : summary.requests) {
    if (!request.completion.empty()) {
      ++texts[request.completion];
      bits.insert(request.logits_digest);
    }
  }
  if (!texts.empty()) {
    const auto commonest =
        std::ranges::max_element(texts, {}, [](const auto& text) { return text.second; });
    figures.completions = {std::ssize(texts), commonest->second, std::ssize(bits),
                           short_digest(Digest().add_values<Token>(commonest->first).hex())};
  }
  return figures;
}

void Tally::check(CheckKind kind, const std::string& failure) {
  std::string& first = checks[kind];
  first = first.empty() ? failure : first;
}

void Tally::add_summary(const RunSummary& summary) {
  results.add_values<uint64_t>(summary.digests);
  kernels.insert(summary.kernels.begin(), summary.kernels.end());
  exact = exact && summary.exact;
  declared.merge(summary.declared);
  seconds += summary.seconds;
  losses = summary.losses;
  not_finite += std::ranges::count_if(losses, [](double loss) { return !std::isfinite(loss); });
}

void Tally::add_layer_digests(const Trace& trace, bool only_outputs) {
  for (const TracedNode& node : trace.nodes) {
    if (node.layer == kNoLayer) {
      continue;
    }
    Digest& digest = layers[node.layer];
    auto output = trace.outputs.begin();
    for (size_t row = 0; row < node.digests.size(); ++row) {
      const bool is_output = output != trace.outputs.end() && *output == trace.rows_of(node)[row];
      output += is_output ? 1 : 0;
      if (is_output || !only_outputs) {
        digest.add_values(std::span(&node.digests[row], 1));
      }
    }
  }
}

void Tally::count_not_finite(const Trace& trace) {
  for (const TracedNode& node : trace.nodes) {
    if (!node.is_layer_output()) {
      not_finite += std::ranges::count_if(node.values, [](float y) { return !std::isfinite(y); });
    }
  }
}

void Tally::add_findings(const RunFindings& findings, const Workload& workload) {
  for (const Violation& violation : findings.violations) {
    add_violation(violation, workload);
  }
  found.merge(findings.precisions);
  for (const CheckKind kind : findings.cache_checks) {
    check(kind, "");
  }
  if (scenario && findings.worst_shift) {
    scenario->shift_error = findings.worst_shift;
  }
  if (findings.bound && bound) {
    bound->keep_worse(*findings.bound);
  } else if (findings.bound) {
    bound = findings.bound;
    check(CheckKind::kBound, "");
  }
}

void Tally::add_violation(const Violation& violation, const Workload& workload) {
  const std::string& node = violation.location.node;
  const bool names_node = node.empty() || workload.op || violation.message.starts_with(node);
  std::string place = workload.is_scenario() ? " (" + violation.event.words + ")" : "";
  if (first_chunk) {
    const int64_t chunk = *first_chunk + std::max(violation.location.sequence, 0);
    failed_chunk = failed_chunk.value_or(chunk);
    place = fmt::format(" (chunk {})", chunk + 1);
  }
  check(violation.check,
        (names_node ? "" : (violation.is_of_inputs ? "the inputs of " : "") + node + ": ") +
            violation.message + place);
}

void Tally::add_reference(const ReferenceFindings& findings, const Workload& workload) {
  for (const Violation& violation : findings.violations) {
    add_violation(violation, workload);
  }
  if (findings.layer_ratio) {
    check(CheckKind::kLayer, "");
  }
  if (findings.logits_ratio) {
    check(CheckKind::kEnvelope, "");
  }
  (reference ? *reference : reference.emplace()).merge(findings);
}

void Tally::add_to_sketch(const RunStep& step) {
  const TracedNode* logits = step.trace.model_output();
  for (size_t index = 0, output = 0; index < step.tokens.size(); ++index) {
    const ScriptToken& entry = step.tokens[index];
    const TraceRow& row = step.trace.tokens[index];
    if (entry.output && entry.drawn < 0 && row.key != TraceRow::kUnmatched) {
      sketch.add(logits->row(static_cast<int64_t>(output)),
                 math::mix(first_chunk.value_or(0) + row.sequence + 1) + row.position);
    }
    output += entry.output ? 1 : 0;
  }
}

/// A fault of either setup is in their difference.
Verdict Tally::verdict_on(const Drift& difference) const {
  const Tally& other = *difference.other;
  const bool differs = difference.comparator.first().has_value();
  Verdict verdict = differs ? verdict_between(reference, other.reference) : Verdict::kIdentical;
  for (const Tally* tally : {this, differs ? &other : this}) {
    for (const auto& [kind, failure] : tally->checks) {
      verdict = failure.empty() ? verdict : std::max(verdict, verdict_of(kind));
    }
  }
  return verdict;
}

std::string Tally::bits() const {
  std::string all = results.hex();
  for (const auto& [layer, digest] : layers) {
    all += digest.hex();
  }
  return all;
}

}  // namespace lockstep
