#include "harness/audit/causes.h"

#include <set>

#include "engine/base/strings.h"
#include "harness/audit/contrast.h"
#include "harness/explain/blame.h"
#include "harness/setup/axes.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

using Choices = std::vector<std::pair<std::string, std::string>>;

Setup switched(Setup setup, const Choices& choices) {
  for (const auto& [axis, value] : choices) {
    setup.set(axis, value);
  }
  return setup;
}

std::optional<Both<int64_t>> find_boundary(Performer& performer, const Matter& matter,
                                           const std::string& axis, const Both<Setup>& setups) {
  const std::optional<int64_t> first = parse_integer(setups[0].get(axis));
  const std::optional<int64_t> second = parse_integer(setups[1].get(axis));
  if (!first || !second || axis.starts_with(kVariablePrefix) || axis == "llama-build") {
    return std::nullopt;
  }
  const Setup& lower = setups[*first < *second ? 0 : 1];
  const Take take = record_take(performer, matter.part(performer, 0, lower), Watch::Nodes::kNone);
  const std::map<std::string, std::vector<std::string>>& listed =
      performer.description(lower).choices;
  if (listed.contains(axis)) {
    return std::nullopt;  // It may not take the numbers between.
  }
  return bisect(min64(*first, *second), max64(*first, *second), [&](int64_t value) {
    return agree(performer, take,
                 matter.part(performer, 1, Setup(lower).set(axis, std::to_string(value))));
  });
}

/// Those that both sides have on. To give them one value of an axis in which they differ would
/// explain nothing.
Choices switches_left(Performer& performer, const Both<Setup>& setups,
                      std::vector<std::string>& names) {
  Choices choices;
  for (const auto& choice : performer.description(setups[1]).switches) {
    const std::string value = setups[1].get(choice.first);
    if (value == setups[0].get(choice.first) && value != choice.second) {
      choices.emplace_back(choice);
      names.push_back(fmt::format("{}={}", choice.first, choice.second));
    }
  }
  return choices;
}

/// Tries each alone, then all, and then leaves out those that it can. Empty if nothing cures.
Choices fewest_that_cure(Choices choices, const std::function<bool(const Choices&)>& trial) {
  const auto cures = [&](const Choices& some) {
    try {
      return trial(some);
    } catch (const Unavailable&) {
      return false;
    } catch (const ProcessError&) {
      return false;
    }
  };
  const auto alone = std::ranges::find_if(choices, [&](const auto& one) { return cures({one}); });
  if (alone != choices.end()) {
    return {*alone};
  }
  if (choices.size() < 2 || !cures(choices)) {
    return {};
  }
  for (size_t index = choices.size(); index-- > 0 && choices.size() > 2;) {
    Choices fewer = choices;
    fewer.erase(fewer.begin() + static_cast<int64_t>(index));
    choices = cures(fewer) ? fewer : choices;
  }
  return choices;
}

std::optional<SwitchReport> report_of(const Choices& cure, size_t side, const Setup& setup,
                                      int64_t runs) {
  if (cure.empty()) {
    return std::nullopt;
  }
  return SwitchReport{side, cure.front().first, cure.front().second, switched(setup, cure), runs};
}

/// False too if time runs out before it is known.
bool is_steady(Performer& performer, const Part& part, int64_t runs) {
  const Take take = record_take(performer, part, Watch::Nodes::kNone, true);
  const Stopwatch stopwatch;
  for (int64_t run = 1; run < runs; ++run) {
    const bool late =
        !performer.options().repeats && stopwatch.seconds() > RepeatCount::kSecondsToClear;
    if (late || !agree(performer, take, part)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool sides_agree(Performer& performer, const Matter& matter, const Both<Setup>& setups) {
  // The slower side can then stop early. In a scenario, the sides have their roles.
  const size_t kept = matter.scenario || setups[0].batch() >= setups[1].batch() ? 0 : 1;
  const Take take =
      record_take(performer, matter.part(performer, kept, setups[kept]), Watch::Nodes::kNone);
  return agree(performer, take, matter.part(performer, 1 - kept, setups[1 - kept]));
}

std::vector<AxisReport> blame_outside_axes(Performer& performer, const Matter& matter,
                                           const Both<Setup>& setups) {
  std::vector<AxisReport> reports;
  std::set<std::string> seen;
  for (const Setup& setup : setups) {
    for (const auto& [axis, value] : setup.choices()) {
      if (setups[0].get(axis) != setups[1].get(axis) && seen.insert(axis).second) {
        reports.push_back({axis, {setups[0].get(axis), setups[1].get(axis)}});
      }
    }
  }
  for (AxisReport& report : reports) {
    for (size_t side = 0; side < 2 && !report.matters; ++side) {
      const Both<Setup> pair = {setups[side], setups[side].with(report.axis, setups[1 - side])};
      report.matters = reports.size() == 1 || !sides_agree(performer, matter, pair);
      if (report.matters) {
        report.boundary = find_boundary(performer, matter, report.axis, pair);
      }
    }
  }
  return reports;
}

std::optional<SwitchReport> find_outside_switch(Performer& performer, const Matter& matter,
                                                const Both<Setup>& setups,
                                                std::vector<std::string>& tried) {
  const auto makes_equal = [&](const Choices& some) {
    return sides_agree(performer, matter, {switched(setups[0], some), switched(setups[1], some)});
  };
  const Choices found = fewest_that_cure(switches_left(performer, setups, tried), makes_equal);
  return report_of(found, 1, setups[1], 1);
}

std::optional<SwitchReport> find_steadying_switch(Performer& performer, const Matter& matter,
                                                  size_t side, const SideReport& racing,
                                                  std::vector<std::string>& tried) {
  const Setup& setup = racing.setup;
  const int64_t runs = racing.whole.runs_to_clear();
  const Choices found =
      fewest_that_cure(switches_left(performer, {setup, setup}, tried), [&](const Choices& some) {
        return is_steady(performer, matter.part(performer, side, switched(setup, some)), runs);
      });
  return report_of(found, side, setup, runs);
}

}  // namespace lockstep
