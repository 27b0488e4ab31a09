#include "engine/formats/failed_download.h"

#include <algorithm>
#include <string>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr int64_t kTellingBytes = 256;

bool is_web_page(std::string_view start) {
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\r\n\xEF\xBB\xBF")));
  const std::string lower = lowercase(start);
  return lower.starts_with("<!doctype") || lower.starts_with("<html") || lower.starts_with("<?xml");
}

}  // namespace

void refuse_failed_download(std::string_view start) {
  if (start.empty()) {
    refuse("the file is empty");
  }
  if (start.starts_with("version https://git-lfs")) {
    refuse("this is a Git LFS pointer, not the file itself (run `git lfs pull`)");
  }
  if (is_web_page(start.substr(0, kTellingBytes))) {
    refuse("this is an HTML or XML page, not the file itself (a failed download?)");
  }
}

void refuse_failed_download(const InputFile& file) {
  std::string start(std::min(file.size(), kTellingBytes), '\0');
  file.read_at(0, std::ssize(start), start.data());
  refuse_failed_download(start);
}

}  // namespace lockstep
