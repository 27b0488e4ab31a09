#include "harness/setup/setup.h"

#include "engine/base/strings.h"
#include "engine/runtime/runtime.h"
#include "harness/setup/axes.h"

namespace lockstep {

Setup Setup::parse(std::string_view text, Setup setup) {
  for (const std::string& choice : split(text, ',')) {
    const size_t equals = choice.find('=');
    if (equals == std::string::npos) {
      refuse("expected AXIS=VALUE, as in backend=blas,batch=8, got \"{}\"", printable(choice));
    }
    const Axis& axis = find_axis(choice.substr(0, equals));
    with_context(axis.name, [&] { setup.set(axis.name, choice.substr(equals + 1)); });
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
  return without_plan().with("gpu-layers", *this).with("n-cpu-moe", *this);
}

Setup Setup::with_paths_from(const std::filesystem::path& folder) const {
  Setup result = *this;
  for (auto& [name, value] : result.values_) {
    std::error_code ignored;
    if (find_axis(name).path && std::filesystem::is_regular_file(folder / value, ignored)) {
      value = std::filesystem::absolute(folder / value).lexically_normal();
    }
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
  RuntimeOptions options;
  for (const auto& [name, value] : values_) {
    if (const Axis& axis = find_axis(name); axis.apply != nullptr) {
      axis.apply(value, options);
    }
  }
  return options;
}

std::string Setup::to_string() const {
  std::vector<std::string> choices;
  for (const Axis& axis : axes()) {
    if (values_.contains(axis.name)) {
      choices.push_back(fmt::format("{}={}", axis.name, get(axis.name)));
    }
  }
  return join(choices, ",");
}

std::string Setup::family() const {
  Setup family = *this;
  std::erase_if(family.values_,
                [](const auto& entry) { return !find_axis(entry.first).names_family; });
  return family.to_string().substr(std::string_view("backend=").size());
}

Setup Setup::in_effect(const Runtime& runtime, int64_t tokens, int64_t grain) const {
  Setup result = *this;
  std::erase_if(result.values_, [](const auto& entry) { return find_axis(entry.first).reported; });
  for (const auto& [axis, value] : runtime.settings()) {
    result.set(axis, value);
  }
  return result.set("batch",
                    std::to_string(std::min(std::max(batch() / grain * grain, grain), tokens)));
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
