// Files that show a finding without the model.
#pragma once

#include "harness/explain/explanation.h"
#include "harness/explain/library_call.h"
#include "harness/explain/survey.h"

namespace lockstep {

/// What a reproducer should show.
struct Symptom {
  const Suspect& suspect;
  Verdict verdict;
  size_t side = 0;  ///< That has the bug or the race.
};

/// The files in a folder that have the names of a reproducer's.
std::vector<std::filesystem::path> reproducer_files(const std::filesystem::path& folder);

/// Removes what an earlier explanation left in a folder, so that none of it is taken for this
/// one's.
void remove_reproducer(const std::filesystem::path& folder);

/// A case file and its operands: the fewest tokens and weight rows tried that show the symptom.
Reproducer write_case(Inquiry& inquiry, const Both<Side>& sides, const Symptom& symptom,
                      const std::filesystem::path& folder);

/// Adds a standalone program for each library, if one of its calls shows the symptom.
void write_programs(Inquiry& inquiry, const Both<Side>& sides, const Symptom& symptom,
                    const std::vector<ProductTarget>& targets, const std::filesystem::path& folder,
                    Reproducer& reproducer);

}  // namespace lockstep
