#include "engine/formats/gguf.h"
#include "engine/models/open.h"
#include "harness/cli/model_flags.h"
#include "harness/support/json_text.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

Exit convert(const Arguments& arguments) {
  ModelSource source = load_model(arguments)->source();
  complete_metadata(source);
  const std::string path = arguments.text("--output");
  Progress progress("convert");
  int64_t bytes = 0;
  write_gguf(source, path, [&](int64_t done, int64_t total) {
    bytes = total;
    progress.update(static_cast<double>(done) / static_cast<double>(total));
  });
  const std::string_view type = name_of(main_type(source));
  if (arguments.has("--json")) {
    fmt::print("{}\n", JsonObject()
                           .add("file", path)
                           .add("type", type)
                           .add("tensors", source.tensors.size())
                           .text());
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
