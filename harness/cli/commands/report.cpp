#include <algorithm>

#include "harness/cli/command.h"
#include "harness/results/folder.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

Exit report(const Arguments& arguments) {
  const std::vector<std::string> names = arguments.all("folders");
  const std::vector<fs::path> folders(names.begin(), names.end());
  const std::optional<fs::path> out =
      arguments.parsed("--out", [](const std::string& name) { return fs::path(name); });
  draw_report(folders, out);
  // Of several folders, the newest run's has just had its page drawn.
  const auto drawn_at = [](const fs::path& folder) {
    std::error_code ignored;
    return fs::last_write_time(folder / "index.html", ignored);
  };
  fmt::print("Report: {}\n",
             (out.value_or(std::ranges::max(folders, {}, drawn_at)) / "index.html").string());
  return kHeld;
}

}  // namespace

Command report_command() {
  const Flags own = {
      {"folders", "", "DIR",
       "Results, a diff, an explanation or a history; several folders of results give trends", true,
       true},
      {"--out", "-o", "DIR", "Where the pages go (default: the folder, or the newest of several)"}};
  return {"report", "Draw a folder's pages again, or those of several runs with their trends",
          "lockstep report results", own, report};
}

}  // namespace lockstep::cli
