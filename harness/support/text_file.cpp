#include "harness/support/text_file.h"

#include <algorithm>
#include <set>

#include <iconv.h>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kLargestText = int64_t{256} << 20;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

/// The byte order mark tells the order, and is dropped.
std::string from_utf16(std::string bytes) {
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw Unavailable("this system's C library cannot convert UTF-16");
  }
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  if (unread > 0) {
    refuse("the text begins as UTF-16, but is cut short or damaged at byte {}",
           with_commas(from - bytes.data()));
  }
  text.resize(text.size() - room);
  return text;
}

int64_t line_of(std::string_view text, size_t offset) {
  return 1 + std::ranges::count(text.substr(0, offset), '\n');
}

void check_utf8(std::string_view text) {
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    refuse(
        "line {} has a zero byte, so this is no text, or UTF-16 without a byte order mark; save it "
        "as UTF-8, or if it is that already, keep the byte with --raw-text",
        with_commas(line_of(text, zero)));
  }
  if (const std::optional<int64_t> offset = find_invalid_utf8(text)) {
    refuse(
        "line {} has the byte 0x{:02X}, which is not UTF-8 there; the text is cut short or in "
        "another encoding, such as Windows-1252 or Latin-1, and must be saved as UTF-8",
        with_commas(line_of(text, *offset)), static_cast<uint8_t>(text[*offset]));
  }
}

/// Returns whether there were any.
bool drop_returns_before_newlines(std::string& text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') {
      text[kept++] = text[at];
    }
  }
  const bool changed = kept < text.size();
  text.resize(kept);
  return changed;
}

}  // namespace

CleanText clean_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    refuse("the text is UTF-32, and must be saved as UTF-8");
  }
  CleanText clean{std::move(bytes)};
  if (clean.text.starts_with("\xFF\xFE") || clean.text.starts_with("\xFE\xFF")) {
    clean.text = from_utf16(std::move(clean.text));
    clean.changes.emplace_back("converted from UTF-16");
  } else if (clean.text.starts_with(kUtf8Mark)) {
    clean.text.erase(0, kUtf8Mark.size());
    clean.changes.emplace_back("dropped the byte order mark");
  }
  check_utf8(clean.text);
  if (drop_returns_before_newlines(clean.text)) {
    clean.changes.emplace_back("read CRLF as LF");
  }
  return clean;
}

std::string read_text_file(const std::filesystem::path& path, bool raw) {
  std::string bytes = read_file(path, kLargestText);
  if (raw) {
    return bytes;
  }
  CleanText clean = with_context(path.string(), [&] { return clean_text(std::move(bytes)); });
  static std::set<std::filesystem::path> noted;  // Many cases may name one file.
  if (!clean.changes.empty() && noted.insert(path).second) {
    fmt::print(stderr, "note: {}: {} (--raw-text, or a case's \"raw_text\", keeps the bytes)\n",
               path.string(), join(clean.changes, " and "));
  }
  return std::move(clean.text);
}

}  // namespace lockstep
