#include "harness/history/history.h"

#include <algorithm>
#include <chrono>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/support/stamps.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// "2026-12-25T143227Z", perhaps with a number. Any other folder is someone else's.
bool is_name_of_night(const std::string& name) {
  constexpr std::string_view kShape = "0000-00-00T000000Z";
  const auto fits = [](char shape, char letter) {
    return shape == '0' ? letter >= '0' && letter <= '9' : shape == letter;
  };
  return name.size() >= kShape.size() &&
         std::equal(kShape.begin(), kShape.end(), name.begin(), fits) &&
         name.find_first_not_of("-0123456789", kShape.size()) == std::string::npos;
}

}  // namespace

History::History(fs::path folder) : folder_(std::move(folder)) {
  if (std::error_code ignored; fs::exists(folder_ / "results.json", ignored)) {
    refuse("{} holds one run's results; a history is a folder of such folders", folder_.string());
  }
  make_folder(folder_);
}

bool History::is_at(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kLockName, ignored);
}

void History::check_outside(const fs::path& folder) {
  std::error_code ignored;
  const fs::path whole = fs::canonical(folder, ignored);
  if (is_at(folder) || (is_name_of_night(whole.filename()) && is_at(whole.parent_path()))) {
    refuse("{} is a history or one of its nights; choose another folder", folder.string());
  }
}

std::vector<std::string> History::nights() const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    std::error_code ignored;
    if (is_name_of_night(entry.path().filename()) &&
        fs::exists(entry.path() / "changes.json", ignored) &&
        fs::exists(entry.path() / "results.json", ignored)) {
      names.push_back(entry.path().filename());
    }
  }
  std::ranges::sort(names);
  return names;
}

std::unique_ptr<Journal> History::claim(const std::string& identity, bool resume) const {
  const FileLock turn = lock();
  remove_forgotten();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(workshop(), ignored)) {
    if (resume && entry.path().filename().string().starts_with(identity) &&
        !Journal::is_claimed(entry.path())) {
      return std::make_unique<Journal>(entry.path(), identity, true);
    }
  }
  for (int64_t number = 1;; ++number) {
    const fs::path folder = workshop() / fmt::format("{}-{}", identity, number);
    if (!Journal::is_claimed(folder)) {
      fs::remove_all(folder);
      return std::make_unique<Journal>(folder, identity, false);
    }
  }
}

/// Older results must not pass for tonight's, and each new build would leave its own.
void History::remove_forgotten() const {
  constexpr std::chrono::days kShelfLife(2);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(workshop(), ignored)) {
    const fs::path journal = entry.path() / Journal::kFileName;
    const fs::file_time_type written = fs::last_write_time(journal, ignored);
    if (written < fs::file_time_type::clock::now() - kShelfLife &&
        !Journal::is_claimed(entry.path())) {
      fs::remove_all(entry.path(), ignored);
    }
  }
}

std::string History::next_name() const {
  std::string name = utc_now();
  std::erase(name, ':');
  const std::vector<std::string> names = nights();
  // Within the same second, or behind another machine's clock.
  const std::string last = names.empty() ? "" : names.back();
  const std::string stem = std::max(name, last.substr(0, name.size()));
  name = stem;
  std::error_code ignored;
  for (int64_t number = 2; name <= last || fs::exists(folder_ / name, ignored); ++number) {
    name = number < 1000 ? fmt::format("{}-{:03}", stem, number) : std::max(name, last) + "0";
  }
  return name;
}

void History::add(Journal& claimed, const std::string& name) const {
  claimed.remove();
  fs::rename(claimed.folder(), folder_ / name);
  std::error_code ignored;
  fs::remove(workshop(), ignored);  // If it is empty.
}

void History::prune(size_t count, const std::set<std::string>& needed) const {
  std::vector<std::string> names = nights();
  names.resize(names.size() - std::min(count, names.size()));
  for (const std::string& name : names) {
    if (!needed.contains(name)) {
      // It stops being a night at once, however far the rest gets.
      fs::remove(folder_ / name / "changes.json");
      fs::remove_all(folder_ / name);
    }
  }
}

}  // namespace lockstep
