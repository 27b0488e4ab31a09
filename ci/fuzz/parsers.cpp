// libFuzzer's entry point for the parser that $LOCKSTEP_PARSER names. A parser may accept its input
// or refuse it; any other exception, and any report of a sanitizer, is a finding.
#include <cstdlib>
#include <fstream>

#include "engine/backends/registry.h"
#include "engine/base/strings.h"
#include "engine/formats/safetensors.h"
#include "engine/inference/saved_sequence.h"
#include "engine/models/open.h"
#include "engine/text/huggingface_tokenizer.h"
#include "harness/ops/stored.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/json.h"
#include "harness/support/files.h"
#include "harness/trace/trace_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

template <typename Action>
void unless_refused(const Action& action) {
  try {
    action();
  } catch (const InputError&) {
    return;
  } catch (const Unavailable&) {
    return;
  }
}

fs::path file_of(const std::string& bytes, const std::string& name) {
  static const ScratchFolder kFolder;
  std::ofstream(kFolder / name, std::ios::binary) << bytes;
  return kFolder / name;
}

void use(const Tokenizer& tokenizer) {
  tokenizer.decode(tokenizer.encode("The  tea's <s>hot\n\n123 é 漢字 🍵<|endoftext|>"));
}

/// Zeros follow an input of even length, so that a header alone can stand for a whole model.
void gguf(const std::string& bytes) {
  constexpr size_t kZeros = size_t{4} << 20U;
  const fs::path file = file_of(bytes, "model.gguf");
  fs::resize_file(file, bytes.size() + (bytes.size() % 2 == 0 ? kZeros : 0));
  Model model(open_model(file));
  for (const auto& [name, tensor] : model.source().tensors) {
    tensor.read(tensor.type.shape.rows() - 1, 1);
  }
  use(model.tokenizer());
}

void safetensors(const std::string& bytes) {
  const fs::path file = file_of(bytes, "model.safetensors");
  unless_refused([&] { read_instance(file); });
  for (const auto& [name, tensor] : read_safetensors(file).weights) {
    tensor.read_all();
  }
}

void tokenizer(const std::string& bytes, const std::string& name) {
  constexpr int64_t kRows = 2048;
  Metadata metadata;
  read_huggingface_tokenizer(file_of(bytes, name).parent_path(), kRows, metadata);
  use(Tokenizer(metadata));
}

void cases(const std::string& bytes) {
  file_of("Some text.", "text.txt");
  for (const Case& test_case : read_cases({file_of(bytes, "cases.json")}, standard_backends())) {
    for (const Grid& grid : test_case.grids) {
      grid.batches();
    }
  }
}

void setup(const std::string& bytes) {
  const Setup parsed = Setup::parse(bytes);
  parsed.family();
  parsed.runtime_options();
}

using Parser = void (*)(const std::string& bytes);

Parser chosen_parser() {
  const std::map<std::string, Parser> parsers = {
      {"gguf", gguf},
      {"safetensors", safetensors},
      {"tokenizer-json", [](const std::string& bytes) { tokenizer(bytes, "tokenizer.json"); }},
      {"sentencepiece", [](const std::string& bytes) { tokenizer(bytes, "tokenizer.model"); }},
      {"cases", cases},
      {"setups", setup},
      {"traces", [](const std::string& bytes) { read_trace(file_of(bytes, "trace.safetensors")); }},
      {"results",
       [](const std::string& bytes) { read_results(JsonValue::parse(bytes, "results")); }},
      {"sequences", [](const std::string& bytes) { parse_saved_sequence(bytes); }},
      {"texts", [](const std::string& bytes) { clean_text(bytes); }}};
  const char* name = std::getenv("LOCKSTEP_PARSER");
  if (name == nullptr || !parsers.contains(name)) {
    throw std::invalid_argument("LOCKSTEP_PARSER names none of the parsers");
  }
  return parsers.at(name);
}

}  // namespace
}  // namespace lockstep

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const lockstep::Parser kParser = lockstep::chosen_parser();
  lockstep::unless_refused([&] { kParser({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
