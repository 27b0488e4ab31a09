#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/text.h"
#include "harness/trace/comparator.h"
#include "harness/trace/trace_file.h"

namespace lockstep::cli {
namespace {

/// Has the Python package draw the figure of `compare --plot`, from what `compare --json` prints.
void draw_growth(const std::string& comparison, const std::string& file) {
  const ScratchFolder scratch;
  write_file(scratch / "comparison.json", comparison);
  const CommandResult result = run_python("growth", {scratch / "comparison.json", file});
  if (!result.status.ok()) {
    throw Unavailable(result.last_line.empty()
                          ? "--plot: Python ended with " + result.status.describe()
                          : result.last_line);
  }
}

constexpr size_t kMostTableRows = 6;

/// The two traces, and what came of comparing them.
struct Compared {
  Trace a;
  Trace b;
  TraceComparison comparison;
};

/// A fact in full, unlike printable(): two setups or paths may differ only at their ends.
std::string fact(const Trace& trace, const std::string& key) {
  std::string text = trace.facts.contains(key) ? trace.facts.at(key) : "";
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7F; };
  std::ranges::replace_if(text, is_control, ' ');
  return text;
}

/// "kernel cpu/matmul, shape [576]", or as much of that as the trace says.
std::string describe_side(const TracedNode& node, int64_t row) {
  const std::string kernel = node.kernels.at(row);
  std::string text = kernel.empty() ? "kernel not recorded" : "kernel " + printable(kernel);
  return node.row_shape.rank() > 0 ? text + ", shape " + node.row_shape.to_string() : text;
}

void print_first(const Compared& compared, const NodeDifference& first) {
  const TracedNode& node = compared.a.nodes[first.node];
  const TraceRow& row = compared.a.rows_of(node)[first.first_row];
  std::vector<std::string> details;
  if (!node.op.empty()) {
    details.push_back(printable(node.op));
  }
  if (node.layer != kNoLayer) {
    details.push_back(fmt::format("layer {}", node.layer));
  }
  fmt::print(output(), "Different: first at {}{}, sequence {}, position {}\n", printable(node.name),
             details.empty() ? "" : fmt::format(" ({})", join(details)), row.sequence,
             row.position);
  fmt::print(output(), "  a: {}\n", describe_side(node, first.first_row));
  fmt::print(output(), "  b: {}\n",
             describe_side(compared.b.nodes[first.node_in_b], first.first_row_in_b));
  const int64_t compared_before = &first - compared.comparison.nodes.data();
  if (const int64_t unseen = static_cast<int64_t>(first.node) - compared_before; unseen > 0) {
    fmt::print(output(), "  It may have begun earlier: {} before it could not be compared.\n",
               counted(unseen, "node"));
  }
}

void print_facts(std::string_view side, const std::string& file, const Trace& trace) {
  std::vector<std::string> facts;
  for (const char* key : {"model", "type", "kv_type", "promise"}) {
    if (const std::string value = fact(trace, key); !value.empty()) {
      facts.push_back(fmt::format("{} {}", key, value));
    }
  }
  fmt::print(output(), "{}: {}{}\n", side, file,
             facts.empty() ? "" : fmt::format(" ({})", join(facts)));
  if (const std::string setup = fact(trace, "setup"); !setup.empty()) {
    fmt::print(output(), "   {}\n", setup);
  }
}

/// The facts that may change the answer, unlike a setup, and on which the traces disagree.
std::vector<std::string> unequal_facts(const Compared& compared) {
  std::vector<std::string> keys;
  for (const char* key : {"model", "type", "kv_type"}) {
    const std::string a = fact(compared.a, key);
    const std::string b = fact(compared.b, key);
    if (!a.empty() && !b.empty() && a != b) {
      keys.emplace_back(key);
    }
  }
  return keys;
}

/// What was not compared; empty if everything was.
std::vector<std::string> left_out(const TraceComparison& comparison) {
  std::vector<std::string> parts;
  const auto add = [&](int64_t count, std::string_view noun, std::string_view reason) {
    if (count > 0) {
      parts.push_back(fmt::format("{} {}", counted(count, noun), reason));
    }
  };
  const auto add_overlap = [&](const Overlap& overlap, std::string_view noun) {
    add(overlap.only_in_a, noun, "only in a");
    add(overlap.only_in_b, noun, "only in b");
  };
  add_overlap(comparison.names, "node");
  add(comparison.absent, "node", "absent from a side");
  add_overlap(comparison.tokens, "token");
  add_overlap(comparison.outputs, "output");
  return parts;
}

/// Traces that agree where they overlap are identical only if that is most of both, with their
/// ends.
void expect_enough_in_common(const Compared& compared) {
  const TraceComparison& comparison = compared.comparison;
  const auto is_compared = [&](const TracedNode& last) {
    return std::ranges::count(comparison.nodes, last.name,
                              [](const NodeDifference& node) { return node.location.node; }) > 0;
  };
  for (const Trace* trace : {&compared.a, &compared.b}) {
    const TracedNode& last =
        trace->model_output() != nullptr ? *trace->model_output() : trace->nodes.back();
    if (!is_compared(last)) {
      refuse(
          "the traces agree in what both have, but {} is in only one of them, so they are not "
          "shown to be identical",
          printable(last.name));
    }
    if (2 * comparison.tokens.shared < std::ssize(trace->tokens)) {
      refuse("the traces agree in what both have, but that is only {} of {}",
             comparison.tokens.shared, counted(std::ssize(trace->tokens), "token"));
    }
  }
}

void print_counts(const TraceComparison& comparison) {
  int64_t nodes = 0;
  int64_t rows = 0;
  int64_t differing = 0;
  for (const NodeDifference& node : comparison.nodes) {
    nodes += node.differing > 0 ? 1 : 0;
    rows += node.rows;
    differing += node.differing;
  }
  fmt::print(output(), "Differing: {} of {}, {} of {}.\n", with_commas(nodes),
             counted(std::ssize(comparison.nodes), "node"), with_commas(differing),
             counted(rows, "row"));
  if (const std::vector<std::string> parts = left_out(comparison); !parts.empty()) {
    fmt::print(output(), "Not compared: {}.\n", join(parts));
  }
}

/// The nodes that differ and have values: the first, the last, and some evenly spaced between.
void print_growth(const Compared& compared) {
  std::vector<std::vector<std::string>> rows;
  for (const NodeDifference& node : compared.comparison.nodes) {
    if (const std::optional<Difference> values = node.values(); values && node.differing > 0) {
      rows.push_back({printable(compared.a.nodes[node.node].name),
                      fmt::format("{} of {}", with_commas(node.differing), with_commas(node.rows)),
                      fmt::format("{:.3g}%", 100 * values->share),
                      fmt::format("{:.1e}", values->max_absolute),
                      fmt::format("{:.1e}", values->relative)});
    }
  }
  if (rows.empty()) {
    fmt::print(output(),
               "To see by how much, keep a node's values in both: lockstep trace --keep PATTERN\n");
    return;
  }
  Table table{{"node", "rows", "values", "max |b - a|", "norm(b - a) / norm(a)"}, {}, 1};
  const size_t shown = std::min(rows.size(), kMostTableRows);
  for (size_t index = 0; index < shown; ++index) {
    table.rows.push_back(rows[index * (rows.size() - 1) / std::max<size_t>(shown - 1, 1)]);
  }
  fmt::print(output(), "\n{}", table.to_text());
  if (shown < rows.size()) {
    fmt::print(output(), "  ({} of {} nodes with values; --json has them all)\n", shown,
               rows.size());
  }
  fmt::print(output(), "\n");
}

void print_text(const Compared& compared, const Arguments& arguments) {
  const NodeDifference* first = compared.comparison.first();
  if (first != nullptr) {
    print_first(compared, *first);
  } else {
    const bool is_whole = left_out(compared.comparison).empty();
    fmt::print(output(), "Identical{}\n", is_whole ? "" : " in what both traces have");
  }
  fmt::print(output(), "\n");
  print_facts("a", arguments.text("a"), compared.a);
  print_facts("b", arguments.text("b"), compared.b);
  const std::vector<std::string> unequal = unequal_facts(compared);
  if (!unequal.empty()) {
    fmt::print(output(), "The runs differ in more than their setup: {}.\n", join(unequal));
  }
  fmt::print(output(), "\n");
  print_counts(compared.comparison);
  if (first != nullptr) {
    print_growth(compared);
  }
  if (first != nullptr && unequal.empty() && fact(compared.a, "library") != "PyTorch") {
    fmt::print(output(), "To learn why: lockstep explain -m MODEL -f TEXT --a SETUP --b SETUP\n");
  }
}

/// Null stands for what a trace does not say.
Json text_or_null(const std::string& text) {
  return or_null(!text.empty(), text);
}

Json name_node(const TracedNode& node) {
  return {{"node", node.name},
          {"op", text_or_null(node.op)},
          {"layer", or_null(node.layer != kNoLayer, node.layer)}};
}

Json first_json(const Compared& compared, const NodeDifference& first) {
  const TracedNode& node = compared.a.nodes[first.node];
  const TracedNode& other = compared.b.nodes[first.node_in_b];
  const TraceRow& row = compared.a.rows_of(node)[first.first_row];
  Json object = name_node(node);
  object.update({{"sequence", row.sequence}, {"position", row.position}});
  object["kernels"] = {{"a", text_or_null(node.kernels.at(first.first_row))},
                       {"b", text_or_null(other.kernels.at(first.first_row_in_b))}};
  return object;
}

Json node_json(const TracedNode& node, const NodeDifference& difference) {
  Json object = name_node(node);
  object.update({{"rows", difference.rows}, {"differing", difference.differing}});
  if (const std::optional<Difference> values = difference.values()) {
    object["values"] = {{"values", values->values},
                        {"differing", values->differing},
                        {"share", values->share},
                        {"max_ulps", values->max_ulps},
                        {"max_absolute", values->max_absolute},
                        {"max_relative", values->max_relative},
                        {"relative", values->relative}};
  }
  return object;
}

Json overlap_json(const Overlap& overlap) {
  return {{"shared", overlap.shared},
          {"only_in_a", overlap.only_in_a},
          {"only_in_b", overlap.only_in_b}};
}

Json comparison_json(const Compared& compared) {
  const TraceComparison& comparison = compared.comparison;
  const NodeDifference* first = comparison.first();
  Json nodes = Json::array();
  for (const NodeDifference& node : comparison.nodes) {
    nodes.push_back(node_json(compared.a.nodes[node.node], node));
  }
  Json coverage = {{"nodes", overlap_json(comparison.names)},
                   {"tokens", overlap_json(comparison.tokens)},
                   {"outputs", overlap_json(comparison.outputs)}};
  coverage["nodes"]["absent"] = comparison.absent;
  return {{"verdict", first == nullptr ? "identical" : "different"},
          {"first", first == nullptr ? Json() : first_json(compared, *first)},
          {"a", compared.a.facts},
          {"b", compared.b.facts},
          {"coverage", coverage},
          {"nodes", nodes}};
}

void plot(const Compared& compared, const std::string& file) {
  if (std::ranges::none_of(compared.comparison.nodes,
                           [](const NodeDifference& node) { return node.values().has_value(); })) {
    refuse("no node has its values in both traces; keep some, as with trace --keep layer_output");
  }
  draw_growth(json_line(comparison_json(compared)), file);
}

Exit compare_files(const Arguments& arguments) {
  const std::string a = arguments.text("a");
  const std::string b = arguments.text("b");
  const std::string picture = arguments.text("--plot");
  if (arguments.has("--plot") && !picture.ends_with(".png") && !picture.ends_with(".svg")) {
    refuse("--plot: expected a name that ends in .png or .svg, got \"{}\"", printable(picture));
  }
  Compared compared{read_trace(a), read_trace(b), {}};
  compared.comparison = with_context(fmt::format("{} and {}", a, b),
                                     [&] { return compare_traces(compared.a, compared.b); });
  if (compared.comparison.first() == nullptr) {
    with_context(fmt::format("{} and {}", a, b), [&] { expect_enough_in_common(compared); });
  }
  if (arguments.has("--plot")) {
    with_context("--plot", [&] { plot(compared, picture); });
  }
  if (arguments.has("--json")) {
    print_json(comparison_json(compared));
  } else {
    print_text(compared, arguments);
  }
  return compared.comparison.first() == nullptr ? kSuccess : kCheckFailed;
}

}  // namespace

Command compare_command() {
  return {"compare",
          "Find the first node and token at which two traces differ",
          "lockstep compare a.safetensors b.safetensors",
          {{"a", "", "FILE", "A trace: the reference", true},
           {"b", "", "FILE", "A trace of the same tokens", true},
           {"--plot", "", "FILE", "Draws how the difference grows, as .png or .svg"},
           json_flag()},
          compare_files};
}

}  // namespace lockstep::cli
