#include "engine/runtime/backend.h"

#include <algorithm>

#include "engine/base/strings.h"

namespace lockstep {

std::string library_words(const Facts& environment) {
  std::vector<std::string> words;
  for (const char* fact : {"library", "version", "core"}) {
    if (environment.contains(fact)) {
      words.push_back(environment.at(fact));
    }
  }
  return join(words, " ");
}

void Backend::force(const std::string& kernel) {
  const auto found = std::ranges::find(kernels, kernel, &Kernel::name);
  if (found != kernels.end()) {
    found->max_tokens = std::numeric_limits<int64_t>::max();
    std::rotate(kernels.begin(), found, found + 1);
  }
}

Dispatch::Dispatch(const Backend& backend, const KernelCall& largest) {
  std::optional<Dispatch> found = find(backend, name_of(*largest.op), largest);
  if (!found) {
    refuse("backend {} has no {} kernel for {}", backend.name, name_of(*largest.op),
           largest.inputs[0].type().to_string());
  }
  *this = std::move(*found);
}

std::optional<Dispatch> Dispatch::find(const Backend& backend, std::string_view op,
                                       const KernelCall& largest) {
  Dispatch dispatch;
  int64_t covered = 0;
  for (const Kernel& kernel : backend.kernels) {
    if (kernel.op == op && kernel.max_tokens > covered &&
        (!kernel.accepts || kernel.accepts(largest))) {
      dispatch.kernels_.push_back(&kernel);
      covered = kernel.max_tokens;
      if (covered >= largest.tokens) {
        return dispatch;
      }
    }
  }
  return std::nullopt;
}

const Kernel& Dispatch::select(int64_t tokens) const {
  const auto found = std::ranges::find_if(
      kernels_, [&](const Kernel* kernel) { return tokens <= kernel->max_tokens; });
  LOCKSTEP_ASSERT(found != kernels_.end());
  return **found;
}

void BackendRegistry::add(Entry entry) {
  const auto found = std::ranges::find(entries_, entry.name, &Entry::name);
  if (found == entries_.end()) {
    entries_.push_back(std::move(entry));
  } else {
    *found = std::move(entry);
  }
}

std::vector<std::string> BackendRegistry::names() const {
  std::vector<std::string> result;
  result.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    result.push_back(entry.name);
  }
  return result;
}

const BackendRegistry::Entry& BackendRegistry::find(const std::string& name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found == entries_.end()) {
    refuse_unknown("backend", name, names());
  }
  return *found;
}

}  // namespace lockstep
