// junit.xml: a test suite for each case, and a test for each setup.
#pragma once

#include <string>

#include "harness/results/result.h"

namespace lockstep {

/// Each of `complaints` is one more failed test, as each of the report's problems is.
std::string junit_xml(const Report& report, std::vector<std::string> complaints = {});

}  // namespace lockstep
