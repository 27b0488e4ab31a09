#include "harness/explain/blame.h"

#include <algorithm>
#include <map>

#include "engine/base/strings.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

bool obeys(const Side& side, const Axis& axis) {
  return !axis.reported || side.runtime->settings().contains(std::string(axis.name));
}

/// Shares and places mean nothing in another list of devices.
bool goes_with_devices(const Axis& axis, const Side& one, const Side& other) {
  return axis.of_devices && one.setup.get("devices") != other.setup.get("devices");
}

/// `side` with one axis as `other` has it. That may bring in a backend with axes on which `side`
/// has no opinion, and those are then the other's too.
Setup step_toward(const Side& side, const Side& other, const Axis& changed) {
  Setup setup = changed.name == "devices" ? side.setup.with_devices_of(other.setup)
                                          : side.setup.with(changed.name, other.setup);
  for (const Axis& axis : axes()) {
    setup = obeys(side, axis) || axis.of_devices ? setup : setup.with(axis.name, other.setup);
  }
  return setup;
}

/// `one` and `other` differ in this axis alone, and do not agree.
std::optional<Both<int64_t>> find_boundary(Inquiry& inquiry, const Axis& axis, const Side& one,
                                           const Side& other, const Agreement& agree) {
  const std::optional<int64_t> first = parse_integer(one.setup.get(axis.name));
  const std::optional<int64_t> second = parse_integer(other.setup.get(axis.name));
  if (!axis.numeric || !first || !second) {
    return std::nullopt;
  }
  const Side& reference = *first < *second ? one : other;
  return bisect(min64(*first, *second), max64(*first, *second), [&](int64_t value) {
    return agree(reference,
                 inquiry.side(Setup(reference.setup).set(axis.name, std::to_string(value))));
  });
}

}  // namespace

Both<int64_t> bisect(int64_t agrees, int64_t differs, const std::function<bool(int64_t)>& agree) {
  for (int64_t step = 1; agrees + 1 < differs; step *= 2) {
    const int64_t value = agrees + min64(step, (differs - agrees) / 2);
    (agree(value) ? agrees : differs) = value;
  }
  return {agrees, differs};
}

Agreement same_bits(Inquiry& inquiry, const Both<Side>& sides, const Both<const Trace*>& traces) {
  const auto known = std::make_shared<std::map<std::string, Trace>>();
  for (const size_t side : kSides) {
    (*known)[sides[side].setup.to_string()] = *traces[side];
  }
  return [&inquiry, known](const Side& reference, const Side& other) {
    const auto has = [&](const Side& side) { return known->contains(side.setup.to_string()); };
    const bool swap = !has(reference) && has(other);
    const Side& first = swap ? other : reference;
    const Side& second = swap ? reference : other;
    if (!has(first)) {
      (*known)[first.setup.to_string()] = inquiry.subject.run(first, {}).trace;
    }
    const Trace& expected = known->at(first.setup.to_string());
    const auto agrees = [&](const Trace& trace) { return !first_difference(expected, trace); };
    return has(second) ? agrees(known->at(second.setup.to_string()))
                       : agrees(inquiry.subject.run(second, {.proceed = agrees}).trace);
  };
}

std::vector<AxisReport> blame_axes(Inquiry& inquiry, const Both<Side>& sides,
                                   const Agreement& agree) {
  std::vector<AxisReport> reports;
  for (const Axis& axis : axes()) {
    AxisReport report{std::string(axis.name),
                      {sides[0].setup.get(axis.name), sides[1].setup.get(axis.name)}};
    if (report.values[0] == report.values[1] || !obeys(sides[0], axis) || !obeys(sides[1], axis) ||
        (axis.name != "devices" && goes_with_devices(axis, sides[0], sides[1]))) {
      continue;
    }
    for (size_t side = 0; side < 2 && !report.matters; ++side) {
      const Side changed = inquiry.side(step_toward(sides[side], sides[1 - side], axis));
      report.matters = changed.setup == sides[1 - side].setup || !agree(sides[side], changed);
      if (report.matters) {
        report.boundary = find_boundary(inquiry, axis, sides[side], changed, agree);
      }
    }
    reports.push_back(std::move(report));
  }
  return reports;
}

}  // namespace lockstep
