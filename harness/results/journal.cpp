#include "harness/results/journal.h"

#include <cerrno>
#include <system_error>

#include <unistd.h>

#include "engine/base/file.h"
#include "harness/results/json.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;

fs::path file_in_new(const fs::path& folder) {
  make_folder(folder);
  return folder / Journal::kFileName;
}

}  // namespace

Journal::Journal(const fs::path& folder, const std::string& identity, bool resume)
    : folder_(folder),
      file_(file_in_new(folder)),
      found_(fs::exists(file_)),
      lock_(file_, FileLock::Manner::kTry),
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
  if (std::error_code ignored; fs::exists(folder / "results.json", ignored)) {
    const FileLock made(folder / kFileName, FileLock::Manner::kTry);
  }
}

bool Journal::is_claimed(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kFileName, ignored) &&
         !FileLock(folder / kFileName, FileLock::Manner::kTry).held();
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

}  // namespace lockstep
