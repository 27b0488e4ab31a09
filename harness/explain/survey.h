// Goes through the graph a node at a time, all tokens at once, so that only live values are held.
// Each side runs each node on its own inputs, which must give the digests of its trace and shows
// how the difference grows; and both run it on identical inputs, which shows whether it is a
// source.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/explain/assessor.h"
#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"
#include "harness/explain/stages.h"

namespace lockstep {

struct NodeFinding {
  double relative = 0;  ///< The difference between the sides' own outputs.
  bool differs = false;

  // On identical inputs.
  bool source = false;
  double own = 0;
  Both<std::string> kernels;
  Both<Downcast> downcasts{};
  Both<double> errors{};  ///< Against float64.
  std::vector<StageDifference> stages;

  Both<bool> faulty{};

  bool is_faulty() const { return faulty[0] || faulty[1]; }
};

/// A node that is studied further, with the inputs on which it shows what it is suspected of.
struct Suspect {
  Spot spot;
  int64_t column = 0;
  Site site;
};

struct Fault {
  Suspect suspect;
  Breach breach;
};

struct NonFinite {
  Spot spot;
  Both<bool> sides{};
};

struct ChangedRoute {
  Spot spot;
  Both<RouteChoice> choices;
};

struct Survey {
  std::vector<NodeFinding> nodes;
  std::optional<Suspect> first;  ///< The first node that differs.
  std::optional<Fault> fault;    ///< The first that breaks its bound.
  /// The first node that gave other bits alone than in the whole run of a side.
  Both<std::optional<Suspect>> unfaithful;
  /// The node at which the survey ended early, because it could no longer follow a side's run.
  std::optional<size_t> lost_at;
  Both<std::optional<Spot>> strays;  ///< Where a further whole run of a side left its trace.
  std::vector<Suspect> examples;     ///< One source or faulty node of each role.

  int64_t values = 0;
  int64_t judged_values = 0;

  int64_t routes = 0;
  int64_t changed_routes = 0;
  std::optional<ChangedRoute> first_changed_route;

  double largest = 0;  ///< Of all finite magnitudes.
  size_t largest_node = 0;
  std::optional<NonFinite> non_finite;
  Both<std::shared_ptr<const Tensor>> outputs;  ///< Of the last node; null if the survey was lost.
};

Survey survey(Inquiry& inquiry, const Both<Side>& sides, const Both<const Trace*>& traces);

/// The oracle's budget for a node that matters.
inline constexpr int64_t kCloseLook = int64_t{1} << 26;

/// Whether a side, alone, breaks the bound of a suspect.
bool breaks_bound(const Suspect& suspect, const Side& side, ThreadPool& pool);

/// A node's site in a run of its own.
Site capture_site(Inquiry& inquiry, const Side& side, size_t node);

}  // namespace lockstep
