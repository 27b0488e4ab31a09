#include "harness/explain/site.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "harness/explain/problem_parts.h"
#include "harness/trace/cache_rows.h"
#include "harness/trace/tracer.h"

namespace lockstep {
namespace {

std::vector<Stretch> stretches_of(const Site& site, const Side& side) {
  if (is_whole(site.problem)) {
    return {{0, site.rows(), site.rows()}};
  }
  return site.stretches ? site.stretches(side.batch())
                        : std::vector{Stretch{0, site.rows(), min64(side.batch(), site.rows())}};
}

Stretch stretch_holding(const Site& site, const Side& side, int64_t row) {
  const std::vector<Stretch> stretches = stretches_of(site, side);
  return *std::ranges::find_if(
      stretches, [&](const Stretch& stretch) { return row < stretch.first + stretch.rows; });
}

Tensor moved_pages(const Tensor& cache, const std::vector<int32_t>& pages) {
  TensorType type = cache.type();
  const int64_t page_bytes = type.bytes() / type.shape[0];
  type.shape[0] = std::ssize(pages);
  Tensor moved(type);
  std::fill_n(moved.data(), type.bytes(), kPoison);
  for (int64_t page = 0; page < std::ssize(pages); ++page) {
    if (pages[page] >= 0) {
      std::memcpy(moved.data() + page * page_bytes, &cache.bytes()[pages[page] * page_bytes],
                  page_bytes);
    }
  }
  return moved;
}

/// An op on the cache, with the pages and sequence numbers of a stretch. Other rows become void.
Problem rehoused(Problem problem, const Stretch& stretch) {
  const auto new_page = [&](int32_t page) {
    const auto found = std::ranges::find(stretch.pages, page);
    return page < 0 || found == stretch.pages.end()
               ? -1
               : static_cast<int32_t>(found - stretch.pages.begin());
  };
  std::vector<Operand>& operands = problem.operands;
  if (std::holds_alternative<CacheWrite>(problem.op)) {
    constexpr auto kCells = static_cast<int32_t>(kPageSize);
    operands[0].tensor = moved_pages(operands[0].tensor, stretch.pages);
    for (int32_t& cell : operands[2].tensor.values<int32_t>()) {
      cell = new_page(cell / kCells) * kCells + cell % kCells;
    }
    return problem;
  }
  for (const size_t cache : {Attention::kKeys, Attention::kValues}) {
    operands[cache].tensor = moved_pages(operands[cache].tensor, stretch.pages);
  }
  for (int32_t& sequence : operands[Attention::kSequenceIds].tensor.values<int32_t>()) {
    sequence -= stretch.first_sequence;
  }
  const Tensor& table = operands[Attention::kPageTable].tensor;
  const int64_t blocks = table.shape()[1];
  const auto old_entries = table.values<int32_t>().subspan(stretch.first_sequence * blocks);
  std::vector<int32_t> entries(stretch.pages.size(), -1);
  for (size_t entry = 0; entry < std::min(entries.size(), old_entries.size()); ++entry) {
    entries[entry] = new_page(old_entries[entry]);
  }
  operands[Attention::kPageTable].tensor = indices(entries, {std::ssize(entries) / blocks, blocks});
  return problem;
}

/// Turns the whole cache that a cache_write gives into the rows of its tokens.
void keep_written_cells(const Problem& problem, const Stretch& stretch, OpRun& run) {
  const Shape& shape = problem.operands[0].tensor.shape();
  const auto cells =
      problem.operands[2].tensor.values<int32_t>().subspan(stretch.first, stretch.rows);
  std::vector<float> rows = cache_rows(run.values, shape, cells);
  const std::vector<float> before = problem.operands[0].tensor.to_floats();
  for (const int32_t cell : cells) {
    for (int64_t head = 0; head < shape[1]; ++head) {
      const int64_t offset = cell_offset(shape, cell, head);
      std::copy_n(&before[offset], shape.width(), &run.values[offset]);
    }
  }
  if (std::memcmp(before.data(), run.values.data(), before.size() * sizeof(float)) != 0) {
    run.trespass = "the kernel wrote to cells of the cache that it was not given";
  }
  run.values = std::move(rows);
}

void replay_stretch(const Problem& problem, const Stretch& stretch, const RunManner& manner,
                    Runtime& runtime, Replay& result) {
  OpRun run = run_problem(problem, manner, runtime);
  if (std::holds_alternative<CacheWrite>(problem.op)) {
    keep_written_cells(problem, stretch, run);
  }
  std::ranges::copy(run.values, &result.values.view().at<float>(stretch.first));
  for (int64_t index = 0; index < std::ssize(run.batch_kernels); ++index) {
    const std::string& kernel = run.batch_kernels[index];
    note_kernel(result.node, stretch.first + index * stretch.batch, kernel);
    result.exact = result.exact && run.kernels.at(kernel) == Guarantee::kExact;
  }
  result.downcast = run.downcast;
  result.trespass = result.trespass.empty() ? run.trespass : result.trespass;
}

Excerpt excerpt_of(const Site& site, const Stretch& stretch) {
  std::vector<int64_t> rows(stretch.rows);
  std::iota(rows.begin(), rows.end(), stretch.first);
  Problem problem = stretch.pages.empty() ? with_tokens(site.problem, rows)
                                          : with_tokens(rehoused(site.problem, stretch), rows);
  return {{std::move(problem), site.layout, site.random_inputs}, stretch.first, stretch.batch};
}

}  // namespace

int64_t Site::width() const {
  const Shape shape =
      is<CacheWrite>() ? problem.operands[1].tensor.shape() : output_type(problem).shape;
  return shape.elements() / shape[0];
}

Replay replay(const Site& site, const Side& side,
              const std::function<GemmObserver*(int64_t first)>& observe) {
  Replay result{Tensor(TensorType{DType::kF32, {site.rows(), site.width()}})};
  for (const Stretch& stretch : stretches_of(site, side)) {
    const RunManner manner{site.layout, stretch.first, stretch.rows, stretch.batch, false, observe};
    if (stretch.pages.empty()) {
      replay_stretch(site.problem, stretch, manner, *side.runtime, result);
    } else {
      replay_stretch(rehoused(site.problem, stretch), stretch, manner, *side.runtime, result);
    }
  }
  return result;
}

Stretch batch_holding(const Site& site, const Side& side, int64_t row) {
  Stretch stretch = stretch_holding(site, side, row);
  const int64_t skipped = (row - stretch.first) / stretch.batch * stretch.batch;
  stretch.first += skipped;
  stretch.rows = stretch.batch = min64(stretch.batch, stretch.rows - skipped);
  return stretch;
}

Excerpt batch_around(const Site& site, const Side& side, int64_t row) {
  return excerpt_of(site, batch_holding(site, side, row));
}

Excerpt stretch_around(const Site& site, const Side& side, int64_t row) {
  return excerpt_of(site, stretch_holding(site, side, row));
}

}  // namespace lockstep
