#include "harness/run/results/folder.h"

#include <algorithm>
#include <cerrno>
#include <set>
#include <system_error>

#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/run/results/json.h"
#include "harness/run/results/summary.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A page begins with a stamp, by which a user's own file is told from it.
bool is_our_page(const fs::path& file) {
  const std::string stamp = fmt::format("<!-- Drawn by Lockstep as {}.", file.filename().string());
  return is_file(file) && read_start(file, std::ssize(stamp)) == stamp;
}

/// Each of ours begins with the number of its format, and the command that wrote it.
bool is_our_json(const fs::path& file) {
  std::string start = is_file(file) ? read_start(file, 64) : "";
  std::erase_if(start,
                [](char letter) { return letter <= ' ' || (letter >= '0' && letter <= '9'); });
  return start.starts_with(R"({"format":,"command":)");
}

constexpr int kFormat = 1;

fs::path file_in_new(const fs::path& folder) {
  make_folder(folder);
  return folder / Journal::kFileName;
}

struct ShardFolder {
  std::string folder;
  Report report;
  Shard shard;
};

ShardFolder read_shard(const std::filesystem::path& folder) {
  Report report = read_finished(folder);
  if (!report.shard) {
    refuse("{}: these are the results of a whole run, not of a --shard", folder.string());
  }
  Shard shard = *report.shard;
  return {folder, std::move(report), std::move(shard)};
}

void check_match(const ShardFolder& first, const ShardFolder& other) {
  const auto expect_same = [&](std::string_view what, const auto& ours, const auto& theirs) {
    if (ours != theirs) {
      refuse("{} and {} are not shards of one run: their {} differs ({} and {})", first.folder,
             other.folder, what, ours, theirs);
    }
  };
  expect_same("number of shards", first.shard.count, other.shard.count);
  expect_same("command", first.report.command, other.report.command);
  expect_same("label", first.report.label.value_or("none"), other.report.label.value_or("none"));
  expect_same("seed", first.report.seed, other.report.seed);
  expect_same("build of Lockstep", first.report.environment.build, other.report.environment.build);
  expect_same("choice of cases, setups or goldens", first.shard.plan, other.shard.plan);
}

/// Sorts them too.
void check_complete(std::vector<ShardFolder>& parts) {
  const int64_t count = parts.front().shard.count;
  std::ranges::stable_sort(parts, {}, [](const ShardFolder& part) { return part.shard.index; });
  const auto index_of = [](const ShardFolder& part) { return part.shard.index; };
  if (const auto twice = std::ranges::adjacent_find(parts, {}, index_of); twice != parts.end()) {
    refuse("{} and {} are both shard {}/{}", twice->folder, (twice + 1)->folder, twice->shard.index,
           count);
  }
  std::vector<int64_t> missing;
  for (int64_t index = 1; index <= std::min(count, kMostShards); ++index) {
    if (!std::ranges::binary_search(parts, index, {}, index_of)) {
      missing.push_back(index);
    }
  }
  if (!missing.empty()) {
    refuse("of {} shards, these are missing: {}", count, join(ranges_of(missing)));
  }
}

/// Each case goes back to its place in the whole run.
void join_cases(std::vector<ShardFolder>& parts, Report& whole) {
  std::map<int64_t, CaseRecord> cases;
  std::map<std::string, Outcome> outcomes;
  for (ShardFolder& part : parts) {
    if (part.shard.cases.size() != part.report.cases.size()) {
      refuse("{}: it holds {} of its shard's {} cases", part.folder, part.report.cases.size(),
             part.shard.cases.size());
    }
    for (size_t index = 0; index < part.shard.cases.size(); ++index) {
      cases.emplace(part.shard.cases[index], part.report.cases[index]);
    }
    for (Result& result : part.report.results) {
      outcomes[result.case_name].results.push_back(std::move(result));
    }
  }
  if (std::ssize(cases) != parts.front().shard.total) {
    refuse("the shards hold {} of the run's {} cases", cases.size(), parts.front().shard.total);
  }
  for (const auto& [place, record] : cases) {
    if (!outcomes.contains(record.name)) {
      refuse("no shard has a result of the case {}", printable(record.name));
    }
    whole.cases.push_back(record);
    whole.add(std::move(outcomes.at(record.name)));
  }
}

/// Joins everything except the cases, the results and the conclusions that follow from them.
void join_summary(ShardFolder& part, Report& whole) {
  Report& report = part.report;
  report.withdraw_conclusions();
  whole.date = std::max(whole.date, report.date);
  whole.seconds += report.seconds;
  whole.libraries.merge(report.libraries);
  for (const auto& [kernel, count] : report.kernels) {
    whole.kernels.try_emplace(kernel, 0);
  }
  for (const std::string& note : report.notes) {
    whole.note(note);
  }
  for (const std::string& problem : report.problems) {
    if (std::ranges::count(whole.problems, problem) == 0) {
      whole.problems.push_back(problem);
    }
  }
  const Environment& machine = report.environment;
  whole.machines.push_back({part.shard.index, machine.processor, machine.system, machine.cores});
  if (machine.processor != whole.environment.processor) {
    whole.note("The shards ran on different processors; `machines` in results.json lists them.");
  }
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
    if (!ours && path_exists(file)) {
      refuse("{} is not Lockstep's, and would be replaced; choose another folder", file.string());
    }
  }
}

void remove_outdated(const fs::path& folder) {
  std::error_code ignored;
  if (!path_exists(folder / "results.json")) {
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
  summary.write(
      fmt::format("# {}\n\n{}", verdict_line(report), summarise(report, false).markdown()));
  // Only now is it known that the disk has room for what replaces them.
  remove_outdated(folder);
  for (AtomicFile* file : {&results, &junit, &summary}) {
    file->commit();
  }
}

Report read_finished(const fs::path& folder) {
  if (path_exists(folder / Journal::kFileName)) {
    refuse("{}: the run there has not finished; if it was killed, give it --resume",
           folder.string());
  }
  const bool names_file = is_file(folder);
  return read_results(JsonValue::read(names_file ? folder : folder / "results.json"));
}

void copy_files(const fs::path& from, const fs::path& to) {
  if (same_file(from, to)) {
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
    if (result.explanation && folders.insert(result.explanation->folder).second &&
        is_folder(from / result.explanation->folder)) {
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
    throw Unavailable(fmt::format(
        "index.html needs Python 3.11 with matplotlib, Jinja2 and pydantic, which ended with {}; "
        "{}, then: lockstep report {}",
        result.status.describe(), is_checkout() ? "run scripts/setup" : "install them",
        shell_join(words)));
  }
}

Journal::Journal(const fs::path& folder, const std::string& identity, bool resume)
    : folder_(folder),
      file_(file_in_new(folder)),
      found_(fs::exists(file_)),
      lock_(file_, FileLock::Mode::kTry),
      header_(json_line({{"format", kFormat}, {"run", identity}})) {
  if (!lock_.held()) {
    refuse("{}: another run is writing there", folder.string());
  }
  if (const size_t whole = resume ? read() : 0; whole > 0) {
    fs::resize_file(file_, whole);
    entries_ = std::ssize(resumed_);
  } else {
    restart();
  }
}

Journal::~Journal() {
  if (entries_ == 0 && !found_) {
    remove();
  }
}

void Journal::restart() {
  fs::resize_file(file_, 0);
  entries_ = 0;
  write_through(header_);
}

void Journal::mark_unfinished(const fs::path& folder) {
  if (path_exists(folder / "results.json")) {
    const FileLock made(folder / kFileName, FileLock::Mode::kTry);
  }
}

bool Journal::is_claimed(const fs::path& folder) {
  return path_exists(folder / kFileName) &&
         !FileLock(folder / kFileName, FileLock::Mode::kTry).held();
}

size_t Journal::read() {
  const std::string text = read_file(file_);
  size_t start = text.find('\n') + 1;
  if (start == 0) {
    return 0;
  }
  if (text.compare(0, start - 1, header_) != 0) {
    refuse(
        "{}: the unfinished run there has other cases, setups, flags or model files, or another "
        "build of Lockstep; leave out --resume to start afresh",
        folder_.string());
  }
  // A kill may cut the last line short, and a crash of the machine may leave holes. The cases from
  // there on run again.
  for (size_t end = text.find('\n', start); end != std::string::npos;
       end = text.find('\n', start)) {
    try {
      const JsonValue line = JsonValue::parse(text.substr(start, end - start), file_);
      resumed_.push_back({line["seconds"].real(), unpack_outcome(line["outcome"])});
    } catch (const InputError&) {
      break;
    }
    start = end + 1;
  }
  return start;
}

void Journal::append(const Entry& entry) {
  write_through(json_line({{"seconds", entry.seconds}, {"outcome", pack_outcome(entry.outcome)}}));
  ++entries_;
}

void Journal::write_through(const std::string& line) const {
  const std::string text = line + '\n';
  ssize_t count = 0;
  for (size_t done = 0; done < text.size() && count >= 0; done += count) {
    count = ::write(lock_.descriptor(), text.data() + done, text.size() - done);
  }
  if (count < 0 || ::fdatasync(lock_.descriptor()) != 0) {
    refuse("{}: cannot write: {}", file_.string(), std::generic_category().message(errno));
  }
}

void Journal::remove() {
  if (std::error_code ignored; !removed_) {
    fs::remove(file_, ignored);
    removed_ = true;
  }
}

Report merge_shards(const std::vector<std::filesystem::path>& folders) {
  std::vector<ShardFolder> parts;
  for (const std::filesystem::path& folder : folders) {
    parts.push_back(read_shard(folder));
    check_match(parts.front(), parts.back());
  }
  check_complete(parts);
  const Report& first = parts.front().report;
  Report whole{.command = first.command,
               .seed = first.seed,
               .forced_kernel = first.forced_kernel,
               .label = first.label,
               .directory = first.directory,
               .environment = first.environment};
  for (ShardFolder& part : parts) {
    join_summary(part, whole);
  }
  join_cases(parts, whole);
  whole.conclude();
  return whole;
}

}  // namespace lockstep
