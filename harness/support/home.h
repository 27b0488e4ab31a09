// This program: its version, and the suites, goldens and Python package installed beside it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/support/process.h"

namespace lockstep {

std::string_view version();

std::filesystem::path program_folder();

/// The folder with `cases` and `reference/golden`: $LOCKSTEP_HOME, or the checkout of a program in
/// a build folder, or else the data that is installed with the program.
std::filesystem::path home();

/// Whether home() is a checkout. Any other belongs to its installer, and is never written to.
bool is_checkout();

inline std::filesystem::path suites_folder() {
  return home() / "cases";
}

inline std::filesystem::path golden_folder() {
  return home() / "reference" / "golden";
}

inline std::filesystem::path default_text() {
  return suites_folder() / "default.txt";
}

/// Runs `python -m lockstep.MODULE` with $LOCKSTEP_PYTHON, which a wheel's launcher sets; or with
/// the checkout's .venv, the virtual environment that the program is installed in, or python3.
/// Its last line is its answer, or the cause of its failure. Exit status 2 throws an InputError.
CommandResult run_python(const std::string& module, const std::vector<std::string>& arguments);

/// "2026-12-25T14:32:27Z".
std::string utc_now();

/// A digest of this program's own file.
const std::string& build_digest();

}  // namespace lockstep
