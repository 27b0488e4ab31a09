#include "harness/explain/probe/batch_map.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "engine/runtime/weights.h"
#include "harness/check/checker.h"
#include "harness/ops/inputs.h"
#include "harness/trace/difference.h"

namespace lockstep {
namespace {

/// Two orders agree on one output by luck about half the time, so a narrow product gets more rows
/// to try, one after another.
constexpr int64_t kFewestOutputs = 64;

class Prober {
 public:
  Prober(const TensorType& weight, int64_t most_tokens)
      : inputs_(Pattern::kNormal, most_tokens, math::Random(0, "probe")),
        weights_([this](const std::string&) -> const TensorSource& { return *source_; }) {
    const int64_t width = weight.shape.width();
    check_size({most_tokens, max64(weight.shape[0], width)}, 4 * sizeof(float));
    source_ = std::make_shared<TensorSource>(
        source_from_bytes(weight, inputs_.weights(weight.dtype, weight.shape).bytes()));
    const auto resident = [this](Device& device, ThreadPool& pool) {
      return weights_.address(device, "", pool);
    };
    instance_ = {Matmul{},
                 {{Operand::Kind::kWeight, {}, 0, source_, resident}, {Operand::Kind::kPerToken}}};
    rows_ = inputs_.normal({ceil_div(kFewestOutputs, weight.shape[0]), width});
  }

  /// The results that the places of one batch get.
  std::vector<int64_t> results_at(const Side& side, Checker& checker) {
    const int64_t batch = side.batch();
    std::vector<std::vector<uint64_t>> places(batch);
    for (int64_t row = 0; row < rows_.shape()[0]; ++row) {
      instance_.operands[1].tensor = take_rows(rows_, std::vector(batch, row));
      const OpResult result = side.run_op(instance_);
      const Tensor& output = result.values;
      finite_ = finite_ && all_finite(output.values<float>());
      const std::vector<uint64_t> digests =
          row_digests(output.values<float>(), instance_.width(), checker.pool());
      for (int64_t place = 0; place < batch; ++place) {
        places[place].push_back(digests[place]);
        if (!fault_ && checked_.insert(digests[place]).second) {
          check(result, place, side, checker);
        }
      }
    }
    std::set<int64_t> results;
    for (const std::vector<uint64_t>& digests : places) {
      results.insert(numbers_.emplace(digests, std::ssize(numbers_)).first->second);
    }
    return {results.begin(), results.end()};
  }

  int64_t results() const { return std::ssize(numbers_); }
  bool finite() const { return finite_; }

  const std::optional<std::string>& fault() const { return fault_; }

 private:
  /// All the values of one row, which stands for every row that has its bits.
  void check(const OpResult& result, int64_t place, const Side& side, Checker& checker) {
    const std::vector rows = {place};
    const OpInstance row = with_rows(instance_, rows);
    OracleSample sample(row, row.width(), kEveryValue, {}, checker.pool(), &checker.weights());
    const NodeCheck found =
        checker.check(sample, result.of_rows(rows), side, [&] { return instance_; });
    if (found.failed()) {
      fault_ = fmt::format("at batch {}, {}", side.batch(), found.failure());
    }
  }

  Inputs inputs_;
  std::shared_ptr<const TensorSource> source_;
  Weights weights_;
  OpInstance instance_;
  Tensor rows_;
  bool finite_ = true;
  std::optional<std::string> fault_;
  std::set<uint64_t> checked_;
  std::map<std::vector<uint64_t>, int64_t> numbers_;
};

/// Thread counts that agree on a group share it.
void add_groups(const std::map<std::vector<int64_t>, std::vector<int64_t>>& batches_by_results,
                std::optional<int64_t> threads, BatchMap& map) {
  for (const auto& entry : batches_by_results) {
    auto group = std::ranges::find_if(map.groups, [&](const BatchMap::Group& known) {
      return known.results == entry.first && known.batches == entry.second;
    });
    if (group == map.groups.end()) {
      group = map.groups.insert(group, {entry.first, {}, entry.second});
    }
    if (threads) {
      group->threads.push_back(*threads);
    }
  }
}

}  // namespace

BatchMap map_batches(const BatchProbe& probe, const TensorType& weight) {
  Prober prober(weight, *std::ranges::max_element(probe.batches));
  const auto total = static_cast<double>(std::reduce(probe.batches.begin(), probe.batches.end()) *
                                         std::ssize(probe.threads));
  double done = 0;
  BatchMap map;
  Checker checker(probe.engines->pool());
  for (const int64_t wanted : probe.threads) {
    const Setup setup = Setup(probe.setup).set("threads", std::to_string(wanted));
    const std::shared_ptr<Engine> engine = probe.engines->open(setup);
    std::map<std::vector<int64_t>, std::vector<int64_t>> batches_by_results;
    for (const int64_t batch : probe.batches) {
      const Side side = Side{engine->setup_in_effect(), engine}.with_batch(batch);
      const std::vector<int64_t> results = prober.results_at(side, checker);
      batches_by_results[results].push_back(batch);
      map.repeatable = map.repeatable && prober.results_at(side, checker) == results;
      done += static_cast<double>(batch);
      if (probe.on_progress) {
        probe.on_progress(done / total);
      }
    }
    const std::optional<int64_t> threads = parse_integer(engine->setup_in_effect().get("threads"));
    add_groups(batches_by_results, threads, map);
    if (!threads) {
      break;
    }
  }
  map.results = prober.results();
  map.finite = prober.finite();
  map.fault = prober.fault();
  std::stable_sort(map.groups.begin(), map.groups.end(),
                   [](const auto& a, const auto& b) { return a.batches[0] < b.batches[0]; });
  return map;
}

std::vector<int64_t> usual_batches() {
  std::vector<int64_t> batches(65);
  std::iota(batches.begin(), batches.end(), 1);
  for (const int64_t edge : {96, 128, 192, 256, 384}) {
    batches.insert(batches.end(), {edge - 1, edge, edge + 1});
  }
  batches.insert(batches.end(), {511, 512});
  return batches;
}

}  // namespace lockstep
