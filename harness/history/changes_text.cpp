#include "harness/history/changes_text.h"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr size_t kMostShown = 10;

using Group = std::span<const Change>;

std::string words_of(ChangeKind kind) {
  return join(split(name_of(kind), '_'), " ");
}

std::string place_of(const Change& change) {
  return change.case_name.empty() ? change.family
                                  : fmt::format("{} on {}", change.case_name, change.family);
}

/// Without the folders of a library, which would fill a table.
std::string short_family(const std::string& family) {
  std::vector<std::string> choices = split(family, ',');
  for (std::string& choice : choices) {
    if (choice.starts_with("blas-library=") && choice.find('/') != std::string::npos) {
      choice = "..." + choice.substr(choice.rfind('/'));
    }
  }
  return join(choices, ",");
}

std::string move_text(const std::optional<Move>& move) {
  return move ? fmt::format("{} to {}", small_number(move->before), small_number(move->after)) : "";
}

/// Whether it counts, and since when.
std::string standing_of(const Change& change, const Changes& changes) {
  if (change.accepted) {
    return "accepted: " + *change.accepted;
  }
  const bool is_old = change.since && changes.before && *change.since != changes.before->name;
  return !change.regression ? "" : is_old ? "regression since " + *change.since : "regression";
}

void add_rest(size_t rest, Page& page) {
  if (rest > 0) {
    page.paragraph(
        fmt::format("{} more are in changes.json.", with_commas(static_cast<int64_t>(rest))));
  }
}

void add_failures(Group group, Page& page) {
  for (const Change& change : group.first(std::min(group.size(), kMostShown))) {
    page.paragraph(fmt::format("{}, {} of its results", place_of(change), change.results));
    std::string lines = change.detail;
    if (change.explanation) {
      lines += fmt::format("\nexplained as {}: {}/index.html", change.explanation->verdict,
                           change.explanation->folder);
    }
    page.code(change.replay ? fmt::format("{}\nreplay: {}", lines, *change.replay) : lines);
  }
  add_rest(group.size() - std::min(group.size(), kMostShown), page);
}

/// Models first: they are few, and they have the layers.
void add_moves(Group group, const Changes& changes, Page& page) {
  std::vector<Change> sorted(group.begin(), group.end());
  std::ranges::stable_sort(sorted, {}, [](const Change& change) {
    return std::pair(!change.regression, !change.first_layer);
  });
  Table table{{"case", "family", "results", "first layer", "drift", "error", ""}, {}, 2};
  for (const Change& change : Group(sorted).first(std::min(sorted.size(), kMostShown))) {
    table.rows.push_back(
        {change.case_name, short_family(change.family), with_commas(change.results),
         change.first_layer ? std::to_string(*change.first_layer) : "", move_text(change.drift),
         move_text(change.error), standing_of(change, changes)});
  }
  page.table(table);
  add_rest(group.size() - table.rows.size(), page);
}

/// One line for the cases that have the same to say: a GPU that is gone says it in hundreds.
void add_sentences(Group group, const Changes& changes, Page& page) {
  std::vector<std::pair<std::string, std::vector<const Change*>>> lines;
  for (const Change& change : group) {
    const std::string standing = standing_of(change, changes);
    const std::string text = fmt::format("{}: {}{}", change.family, change.detail,
                                         standing.empty() ? "" : "; " + standing);
    const auto same = std::ranges::find(lines, text, [](const auto& line) { return line.first; });
    (same != lines.end() ? *same : lines.emplace_back(text, 0)).second.push_back(&change);
  }
  size_t rest = group.size();
  for (const auto& [text, members] : std::span(lines).first(std::min(lines.size(), kMostShown))) {
    const std::string& name = members.front()->case_name;
    const std::string others =
        members.size() > 1 ? fmt::format(" and {} more", members.size() - 1) : "";
    page.paragraph(name.empty() ? "On " + text : fmt::format("In {}{} on {}", name, others, text));
    rest -= members.size();
  }
  add_rest(rest, page);
}

void add_group(Group group, const Changes& changes, Page& page) {
  const ChangeKind kind = group.front().kind;
  std::string title = words_of(kind);
  title[0] = static_cast<char>(title[0] - 'a' + 'A');
  page.heading(fmt::format("{}: {}", title, with_commas(std::ssize(group))));
  if (is_failure(kind)) {
    add_failures(group, page);
  } else if (kind == ChangeKind::kDriftGrew || kind == ChangeKind::kDriftShrank ||
             kind == ChangeKind::kBitsMoved) {
    add_moves(group, changes, page);
  } else {
    add_sentences(group, changes, page);
  }
}

}  // namespace

std::string verdict_line(const Changes& changes) {
  std::vector<std::string> parts;
  for (const ChangeKind kind : enumerators<ChangeKind>()) {
    if (const int64_t count = changes.count(kind); count > 0) {
      parts.push_back(fmt::format("{} {}", words_of(kind), with_commas(count)));
    }
  }
  if (!changes.environment.empty()) {
    parts.emplace_back("environment changed");
  }
  if (!changes.problems.empty()) {
    parts.push_back(changes.problems.front());
  }
  const char* nothing = changes.before ? "nothing changed" : "the first night";
  return fmt::format("{}: {}", changes.passed() ? "PASSED" : "FAILED",
                     parts.empty() ? nothing : join(parts));
}

Page summarise(const Changes& changes) {
  Page page;
  page.paragraph(changes.before ? fmt::format("Against {}: {} of {} results have the same bits.",
                                              changes.before->name, with_commas(changes.same_bits),
                                              with_commas(changes.compared))
                                : "There is no earlier night to compare with.");
  if (!changes.environment.empty()) {
    page.heading("Environment changed");
    std::vector<std::string> lines;
    std::ranges::transform(changes.environment, std::back_inserter(lines),
                           &EnvironmentChange::to_string);
    page.code(join(lines, "\n"));
  }
  for (auto first = changes.changes.begin(); first != changes.changes.end();) {
    const auto end = std::find_if(first, changes.changes.end(),
                                  [&](const Change& change) { return change.kind != first->kind; });
    add_group({first, end}, changes, page);
    first = end;
  }
  for (const std::string& note : changes.notes) {
    page.paragraph("Note: " + note);
  }
  for (const std::string& problem : changes.problems) {
    page.paragraph("Problem: " + problem);
  }
  return page;
}

std::string one_line(const Change& change) {
  return fmt::format("{} in {}: {}", words_of(change.kind), place_of(change), change.detail);
}

}  // namespace lockstep
