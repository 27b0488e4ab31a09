#include "harness/history/changes.h"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "engine/base/strings.h"
#include "harness/run/results/json.h"
#include "harness/run/results/summary.h"
#include "harness/setup/secrets.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

constexpr int kFormat = 1;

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
std::string regression_text(const Change& change, const Changes& changes) {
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
         move_text(change.error), regression_text(change, changes)});
  }
  page.table(table);
  for (const Change& change : Group(sorted).first(table.rows.size())) {
    if (change.movement &&
        change.kind ==
            (change.movement->is_rounding() ? ChangeKind::kBitsMoved : ChangeKind::kDriftGrew)) {
      const std::string gap = change.gap ? "; the gap went from " + move_text(change.gap) : "";
      page.paragraph(
          fmt::format("In {}, {}{}.", place_of(change), change.movement->to_string(), gap));
    }
  }
  add_rest(group.size() - table.rows.size(), page);
}

/// One line for the cases that have the same to say: a GPU that is gone says it in hundreds.
void add_sentences(Group group, const Changes& changes, Page& page) {
  std::vector<std::pair<std::string, std::vector<const Change*>>> lines;
  for (const Change& change : group) {
    const std::string standing = regression_text(change, changes);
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

std::string EnvironmentChange::to_string() const {
  return fmt::format("{} {}: {} to {}", what, fact, before.empty() ? "none" : before,
                     after.empty() ? "none" : after);
}

int64_t Changes::count(ChangeKind kind) const {
  return std::ranges::count(changes, kind, &Change::kind);
}

int64_t Changes::regressions() const {
  return std::ranges::count(changes, true, &Change::regression);
}

template <typename Visit>
void fields(Visit& visit, Move& move) {
  visit("before", move.before);
  visit("after", move.after);
}

template <typename Visit>
void fields(Visit& visit, Change& change) {
  visit("kind", change.kind);
  visit("case", change.case_name);
  visit("family", change.family);
  visit("regression", change.regression);
  visit("results", change.results);
  visit("setup", change.setup);
  visit("detail", change.detail);
  visit("since", change.since);
  visit("accepted", change.accepted);
  visit("first_layer", change.first_layer);
  visit("drift", change.drift);
  visit("error", change.error);
  visit("gap", change.gap);
  visit("movement", change.movement);
  visit("replay", change.replay);
  visit("replay_words", change.replay_words);
  visit("explanation", change.explanation);
}

template <typename Visit>
void fields(Visit& visit, EnvironmentChange& change) {
  visit("what", change.what);
  visit("fact", change.fact);
  visit("before", change.before);
  visit("after", change.after);
  visit("backends", change.backends);
}

template <typename Visit>
void fields(Visit& visit, RunName& run) {
  visit("name", run.name);
  visit("date", run.date);
  visit("label", run.label);
}

template <typename Visit>
void fields(Visit& visit, LastGood& entry) {
  visit("case", entry.case_name);
  visit("family", entry.family);
  visit("night", entry.night);
  visit("idle", entry.idle);
}

std::string changes_json(const Changes& changes) {
  Json counts;
  for (const ChangeKind kind : enumerators<ChangeKind>()) {
    counts[name_of(kind)] = changes.count(kind);
  }
  counts["environment_changed"] = changes.environment.size();
  // The changes come last, so that a reader may stop before them.
  return json_file({{"format", kFormat},
                    {"command", changes.command},
                    {kByReferenceKey, true},
                    {"verdict", changes.passed() ? Status::kPassed : Status::kFailed},
                    {"old", changes.before},
                    {"new", changes.after},
                    {"growth_limit", changes.growth_limit},
                    {"compared", changes.compared},
                    {"same_bits", changes.same_bits},
                    {"not_compared", changes.not_compared},
                    {"counts", counts},
                    {"problems", changes.problems},
                    {"notes", changes.notes},
                    {"environment", changes.environment},
                    {"holds", changes.last_good},
                    {"changes", changes.changes}},
                   {"/environment", "/holds", "/changes"});
}

std::vector<LastGood> read_last_good(const JsonValue& document) {
  document.expect_format(kFormat);
  std::vector<LastGood> last_good;
  read_value(document["holds"], last_good);
  for (LastGood& entry : document.find(kByReferenceKey) ? std::span<LastGood>{} : last_good) {
    entry.family = hidden_choices(entry.family);
  }
  return last_good;
}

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
  const auto moved = std::ranges::find_if(changes.changes, [](const Change& change) {
    return change.movement && !change.movement->is_rounding() && !change.accepted;
  });
  const std::string figures =
      moved == changes.changes.end() ? "" : "; " + moved->movement.value_or(Movement{}).to_string();
  const std::string left = changes.not_compared > 0 ? fmt::format(" ({} not compared)",
                                                                  with_commas(changes.not_compared))
                                                    : "";
  const char* nothing = changes.before ? "nothing changed" : "the first night";
  return fmt::format("{}: {}{}{}", changes.passed() ? "PASSED" : "FAILED",
                     parts.empty() ? nothing : join(parts), figures, left);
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

std::string summary_markdown(Changes changes, const std::function<Page(const Changes&)>& page_of) {
  for (Change& change : changes.changes) {
    change.replay = shared_replay(change.replay_words);
  }
  return fmt::format("# {}\n\n{}", escape_markdown(verdict_line(changes)),
                     page_of(changes).markdown());
}

std::string one_line(const Change& change) {
  return fmt::format("{} in {}: {}", words_of(change.kind), place_of(change), change.detail);
}

}  // namespace lockstep
