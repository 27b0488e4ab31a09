// Child processes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace lockstep {

struct ExitStatus {
  int code = 0;
  int signal = 0;
  bool hung = false;  ///< Whether it was killed for that.

  bool ok() const { return code == 0 && signal == 0; }
  /// "exit status 1" or "signal 11 (Segmentation fault)".
  std::string describe() const;
};

/// Runs `body` in a forked child, whose return value is its exit status. Whole lines that it writes
/// to the descriptor that it is given reach `on_line` as they come. The child dies with its parent,
/// and is killed if `on_line` throws, or after `patience` seconds without a line or a heartbeat().
/// Zero waits for ever, and counts as this process's own heartbeat.
ExitStatus run_forked(const std::function<int(int descriptor)>& body,
                      const std::function<void(const std::string&)>& on_line, int64_t patience = 0);

/// Turns a forked child into the program that `words` name. Returns only if that fails, with the
/// status that a shell gives for a missing command.
int exec_program(std::vector<std::string> words);

/// Writes `text` and a newline.
void write_line(int descriptor, const std::string& text);

/// Words as a shell would read them back.
std::string shell_join(const std::vector<std::string>& words);

}  // namespace lockstep
