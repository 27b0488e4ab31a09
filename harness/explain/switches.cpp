#include "harness/explain/switches.h"

#include <array>
#include <span>

#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// With the plainest value of each. Those that change least come first.
constexpr std::array<std::pair<const char*, const char*>, 9> kSwitches = {{{"cuda-graphs", "off"},
                                                                           {"streams", "off"},
                                                                           {"fusion", "off"},
                                                                           {"dequant-cache", "0"},
                                                                           {"split-mode", "layer"},
                                                                           {"n-cpu-moe", "0"},
                                                                           {"gpu-layers", "all"},
                                                                           {"devices", "default"},
                                                                           {"reuse", "off"}}};

/// So many of the first need no more memory when they are off.
constexpr size_t kFrugalSwitches = 4;

using Switches = std::span<const std::pair<const char*, const char*>>;

Setup turned_off(const Setup& setup, std::string_view axis, std::string_view value) {
  return axis == "devices" ? setup.with_devices_of({}) : Setup(setup).set(axis, value);
}

/// Whether a side gives `expected` in `runs` runs, traced and plain by turns; nothing if time runs
/// out.
std::optional<bool> keeps_to(Inquiry& inquiry, const Side& side, const Trace& expected,
                             int64_t runs) {
  const Stopwatch stopwatch;
  for (int64_t run = 0; run < runs; ++run) {
    if (run > 1 && stopwatch.seconds() > RepeatCount::kSecondsToClear) {
      return std::nullopt;
    }
    if (first_difference(expected, inquiry.subject.run(side, {.observe = run % 2 == 0}).trace)) {
      return false;
    }
  }
  return true;
}

std::optional<SwitchReport> search(Inquiry& inquiry, const Repeater& suspect, size_t side,
                                   Switches switches) {
  const Setup& setup = suspect.side().setup;
  Setup plainest = setup;
  for (const auto& [axis, value] : switches) {
    plainest = turned_off(plainest, axis, value);
  }
  const int64_t runs = suspect.tally().runs_to_clear();
  const Side plain = inquiry.side(plainest);
  const Trace expected = inquiry.subject.run(plain, {}).trace;
  const bool differs = suspect.tally().odd > 0 || first_difference(expected, suspect.usual());
  if (!differs || !keeps_to(inquiry, plain, expected, runs).value_or(false)) {
    return std::nullopt;
  }
  for (const auto& [axis, value] : switches) {
    const Side tried = inquiry.side(turned_off(setup, axis, value));
    const std::optional<bool> cured =
        tried.setup == setup ? false : keeps_to(inquiry, tried, expected, runs);
    if (!cured) {
      break;  // It may be this one, so no later one can be named.
    }
    if (*cured) {
      return SwitchReport{side, axis, value, tried.setup, runs};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SwitchReport> find_switch(Inquiry& inquiry, const Repeater& suspect, size_t side) {
  for (const Switches switches :
       {Switches(kSwitches), Switches(kSwitches).first(kFrugalSwitches)}) {
    try {
      return search(inquiry, suspect, side, switches);
    } catch (const Unavailable&) {
      continue;  // The model does not fit on one device, or without reuse.
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
