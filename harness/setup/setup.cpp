#include "harness/setup/setup.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "engine/runtime/runtime.h"
#include "harness/setup/axes.h"

namespace lockstep {

Setup Setup::parse(std::string_view text, Setup setup) {
  bool names_backend = false;
  bool names_engine = false;
  for (const std::string& choice : split(text, ',')) {
    const size_t equals = choice.find('=');
    if (equals == std::string::npos) {
      refuse("expected AXIS=VALUE, as in backend=blas,batch=8, got \"{}\"", printable(choice));
    }
    const std::string axis = choice.substr(0, equals);
    if (axis == "kv-type") {
      setup.set("engine.cache-type-k", choice.substr(equals + 1))
          .set("engine.cache-type-v", choice.substr(equals + 1));
      continue;
    }
    find_axis(axis);
    if (axis == "backend") {
      names_backend = true;
      setup.set("engine", "lockstep");
    }
    with_context(axis, [&] { setup.set(axis, choice.substr(equals + 1)); });
    names_engine = names_engine || (axis == "engine" && setup.names_program());
  }
  if (names_backend && names_engine) {
    refuse("a backend is one of our own engine's, so it does not go with another engine");
  }
  return setup;
}

Setup& Setup::set(std::string_view axis, std::string_view value) {
  const std::string normal = find_axis(axis).normalise(value);
  if (normal.empty()) {
    values_.erase(std::string(axis));
  } else {
    values_[std::string(axis)] = normal;
  }
  if (names_program()) {
    values_.erase("backend");
  } else if (axis == "engine") {
    values_.try_emplace("backend", Setup().get("backend"));
  }
  return *this;
}

Setup Setup::without(std::string_view axis) const {
  Setup result = *this;
  result.values_.erase(std::string(axis));
  return result;
}

Setup Setup::with(std::string_view axis, const Setup& other) const {
  return other.get(axis).empty() ? without(axis) : Setup(*this).set(axis, other.get(axis));
}

Setup Setup::with_devices_of(const Setup& other) const {
  Setup result = *this;
  for (const Axis& axis : axes()) {
    result = axis.of_devices ? result.with(axis.name, other) : result;
  }
  return result;
}

Setup Setup::without_plan() const {
  Setup result = *this;
  std::erase_if(result.values_, [](const auto& entry) { return find_axis(entry.first).of_plan; });
  return result;
}

Setup Setup::without_schedule() const {
  // The host's library is another one.
  return names_program() ? *this
                         : without_plan().with("gpu-layers", *this).with("n-cpu-moe", *this);
}

Setup Setup::with_paths_from(const std::filesystem::path& folder) const {
  Setup result = *this;
  for (auto& [name, value] : result.values_) {
    value = with_file_spelt(name, value, folder, [](const std::filesystem::path& file) {
      return std::filesystem::absolute(file).lexically_normal().string();
    });
  }
  return result;
}

std::string Setup::get(std::string_view axis) const {
  const auto found = values_.find(axis);
  return found == values_.end() ? "" : found->second;
}

int64_t Setup::batch() const {
  return parse_integer(get("batch")).value_or(kDefaultBatch);
}

RuntimeOptions Setup::runtime_options() const {
  if (names_program()) {
    refuse("engine={} cannot do this, which only our own engine can", get("engine"));
  }
  RuntimeOptions options;
  for (const auto& [name, value] : values_) {
    if (const Axis& axis = find_axis(name); axis.apply != nullptr) {
      axis.apply(value, options);
    }
  }
  return options;
}

std::vector<std::pair<std::string, std::string>> Setup::choices() const {
  std::vector<std::pair<std::string, std::string>> listed;
  for (const Axis& axis : axes()) {
    if (values_.contains(axis.name)) {
      listed.emplace_back(axis.name, get(axis.name));
    }
  }
  std::ranges::copy_if(values_, std::back_inserter(listed),
                       [](const auto& entry) { return is_open_axis(entry.first); });
  return listed;
}

std::string Setup::to_string() const {
  std::vector<std::string> words;
  for (const auto& [axis, value] : choices()) {
    words.push_back(fmt::format("{}={}", axis, value));
  }
  return join(words, ",");
}

std::string Setup::engine_name() const {
  const std::string engine = get("engine");
  return engine.starts_with(kProgramPrefix)
             ? std::filesystem::path(engine.substr(kProgramPrefix.size())).filename().string()
             : engine;
}

std::string Setup::program() const {
  return get("engine") == "llama.cpp" ? "llama.cpp," + get("llama-build") : get("engine");
}

std::string Setup::family() const {
  Setup family = *this;
  std::erase_if(family.values_, [&](const auto& entry) {
    return names_program() ? entry.first == "batch" || entry.first == "threads"
                           : !find_axis(entry.first).names_family;
  });
  const std::string text = family.to_string();
  return text.substr(text.find('=') + 1);
}

std::string Setup::baseline_key() const {
  if (names_program()) {
    return without("engine").without("llama-build").to_string();
  }
  Setup key = without("isa").without("blas-library").without("blas-core").without_schedule();
  // Only shares of rows give a library other shapes.
  key = key.get("split-mode") == "row" ? key : key.without("tensor-split");
  return (key.get("place").empty() ? key.without("backend") : key).to_string();
}

Setup Setup::in_effect(const Runtime& runtime) const {
  Setup result = *this;
  std::erase_if(result.values_, [](const auto& entry) { return find_axis(entry.first).reported; });
  for (const auto& [axis, value] : runtime.settings()) {
    result.set(axis, value);
  }
  return result;
}

Setup Setup::with_batch_cut(int64_t widest, int64_t multiple) const {
  const int64_t whole = std::max(batch() / multiple * multiple, multiple);
  return Setup(*this).set("batch", std::to_string(std::min(whole, widest)));
}

std::vector<std::string> Setup::idle_choices(const Runtime& runtime) const {
  std::vector<std::string> idle;
  for (const auto& [name, value] : values_) {
    // Threads and instruction sets also serve loading, whoever computes.
    const Axis& axis = find_axis(name);
    const bool matters = axis.names_family || axis.of_plan || axis.of_devices;
    if (axis.reported && matters && !runtime.settings().contains(name)) {
      idle.push_back(fmt::format("{}={}", name, value));
    }
  }
  return idle;
}

}  // namespace lockstep
