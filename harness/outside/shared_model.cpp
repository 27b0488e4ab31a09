#include "harness/outside/shared_model.h"

#include <fcntl.h>
#include <unistd.h>

#include "engine/formats/gguf.h"
#include "engine/models/open.h"
#include "harness/support/hub.h"
#include "harness/support/process.h"

namespace lockstep {

namespace fs = std::filesystem;

std::vector<Setup> outside_setups(const Case& subject) {
  std::vector<Setup> setups;
  for (const Grid& grid : subject.grids) {
    for (const Grid::Point& point : grid.points()) {
      if (point.setup.is_outside()) {
        setups.push_back(point.setup);
      }
    }
  }
  return setups;
}

SharedModel::SharedModel(const ModelCase& question, std::vector<Setup> setups, int64_t timeout)
    : question_(question), setups_(std::move(setups)), engines_(timeout) {
  std::erase_if(setups_, [](const Setup& setup) { return !setup.is_outside(); });
  if (!setups_.empty() && !question.model.starts_with("synth:")) {
    path_ = find_or_download(question.model);
  }
  try {
    model_ =
        std::make_unique<Model>(open_or_download(question.model, question.type), question.kv_type);
    model_->weights().on_progress([](int64_t /*done*/, int64_t /*total*/) { heartbeat(); });
  } catch (const InputError& error) {
    if (std::error_code ignored; !fs::exists(path_, ignored) || question.type) {
      throw;
    }
    refusal_ = error.what();
  }
}

SharedModel::~SharedModel() {
  ::close(converted_);
}

Model& SharedModel::ours() {
  if (!is_ours()) {
    throw Unavailable("our engine refuses the model: " + refusal_);
  }
  return *model_;
}

fs::path SharedModel::path_for(const Description& engine) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path_, ignored);
  if (!path_.empty() && !question_.type && !(is_folder && engine.needs.contains("gguf"))) {
    return path_;
  }
  if (!is_ours()) {
    refuse("{} needs a GGUF file, and we cannot convert this model: {}", engine.facts.at("library"),
           refusal_);
  }
  const fs::path file = (scratch_ ? *scratch_ : scratch_.emplace()) / "model.gguf";
  if (converted_ < 0) {
    ModelSource source = model_->source();
    complete_metadata(source);
    write_gguf(source, file, [](int64_t /*done*/, int64_t /*total*/) { heartbeat(); });
    // Held open and without a name, so that a kill leaves no gigabytes behind.
    converted_ = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
    fs::remove(file);
    fs::create_symlink(fmt::format("/proc/{}/fd/{}", ::getpid(), converted_), file);
  }
  return file;
}

Engine& SharedModel::engine(const Setup& setup) {
  const fs::path path = path_for(engines_.describe(setup));
  try {
    return engines_.load(setup, path, question_.kv_type);
  } catch (const InputError& error) {
    const std::string message = fmt::format("{}: {}", question_.model, error.what());
    // A model that we can read is sound, and this engine lacks something.
    if (is_ours()) {
      throw Unavailable(message);
    }
    refuse("{} (and our engine: {})", message, refusal_);
  }
}

Engine& SharedModel::any_engine() {
  for (const Setup& setup : std::span(setups_).first(setups_.size() - 1)) {
    try {
      return engine(setup);
    } catch (const Unavailable&) {
      continue;  // Its own result will say so.
    }
  }
  return engine(setups_.back());
}

Lexicon SharedModel::lexicon() {
  Lexicon lexicon =
      is_ours() ? lexicon_of(*model_)
                : Lexicon{question_.model, any_engine().vocabulary(), any_engine().context()};
  lexicon.encode = [this, own = lexicon.encode](const std::string& text, bool parse_special) {
    try {
      if (own) {
        model_->tokenizer();
      }
    } catch (const InputError&) {
      if (setups_.empty() || !any_engine().has("tokenizer")) {
        throw;
      }
      return any_engine().tokenize(text, parse_special);
    }
    return own ? own(text, parse_special) : any_engine().tokenize(text, parse_special);
  };
  return lexicon;
}

const TensorSources* SharedModel::weights_of(const Description& engine) {
  const fs::path path = path_for(engine);
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    return nullptr;
  }
  try {
    return &(weights_ ? *weights_ : weights_.emplace(read_gguf(path).tensors));
  } catch (const InputError&) {
    return nullptr;
  }
}

}  // namespace lockstep
