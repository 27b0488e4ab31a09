#include "harness/support/process.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr int kTickMilliseconds = 250;
// The exit statuses that a shell gives.
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr size_t kLongestLine = size_t{1} << 30;

[[noreturn]] void cannot_start() {
  throw Unavailable("cannot start a process: " + std::generic_category().message(errno));
}

std::vector<std::string> environment_with(const Variables& variables) {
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

/// As exec takes them, with a null at the end.
std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

/// An exception must not unwind into the parent's frames, and its exit handlers must not run.
[[noreturn]] void be_child(const std::function<int(int)>& body, int descriptor) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::_exit(body(descriptor));
}

std::string last_line_of(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \r\n") + 1);
  constexpr size_t kLongest = 300;
  std::string line(text.substr(text.rfind('\n') + 1, kLongest));
  std::erase_if(line, [](unsigned char letter) { return letter < ' '; });
  return line;
}

}  // namespace

std::string ExitStatus::describe() const {
  return signal != 0 ? fmt::format("signal {} ({})", signal, ::strsignal(signal))
                     : fmt::format("exit status {}", code);
}

ChildProcess::ChildProcess(const std::function<int(int descriptor)>& body, int64_t timeout)
    : timeout_(timeout) {
  heartbeat();  // Its counter must exist before the fork.
  std::fflush(nullptr);
  start([&](int descriptor) {
    const int code = body(descriptor);
    std::fflush(nullptr);
    return code;
  });
}

ChildProcess::ChildProcess(const std::filesystem::path& program, const Variables& variables,
                           int64_t timeout, std::string (*censor)(std::string))
    : name_(program.filename()), timeout_(timeout), censor_(censor) {
  std::vector<std::string> words = {program};
  std::vector<std::string> entries = environment_with(variables);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(entries);
  std::array<int, 2> errors{};
  if (::pipe2(errors.data(), O_CLOEXEC) != 0) {
    cannot_start();
  }
  // Other threads may hold locks at the fork, so the child allocates nothing.
  start([&](int channel) {
    ::setpgid(0, 0);  // So that a wrapper's own children can be killed with it.
    ::dup2(channel, STDIN_FILENO);
    ::dup2(channel, STDOUT_FILENO);
    ::dup2(errors[1], STDERR_FILENO);
    ::execve(arguments[0], arguments.data(), environment.data());
    return kCannotExecute;
  });
  ::close(errors[1]);
  errors_ = errors[0];
  ::fcntl(errors_, F_SETFL, O_NONBLOCK);
}

void ChildProcess::start(const std::function<int(int descriptor)>& body) {
  // A socket, since writing to a pipe that has no reader would raise SIGPIPE.
  std::array<int, 2> ends{};
  child_ = ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? ::fork() : -1;
  if (child_ < 0) {
    cannot_start();
  }
  if (child_ == 0) {
    ::close(ends[0]);
    be_child(body, ends[1]);
  }
  ::close(ends[1]);
  channel_ = ends[0];
}

ChildProcess::~ChildProcess() {
  if (running() && !is_program()) {
    ::kill(child_, SIGKILL);
  }
  if (running()) {
    reap();
  }
  ::close(channel_);
  ::close(errors_);
}

std::string ChildProcess::ask(const std::string& line) {
  LOCKSTEP_ASSERT(running());
  unsent_ = line + '\n';
  waited_milliseconds_ = 0;
  while (std::optional<std::string> answer = read_line()) {
    if (answer->starts_with('{')) {
      return std::move(*answer);
    }
  }
  const ExitStatus status = reap();
  if (status.hung) {
    throw ProcessError(
        fmt::format("hang: {} gave no answer in {} s, and was killed", name_, timeout_), true);
  }
  std::string words = last_line_of(censor_(error_tail_));
  if (words.empty() && status.code == kCannotExecute) {
    words = "it could not be executed; a script needs a first line such as #!/usr/bin/env python3";
  }
  throw ProcessError(fmt::format("crash: {} ended with {}{}{}", name_, status.describe(),
                                 words.empty() ? "" : ": ", words));
}

ExitStatus ChildProcess::finish(const std::function<void(const std::string&)>& on_line) {
  while (const std::optional<std::string> line = read_line()) {
    on_line(*line);
    waited_milliseconds_ = 0;
  }
  return reap();
}

std::optional<std::string> ChildProcess::read_line() {
  size_t end = unread_.find('\n');
  while (end == std::string::npos) {
    hung_ = timeout_ > 0 && waited_milliseconds_ >= 1000 * timeout_;
    const size_t searched = unread_.size();
    const uint64_t beats = heartbeats();
    const auto began = std::chrono::steady_clock::now();
    if (hung_ || !exchange() || (is_program() && unread_.size() > kLongestLine)) {
      return std::nullopt;
    }
    // A wait counts for one tick at most, so a job that was suspended does not wake up late.
    const auto taken = std::chrono::steady_clock::now() - began;
    waited_milliseconds_ += std::min<int64_t>(
        std::chrono::ceil<std::chrono::milliseconds>(taken).count(), kTickMilliseconds);
    if (is_program() || timeout_ == 0) {
      heartbeat();  // Our own parent must not take this wait for a hang.
    } else if (heartbeats() != beats) {
      waited_milliseconds_ = 0;
    }
    end = unread_.find('\n', searched);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

bool ChildProcess::exchange() {
  const auto events = static_cast<int16_t>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
  std::array<pollfd, 2> ends = {{{channel_, events, 0}, {errors_, POLLIN, 0}}};
  ::poll(ends.data(), ends.size(), kTickMilliseconds);
  drain_errors();
  if (!unsent_.empty()) {
    const ssize_t sent =
        ::send(channel_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    unsent_.erase(0, std::max<ssize_t>(sent, 0));
  }
  std::array<char, 65536> piece;
  const ssize_t count = ::recv(channel_, piece.data(), piece.size(), MSG_DONTWAIT);
  unread_.append(piece.data(), std::max<ssize_t>(count, 0));
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

void ChildProcess::drain_errors() {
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

void ChildProcess::stop_program() {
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
}

ExitStatus ChildProcess::reap() {
  if (is_program()) {
    stop_program();
  } else if (hung_) {
    ::kill(child_, SIGKILL);
  }
  int status = 0;
  while (::waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = -1;
  return WIFSIGNALED(status) ? ExitStatus{0, WTERMSIG(status), hung_}
                             : ExitStatus{WEXITSTATUS(status), 0, hung_};
}

ExitStatus run_forked(const std::function<int(int descriptor)>& body,
                      const std::function<void(const std::string&)>& on_line, int64_t timeout) {
  return ChildProcess(body, timeout).finish(on_line);
}

CommandResult run_program(std::vector<std::string> words, const Variables& variables) {
  std::vector<std::string> entries = environment_with(variables);
  const auto execute = [&](int descriptor) {
    ::dup2(descriptor, STDOUT_FILENO);
    ::execvpe(words[0].c_str(), pointers_to(words).data(), pointers_to(entries).data());
    return kNotFound;
  };
  CommandResult result;
  result.status = run_forked(execute, [&](const std::string& line) { result.last_line = line; });
  return result;
}

void write_line(int descriptor, const std::string& text) {
  const std::string line = text + '\n';
  for (size_t done = 0; done < line.size();) {
    const ssize_t count = ::write(descriptor, line.data() + done, line.size() - done);
    LOCKSTEP_ASSERT(count >= 0 || errno == EINTR);
    done += std::max<ssize_t>(count, 0);
  }
}

std::string shell_join(const std::vector<std::string>& words) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@";
  std::vector<std::string> quoted;
  for (const std::string& word : words) {
    const bool plain = !word.empty() && word.find_first_not_of(kPlain) == std::string::npos;
    quoted.push_back(plain ? word : fmt::format("'{}'", join(split(word, '\''), "'\\''")));
  }
  return join(quoted, " ");
}

}  // namespace lockstep
