#include "harness/results/folder.h"

#include <set>

#include "engine/base/file.h"
#include "harness/results/journal.h"
#include "harness/results/json.h"
#include "harness/results/junit.h"
#include "harness/results/summary.h"
#include "harness/support/home.h"

namespace lockstep {

namespace fs = std::filesystem;

namespace {

/// A page begins with a stamp, by which a user's own file is told from it.
bool is_our_page(const fs::path& file) {
  const std::string stamp = fmt::format("<!-- Drawn by Lockstep as {}.", file.filename().string());
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) && read_start(file, std::ssize(stamp)) == stamp;
}

/// Each of ours begins with the number of its format, and the command that wrote it.
bool is_our_json(const fs::path& file) {
  std::error_code ignored;
  std::string start = fs::is_regular_file(file, ignored) ? read_start(file, 64) : "";
  std::erase_if(start,
                [](char letter) { return letter <= ' ' || (letter >= '0' && letter <= '9'); });
  return start.starts_with(R"({"format":,"command":)");
}

}  // namespace

void check_replaceable(const fs::path& folder, const std::vector<std::string>& names) {
  // Files without a mark of their own count as ours beside one that has it.
  const bool was_ours =
      is_our_json(folder / "results.json") || is_our_json(folder / "changes.json") ||
      is_our_json(folder / "explanation.json") || is_our_page(folder / "index.html");
  for (const std::string& name : names) {
    const fs::path file = folder / name;
    const bool ours = name.ends_with(".html")   ? is_our_page(file)
                      : name.ends_with(".json") ? is_our_json(file)
                                                : was_ours;
    if (std::error_code ignored; !ours && fs::exists(file, ignored)) {
      refuse("{} is not Lockstep's, and would be replaced; choose another folder", file.string());
    }
  }
}

void remove_outdated(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder / "results.json", ignored)) {
    return;
  }
  for (const char* name : {"results.csv", "changes.json"}) {
    fs::remove(folder / name, ignored);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".html" && is_our_page(entry.path())) {
      fs::remove(entry.path(), ignored);
    }
  }
}

void write_results(const Report& report, const fs::path& folder) {
  make_folder(folder);
  AtomicFile results(folder / "results.json");
  AtomicFile junit(folder / "junit.xml");
  AtomicFile summary(folder / "summary.md");
  results.write(results_json(report));
  junit.write(junit_xml(report));
  summary.write(fmt::format("# {}\n\n{}", verdict_line(report), summarise(report).markdown()));
  // Only now is it known that the disk has room for what replaces them.
  remove_outdated(folder);
  for (AtomicFile* file : {&results, &junit, &summary}) {
    file->commit();
  }
}

Report read_finished(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / Journal::kFileName, ignored)) {
    refuse("{}: the run there has not finished; if it was killed, give it --resume",
           folder.string());
  }
  const bool names_file = fs::is_regular_file(folder, ignored);
  return read_results(JsonValue::read(names_file ? folder : folder / "results.json"));
}

void copy_files(const fs::path& from, const fs::path& to) {
  if (std::error_code ignored; fs::equivalent(from, to, ignored)) {
    return;
  }
  make_folder(to);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path target = to / entry.path().filename();
    if (entry.is_directory() && !entry.is_symlink()) {
      copy_files(entry.path(), target);
    } else if (entry.is_regular_file()) {
      write_file(target, read_file(entry.path()));
    }
  }
}

void copy_explanations(const Report& report, const fs::path& from, const fs::path& to) {
  std::set<std::string> folders;
  for (const Result& result : report.results) {
    std::error_code ignored;
    if (result.explanation && folders.insert(result.explanation->folder).second &&
        fs::is_directory(from / result.explanation->folder, ignored)) {
      copy_files(from / result.explanation->folder, to / result.explanation->folder);
    }
  }
}

void draw_report(const std::vector<fs::path>& folders, const std::optional<fs::path>& out) {
  std::vector<std::string> words(folders.begin(), folders.end());
  std::vector<std::string> arguments = {"--"};
  arguments.insert(arguments.end(), words.begin(), words.end());
  if (out) {
    words.insert(words.end(), {"--out", *out});
    arguments.insert(arguments.begin(), "--out=" + out->string());
  }
  const CommandResult result = run_python("report", arguments);
  if (!result.status.ok()) {
    throw Unavailable(
        fmt::format("index.html needs Python 3.11 with matplotlib and Jinja2, which ended with {}; "
                    "{}, then: lockstep report {}",
                    result.status.describe(), is_checkout() ? "run scripts/setup" : "install them",
                    shell_join(words)));
  }
}

}  // namespace lockstep
