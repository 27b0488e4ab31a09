#include "harness/cli/supervisor.h"

#include <array>
#include <csignal>
#include <filesystem>
#include <utility>

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/support/process.h"
#include "harness/support/text.h"

namespace lockstep::cli {
namespace {

/// The child sends lines: one of these letters, then text.
enum Message : char { kProcess = 'P', kStep = 'S', kDone = 'D' };

int to_supervisor = -1;

void send(Message kind, const std::string& text) {
  if (to_supervisor >= 0) {
    write_line(to_supervisor, static_cast<char>(kind) + text);
  }
}

std::string ending_of(const ExitStatus& status) {
  if (status.hung) {
    return "hung";
  }
  return status.signal != 0 ? "crashed" : "ended the program";
}

/// Otherwise a SIGPIPE is a library's doing.
bool has_lost_reader(const Arguments& arguments) {
  std::array<pollfd, 2> outputs = {{{::fileno(output())}, {STDERR_FILENO}}};
  std::error_code ignored;
  return ::poll(outputs.data(), outputs.size(), 0) > 0 ||
         std::filesystem::is_fifo(arguments.text("--output"), ignored);
}

}  // namespace

std::FILE* output() {
  static std::FILE* const kOutput = [] {
    std::FILE* own = ::fdopen(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
    if (own == nullptr) {
      refuse("cannot write to standard output");
    }
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
    return own;
  }();
  return kOutput;
}

Exit supervised(const Arguments& arguments, int64_t timeout, const std::function<Exit()>& body) {
  const auto work = [&](int descriptor) {
    to_supervisor = descriptor;
    send(kProcess, std::to_string(::getpid()));
    const Exit status = body();
    send(kDone, "");
    return status;
  };
  std::map<char, std::string> said;
  const ExitStatus status = run_forked(
      work, [&](const std::string& line) { said[line[0]] = line.substr(1); }, timeout);
  if (said.contains(kDone) && status.signal == 0) {
    return static_cast<Exit>(status.code);
  }
  if (::isatty(STDERR_FILENO) != 0) {
    std::fputs("\r\x1b[K", stderr);  // Its progress bar.
  }
  std::error_code ignored;
  std::filesystem::remove(
      partial_name(arguments.text("--output"), parse_integer(said[kProcess]).value_or(0)), ignored);
  if (status.signal == SIGPIPE && has_lost_reader(arguments)) {
    std::raise(SIGPIPE);  // Whoever read the output has had enough.
  }
  if (status.signal == SIGKILL && !status.hung) {
    throw Unavailable("the work was killed, perhaps for want of memory");
  }
  throw ProcessError(
      fmt::format("a kernel or library {}{}{}", ending_of(status),
                  said.contains(kStep) ? " while " + said[kStep] : "",
                  status.signal != 0 && !status.hung ? ", with " + status.describe() : ""));
}

void enter_step(const std::string& step) {
  static std::string last;
  heartbeat();
  if (std::exchange(last, step) != step) {
    send(kStep, replaced(step, "\n", " "));
  }
}

}  // namespace lockstep::cli
