// Child processes, and what happens when a process hangs or crashes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/base/heartbeat.h"

namespace lockstep {

struct ExitStatus {
  int code = 0;
  int signal = 0;
  bool hung = false;  ///< Whether it was killed for that.

  bool ok() const { return code == 0 && signal == 0; }
  /// "exit status 1" or "signal 11 (Segmentation fault)".
  std::string describe() const;
};

/// A child process crashed, hung or gave an answer that makes no sense.
class ProcessError : public std::runtime_error {
 public:
  explicit ProcessError(const std::string& message, bool hung = false)
      : std::runtime_error(message), hung_(hung) {}

  bool hung() const { return hung_; }

 private:
  bool hung_;
};

using Variables = std::map<std::string, std::string>;

/// A child that speaks lines, and dies with its parent or with this object. It hangs once `timeout`
/// seconds pass without a line; a timeout of zero waits for ever.
class ChildProcess {
 public:
  /// Forks, and exits with the value of `body`, which writes its lines to the descriptor. It shares
  /// our stderr, and each of its heartbeats restarts the timeout.
  ChildProcess(const std::function<int(int descriptor)>& body, int64_t timeout);
  /// Runs a program that answers on stdout, in our environment with `variables` set. The tail of
  /// its stderr is kept for error messages, and $LOCKSTEP_ENGINE_LOG shows all of it. `censor` sees
  /// that tail first.
  ChildProcess(const std::filesystem::path& program, const Variables& variables, int64_t timeout,
               std::string (*censor)(std::string));
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  bool running() const { return child_ > 0; }

  /// Sends a line, and returns the next one that starts with '{', since libraries print too.
  /// Throws a ProcessError if the child ends or hangs first, and it is then gone.
  std::string ask(const std::string& line);

  /// Passes on each line until the child ends or hangs.
  ExitStatus finish(const std::function<void(const std::string&)>& on_line);

 private:
  bool is_program() const { return !name_.empty(); }
  void start(const std::function<int(int descriptor)>& body);
  /// Nothing if the child has closed its output or hangs.
  std::optional<std::string> read_line();
  /// Sends and receives for one tick at most. False once the child has closed its output.
  bool exchange();
  void drain_errors();
  /// Gives a program a moment to end by itself, and then kills it.
  void stop_program();
  ExitStatus reap();

  std::string name_;  ///< Of the program; empty for a fork.
  int64_t timeout_;
  std::string (*censor_)(std::string) = nullptr;
  int64_t waited_milliseconds_ = 0;
  bool hung_ = false;
  int child_ = -1;
  int channel_ = -1;
  int errors_ = -1;
  std::string unsent_;
  std::string unread_;
  std::string error_tail_;
};

/// Runs `body` in a ChildProcess to its end.
ExitStatus run_forked(const std::function<int(int descriptor)>& body,
                      const std::function<void(const std::string&)>& on_line, int64_t timeout = 0);

struct CommandResult {
  ExitStatus status;
  std::string last_line;  ///< Of its stdout.
};

/// Runs a program from the PATH with `variables` set, and lets it share our stdin and stderr.
CommandResult run_program(std::vector<std::string> words, const Variables& variables = {});

/// Writes `text` and a newline.
void write_line(int descriptor, const std::string& text);

/// Words as a shell would read them back.
std::string shell_join(const std::vector<std::string>& words);

}  // namespace lockstep
