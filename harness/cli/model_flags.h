// The flags that name a model and its input.
#pragma once

#include <memory>

#include "engine/inference/session.h"
#include "engine/models/model.h"
#include "harness/cases/case.h"
#include "harness/cases/lexicon.h"
#include "harness/cli/command.h"
#include "harness/support/json.h"

namespace lockstep::cli {

Flag model_flag(bool required = true);
Flag type_flag();
/// --model, --type and --kv-type.
Flags model_flags(bool required = true);
/// --file, --prompt and --tokens.
Flags input_flags();
/// Those, --ctx-size and --chunks.
Flags chunk_flags();
/// The input flags, and a --ctx-size that cuts the input short.
Flags leading_input_flags();
Flag json_flag();
void print_json(const Json& object);

/// A case with the model and its types filled in.
ModelCase model_case(const Arguments& arguments);

/// The value of --output. Refuses the command's own model or text.
std::string output_file(const Arguments& arguments);

/// Shows progress while its weights load.
std::unique_ptr<Model> load_model(const Arguments& arguments);

/// Lockstep's own text if no input is named.
ChunkedInput chunked_input(const Arguments& arguments);

/// Text is tokenized with its special tokens; ids are used as given. An input must be named.
/// Tokens `to_evaluate` must be at least one, and fit in the context.
std::vector<Token> input_tokens(const Arguments& arguments, const Lexicon& lexicon,
                                bool to_evaluate = true);

struct LeadingTokens {
  std::vector<BatchToken> schedule;  ///< One sequence, with logits for every token.
  std::optional<std::string> note;   ///< If the input was cut without being asked to be.
};

/// The first --ctx-size tokens of the input, or else at most `usual`. Lockstep's own text if no
/// input is named.
LeadingTokens leading_tokens(const Arguments& arguments, const Lexicon& lexicon, int64_t usual);

}  // namespace lockstep::cli
