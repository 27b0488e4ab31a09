#pragma once

#include <string>

namespace lockstep::cli {

/// Has the Python package draw the figure of `compare --plot`, from what `compare --json` prints.
void draw_growth(const std::string& comparison, const std::string& file);

}  // namespace lockstep::cli
