#include "harness/cli/model_flags.h"
#include "harness/support/json.h"

namespace lockstep::cli {
namespace {

Exit tokenize(const Arguments& arguments) {
  const std::unique_ptr<Model> model = load_model(arguments);
  const std::vector<Token> tokens = input_tokens(arguments, lexicon_of(*model), false);
  if (arguments.has("--json")) {
    print_json({{"tokens", tokens}});
    return kHeld;
  }
  for (const Token token : tokens) {
    fmt::print("{:>7}  {}\n", token, json_line(model->tokenizer().decode({&token, 1})));
  }
  return kHeld;
}

}  // namespace

Command tokenize_command() {
  return {"tokenize", "Print the tokens of a text, each with its spelling",
          "lockstep tokenize -m synth:tiny -p 'the tea is hot'",
          Flags{model_flag()} + input_flags() + Flags{json_flag()}, tokenize};
}

}  // namespace lockstep::cli
