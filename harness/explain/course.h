// One side's way through the graph, a node at a time, held to the digests of its whole run.
#pragma once

#include <optional>
#include <vector>

#include "harness/explain/inquiry.h"

namespace lockstep {

/// What a side made of a node.
struct Observation {
  Replay alone;
  /// Where that is not what its whole run gave: the first row that differs, and the run's output.
  std::optional<int64_t> first_unfaithful_row;
  std::optional<Tensor> in_run;

  const Tensor& values() const { return in_run ? *in_run : alone.values; }
  Tensor take() && { return in_run ? std::move(*in_run) : std::move(alone.values); }
};

struct Extent {
  double largest = 0;  ///< Of the finite magnitudes.
  std::optional<int64_t> first_non_finite_row;
};

class Course {
 public:
  Course(Inquiry& inquiry, const Side& side, const Trace& trace);

  /// The outputs that later nodes still read.
  const NodeValues& values() const { return values_; }
  bool has_finite_inputs(size_t node) const;

  /// Replays a node on this side's own inputs. If that is not what the trace has, another whole run
  /// fetches the output, while that is affordable; if not, or if that run strays too, the side is
  /// adrift.
  Observation observe(const Site& site, size_t node);
  bool adrift() const { return adrift_; }
  /// Where such a run left the trace, which is a race.
  const std::optional<Spot>& stray() const { return stray_; }

  /// Takes in a node's output, and lets go of those that nothing reads any more.
  Extent advance(size_t node, std::shared_ptr<const Tensor> output);

 private:
  Inquiry& inquiry_;
  const Side& side_;
  const Trace& trace_;
  NodeValues values_;
  std::vector<size_t> last_reader_;
  std::vector<bool> finite_;
  int64_t fetches_ = 0;
  double fetch_seconds_ = 0;
  bool adrift_ = false;
  std::optional<Spot> stray_;
};

}  // namespace lockstep
