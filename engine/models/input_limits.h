// What a model takes as input, whichever engine runs it. Each check throws an InputError.
#pragma once

#include <span>
#include <string_view>

#include "engine/text/tokenizer.h"

namespace lockstep {

void check_in_vocabulary(std::span<const Token> tokens, int64_t vocabulary, std::string_view model);
void check_in_context(int64_t tokens, int64_t context, std::string_view model);

}  // namespace lockstep
