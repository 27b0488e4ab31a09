// Progress on stderr: a bar with the time left on a terminal, a few plain lines elsewhere.
#pragma once

#include <chrono>
#include <string>

namespace lockstep {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// "42 s" or "3 min 10 s".
std::string human_seconds(double seconds);

/// Quick work shows nothing.
class Progress {
 public:
  explicit Progress(std::string title);
  ~Progress() { erase(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// `share` runs from 0 to 1. The bar goes away at 1.
  void update(double share, const std::string& detail = "");

  /// Takes the bar off the screen until the next update, so that something else can be printed.
  void erase();

 private:
  std::string title_;
  Stopwatch stopwatch_;
  bool terminal_;
  bool drawn_ = false;
  double shown_at_ = 0;
  double shown_share_ = 0;
};

}  // namespace lockstep
