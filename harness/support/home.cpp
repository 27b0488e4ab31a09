#include "harness/support/home.h"

#include <cstdlib>

#include <unistd.h>

namespace lockstep {
namespace {

std::string find_python() {
  if (const char* chosen = std::getenv("LOCKSTEP_PYTHON")) {
    return chosen;
  }
  const std::filesystem::path own = home() / ".venv" / "bin" / "python";
  return ::access(own.c_str(), X_OK) == 0 ? own.string() : "python3";
}

}  // namespace

std::string_view version() {
  return LOCKSTEP_VERSION;
}

std::filesystem::path home() {
  if (const char* chosen = std::getenv("LOCKSTEP_HOME")) {
    return chosen;
  }
  std::error_code ignored;
  const std::filesystem::path above =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  return std::filesystem::exists(above / "cases" / "quick.json", ignored) ? above
                                                                          : LOCKSTEP_SOURCE_DIR;
}

PythonResult run_python(const std::string& module, const std::vector<std::string>& arguments) {
  // -P keeps the working folder off the path, where a user's own lockstep.py would hide ours.
  std::vector<std::string> words = {find_python(), "-P", "-m", "lockstep." + module};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  const char* inherited = std::getenv("PYTHONPATH");
  const std::string path =
      (home() / "reports").string() + (inherited != nullptr ? std::string(":") + inherited : "");

  constexpr int kNotFound = 127;
  PythonResult result;
  result.status = run_forked(
      [&](int descriptor) {
        ::dup2(descriptor, STDOUT_FILENO);
        ::setenv("PYTHONPATH", path.c_str(), 1);
        ::setenv("LOCKSTEP_ERRORS_TO_STDOUT", "1", 1);
        ::execvp(pointers[0], pointers.data());
        return kNotFound;
      },
      [&](const std::string& line) { result.last_line = line; });
  return result;
}

}  // namespace lockstep
