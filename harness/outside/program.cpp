#include "harness/outside/program.h"

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/support/heartbeat.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

constexpr int kTickMilliseconds = 250;
constexpr int kCannotExecute = 126;
constexpr size_t kLongestLine = size_t{1} << 30;

[[noreturn]] void lack(std::string_view what) {
  throw Unavailable(fmt::format("cannot {}: {}", what, std::generic_category().message(errno)));
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains(split(*entry, '=').front())) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : variables) {
    entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

/// Other threads may hold locks at the fork, so this allocates nothing.
[[noreturn]] void become(char* path, char* const* environment, int channel, int errors) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setpgid(0, 0);  // So that a wrapper's own children can be killed with it.
  ::dup2(channel, STDIN_FILENO);
  ::dup2(channel, STDOUT_FILENO);
  ::dup2(errors, STDERR_FILENO);
  const std::array<char*, 2> words = {path, nullptr};
  ::execve(path, words.data(), environment);
  ::_exit(kCannotExecute);
}

std::string last_line_of(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \r\n") + 1);
  constexpr size_t kLongest = 300;
  std::string line(text.substr(text.rfind('\n') + 1, kLongest));
  std::erase_if(line, [](unsigned char letter) { return letter < ' '; });
  return line;
}

}  // namespace

Program::Program(const std::filesystem::path& path,
                 const std::map<std::string, std::string>& variables, int64_t patience)
    : name_(path.filename()), patience_(patience) {
  std::string file = path;
  std::vector<std::string> entries = environment_with(variables);
  std::vector<char*> environment;
  environment.reserve(entries.size() + 1);
  for (std::string& entry : entries) {
    environment.push_back(entry.data());
  }
  environment.push_back(nullptr);

  // A socket, since writing to a pipe that has no reader would raise SIGPIPE.
  std::array<int, 2> channel{};
  std::array<int, 2> errors{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel.data()) != 0 ||
      ::pipe2(errors.data(), O_CLOEXEC) != 0) {
    lack("start a process");
  }
  child_ = ::fork();
  if (child_ < 0) {
    lack("start a process");
  }
  if (child_ == 0) {
    become(file.data(), environment.data(), channel[1], errors[1]);
  }
  ::close(channel[1]);
  ::close(errors[1]);
  channel_ = channel[0];
  errors_ = errors[0];
  ::fcntl(errors_, F_SETFL, O_NONBLOCK);
}

Program::~Program() {
  if (running()) {
    stop();
  }
  ::close(channel_);
  ::close(errors_);
}

std::string Program::ask(const std::string& line) {
  LOCKSTEP_ASSERT(running());
  const std::string request = line + '\n';
  std::string_view unsent = request;
  // It counts its own waits and not the clock, so a job that was suspended does not wake up late.
  for (int64_t waited = 0; patience_ == 0 || waited < 1000 * patience_;) {
    for (size_t end = unread_.find('\n'); end != std::string::npos; end = unread_.find('\n')) {
      std::string answer = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      if (answer.starts_with('{')) {
        return answer;
      }
    }
    const auto start = std::chrono::steady_clock::now();
    if (!exchange(unsent) || unread_.size() > kLongestLine) {
      fail(false);
    }
    const auto taken = std::chrono::steady_clock::now() - start;
    waited += std::min<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(taken).count(),
                                kTickMilliseconds);
    heartbeat();
  }
  fail(true);
}

/// Waits for a tick at most. False once the program has closed its output.
bool Program::exchange(std::string_view& unsent) {
  const auto events = static_cast<int16_t>(unsent.empty() ? POLLIN : POLLIN | POLLOUT);
  std::array<pollfd, 2> ends = {{{channel_, events, 0}, {errors_, POLLIN, 0}}};
  ::poll(ends.data(), ends.size(), kTickMilliseconds);
  drain_errors();
  if (!unsent.empty()) {
    const ssize_t sent =
        ::send(channel_, unsent.data(), unsent.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    unsent.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  std::array<char, 65536> piece;
  const ssize_t count = ::recv(channel_, piece.data(), piece.size(), MSG_DONTWAIT);
  unread_.append(piece.data(), std::max<ssize_t>(count, 0));
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

void Program::drain_errors() {
  std::array<char, 65536> piece;
  const ssize_t count = errors_ < 0 ? -1 : ::read(errors_, piece.data(), piece.size());
  if (count == 0) {
    ::close(std::exchange(errors_, -1));
  } else if (count > 0) {
    const std::string_view text(piece.data(), count);
    error_tail_.append(text);
    error_tail_.erase(0, error_tail_.size() - std::min(error_tail_.size(), piece.size()));
    if (std::getenv("LOCKSTEP_ENGINE_LOG") != nullptr) {
      fmt::print(stderr, "{}", text);
    }
  }
}

void Program::fail(bool hung) {
  const int status = stop();
  if (hung) {
    throw EngineFailure(
        fmt::format("hang: {} gave no answer in {} s, and was killed", name_, patience_), true);
  }
  const ExitStatus end =
      WIFSIGNALED(status) ? ExitStatus{0, WTERMSIG(status)} : ExitStatus{WEXITSTATUS(status), 0};
  std::string words = last_line_of(error_tail_);
  if (words.empty() && end.code == kCannotExecute) {
    words = "it could not be executed; a script needs a first line such as #!/usr/bin/env python3";
  }
  throw EngineFailure(fmt::format("crash: {} ended with {}{}{}", name_, end.describe(),
                                  words.empty() ? "" : ": ", words));
}

int Program::stop() {
  constexpr int kGraceMilliseconds = 2000;
  constexpr int kStepMilliseconds = 2;
  ::shutdown(channel_, SHUT_RDWR);
  siginfo_t ended{};
  for (int waited = 0; waited < kGraceMilliseconds && ended.si_pid == 0;
       waited += kStepMilliseconds) {
    ::poll(nullptr, 0, kStepMilliseconds);
    ::waitid(P_PID, child_, &ended, WEXITED | WNOHANG | WNOWAIT);
    drain_errors();
    heartbeat();
  }
  // It is not reaped yet, so its number is still its own.
  ::kill(-child_, SIGKILL);
  ::kill(child_, SIGKILL);
  int status = 0;
  while (::waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = -1;
  return status;
}

}  // namespace lockstep
