// explanation.json, which docs/reference/formats.md describes.
#pragma once

#include <string>

#include "harness/explain/explanation.h"

namespace lockstep {

std::string explanation_json(const Explanation& explanation);

}  // namespace lockstep
