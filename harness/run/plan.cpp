#include "harness/run/plan.h"

#include <algorithm>

#include "engine/base/digest.h"
#include "engine/formats/gguf_shards.h"
#include "harness/cases/entry_writer.h"
#include "harness/measure/fingerprint.h"
#include "harness/run/cost.h"
#include "harness/support/stamps.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// Paths count by their last step: shards may find their files in different places.
std::string digest_of(const std::vector<Case>& cases, const RunOptions& options) {
  const PathSpelling last_step = [](const fs::path& path) { return path.filename().string(); };
  Digest digest;
  digest.add(fmt::format("{},{},{}", options.command, options.context.seed,
                         options.context.forced_kernel));
  for (const Case& subject : cases) {
    digest.add(json_line(write_entry(subject, last_step)))
        .add(json_line(write_grids(subject, last_step)));
    const auto* model = std::get_if<ModelCase>(&subject.question);
    const auto* input = model != nullptr ? std::get_if<ChunkedInput>(&model->input) : nullptr;
    if (const auto* text = input != nullptr ? std::get_if<std::string>(&input->content) : nullptr) {
      digest.add(*text);
    }
  }
  return digest.hex();
}

/// The sizes and times of the files that the cases read as they run.
std::string stamps_of(const std::vector<Case>& cases) {
  std::error_code ignored;
  std::set<fs::path> files;
  for (const Case& subject : cases) {
    if (const auto* op = std::get_if<OpCase>(&subject.question)) {
      files.insert(op->stored.value_or(""));
    } else if (const std::string& model = std::get<ModelCase>(subject.question).model;
               names_a_path(model)) {
      const std::vector<fs::path> shards = gguf_shard_paths(model);
      files.insert(shards.begin(), shards.end());
      files.insert(fs::directory_iterator(model, ignored), fs::directory_iterator());
    }
  }
  std::string stamps;
  for (const fs::path& file : files) {
    if (fs::is_regular_file(file, ignored)) {
      stamps += fmt::format("{} {},", fs::file_size(file, ignored),
                            fs::last_write_time(file, ignored).time_since_epoch().count());
    }
  }
  return stamps;
}

}  // namespace

RunPlan::RunPlan(const std::vector<Case>& cases, RunOptions options)
    : options_(std::move(options)) {
  for (const Case& subject : cases) {
    if (const auto folder = golden_folder_of(subject); folder && !stores_.contains(*folder)) {
      stores_[*folder] = GoldenStore::read(*folder);
    }
  }
  if (options_.shard) {
    take_shard(cases, *options_.shard);
  } else {
    cases_ = cases;
  }
  identity_ = short_digest(
      Digest().add(build_digest()).add(digest_of(cases_, options_)).add(stamps_of(cases_)).hex());
}

void RunPlan::take_shard(const std::vector<Case>& cases, Shard& shard) {
  std::vector<double> costs;
  Digest plan;
  plan.add(digest_of(cases, options_));
  for (const Case& subject : cases) {
    costs.push_back(cost_of(subject));
    const GoldenStore* store = goldens_of(subject);
    plan.add(store != nullptr ? store->digest : "none");
  }
  const std::vector<std::vector<int64_t>> shards = balance(costs, shard.count);
  shard.plan = short_digest(plan.add(json_line(shards)).hex());
  shard.cases = shards.at(shard.index - 1);
  shard.total = std::ssize(cases);
  for (const int64_t place : shard.cases) {
    cases_.push_back(cases[place]);
  }
}

std::optional<fs::path> RunPlan::golden_folder_of(const Case& subject) const {
  return options_.goldens ? options_.goldens(subject) : std::nullopt;
}

const GoldenStore* RunPlan::goldens_of(const Case& subject) const {
  const std::optional<fs::path> folder = golden_folder_of(subject);
  return folder ? &stores_.at(*folder) : nullptr;
}

std::vector<fs::path> RunPlan::golden_folders() const {
  std::vector<fs::path> folders;
  std::ranges::transform(stores_, std::back_inserter(folders),
                         [](const auto& entry) { return entry.first; });
  return folders;
}

}  // namespace lockstep
