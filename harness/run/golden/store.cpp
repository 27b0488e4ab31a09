// Reads and writes a folder of goldens.
#include <algorithm>
#include <cstdlib>
#include <set>

#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/ops/orders.h"
#include "harness/run/golden/golden.h"
#include "harness/run/results/json.h"
#include "harness/setup/secrets.h"
#include "harness/support/files.h"
#include "harness/support/json.h"
#include "harness/trace/trace.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;

/// Four digits: the oracle's own last bits vary with the C library, and must not show in a diff.
double rounded(double figure) {
  return std::strtod(fmt::format("{:.3e}", figure).c_str(), nullptr);
}

std::optional<double> level_of(const Measurements& measured, const std::string& figure) {
  const Levels levels = levels_of(measured);
  return levels.contains(figure) ? std::optional(rounded(levels.at(figure))) : std::nullopt;
}

/// In the order of their names.
std::set<fs::path> json_files_in(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".json") {
      files.insert(entry.path());
    }
  }
  return files;
}

void write_if_changed(const fs::path& folder, const std::string& name, const Json& document) {
  const fs::path file = folder / (name + ".json");
  const std::string text = json_file(document, {"/environment", "/cases"});
  if (!path_exists(file) || read_file(file) != text) {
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
  visit("reason", golden.reason);
}

template <typename Visit>
void fields(Visit& visit, Baseline::Group& group) {
  visit("digest", group.digest);
  visit("error", group.error);
  visit("drift", group.drift);
  visit("setups", group.setups);
  visit("reason", group.reason);
  visit("gap", group.gap);
  visit("envelope", group.envelope);
  visit("fingerprint", group.fingerprint);
}

template <typename Visit>
void fields(Visit& visit, Baseline& baseline) {
  fields(visit, baseline.provenance);
  visit("order", baseline.order);
  visit("results", baseline.groups);
}

template <typename Visit>
void fields(Visit& visit, Variance& variance) {
  visit("reason", variance.note.reason);
  visit("date", variance.note.date);
  visit("checks", variance.checks);
  visit("levels", variance.levels);
}

Provenance Provenance::of(const Measurements& measured) {
  return {kNumericsVersion, measured.inputs_digest};
}

Golden Golden::of(const Measurements& measured) {
  return {Provenance::of(measured), measured.digest, level_of(measured, "error"),
          measured.layer_digests};
}

const Baseline::Group* Baseline::find(const Setup& setup) const {
  const std::string key = setup.baseline_key();
  const auto is_key = [&](const std::string& stored) { return same_when_hidden(stored, key); };
  const auto found = std::ranges::find_if(
      groups, [&](const Group& group) { return std::ranges::any_of(group.setups, is_key); });
  return found == groups.end() ? nullptr : &*found;
}

void Baseline::record(const Setup& setup, const Measurements& measured,
                      const std::optional<std::string>& reason) {
  if (provenance != Provenance::of(measured)) {
    *this = {Provenance::of(measured)};
  }
  const std::string digest = short_digest(measured.digest);
  if (const Group* known = find(setup); known != nullptr && known->digest == digest) {
    return;
  }
  for (Group& group : groups) {
    std::erase_if(group.setups, [&](const std::string& stored) {
      return same_when_hidden(stored, setup.baseline_key());
    });
  }
  std::erase_if(groups, [](const Group& group) { return group.setups.empty(); });
  const auto same = std::ranges::find(groups, digest, &Group::digest);
  Group& group = same != groups.end()
                     ? *same
                     : groups.emplace_back(Group{digest, level_of(measured, "error")});
  group.setups.push_back(setup.baseline_key());
  group.drift = std::max(group.drift.value_or(0), rounded(measured.drift.difference.relative));
  group.gap = std::max(group.gap, level_of(measured, "gap"));
  group.envelope = measured.envelope ? std::optional(rounded(*measured.envelope)) : std::nullopt;
  group.fingerprint = measured.fingerprint;
  group.reason = reason ? reason : group.reason;
}

GoldenStore GoldenStore::read(const fs::path& folder) {
  Digest digest;
  const auto read_document = [&](const fs::path& file) {
    const std::string text = read_file(file);
    digest.add(text);
    JsonValue document = JsonValue::parse(text, file);
    document.expect_format(kFormat);
    return document;
  };
  GoldenStore store;
  for (const fs::path& file : json_files_in(folder / "digests")) {
    read_value(read_document(file)["cases"], store.digests[file.stem()]);
  }
  for (const fs::path& file : json_files_in(folder / "baselines")) {
    const JsonValue document = read_document(file);
    read_value(document["environment"], store.baselines[file.stem()].facts);
    read_value(document["cases"], store.baselines[file.stem()].cases);
  }
  if (path_exists(folder / "variances.json")) {
    read_value(read_document(folder / "variances.json")["cases"], store.variances);
  }
  store.digest = digest.hex();
  return store;
}

void GoldenStore::write(const fs::path& folder) const {
  for (const auto& [test_case, cases] : digests) {
    write_if_changed(folder / "digests", test_case, {{"format", kFormat}, {"cases", cases}});
  }
  for (const auto& [environment, set] : baselines) {
    write_if_changed(folder / "baselines", environment,
                     {{"format", kFormat}, {"environment", set.facts}, {"cases", set.cases}});
  }
  auto known = variances;
  std::erase_if(known, [](const auto& entry) { return entry.second.empty(); });
  if (!known.empty() || path_exists(folder / "variances.json")) {
    write_if_changed(folder, "variances", {{"format", kFormat}, {"cases", known}});
  }
}

bool GoldenStore::knows(const Result& result) const {
  return golden(result) != nullptr || std::ranges::any_of(baselines, [&](const auto& entry) {
           return entry.second.cases.contains(result.case_name);
         });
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
