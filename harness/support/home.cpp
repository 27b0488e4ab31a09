#include "harness/support/home.h"

#include <array>
#include <cstdlib>
#include <ctime>

#include <unistd.h>

#include "engine/base/digest.h"
#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/support/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool holds_sources(const fs::path& folder) {
  return path_exists(folder / "CMakeLists.txt") && path_exists(folder / "cases" / "quick.json");
}

fs::path find_home() {
  const fs::path folder = program_folder();
  if (holds_sources(folder.parent_path())) {
    return folder.parent_path();
  }
  // CMake leaves this note in a build folder, which may lie anywhere, and never installs it.
  if (const fs::path note = folder / "lockstep-checkout.txt"; path_exists(note)) {
    return read_file(note);
  }
  return (folder / LOCKSTEP_INSTALLED_HOME).lexically_normal();
}

std::string find_python() {
  if (const char* chosen = std::getenv("LOCKSTEP_PYTHON")) {
    return chosen;
  }
  for (const fs::path& environment : {home() / ".venv", program_folder().parent_path()}) {
    const fs::path python = environment / "bin" / "python";
    if (path_exists(environment / "pyvenv.cfg") && ::access(python.c_str(), X_OK) == 0) {
      return python;
    }
  }
  return "python3";
}

/// A wheel has no `reports` folder: its package is where its own Python looks already.
std::string python_path() {
  std::vector<std::string> folders;
  if (const fs::path reports = home() / "reports"; path_exists(reports)) {
    folders.push_back(reports);
  }
  if (const char* inherited = std::getenv("PYTHONPATH"); inherited != nullptr && *inherited != 0) {
    folders.emplace_back(inherited);
  }
  return join(folders, ":");
}

}  // namespace

std::string_view version() {
  return LOCKSTEP_VERSION;
}

fs::path program_folder() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path();
}

fs::path home() {
  if (const char* chosen = std::getenv("LOCKSTEP_HOME")) {
    return chosen;
  }
  static const fs::path kFound = find_home();
  return kFound;
}

bool is_checkout() {
  return holds_sources(home());
}

CommandResult run_python(const std::string& module, const std::vector<std::string>& arguments) {
  // -P keeps the working folder off the path, where a user's own lockstep.py would hide ours.
  std::vector<std::string> words = {find_python(), "-P", "-m", "lockstep." + module};
  words.insert(words.end(), arguments.begin(), arguments.end());
  CommandResult result =
      run_program(words, {{"PYTHONPATH", python_path()}, {"LOCKSTEP_ERRORS_TO_STDOUT", "1"}});
  if (result.status.code == 2 && !result.last_line.empty()) {
    throw InputError(result.last_line);
  }
  return result;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::gmtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

const std::string& build_digest() {
  static const std::string kDigest = Digest().add(read_file("/proc/self/exe")).hex().substr(0, 16);
  return kDigest;
}

}  // namespace lockstep
