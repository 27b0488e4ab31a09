#include "harness/cases/frozen.h"

#include "engine/base/file.h"
#include "harness/cases/entry_writer.h"

namespace lockstep {

namespace fs = std::filesystem;

void write_frozen(const Case& subject) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(subject.file).parent_path());
  const PathSpelling from_file = [&](const fs::path& path) -> std::string {
    if (path.is_absolute()) {
      return path;
    }
    // The last step stays as it is: it may be a link that is meant to be pointed elsewhere.
    const fs::path whole = fs::absolute(path).lexically_normal();
    return (fs::weakly_canonical(whole.parent_path()) / whole.filename())
        .lexically_proximate(folder);
  };
  Json entry = write_entry(subject, from_file);
  entry["setups"] = write_grids(subject, from_file);
  write_file(subject.file, case_file_text({{"format", 1}, {"cases", Json::array({entry})}}));
}

void replace_hash(const Case& subject, const std::string& which, const std::string& fresh) {
  std::string text = read_file(subject.file);
  const std::string stale = json_line(subject.hashes.at(which));
  const size_t first = text.find(stale);
  if (first == std::string::npos && text.find(json_line(fresh)) != std::string::npos) {
    return;  // An entry with lists stands for several cases, and an earlier one has replaced it.
  }
  // Other cases of the file may have the same hash, and may not have been run.
  const size_t named = text.find(json_line(subject.name));
  const size_t place = text.rfind(stale) == first ? first : text.find(stale, named);
  if (place == std::string::npos) {
    refuse("{}: cannot tell where the {} hash of {} stands; set it to \"{}\" by hand",
           subject.file.string(), which, subject.name, fresh);
  }
  write_file(subject.file, text.replace(place, stale.size(), json_line(fresh)));
}

}  // namespace lockstep
