// The files of an explanation's folder, apart from its reproducer and its page.
#pragma once

#include "engine/base/file.h"
#include "harness/explain/explanation_json.h"
#include "harness/explain/wording.h"

namespace lockstep {

inline void write_explanation(const Explanation& explanation, const std::filesystem::path& folder) {
  write_file(folder / "explanation.json", explanation_json(explanation));
  write_file(folder / "explanation.txt", explanation_text(explanation));
}

}  // namespace lockstep
