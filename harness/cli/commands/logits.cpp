#include "engine/formats/npy.h"
#include "engine/inference/session.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/measure/fingerprint.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

Exit logits(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const std::unique_ptr<Model> model = load_model(arguments);
  std::vector<BatchToken> tokens;
  for (const Token token : input_tokens(arguments, lexicon_of(*model))) {
    tokens.push_back({token});
  }

  const int64_t count = std::ssize(tokens);
  const int64_t vocabulary = model->config().vocabulary;
  std::optional<NpyWriter> file;
  if (arguments.has("--output")) {
    file.emplace(output_file(arguments), count, vocabulary);
  }

  Runtime runtime(registry(), setup.runtime_options());
  warn_of_idle_choices(setup, runtime, model->config());
  Session session(*model, runtime, limits_for(tokens, setup.batch()));
  Digest digest;
  Progress progress("logits");
  session.stream(tokens, [&](Place place, std::span<const float> row) {
    add_rows(digest, row, row.size());
    if (file) {
      file->append_row(row);
    }
    progress.update((place.position + 1) / static_cast<double>(count));
  });
  if (file) {
    file->commit();
  }

  const std::string in_effect = setup.in_effect(runtime, count).to_string();
  if (arguments.has("--json")) {
    print_json({{"shape", {count, vocabulary}}, {"digest", digest.hex()}, {"setup", in_effect}});
  } else {
    fmt::print("float32 [{}, {}], digest {}, with {}\n", count, vocabulary, digest.hex(),
               in_effect);
  }
  return kHeld;
}

}  // namespace

Command logits_command() {
  const Flags own = {{"--output", "-o", "FILE", "Writes float32 [tokens, vocabulary] as .npy"},
                     json_flag()};
  return {"logits", "Compute every token's logits, and their digest",
          "lockstep logits -m synth:tiny --tokens 1,2,3 -o logits.npy",
          model_flags() + input_flags() + own + setup_flags(), logits};
}

}  // namespace lockstep::cli
