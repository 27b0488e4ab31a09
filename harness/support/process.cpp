#include "harness/support/process.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/support/heartbeat.h"

namespace lockstep {
namespace {

[[noreturn]] void be_child(const std::function<int(int)>& body, int descriptor) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int code = body(descriptor);
  std::fflush(nullptr);
  ::_exit(code);  // The parent's exit handlers are not ours to run.
}

/// False if the child has stopped beating. It counts its own waits and not the clock, so a job that
/// was suspended does not wake up late.
bool await_output(int descriptor, int64_t patience) {
  constexpr int kTickMilliseconds = 250;
  uint64_t beats = heartbeats();
  for (int64_t silence = 0; patience == 0 || silence < 1000 * patience;) {
    pollfd request{descriptor, POLLIN, 0};
    if (::poll(&request, 1, kTickMilliseconds) > 0) {
      return true;
    }
    if (patience == 0) {
      heartbeat();
    }
    const uint64_t before = std::exchange(beats, heartbeats());
    silence = beats == before ? silence + kTickMilliseconds : 0;
  }
  return false;
}

/// False if the child hangs.
bool read_lines(int descriptor, const std::function<void(const std::string&)>& on_line,
                int64_t patience) {
  std::string line;
  std::array<char, 65536> piece;
  ssize_t count = 0;
  do {
    if (!await_output(descriptor, patience)) {
      return false;
    }
    count = ::read(descriptor, piece.data(), piece.size());
    for (ssize_t i = 0; i < count; ++i) {
      if (piece[i] == '\n') {
        on_line(line);
        line.clear();
      } else {
        line += piece[i];
      }
    }
  } while (count > 0 || (count < 0 && errno == EINTR));
  return true;
}

ExitStatus reap(pid_t child, int descriptor) {
  ::close(descriptor);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? ExitStatus{0, WTERMSIG(status)} : ExitStatus{WEXITSTATUS(status), 0};
}

}  // namespace

std::string ExitStatus::describe() const {
  return signal != 0 ? fmt::format("signal {} ({})", signal, ::strsignal(signal))
                     : fmt::format("exit status {}", code);
}

ExitStatus run_forked(const std::function<int(int descriptor)>& body,
                      const std::function<void(const std::string&)>& on_line, int64_t patience) {
  heartbeat();  // Its counter must exist before the fork.
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (child < 0) {
    throw Unavailable("cannot start a process: " + std::generic_category().message(errno));
  }
  if (child == 0) {
    ::close(ends[0]);
    be_child(body, ends[1]);
  }
  ::close(ends[1]);
  bool hung = false;
  try {
    hung = !read_lines(ends[0], on_line, patience);
  } catch (...) {
    ::kill(child, SIGKILL);
    reap(child, ends[0]);
    throw;
  }
  if (hung) {
    ::kill(child, SIGKILL);
  }
  ExitStatus status = reap(child, ends[0]);
  status.hung = hung;
  return status;
}

int exec_program(std::vector<std::string> words) {
  constexpr int kNotFound = 127;
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  ::execvp(pointers[0], pointers.data());
  return kNotFound;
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
