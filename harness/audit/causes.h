// Which axes and switches of an outside engine decide a difference, by the logits alone.
#pragma once

#include "harness/audit/matter.h"

namespace lockstep {

bool sides_agree(Performer& performer, const Matter& matter, const Both<Setup>& setups);

/// The setups are of one engine, and do not agree. An axis matters if changing it alone, from
/// either side, tells.
std::vector<AxisReport> blame_outside_axes(Performer& performer, const Matter& matter,
                                           const Both<Setup>& setups);

/// The fewest of the engine's switches that were found to make the sides agree, when both have
/// them. Those that it tried are added to `tried`.
std::optional<SwitchReport> find_outside_switch(Performer& performer, const Matter& matter,
                                                const Both<Setup>& setups,
                                                std::vector<std::string>& tried);

/// The same for a side that differs from itself: those with which it keeps to one result.
std::optional<SwitchReport> find_steadying_switch(Performer& performer, const Matter& matter,
                                                  size_t side, const SideReport& racing,
                                                  std::vector<std::string>& tried);

}  // namespace lockstep
