#include "harness/explain/effect.h"

#include <algorithm>
#include <cmath>

#include "engine/inference/distribution.h"
#include "harness/measure/recording.h"

namespace lockstep {

bool is_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

LogitsReport compare_logits(std::span<const float> a, std::span<const float> b,
                            const std::vector<TraceRow>& outputs, const TokenText& text_of,
                            ThreadPool& pool) {
  const int64_t width = std::ssize(a) / std::ssize(outputs);
  const auto rows_at = [&](int64_t row) {
    return Both<std::span<const float>>{a.subspan(row * width, width),
                                        b.subspan(row * width, width)};
  };
  LogitsReport report{std::ssize(outputs), compare(b, a).relative};
  std::vector<double> divergences(report.rows);
  pool.for_each(report.rows, [&](int64_t row, int /*worker*/) {
    const auto [p, q] = rows_at(row);
    divergences[row] = kl_divergence(p, log_partition(p), q, log_partition(q));
  });
  Mean divergence;
  for (int64_t row = 0; row < report.rows; ++row) {
    const Both<std::span<const float>> logits = rows_at(row);
    if (!is_finite(logits[0]) || !is_finite(logits[1])) {
      ++report.non_finite_rows;
      continue;
    }
    divergence.add(divergences[row]);
    report.kl_max = std::max(report.kl_max, divergences[row]);
    const Both<Token> best = {most_likely(logits[0]), most_likely(logits[1])};
    if (best[0] == best[1]) {
      continue;
    }
    Flip& flip = report.flips.emplace_back(Flip{outputs[row].sequence, outputs[row].position});
    for (const size_t side : kSides) {
      flip.choices[side] = {best[side], text_of ? text_of(best[side]) : std::nullopt,
                            lead_of(logits[side], best[side])};
    }
  }
  report.kl_mean = divergence.count() > 0 ? divergence.value() : NAN;
  return report;
}

}  // namespace lockstep
