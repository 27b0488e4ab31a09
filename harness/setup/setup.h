// One value for every choice that should not change the answer: "backend=blas,batch=8,threads=2".
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/runtime/options.h"

namespace lockstep {

class Runtime;

class Setup {
 public:
  static constexpr int64_t kDefaultBatch = 512;

  static Setup parse(std::string_view text) { return parse(text, {}); }
  /// `setup` with the axes that `text` names.
  static Setup parse(std::string_view text, Setup setup);

  /// Throws an InputError for an unknown axis or a bad value; the caller says where it stood.
  Setup& set(std::string_view axis, std::string_view value);
  Setup without(std::string_view axis) const;
  /// This setup with one axis as `other` has it.
  Setup with(std::string_view axis, const Setup& other) const;
  /// This setup with the devices as `other` has them, and their shares.
  Setup with_devices_of(const Setup& other) const;
  /// Without the axes that shape a model's plan.
  Setup without_plan() const;
  /// Without those that no backend's bits may follow, a library's included.
  Setup without_schedule() const;
  /// With each axis that names a file in `folder` as an absolute path.
  Setup with_paths_from(const std::filesystem::path& folder) const;

  /// Empty where the axis has its default.
  std::string get(std::string_view axis) const;

  /// Axes and their values in the table's order, then those of the open kinds. Defaults are left
  /// out.
  std::vector<std::pair<std::string, std::string>> choices() const;
  std::string to_string() const;

  int64_t batch() const;
  /// Throws an InputError if it names a program.
  RuntimeOptions runtime_options() const;

  /// Whether it names a program to run, and so has no backend. This says how a setup is spelt and
  /// opened. What the engine can then do is for the engine to say.
  bool names_program() const { return values_.contains("engine"); }
  /// The value of that axis, with "lockstep" for its default.
  std::string engine() const { return names_program() ? get("engine") : "lockstep"; }
  /// "llama.cpp", or the name of a program's file.
  std::string engine_name() const;
  /// Setups of one program are held to its guarantee together. Empty for our own engine.
  std::string program() const;

  /// "blas", or "blas,place=matmul:cpu": the axes that choose the arithmetic. In another
  /// engine, that may be any but the batch and the threads.
  std::string family() const;

  /// What a baseline is stored under: the setup without the axes that the environment stands for,
  /// or that a library's bits may not follow.
  std::string baseline_key() const;

  /// What this setup came to in `runtime`.
  Setup in_effect(const Runtime& runtime) const;
  /// With its batch cut to a multiple of `multiple`, and to at most `widest`.
  Setup with_batch_cut(int64_t widest, int64_t multiple = 1) const;

  /// "streams=off" for each choice here that nothing in `runtime` obeys.
  std::vector<std::string> idle_choices(const Runtime& runtime) const;

  bool operator==(const Setup& other) const = default;

 private:
  std::map<std::string, std::string, std::less<>> values_ = {{"backend", "cpu"}};
};

}  // namespace lockstep
