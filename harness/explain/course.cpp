#include "harness/explain/course.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

Course::Course(Inquiry& inquiry, const Side& side, const Trace& trace)
    : inquiry_(inquiry),
      side_(side),
      trace_(trace),
      values_(trace.nodes.size()),
      last_reader_(values_.size()),
      finite_(values_.size()) {
  for (size_t node = 0; node < values_.size(); ++node) {
    for (const size_t read : inquiry.subject.reads(node)) {
      last_reader_[read] = node;
    }
  }
}

bool Course::has_finite_inputs(size_t node) const {
  return std::ranges::all_of(inquiry_.subject.reads(node),
                             [&](size_t read) -> bool { return finite_[read]; });
}

Observation Course::observe(const Site& site, size_t node) {
  constexpr int64_t kSureFetches = 2;
  constexpr double kFetchSeconds = 15;
  Observation seen{replay(site, side_)};
  const std::vector<uint64_t>& expected = trace_.nodes[node].digests;
  if (expected.empty()) {
    return seen;  // Fusion elided it. The last node of its group is held to the trace.
  }
  const std::vector<uint64_t> digests = digests_of(seen.alone.values.view(), inquiry_.pool);
  if (digests == expected) {
    return seen;
  }
  seen.first_unfaithful_row = std::ranges::mismatch(digests, expected).in1 - digests.begin();
  adrift_ = fetches_ >= kSureFetches && fetch_seconds_ > kFetchSeconds;
  if (!adrift_) {
    const Node* wanted = &inquiry_.subject.nodes()[node];
    TracedRun run =
        inquiry_.subject.run(side_, {.keep = [&](const Node& other) { return &other == wanted; }});
    ++fetches_;
    fetch_seconds_ += run.seconds;
    stray_ = first_difference(trace_, run.trace);
    adrift_ = stray_.has_value();
    seen.in_run = std::move(run.trace.nodes[node].values);
  }
  return seen;
}

Extent Course::advance(size_t node, std::shared_ptr<const Tensor> output) {
  const std::span<const float> values = output->values<float>();
  const auto* route = std::get_if<Route>(&inquiry_.subject.nodes()[node].op);
  Extent extent;
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    if (std::isfinite(values[index])) {
      const bool names_expert = route != nullptr && index / route->chosen % 2 == 0;
      extent.largest = std::max<double>(extent.largest, names_expert ? 0 : std::abs(values[index]));
    } else if (!extent.first_non_finite_row) {
      extent.first_non_finite_row = index / (std::ssize(values) / output->shape()[0]);
    }
  }
  finite_[node] = !extent.first_non_finite_row;
  values_[node] = std::move(output);
  for (const size_t read : inquiry_.subject.reads(node)) {
    if (last_reader_[read] == node) {
      values_[read].reset();
    }
  }
  return extent;
}

}  // namespace lockstep
