#include "harness/support/crash_notice.h"

#include <array>
#include <csignal>
#include <cstdlib>

#include <fmt/format.h>
#include <unistd.h>

namespace lockstep {
namespace {

// A signal handler can format nothing, so the line is ready beforehand.
std::array<char, 512> notice;
size_t notice_length = 0;

void on_crash(int /*signal*/) {
  const ssize_t written = ::write(STDERR_FILENO, notice.data(), notice_length);
  static_cast<void>(written);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void notice_crashes_while(const std::string& step) {
  const char* start = ::isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";  // Over a progress bar.
  notice_length =
      fmt::format_to_n(notice.data(), notice.size(),
                       "{}error: a kernel or library crashed while {:.400}\n", start, step)
          .size;
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    std::signal(signal, on_crash);
  }
}

}  // namespace lockstep
