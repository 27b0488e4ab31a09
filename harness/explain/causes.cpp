#include <algorithm>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/explain/steps.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

using Switches = std::vector<Switch>;

/// Whether some switches help. Nothing if time ran out before that was known.
using Trial = std::function<std::optional<bool>(const Switches&)>;

/// Two neighbours between `agrees` and the larger `differs`, of which `agree` holds for the first
/// alone. There may be many; the search widens its steps from the smaller value, to find one near.
Both<int64_t> bisect(int64_t agrees, int64_t differs, const std::function<bool(int64_t)>& agree) {
  for (int64_t step = 1; agrees + 1 < differs; step *= 2) {
    const int64_t value = agrees + std::min(step, (differs - agrees) / 2);
    (agree(value) ? agrees : differs) = value;
  }
  return {agrees, differs};
}

/// The axes that both sides obey and in which they differ, in the order of the table.
std::vector<std::string> differing_axes(const Both<Side>& sides) {
  Setup all = sides[0].setup;
  for (const auto& [axis, value] : sides[1].setup.choices()) {
    all.set(axis, value);
  }
  const auto differs = [&](const std::string& axis) {
    return sides[0].setup.get(axis) != sides[1].setup.get(axis);
  };
  std::vector<std::string> axes;
  for (const auto& [axis, value] : all.choices()) {
    // Options such as tensor-split refer to the list of devices, and so change together with it.
    const bool goes_with_devices =
        axis != "devices" && find_axis(axis).of_devices && differs("devices");
    if (differs(axis) && sides[0].engine->obeys(axis) && sides[1].engine->obeys(axis) &&
        !goes_with_devices) {
      axes.push_back(axis);
    }
  }
  return axes;
}

/// `side` with one axis as `other` has it. Axes that `side` ignores are also copied from `other`,
/// since a new backend may use them.
Setup step_toward(const Side& side, const Side& other, const std::string& changed) {
  Setup setup = changed == "devices" ? side.setup.with_devices_of(other.setup)
                                     : side.setup.with(changed, other.setup);
  for (const auto& [axis, value] : other.setup.choices()) {
    if (!side.engine->obeys(axis) && !find_axis(axis).of_devices) {
      setup.set(axis, value);
    }
  }
  return setup;
}

/// `one` and `other` differ in this axis alone, and do not agree.
std::optional<Both<int64_t>> find_boundary(ExplainContext& context, const std::string& axis,
                                           const Side& one, const Side& other,
                                           const Agreement& agree) {
  const std::optional<int64_t> first = parse_integer(one.setup.get(axis));
  const std::optional<int64_t> second = parse_integer(other.setup.get(axis));
  if (!first || !second || !one.engine->is_numeric(axis)) {
    return std::nullopt;
  }
  const Side& reference = *first < *second ? one : other;
  return bisect(std::min(*first, *second), std::max(*first, *second), [&](int64_t value) {
    return agree(reference, context.side(Setup(reference.setup).set(axis, std::to_string(value))));
  });
}

Setup with_switches(Setup setup, const Switches& switches) {
  for (const Switch& one : switches) {
    setup = one.axis == "devices" ? setup.with_devices_of({}) : setup.set(one.axis, one.value);
  }
  return setup;
}

/// Tries each alone, then all, and then leaves out those that it can. Empty if nothing helps.
Switches fewest_that_help(Switches switches, const Trial& trial) {
  bool out_of_time = false;
  const auto helps = [&](const Switches& some) {
    try {
      // After a trial has timed out, stop: that switch may be the cause.
      const std::optional<bool> helped = out_of_time ? std::nullopt : trial(some);
      out_of_time = !helped;
      return helped.value_or(false);
    } catch (const Unavailable&) {
      return false;
    } catch (const EngineFailure&) {
      return false;
    }
  };
  const auto alone =
      std::ranges::find_if(switches, [&](const Switch& one) { return helps({one}); });
  if (alone != switches.end()) {
    return {*alone};
  }
  if (switches.size() < 2 || !helps(switches)) {
    return {};
  }
  for (size_t index = switches.size(); index-- > 0 && switches.size() > 2;) {
    Switches fewer = switches;
    fewer.erase(fewer.begin() + static_cast<int64_t>(index));
    switches = helps(fewer) ? fewer : switches;
  }
  return switches;
}

/// Those that both setups have on. To give them one value of an axis in which they differ would
/// explain nothing.
Switches switches_left(const Side& side, const Setup& other) {
  Switches switches = side.engine->description().switches;
  std::erase_if(switches, [&](const Switch& one) {
    const std::string value = side.setup.get(one.axis);
    return value == one.value || value != other.get(one.axis);
  });
  return switches;
}

void search(const Switches& switches, const Trial& trial, size_t index, const Setup& setup,
            int64_t runs, ExplainContext& context, Explanation& explanation) {
  std::ranges::transform(switches, std::back_inserter(explanation.tried_switches),
                         &Switch::to_string);
  if (Switches found = fewest_that_help(switches, trial); !found.empty()) {
    const Setup switched = context.side(with_switches(setup, found), index).setup;
    explanation.cause_switch = {index, std::move(found), switched, runs};
  }
}

/// Runs one side under other switches, until it has shown that it is rid of its fault.
class SideTrials {
 public:
  SideTrials(ExplainContext& context, const Repeater& suspect, size_t index)
      : context_(context), suspect_(suspect), index_(index) {}

  int64_t runs() const { return suspect_.count().runs_to_clear(); }

  /// Where no switch may change the bits, the right ones are those with all switches off. Returns
  /// whether that run is steady, and unlike the suspect's. It may need more memory than there is.
  bool take_reference(Switches& switches) {
    try {
      Repeater plainest = start(switches);
      expected_ = plainest.usual();
      return (suspect_.count().odd > 0 || first_difference(*expected_, suspect_.usual())) &&
             is_steady(plainest).value_or(false);
    } catch (const Unavailable&) {
      return std::erase_if(switches, std::mem_fn(&Switch::costs_memory)) > 0 &&
             take_reference(switches);
    }
  }

  /// A fault that has gone by itself, such as one of a library's first call, is no switch's.
  bool comes_back() const {
    Repeater repeater = start({});
    return (expected_ && first_difference(*expected_, repeater.usual())) ||
           !is_steady(repeater).value_or(true);
  }

  std::optional<bool> helps(const Switches& switches) {
    if (side_with(switches).setup == suspect_.side().setup) {
      return false;
    }
    Repeater repeater = start(switches);
    return expected_ && first_difference(*expected_, repeater.usual()) ? false
                                                                       : is_steady(repeater);
  }

 private:
  Side side_with(const Switches& switches) const {
    return context_.side(with_switches(suspect_.side().setup, switches), index_);
  }

  Repeater start(const Switches& switches) const {
    Repeater repeater(context_.workloads[index_], side_with(switches), context_.replays());
    repeater.repeat({2});
    return repeater;
  }

  std::optional<bool> is_steady(Repeater& repeater) const {
    constexpr double kSecondsToClear = 20;
    const RepeatCount count =
        repeater.repeat({runs(), context_.limit(kSecondsToClear).seconds, 1}).count();
    return count.odd > 0 || count.runs >= runs() ? std::optional(count.odd == 0) : std::nullopt;
  }

  ExplainContext& context_;
  const Repeater& suspect_;
  size_t index_;
  std::optional<Trace> expected_;
};

}  // namespace

std::vector<AxisReport> blame_axes(ExplainContext& context, const Both<Side>& sides,
                                   const Agreement& agree) {
  if (different_engines(sides)) {
    return {{"engine", {sides[0].setup.engine(), sides[1].setup.engine()}, true}};
  }
  std::vector<AxisReport> reports;
  for (const std::string& axis : differing_axes(sides)) {
    AxisReport report{axis, {sides[0].setup.get(axis), sides[1].setup.get(axis)}};
    for (size_t side = 0; side < 2 && !report.matters; ++side) {
      const Side changed = context.side(step_toward(sides[side], sides[1 - side], axis));
      report.matters = changed.setup == sides[1 - side].setup || !agree(sides[side], changed);
      if (report.matters) {
        report.boundary = find_boundary(context, axis, sides[side], changed, agree);
      }
    }
    reports.push_back(std::move(report));
  }
  return reports;
}

std::vector<int64_t> find_shared_batches(ExplainContext& context, const Side& side) {
  const auto shares = [&](int64_t batch) {
    return context.agree(side, side.with_batch(batch), Watch::Nodes::kResults);
  };
  std::vector<int64_t> batches = {side.batch()};
  while (batches.front() > 1 && shares(batches.front() / 2)) {
    batches.insert(batches.begin(), batches.front() / 2);
  }
  while (2 * batches.back() <= context.workload().widest() && shares(2 * batches.back())) {
    batches.push_back(2 * batches.back());
  }
  return batches;
}

void find_switches_of_side(ExplainContext& context, const Repeater& suspect, size_t side,
                           Explanation& explanation) {
  const Setup& setup = suspect.side().setup;
  Switches switches = switches_left(suspect.side(), setup);
  SideTrials trials(context, suspect, side);
  if (!suspect.side().can(Capability::kTransparent) || trials.take_reference(switches)) {
    search(
        switches, [&](const Switches& some) { return trials.helps(some); }, side, setup,
        trials.runs(), context, explanation);
  }
  if (explanation.cause_switch && !trials.comes_back()) {
    explanation.cause_switch.reset();
    explanation.notes.push_back(
        fmt::format("Side {} did not go wrong again with all its switches as they were, so none of "
                    "them is blamed. The fault may be in a library's first calls.",
                    kSideNames[side]));
  }
}

void find_switches_of_fault(ExplainContext& context, const Side& side, size_t index,
                            const std::function<bool(const Side&)>& has_fault,
                            Explanation& explanation) {
  const auto helps = [&](const Switches& some) {
    return !has_fault(context.side(with_switches(side.setup, some), index));
  };
  search(switches_left(side, side.setup), helps, index, side.setup, 1, context, explanation);
  if (explanation.cause_switch && !has_fault(side)) {
    explanation.cause_switch.reset();
  }
}

void find_switches_of_both(ExplainContext& context, const Both<Side>& sides,
                           Explanation& explanation) {
  // The slower side goes second, where it can stop early. A scenario's sides cannot be swapped.
  const size_t first =
      context.workload().is_scenario() || sides[0].batch() >= sides[1].batch() ? 0 : 1;
  const auto makes_equal = [&](const Switches& some) {
    const auto switched = [&](size_t side) {
      return context.side(with_switches(sides[side].setup, some), side);
    };
    return context.agree(switched(first), switched(1 - first), Watch::Nodes::kResults);
  };
  search(switches_left(sides[1], sides[0].setup), makes_equal, 1, sides[1].setup, 1, context,
         explanation);
  std::optional<SwitchReport>& found = explanation.cause_switch;
  const std::optional<double> before = explanation.reference[1].value_or(ReferenceFindings{}).error;
  if (found && before && !context.workload().is_scenario()) {
    found->errors = {*before, context.references[1].error_of(context.side(found->setup))};
  }
}

}  // namespace lockstep
