// A case's model for every engine that runs it. Ours may refuse it, if another does not.
#pragma once

#include "harness/outside/engines.h"
#include "harness/run/cases/case.h"
#include "harness/run/cases/lexicon.h"

namespace lockstep {

/// Those of the case's grids that name an outside engine.
std::vector<Setup> outside_setups(const Case& subject);

class SharedModel {
 public:
  /// `question` outlives it. Throws an InputError if our engine refuses the model, and no setup is
  /// an outside one.
  SharedModel(const ModelCase& question, std::vector<Setup> setups, int64_t timeout);
  ~SharedModel();
  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;

  bool is_ours() const { return model_ != nullptr; }
  /// Throws Unavailable if our engine refuses it.
  Model& ours();

  Engines& engines() { return engines_; }
  /// With the model loaded, and valid until the next call.
  Engine& engine(const Setup& setup);

  /// Ours where we can read the model, so that every engine gets the same tokens.
  Lexicon lexicon();

  /// The file or folder that was named. Empty for a synthetic model.
  const std::filesystem::path& path() const { return path_; }

  /// The weights that this engine was given, if they are a GGUF file whose types we know.
  const TensorSources* weights_of(const Description& engine);

 private:
  std::filesystem::path path_for(const Description& engine);
  Engine& any_engine();

  const ModelCase& question_;
  std::vector<Setup> setups_;
  std::filesystem::path path_;
  std::unique_ptr<Model> model_;
  std::string refusal_;
  std::optional<ScratchFolder> scratch_;
  int converted_ = -1;  ///< The descriptor of a GGUF file that has no name.
  std::optional<TensorSources> weights_;
  Engines engines_;
};

}  // namespace lockstep
