#include "harness/golden/store.h"

#include <algorithm>
#include <cstdlib>

#include "engine/base/file.h"
#include "engine/ops/orders.h"
#include "harness/measure/fingerprint.h"
#include "harness/support/json_fields.h"

namespace lockstep {

template <typename Visit>
void fields(Visit& visit, Provenance& provenance) {
  visit("numerics", provenance.numerics);
  visit("inputs", provenance.inputs);
}

template <typename Visit>
void fields(Visit& visit, Golden& golden) {
  fields(visit, golden.provenance);
  visit("digest", golden.digest);
  visit("error", golden.error);
  visit("layers", golden.layers);
}

template <typename Visit>
void fields(Visit& visit, Baseline::Group& group) {
  visit("digest", group.digest);
  visit("error", group.error);
  visit("setups", group.setups);
}

template <typename Visit>
void fields(Visit& visit, Baseline& baseline) {
  fields(visit, baseline.provenance);
  visit("results", baseline.groups);
}

namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;

/// Four digits: the oracle's own last bits vary with the C library, and must not show in a diff.
std::optional<double> error_of(const Measurements& measured) {
  if (!measured.accuracy) {
    return std::nullopt;
  }
  return std::strtod(fmt::format("{:.3e}", measured.accuracy->difference.relative).c_str(),
                     nullptr);
}

/// Without the axes that the environment stands for, or that only our exact kernels obey.
std::string key_of(const Setup& setup) {
  Setup key = setup.without("isa").without("blas-library").without("reuse").without("poison");
  return (key.get("place").empty() ? key.without("backend") : key).to_string();
}

template <typename Read>
void read_files(const fs::path& folder, const Read& read) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".json") {
      const JsonValue document = JsonValue::read(entry.path());
      document.expect_format(kFormat);
      read(entry.path().stem().string(), document);
    }
  }
}

void write_if_changed(const fs::path& folder, const std::string& name, const JsonObject& document) {
  const fs::path file = folder / (name + ".json");
  const std::string text = document.text(0) + '\n';
  std::error_code ignored;
  if (!fs::exists(file, ignored) || read_file(file) != text) {
    make_folder(folder);
    write_file(file, text);
  }
}

template <typename Value>
const Value* find_in(const std::map<std::string, Value>& entries, const std::string& key) {
  const auto found = entries.find(key);
  return found == entries.end() ? nullptr : &found->second;
}

}  // namespace

Provenance Provenance::of(const Measurements& measured) {
  return {kNumericsVersion, measured.inputs_digest};
}

Golden Golden::of(const Measurements& measured) {
  return {Provenance::of(measured), measured.digest, error_of(measured), measured.layer_digests};
}

const Baseline::Group* Baseline::find(const Setup& setup) const {
  const std::string key = key_of(setup);
  const auto found = std::ranges::find_if(
      groups, [&](const Group& group) { return std::ranges::count(group.setups, key) > 0; });
  return found == groups.end() ? nullptr : &*found;
}

void Baseline::record(const Setup& setup, const Measurements& measured) {
  if (provenance != Provenance::of(measured)) {
    *this = {Provenance::of(measured)};
  }
  const std::string digest = short_digest(measured.digest);
  if (const Group* known = find(setup); known != nullptr && known->digest == digest) {
    return;
  }
  for (Group& group : groups) {
    std::erase(group.setups, key_of(setup));
  }
  std::erase_if(groups, [](const Group& group) { return group.setups.empty(); });
  const auto same = std::ranges::find(groups, digest, &Group::digest);
  Group& group =
      same != groups.end() ? *same : groups.emplace_back(Group{digest, error_of(measured)});
  group.setups.push_back(key_of(setup));
}

GoldenStore GoldenStore::read(const fs::path& folder) {
  GoldenStore store;
  read_files(folder / "digests", [&](const std::string& subject, const JsonValue& document) {
    from_json(document["cases"], store.digests[subject]);
  });
  read_files(folder / "baselines", [&](const std::string& environment, const JsonValue& document) {
    from_json(document["environment"], store.baselines[environment].facts);
    from_json(document["cases"], store.baselines[environment].cases);
  });
  return store;
}

void GoldenStore::write(const fs::path& folder) const {
  for (const auto& [subject, cases] : digests) {
    write_if_changed(folder / "digests", subject,
                     JsonObject().add("format", kFormat).add("cases", RawJson{json_map(cases, 2)}));
  }
  for (const auto& [environment, set] : baselines) {
    JsonObject document;
    document.add("format", kFormat).add("environment", RawJson{json_map(set.facts, 2)});
    write_if_changed(folder / "baselines", environment,
                     document.add("cases", RawJson{json_map(set.cases, 2)}));
  }
}

const Golden* GoldenStore::golden(const Result& result) const {
  const auto* cases = find_in(digests, result.subject);
  return cases == nullptr ? nullptr : find_in(*cases, result.case_name);
}

const Baseline* GoldenStore::baseline(const std::string& environment, const Result& result) const {
  const BaselineSet* set = find_in(baselines, environment);
  return set == nullptr ? nullptr : find_in(set->cases, result.case_name);
}

}  // namespace lockstep
