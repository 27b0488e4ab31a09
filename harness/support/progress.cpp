#include "harness/support/progress.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "engine/base/heartbeat.h"

namespace lockstep {
namespace {

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

}  // namespace

std::string human_seconds(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 90 ? fmt::format("{} s", whole)
                    : fmt::format("{} min {} s", whole / 60, whole % 60);
}

Progress::Progress(std::string title)
    : title_(std::move(title)), terminal_(::isatty(STDERR_FILENO) != 0) {}

void Progress::update(double share, const std::string& detail) {
  heartbeat();
  const double now = stopwatch_.seconds();
  const bool due = terminal_ ? now > 0.5 && now - shown_at_ > 0.1
                             : now - shown_at_ > 15 && share - shown_share_ > 0.1;
  if (share >= 1) {
    erase();
  }
  if (!due || share >= 1) {
    return;
  }
  shown_at_ = now;
  shown_share_ = share;
  const std::string left =
      share > 0 ? fmt::format(", about {} left", human_seconds(now * (1 - share) / share)) : "";
  if (!terminal_) {
    fmt::print(stderr, "{}: {:.0f}%{}\n", title_, 100 * share, left);
    return;
  }
  constexpr size_t kBar = 20;
  const std::string filled(static_cast<size_t>(std::clamp(share, 0.0, 1.0) * kBar), '#');
  const std::string line =
      fmt::format("{} [{:-<{}}] {:.0f}%{}  {}", title_, filled, kBar, 100 * share, left, detail);
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, terminal_width() - 1));
  drawn_ = true;
}

void Progress::erase() {
  if (std::exchange(drawn_, false)) {
    std::fputs("\r\x1b[K", stderr);
  }
}

}  // namespace lockstep
