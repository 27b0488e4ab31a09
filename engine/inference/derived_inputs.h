// The inputs of a model's graph that follow from its others.
#pragma once

#include <functional>

#include "engine/models/forward.h"

namespace lockstep {

/// The pages that one sequence needs in a layer with a window, if it only ever grows: those that
/// the first token of a batch sees, up to that of its last.
int64_t ring_pages(int64_t window, int64_t batch);

/// `memory` gives each input, of which the plain ones are filled. With fewer window pages than
/// pages, each sequence has its share of them, and goes round in it.
void fill_derived_inputs(const ModelInputs& inputs, const Counts& counts,
                         const std::function<int32_t*(ValueId)>& memory);

}  // namespace lockstep
