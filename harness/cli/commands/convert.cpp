#include "engine/base/strings.h"
#include "engine/formats/gguf.h"
#include "engine/models/open.h"
#include "harness/cli/model_flags.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

/// The file has keys for these, which llama.cpp does not read for our architectures.
void warn_of_ignored_keys(const ModelConfig& config) {
  const auto warn = [](const std::string& instead) {
    fmt::print(stderr, "llama.cpp will compute another model from this file: it {}.\n", instead);
  };
  if (config.window > 0 && config.window < config.context) {
    warn(fmt::format("ignores the sliding window of {}, and attends to the whole context",
                     config.window));
  }
  const RopeScaling& scaling = config.rope_scaling;
  const RopeScaling usual;
  if (scaling.kind == RopeScaling::Kind::kYarn &&
      (scaling.fast_turns != usual.fast_turns || scaling.slow_turns != usual.slow_turns)) {
    warn(
        fmt::format("takes YaRN's betas as {} and {}, unless given --yarn-beta-fast {} "
                    "--yarn-beta-slow {}",
                    usual.fast_turns, usual.slow_turns, scaling.fast_turns, scaling.slow_turns));
  }
  if (config.experts > 0 && !config.normalise_routes) {
    warn("normalises the chosen experts' weights, which this model does not");
  }
}

Exit convert(const Arguments& arguments) {
  const std::string path = output_file(arguments);
  const std::unique_ptr<Model> model = load_model(arguments);
  ModelSource source = model->source();
  complete_metadata(source);
  Progress progress("convert");
  int64_t bytes = 0;
  write_gguf(source, path, [&](int64_t done, int64_t total) {
    bytes = total;
    progress.update(static_cast<double>(done) / static_cast<double>(total));
  });
  progress.erase();
  warn_of_ignored_keys(model->config());
  const std::string_view type = name_of(main_type(source));
  if (arguments.has("--json")) {
    print_json({{"file", path}, {"type", type}, {"tensors", source.tensors.size()}});
  } else {
    fmt::print("{}: {} tensors, {} of {} weights\n", path, source.tensors.size(),
               human_bytes(bytes), type);
  }
  return kHeld;
}

}  // namespace

Command convert_command() {
  return {"convert",
          "Write a model as a GGUF file that llama.cpp loads",
          "lockstep convert -m synth:tiny --type q8_0 -o tiny.gguf",
          {model_flag(),
           type_flag(),
           {"--output", "-o", "FILE", "The file to write", true},
           json_flag()},
          convert};
}

}  // namespace lockstep::cli
