#include <numeric>

#include "engine/base/file.h"
#include "harness/explain/problem_parts.h"
#include "harness/explain/repeats.h"
#include "harness/explain/reproducer.h"
#include "harness/records/stored.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/json.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCaseFile = "case.json";
constexpr const char* kOperandsFile = "operands.safetensors";

/// A suspect that is cut evenly, with the batch size of each side.
struct Candidate {
  Suspect suspect;
  Both<Side> sides;
};

bool shows(const Candidate& candidate, const Symptom& symptom, ThreadPool& pool) {
  const auto& [suspect, sides] = candidate;
  if (symptom.verdict == Verdict::kRace) {
    return repeat_node(suspect.site, sides[symptom.side], suspect.spot.row).odd > 0;
  }
  if (symptom.verdict == Verdict::kBug) {
    return breaks_bound(suspect, sides[symptom.side], pool);
  }
  const Tensor a = replay(suspect.site, sides[0]).values;
  return !telling_differences(a, replay(suspect.site, sides[1]).values).empty();
}

/// The batch that holds the suspect's row on one side or the other, and then more of the rows.
std::vector<Candidate> candidates(const Both<Side>& sides, const Symptom& symptom) {
  const Suspect& suspect = symptom.suspect;
  const size_t wider = sides[1].batch() >= sides[0].batch() ? 1 : 0;
  const size_t lead = symptom.verdict >= Verdict::kBug ? symptom.side : wider;
  Both<Excerpt> around = {batch_around(suspect.site, sides[0], suspect.spot.row),
                          batch_around(suspect.site, sides[1], suspect.spot.row)};
  const auto candidate = [&](Excerpt excerpt, const Both<int64_t>& batches) {
    const int64_t rows = excerpt.site.rows();
    return Candidate{
        {{0, suspect.spot.row - excerpt.first}, suspect.column, std::move(excerpt.site)},
        {sides[0].with_batch(min64(batches[0], rows)),
         sides[1].with_batch(min64(batches[1], rows))}};
  };
  const Both<int64_t> batches = {around[0].batch, around[1].batch};
  std::vector<Candidate> all;
  all.push_back(candidate(std::move(around[lead]), batches));
  all.push_back(candidate(stretch_around(suspect.site, sides[lead], suspect.spot.row),
                          {sides[0].batch(), sides[1].batch()}));
  return all;
}

/// With the half of a product's weight that holds the suspect's column.
Candidate halved(const Candidate& whole) {
  const Site& site = whole.suspect.site;
  const int64_t half = site.width() / 2;
  const int64_t first = whole.suspect.column < half ? 0 : half;
  std::vector<int64_t> rows(first == 0 ? half : site.width() - half);
  std::iota(rows.begin(), rows.end(), first);
  return {{whole.suspect.spot,
           whole.suspect.column - first,
           {with_tokens(site.problem, {}, rows), site.layout, site.random_inputs}},
          whole.sides};
}

void shrink_weight(Candidate& candidate, const Symptom& symptom, ThreadPool& pool) {
  constexpr size_t kSmallEnough = size_t{1} << 20U;
  Site& site = candidate.suspect.site;
  if (site.is<GetRows>()) {
    Candidate trimmed = candidate;
    std::vector<int64_t> tokens(site.rows());
    std::iota(tokens.begin(), tokens.end(), 0);
    trimmed.suspect.site.problem = with_tokens(site.problem, tokens, {}, true);
    candidate = shows(trimmed, symptom, pool) ? trimmed : candidate;
  }
  while (site.is<Matmul>() && site.width() > 1 &&
         site.problem.operands[0].tensor.bytes().size() > kSmallEnough) {
    Candidate half = halved(candidate);
    if (!shows(half, symptom, pool)) {
      return;
    }
    candidate = std::move(half);
  }
}

/// What a side's setup comes to for one node, which has no plan around it.
Setup setup_for(const Side& side, const Node& node) {
  Setup setup = side.setup.without("place").without_plan();
  const bool split = setup.get("split-mode") == "row" &&
                     side.runtime->device_slot_of(node).device == side.runtime->offload().main_device();
  setup = split ? setup : setup.with_devices_of({});
  return setup.set("backend", side.runtime->backend_for(node).name).with_paths_from(".");
}

std::string case_file(const Candidate& candidate) {
  const Site& site = candidate.suspect.site;
  const Node node = site.problem.node();
  const std::vector<Setup> setups = {setup_for(candidate.sides[0], node),
                                     setup_for(candidate.sides[1], node)};
  const Json entry = {{"name", node.name()},
                      {"op", name_of(node.op)},
                      {"operands", kOperandsFile},
                      {"layout", layout_names()[static_cast<size_t>(site.layout)]},
                      {"setups", setups}};
  return case_file_text({{"format", 1},
                         {"description", "One node, as `lockstep explain` found it."},
                         {"cases", Json::array({entry})}});
}

}  // namespace

std::vector<fs::path> reproducer_files(const fs::path& folder) {
  std::vector<fs::path> files = {folder / kCaseFile, folder / kOperandsFile};
  for (const char* stem : {"call", "call_a", "call_b"}) {
    for (const char* extension : {".c", ".cu", ".bin"}) {
      files.push_back(folder / (std::string(stem) + extension));
    }
  }
  std::error_code ignored;
  std::erase_if(files, [&](const fs::path& file) { return !fs::exists(file, ignored); });
  return files;
}

void remove_reproducer(const fs::path& folder) {
  for (const fs::path& file : reproducer_files(folder)) {
    fs::remove(file);
  }
}

Reproducer write_case(Inquiry& inquiry, const Both<Side>& sides, const Symptom& symptom,
                      const fs::path& folder) {
  std::vector<Candidate> tried = candidates(sides, symptom);
  const auto showing = std::ranges::find_if(
      tried, [&](const Candidate& candidate) { return shows(candidate, symptom, inquiry.pool); });
  Reproducer reproducer{.files = {kCaseFile, kOperandsFile}, .shows = showing != tried.end()};
  Candidate& chosen = reproducer.shows ? *showing : tried.front();
  if (reproducer.shows) {
    shrink_weight(chosen, symptom, inquiry.pool);
  }
  const Site& site = chosen.suspect.site;
  write_problem({site.problem, site.random_inputs}, folder / kOperandsFile);
  write_file(folder / kCaseFile, case_file(chosen));

  // `run` repeats a case only once, which would seldom meet a rare race.
  const ExplainOptions& options = inquiry.options;
  std::vector<std::string> words = {
      options.program, symptom.verdict == Verdict::kRace ? "explain" : "run", folder / kCaseFile};
  if (!options.forced_kernel.empty()) {
    words.insert(words.end(), {"--kernel", options.forced_kernel});
  }
  reproducer.command = shell_join(words);
  return reproducer;
}

}  // namespace lockstep
