#include "harness/engines/engines.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "harness/engines/native/engine.h"
#include "harness/engines/process/engine.h"

namespace lockstep {

namespace {

/// Nothing if they are the same.
std::optional<std::string> token_difference(const std::string& engine,
                                            const std::vector<Token>& theirs,
                                            const std::vector<Token>& ours) {
  if (theirs == ours) {
    return std::nullopt;
  }
  return fmt::format(
      "The tokenizer of {} gives a text {} tokens where ours gives {}, and they first differ at "
      "position {}. Every engine is given ours; `lockstep tokenize --engine` shows its own.",
      engine, with_commas(std::ssize(theirs)), with_commas(std::ssize(ours)),
      with_commas(std::ranges::mismatch(theirs, ours).in1 - theirs.begin()));
}

}  // namespace

Engines::Engines(EngineOptions options)
    : options_(std::move(options)),
      pool_(available_cores()),
      processes_(std::make_unique<ProcessPool>(options_.timeout)) {}

Engines::~Engines() = default;

std::shared_ptr<Engine> Engines::open(const Setup& setup) {
  if (setup.names_program()) {
    return make_process_engine(setup, *processes_, pool_);
  }
  // Either may fill a GPU.
  return make_native_engine(setup, options_, [this] { stop(); });
}

Side Engines::side(const Setup& setup, int64_t widest, int64_t multiple) {
  const std::shared_ptr<Engine> engine = open(setup);
  return {engine->setup_in_effect().with_batch_cut(widest, multiple), engine};
}

void Engines::check_present(const Setup& setup) const {
  if (setup.names_program()) {
    find_program(setup);
  } else {
    make_native_engine(setup, options_, [] {});
  }
}

void Engines::stop() {
  processes_->stop();
}

std::unique_ptr<SharedModel> Engines::open_model(const ModelName& name,
                                                 std::span<const Setup> setups) {
  return std::make_unique<SharedModel>(name, std::ranges::any_of(setups, &Setup::names_program));
}

EncodedText Engines::tokenize(SharedModel& model, const Setup& setup, const std::string& text,
                              bool parse_special) {
  return processes_->load(setup, model).tokenize(text, parse_special);
}

ModelInfo Engines::info(SharedModel& model, std::span<const Setup> setups) {
  std::vector<Setup> programs;
  std::ranges::copy_if(setups, std::back_inserter(programs), &Setup::names_program);
  const auto any_process = [this, &model, programs]() -> EngineProcess& {
    for (const Setup& setup : std::span(programs).first(programs.size() - 1)) {
      try {
        return processes_->load(setup, model);
      } catch (const Unavailable&) {
        continue;  // Its own result will say so.
      }
    }
    return processes_->load(programs.back(), model);
  };
  ModelInfo info = model.is_readable() ? info_of(model.model())
                                       : ModelInfo{model.name().model, any_process().vocabulary(),
                                                   any_process().context()};
  info.embeds = model.embeds();
  if (info.embeds) {
    notes_.emplace_back(
        "This is an embedding model. Each line of a text is an input, and a batch holds as many "
        "whole inputs as fit, and at least one.");
  }
  if (programs.empty()) {
    return info;
  }
  const auto compare = [this, any_process, told = std::make_shared<bool>()](
                           const std::string& text, bool special, const EncodedText& ours) {
    try {
      if (*told || text.empty() || !any_process().can(Capability::kTokenizer)) {
        return;
      }
      const std::string name = any_process().description().common.name;
      if (const auto note =
              token_difference(name, any_process().tokenize(text, special).ids, ours.ids)) {
        *told = true;
        fmt::print(stderr, "{}\n", notes_.emplace_back(*note));
      }
    } catch (const std::runtime_error&) {
      *told = true;  // Its own result will say what is wrong with it.
    }
  };
  info.encode = [&model, any_process, compare, own = info.encode](const std::string& text,
                                                                  bool special) {
    try {
      if (own) {
        model.model().tokenizer();
      }
    } catch (const InputError&) {
      if (!any_process().can(Capability::kTokenizer)) {
        throw;
      }
      return any_process().tokenize(text, special);
    }
    if (!own) {
      return any_process().tokenize(text, special);
    }
    EncodedText ours = own(text, special);
    compare(text, special, ours);
    return ours;
  };
  return info;
}

}  // namespace lockstep
