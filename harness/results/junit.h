// junit.xml: a test suite for each case, and a test for each setup.
#pragma once

#include <string>

#include "harness/results/result.h"

namespace lockstep {

std::string junit_xml(const Report& report);

}  // namespace lockstep
