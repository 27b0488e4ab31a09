#include "harness/results/merge.h"

#include "harness/cli/publish.h"
#include "harness/results/folder.h"

namespace lockstep::cli {
namespace {

Exit merge(const Arguments& arguments) {
  const std::vector<std::string> names = arguments.all("folders");
  const std::vector<std::filesystem::path> folders(names.begin(), names.end());
  for (const std::filesystem::path& folder : folders) {
    if (std::error_code ignored; equivalent(folder, arguments.text("--out"), ignored)) {
      refuse("--out: {} is one of the shards, and would be replaced", folder.string());
    }
  }
  const Report report = merge_shards(folders);
  prepare_output(arguments);
  for (const std::filesystem::path& folder : folders) {
    if (arguments.has("--out")) {
      copy_explanations(report, folder, arguments.text("--out"));
    }
  }
  return publish(arguments, report);
}

}  // namespace

Command merge_command() {
  const Flags own = {{"folders", "", "DIR", "The --out of each shard", true, true}};
  return {"merge", "Join the shards of a run; refuses missing, repeated or mismatched ones",
          "lockstep merge shard-1 shard-2 --out results", own + publish_flags(), merge};
}

}  // namespace lockstep::cli
