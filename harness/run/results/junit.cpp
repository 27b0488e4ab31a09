// A report as junit.xml.
#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "harness/run/results/summary.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

/// For text and attributes alike. XML cannot hold most control characters at all, nor U+FFFE and
/// U+FFFF.
std::string escape(const std::string& text) {
  std::string escaped;
  for (const char letter : valid_utf8(with_home_as_tilde(text))) {
    if ((letter == '\xBE' || letter == '\xBF') && escaped.ends_with("\xEF\xBF")) {
      escaped += '\xBD';
    } else if (std::string_view("&<>\"'\n").find(letter) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return escaped;
}

std::string test_case(const std::string& group, const std::string& name, const Result& result) {
  const std::string start =
      fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")", escape(group),
                  escape(name), result.measured ? result.measured->seconds : 0);
  const std::string reason = escape(result.reason.value_or(""));
  if (result.status == Status::kSkipped) {
    return fmt::format("{}><skipped message=\"{}\"/></testcase>\n", start, reason);
  }
  if (result.status == Status::kFailed) {
    return fmt::format("{}><failure message=\"{}\">{}</failure></testcase>\n", start, reason,
                       escape(shared_replay(result.replay_words).value_or("")));
  }
  if (result.variance) {
    return fmt::format("{}><system-out>known variance: {}</system-out></testcase>\n", start,
                       escape(result.variance->reason));
  }
  return start + "/>\n";
}

/// The root has no count of skips in the schema of Jenkins's xUnit plugin.
std::string counts(std::span<const Result> results, size_t further_failures) {
  return fmt::format(
      R"(tests="{}" failures="{}" errors="0")", results.size() + further_failures,
      std::ranges::count(results, Status::kFailed, &Result::status) + further_failures);
}

std::string test_suite(const std::string& name, std::span<const Result> results,
                       size_t further_failures, const std::string& body) {
  double seconds = 0;
  for (const Result& result : results) {
    seconds += result.measured ? result.measured->seconds : 0;
  }
  return fmt::format(
      "  <testsuite name=\"{}\" {} skipped=\"{}\" time=\"{:.3f}\">\n{}  </testsuite>\n",
      escape(name), counts(results, further_failures),
      std::ranges::count(results, Status::kSkipped, &Result::status), seconds, body);
}

}  // namespace

std::string junit_xml(const Report& report, std::vector<std::string> complaints) {
  complaints.insert(complaints.begin(), report.problems.begin(), report.problems.end());
  std::string suites;
  for (auto first = report.results.begin(); first != report.results.end();) {
    const std::string& name = first->case_name;
    std::string body;
    auto end = first;
    for (; end != report.results.end() && end->case_name == name; ++end) {
      body += test_case(name, end->setup.to_string(), *end);
    }
    suites += test_suite(name, {first, end}, 0, body);
    first = end;
  }

  // A reader of this file alone must see that a run of nothing failed.
  std::string problems;
  for (const std::string& problem : complaints) {
    problems += test_case("run", problem, {.status = Status::kFailed, .reason = problem});
  }
  if (!problems.empty()) {
    suites += test_suite("run", {}, complaints.size(), problems);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"lockstep\" {} "
      "time=\"{:.3f}\">\n{}</testsuites>\n",
      counts(report.results, complaints.size()), report.seconds, suites);
}

}  // namespace lockstep
