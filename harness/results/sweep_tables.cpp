#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/measure/fingerprint.h"
#include "harness/results/levels.h"
#include "harness/results/summary.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

/// The batch size, and whatever else varies within the family: "16", or "16 threads=2".
std::string label(const Family& family, const Setup& setup) {
  std::string text = setup.get("batch");
  for (const Axis& axis : axes()) {
    const auto differs = [&](const Family::Member& other) {
      return other.result.setup.get(axis.name) != setup.get(axis.name);
    };
    if (axis.name != "batch" && !setup.get(axis.name).empty() &&
        std::ranges::any_of(family.members, differs)) {
      text += fmt::format(" {}={}", axis.name, setup.get(axis.name));
    }
  }
  return text;
}

std::vector<std::string> with_comparison_header(std::vector<std::string> cells) {
  cells.insert(cells.end(), {"max logit diff", "mean KL", "flips", "change in loss", "verdict"});
  return cells;
}

std::vector<std::string> with_comparison(std::vector<std::string> cells,
                                         const Comparison& comparison) {
  const ModelEffect effect = comparison.effect.value_or(ModelEffect{});
  const LossChange change = effect.loss_change.value_or(LossChange{});
  const bool identical = comparison.difference.differing == 0;
  cells.insert(
      cells.end(),
      {small_number(comparison.difference.max_absolute), small_number(effect.kl_mean),
       with_commas(effect.flips),
       identical ? "0" : fmt::format("{:+.2e} +/- {:.1e}", change.mean, change.standard_error),
       change.verdict});
  return cells;
}

std::string describe(const Report& report, const Family& family) {
  const Measurements& first = family.members.front().measured;
  std::string text = fmt::format("{} ({}", family.name, family.exact() ? "exact" : "bounded");
  if (first.environment) {
    const Facts& facts = report.libraries.at(*first.environment);
    for (const char* key : {"library", "version", "core"}) {
      text +=
          facts.contains(key)
              ? fmt::format("{} {}", key == std::string_view("version") ? "" : ",", facts.at(key))
              : "";
    }
  }
  std::set<std::string> digests;
  for (const Family::Member& member : family.members) {
    digests.insert(member.measured.digest);
  }
  const std::string finding = digests.size() == 1
                                  ? "the same bits in every row"
                                  : fmt::format("{} different results", digests.size());
  return fmt::format("{}): {}", text, finding);
}

void add_family(const Report& report, const Family& family, Page& page) {
  Table drift{with_comparison_header({"batch", "digest", "perplexity"})};
  Table chunks{{"chunk"}};
  for (const auto& [result, measured] : family.members) {
    const PerplexityFigures perplexity = measured.perplexity.value_or(PerplexityFigures{});
    const std::string name = label(family, result.setup);
    drift.rows.push_back(with_comparison(
        {name, short_digest(measured.digest), fmt::format("{:.6f}", perplexity.value)},
        measured.drift));
    chunks.header.push_back("b=" + name);
    for (size_t chunk = 0; chunk < perplexity.chunks.size(); ++chunk) {
      if (chunks.rows.size() == chunk) {
        chunks.rows.push_back({std::to_string(chunk + 1)});
      }
      chunks.rows[chunk].push_back(fmt::format("{:.5f}", perplexity.chunks[chunk].running));
    }
  }
  page.heading(describe(report, family));
  page.paragraph("Running perplexity after each chunk:");
  page.table(chunks);
  page.paragraph(fmt::format("Drift against {}:", family.members.front().measured.drift.against));
  page.table(drift);
}

/// One row for each family that has this figure.
void add_across_families(const std::vector<Family>& families,
                         std::optional<Comparison> Measurements::*figure, std::string_view title,
                         Page& page) {
  Table table{with_comparison_header({"family"}), {}, 1};
  std::string against;
  for (const Family& family : families) {
    if (const std::optional<Comparison>& comparison = family.members.front().measured.*figure) {
      table.rows.push_back(with_comparison({family.name}, *comparison));
      against = comparison->against;
    }
  }
  if (!table.rows.empty()) {
    page.heading(fmt::format("{} against {}", title, against));
    page.table(table);
  }
}

}  // namespace

void add_sweep_tables(const Report& report, Page& page) {
  const std::vector<Family> families = families_of(report);
  if (families.empty()) {
    return;
  }
  const Measurements& first = families.front().members.front().measured;
  const ModelInput input = first.input.value_or(ModelInput{});
  const PerplexityFigures perplexity = first.perplexity.value_or(PerplexityFigures{});
  page.paragraph(
      fmt::format("{}, {} weights, {} cache; chunks: {}, tokens: {}, predictions scored: {}",
                  input.model, input.type, input.kv_type, perplexity.chunks.size(),
                  with_commas(input.tokens), with_commas(perplexity.predictions)));
  for (const Family& family : families) {
    add_family(report, family, page);
  }
  add_across_families(families, &Measurements::gap, "Gap between backends,", page);
  if (families.size() > 1 && input.type.starts_with('q') &&
      !families.back().members.front().result.setup.is_outside()) {
    page.paragraph(
        "On quantised weights the exact kernels round activations to int8 and a library does not.\n"
        "That makes most of a gap between them, which is not the library's drift.");
  }
  add_across_families(families, &Measurements::accuracy, "Accuracy", page);
  page.paragraph(
      "The change in loss is the mean paired change in negative log-likelihood, with its standard\n"
      "error. It is bias beyond three standard errors, and noise within them.");
}

}  // namespace lockstep
