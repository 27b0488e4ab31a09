// `probe`.
#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/explain/probe/batch_map.h"
#include "harness/ops/record.h"
#include "harness/setup/axes.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"
#include "harness/support/text.h"

namespace lockstep::cli {
namespace {

struct ProbedMatmul {
  TensorType weight;
  std::vector<std::string> roles;  ///< Of the model's nodes that have this weight type.
  BatchMap map;
};

/// "A", and after "Z" "A2".
std::string letter(int64_t result) {
  constexpr int64_t kAlphabet = 26;
  return static_cast<char>('A' + result % kAlphabet) +
         (result < kAlphabet ? "" : std::to_string(result / kAlphabet + 1));
}

/// "1-3, 8-512", where a range stands for those that were tried.
std::string tried_ranges(const std::set<int64_t>& batches, const std::vector<int64_t>& tried) {
  std::vector<std::string> ranges;
  for (auto first = tried.begin(); first != tried.end();) {
    const auto end =
        std::find_if(first, tried.end(), [&](int64_t batch) { return !batches.contains(batch); });
    if (end != first) {
      ranges.push_back(end - first == 1 ? std::to_string(*first)
                                        : fmt::format("{}-{}", *first, *(end - 1)));
    }
    first = end == first ? end + 1 : end;
  }
  return join(ranges);
}

/// Batches in which rows differ among themselves come last, in one line for each thread count.
Table map_table(const BatchMap& map, const std::vector<int64_t>& tried) {
  Table table{.header = {"bits", "threads", "batch sizes"}, .left_aligned = 3};
  std::map<std::string, std::pair<std::set<int64_t>, std::set<int64_t>>> mixed;
  for (const BatchMap::Group& group : map.groups) {
    const std::string threads = group.threads.empty() ? "-" : join(ranges_of(group.threads));
    if (group.results.size() == 1) {
      table.rows.push_back({letter(group.results[0]), threads,
                            tried_ranges({group.batches.begin(), group.batches.end()}, tried)});
    } else {
      mixed[threads].first.insert(group.results.begin(), group.results.end());
      mixed[threads].second.insert(group.batches.begin(), group.batches.end());
    }
  }
  for (const auto& [threads, seen] : mixed) {
    std::vector<std::string> letters(seen.first.size());
    std::ranges::transform(seen.first, letters.begin(), letter);
    table.rows.push_back({fmt::format("by place: {}", join(letters, " ")), threads,
                          tried_ranges(seen.second, tried)});
  }
  return table;
}

Json matmul_json(const ProbedMatmul& matmul) {
  const BatchMap& map = matmul.map;
  Json groups = Json::array();
  for (const BatchMap::Group& group : map.groups) {
    groups.push_back(
        {{"results", group.results}, {"threads", group.threads}, {"batches", group.batches}});
  }
  return {{"type", name_of(matmul.weight.dtype)},
          {"rows", matmul.weight.shape[0]},
          {"width", matmul.weight.shape[1]},
          {"roles", matmul.roles},
          {"finite", map.finite},
          {"steady", map.repeatable},
          {"fault", map.fault},
          {"results", map.results},
          {"groups", groups}};
}

std::string probe_text(const std::vector<ProbedMatmul>& matmuls, const std::vector<int64_t>& tried,
                       const std::string& setup, const Facts& facts) {
  const std::string library = library_words(facts);
  const std::string who = library.empty() ? setup : fmt::format("{} ({})", setup, library);
  const int64_t varying = std::ranges::count_if(
      matmuls, [](const ProbedMatmul& matmul) { return matmul.map.results > 1; });
  std::string text =
      fmt::format("{}: a row's bits vary in {} of {} shapes.\n", who, varying, matmuls.size());
  for (const ProbedMatmul& matmul : matmuls) {
    text += fmt::format("\n{}{}: {} result{}\n{}", matmul.weight.to_string(),
                        matmul.roles.empty() ? "" : fmt::format(" ({})", join(matmul.roles)),
                        matmul.map.results, matmul.map.results == 1 ? "" : "s",
                        map_table(matmul.map, tried).to_text());
    text += matmul.map.finite ? "" : "  Some results are not finite, which is a bug.\n";
    text +=
        matmul.map.fault ? fmt::format("  Some results are wrong: {}.\n", *matmul.map.fault) : "";
    text += matmul.map.repeatable
                ? ""
                : "  A second call gave other bits, so this map may not hold again.\n";
  }
  return text + fmt::format(
                    "\nWithin a shape, one letter is one result; \"by place\" depends on where in "
                    "the batch a row is.\nRanges cover the batch sizes tried: {}.\n",
                    join(ranges_of(tried)));
}

std::string probe_json(const std::vector<ProbedMatmul>& matmuls, const std::string& setup,
                       const Facts& facts) {
  std::vector<Json> shapes(matmuls.size());
  std::ranges::transform(matmuls, shapes.begin(), matmul_json);
  return json_line({{"setup", setup}, {"facts", facts}, {"shapes", shapes}}) + '\n';
}

TensorType parse_shape(const std::string& text, DType dtype) {
  constexpr int64_t kLargest = 1 << 24;
  const std::vector<std::string> extents = split(lowercase(text), 'x');
  if (extents.size() != 2) {
    refuse("expected ROWSxWIDTH, as in 576x1536, got \"{}\"", printable(text));
  }
  const Shape shape = {parse_count(extents[0], 1, kLargest), parse_count(extents[1], 1, kLargest)};
  if (shape.width() % info(dtype).block_size != 0) {
    refuse("a width of {} is not whole blocks of {}", shape.width(), name_of(dtype));
  }
  return {dtype, shape};
}

std::vector<ProbedMatmul> matmuls_of(const Model& model) {
  std::vector<ProbedMatmul> matmuls;
  for (const Node& node : model.graph().nodes()) {
    if (!record_of(node.op).multiplies_by_weight) {
      continue;
    }
    // A library gets one expert's matrix at a time.
    const auto& [dtype, shape] = model.graph().value(node.inputs[0]).type;
    const TensorType weight{dtype, {shape[shape.rank() - 2], shape.width()}};
    auto matmul = std::ranges::find(matmuls, weight, &ProbedMatmul::weight);
    matmul = matmul == matmuls.end() ? matmuls.insert(matmul, {weight}) : matmul;
    if (std::ranges::count(matmul->roles, node.role) == 0) {
      matmul->roles.push_back(node.role);
    }
  }
  return matmuls;
}

std::vector<ProbedMatmul> wanted_matmuls(const Arguments& arguments) {
  const bool has_model = arguments.has("--model");
  std::vector<ProbedMatmul> matmuls =
      has_model ? matmuls_of(load_model(arguments)->model()) : std::vector<ProbedMatmul>{};
  const DType dtype = arguments.parsed("--type", parse_weight_type).value_or(DType::kF32);
  const std::string usual = has_model ? ""
                            : 576 % info(dtype).block_size == 0
                                ? "576x576,192x576,576x1536,4096x4096"
                                : "512x512,192x512,576x1536,4096x4096";
  if (const std::string shapes = arguments.text("--shape", usual); !shapes.empty() || !has_model) {
    for (const std::string& shape : split(shapes, ',')) {
      matmuls.push_back({with_context("--shape", [&] { return parse_shape(shape, dtype); })});
    }
  }
  return matmuls;
}

std::vector<int64_t> numbers(const Arguments& arguments, const std::string& flag, int64_t largest,
                             const std::vector<int64_t>& usual) {
  return arguments
      .parsed(flag, [&](const std::string& text) { return parse_ranges(text, largest); })
      .value_or(usual);
}

std::vector<int64_t> usual_threads() {
  const std::set<int64_t> counts = {1, 2, available_cores()};
  return {counts.begin(), counts.end()};
}

Exit probe(const Arguments& arguments) {
  Engines engines({.registry = &registry(), .timeout = timeout_seconds(arguments)});
  BatchProbe probe{.engines = &engines,
                   .setup = read_setup(arguments.without({"--batch", "--threads"}),
                                       Setup().set("backend", "blas")),
                   .batches = numbers(arguments, "--batch", 1 << 16, usual_batches()),
                   .threads = numbers(arguments, "--threads", 1024, usual_threads())};
  const std::shared_ptr<Engine> engine = engines.open(probe.setup);
  const Facts& facts = engine->description().facts;
  const std::string setup =
      engine->setup_in_effect().without("batch").without("threads").to_string();

  std::vector<ProbedMatmul> matmuls = wanted_matmuls(arguments);
  Progress progress("probe");
  double total = 0;
  for (const ProbedMatmul& matmul : matmuls) {
    total += static_cast<double>(matmul.weight.shape.elements());
  }
  double done = 0;
  for (ProbedMatmul& matmul : matmuls) {
    const auto size = static_cast<double>(matmul.weight.shape.elements());
    probe.on_progress = [&](double share) {
      progress.update((done + share * size) / total, matmul.weight.to_string());
    };
    matmul.map = map_batches(probe, matmul.weight);
    done += size;
  }
  progress.erase();

  fmt::print(output(), "{}",
             arguments.has("--json") ? probe_json(matmuls, setup, facts)
                                     : probe_text(matmuls, probe.batches, setup, facts));
  const bool exact = engine->description().exact;
  const auto passes = [&](const ProbedMatmul& matmul) {
    return matmul.map.finite && !matmul.map.fault && matmul.map.repeatable &&
           (!exact || matmul.map.results == 1);
  };
  return std::ranges::all_of(matmuls, passes) ? kSuccess : kCheckFailed;
}

}  // namespace

Command probe_command() {
  Flags flags = {
      model_flag(false),
      {"--shape", "", "ROWSxWIDTH,...",
       "Weight shapes, besides the model's (default: four common ones)"},
      type_flag(),
      {"--backend", "", "NAME", "Whose products are probed (default: blas)"},
      {"--batch", "-b", "N[-M],...", "Batch sizes (default: 1 to 65, and edges up to 512)"},
      {"--threads", "-t", "N[-M],...", "Thread counts (default: 1, 2, and one a core)"},
      json_flag()};
  for (const Flag& flag : setup_flags()) {
    const std::set<std::string> taken = {"--isa",    "--blas-library", "--blas-core", "--precision",
                                         "--engine", "--llama-build",  "--devices"};
    if (taken.contains(flag.name)) {
      flags.push_back(flag);
    }
  }
  return {"probe",
          "Map which batch sizes and thread counts give a library's products the same bits",
          "lockstep probe --backend blas --shape 192x576 -b 1-16,64 -t 1,2", flags, probe};
}

}  // namespace lockstep::cli
