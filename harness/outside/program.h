// A child process that answers a line with a line.
#pragma once

#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>

namespace lockstep {

/// An outside engine crashed, hung or broke the protocol. That fails a result, and not the run.
class EngineFailure : public std::runtime_error {
 public:
  explicit EngineFailure(const std::string& message, bool hung = false)
      : std::runtime_error(message), hung_(hung) {}

  bool hung() const { return hung_; }

 private:
  bool hung_;
};

class Program {
 public:
  /// It has our environment with `variables` set, and dies with us. `patience` is the seconds that
  /// an answer may take; zero waits for ever.
  Program(const std::filesystem::path& path, const std::map<std::string, std::string>& variables,
          int64_t patience);
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  /// The next line of its output that starts with '{': libraries print too. After an EngineFailure
  /// it is gone.
  std::string ask(const std::string& line);

  bool running() const { return child_ > 0; }

 private:
  bool exchange(std::string_view& unsent);
  void drain_errors();
  [[noreturn]] void fail(bool hung);
  /// Gives it a moment to end by itself, and returns its wait status.
  int stop();

  std::string name_;
  int64_t patience_;
  int child_ = -1;
  int channel_ = -1;  ///< Its standard input and output.
  int errors_ = -1;
  std::string unread_;
  std::string error_tail_;
};

}  // namespace lockstep
