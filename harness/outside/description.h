// What an outside engine says of itself, and what that makes of a setup.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/formats/json.h"
#include "harness/setup/setup.h"

namespace lockstep {

inline constexpr int64_t kProtocol = 1;

struct Description {
  using Words = std::map<std::string, std::string>;

  bool exact = false;
  Words facts;
  Words axes;                                               ///< With their defaults.
  std::map<std::string, std::vector<std::string>> choices;  ///< Of the axes that list them.
  Words switches;                                           ///< Choices that take a fast path away.
  std::set<std::string> needs;
  std::set<std::string> has;

  static Description read(const JsonValue& answer);

  /// Without the axes that the engine lacks, and those at their defaults. Throws an InputError for
  /// an engine.NAME or a value that it does not list.
  Setup in_effect(const Setup& setup, int64_t tokens) const;

  /// "isa=avx2" for each choice that the engine does not obey.
  std::vector<std::string> idle_choices(const Setup& setup) const;

  /// A value for each of the engine's axes.
  Words values(const Setup& setup) const;

 private:
  bool obeys(const std::string& axis) const;
};

}  // namespace lockstep
