// What is installed beside the program: suites, goldens and the Python package.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/support/process.h"

namespace lockstep {

std::string_view version();

/// The checkout: $LOCKSTEP_HOME, or the one that the program lies in, or the one it was built from.
std::filesystem::path home();

inline std::filesystem::path suites_folder() {
  return home() / "cases";
}

inline std::filesystem::path golden_folder() {
  return home() / "reference" / "golden";
}

inline std::filesystem::path default_text() {
  return suites_folder() / "default.txt";
}

struct PythonResult {
  ExitStatus status;
  std::string last_line;  ///< Its answer, or after a failure the cause.
};

/// Runs `python -m lockstep.MODULE` with $LOCKSTEP_PYTHON, or the checkout's .venv, or python3.
/// It shares our stderr.
PythonResult run_python(const std::string& module, const std::vector<std::string>& arguments);

}  // namespace lockstep
