#include <cstdlib>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/engines/process/protocol.h"
#include "harness/support/files.h"
#include "harness/support/home.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// The first of the `places` in `root` that has `file`.
fs::path folder_with(const fs::path& root, const std::vector<std::string>& places,
                     const std::string& file) {
  for (const std::string& place : places) {
    if (path_exists(root / place / file)) {
      return fs::canonical(root / place);
    }
  }
  refuse(
      "{}: there is no {} in {}; give the prefix of an installed llama.cpp, or a checkout that is "
      "built with shared libraries",
      root.string(), file, join(places));
}

/// A build with GGML_BACKEND_DL installs its backends beside its programs.
fs::path backends_folder(const fs::path& root, const fs::path& libraries) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(root / "bin", ignored)) {
    if (entry.path().filename().string().starts_with("libggml-cpu")) {
      return fs::canonical(root / "bin");
    }
  }
  return libraries;
}

std::vector<std::string> compiler_command(const fs::path& root, const fs::path& target) {
  const std::vector<std::string> include = {"include", "ggml/include", "../include",
                                            "../ggml/include"};
  const fs::path headers = folder_with(root, include, "llama.h");
  const fs::path ggml_headers = folder_with(root, include, "ggml.h");
  const fs::path libraries = folder_with(root, {"lib", "lib64", "build/bin", "bin"}, "libllama.so");
  const char* compiler = std::getenv("CXX");
  // Its libraries may need a newer C++ library than the system's, which then lies beside them.
  return {compiler != nullptr ? compiler : "c++",
          "-std=c++20",
          "-O1",
          "-Wno-deprecated-declarations",
          "-I" + home().string(),
          "-I" + headers.string(),
          "-I" + ggml_headers.string(),
          "-DLOCKSTEP_LLAMA_BACKENDS=" + json_line(backends_folder(root, libraries).string()),
          home() / "harness" / "adapters" / "llama.cpp" / "main.cpp",
          "-o",
          target,
          libraries / "libllama.so",
          libraries / "libggml.so",
          libraries / "libggml-base.so",
          "-Wl,--allow-shlib-undefined",
          "-Xlinker",
          "-rpath=" + libraries.string()};
}

void compile(const std::vector<std::string>& words) {
  const ExitStatus status = run_program(words).status;
  if (!status.ok()) {
    throw Unavailable(fmt::format(
        "{} ended with {}; the adapter needs a C++20 compiler, nlohmann_json's headers and "
        "llama.cpp b7700 or later",
        words.front(), status.describe()));
  }
}

Exit build_adapter(const Arguments& arguments) {
  const std::string name = arguments.text("--name");
  if (name.find_first_of("/,") != std::string::npos || name == "default") {
    refuse("--name: expected a word without commas or slashes, and not \"default\"");
  }
  const fs::path target = arguments.text("--output", llama_adapter_path(name));
  const ScratchFolder scratch;
  const std::vector<std::string> command =
      compiler_command(arguments.text("folder"), scratch / "adapter");
  AtomicFile program(target);
  compile(command);
  const EngineProcess adapter(Setup().set("engine", "exec:" + (scratch / "adapter").string()), 0);
  program.write(read_file(scratch / "adapter"));
  program.commit();
  fs::permissions(target, fs::status(scratch / "adapter").permissions());

  const Facts& facts = adapter.description().common.facts;
  if (arguments.has("--json")) {
    print_json({{"file", target.string()}, {"facts", facts}});
  } else {
    fmt::print(output(), "{}: {}, on {}\n", target.string(), library_words(facts),
               facts.at("hardware"));
  }
  return kSuccess;
}

}  // namespace

Command adapter_command() {
  return {
      "adapter",
      "Build engine=llama.cpp against your llama.cpp, and put it beside this program",
      "lockstep adapter llama.cpp --name mine",
      {{"folder", "", "FOLDER", "Where llama.cpp is installed, or a checkout that is built", true},
       {"--name", "", "NAME", "Keeps it beside the usual one, for llama-build=NAME"},
       {"--output", "-o", "FILE", "Puts it there instead, for llama-build=FILE"},
       json_flag()},
      build_adapter};
}

}  // namespace lockstep::cli
