#include <algorithm>
#include <set>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/runtime/runtime.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/probe/batch_report.h"
#include "harness/setup/axes.h"
#include "harness/support/progress.h"
#include "harness/support/ranges.h"

namespace lockstep::cli {
namespace {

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

std::vector<ProbedProduct> products_of(const Model& model) {
  std::vector<ProbedProduct> products;
  for (const Node& node : model.graph().nodes()) {
    if (!std::holds_alternative<Matmul>(node.op) &&
        !std::holds_alternative<ExpertMatmul>(node.op)) {
      continue;
    }
    // A library gets one expert's matrix at a time.
    const auto& [dtype, shape] = model.graph().value(node.inputs[0]).type;
    const TensorType weight{dtype, {shape[shape.rank() - 2], shape.width()}};
    auto product = std::ranges::find(products, weight, &ProbedProduct::weight);
    product = product == products.end() ? products.insert(product, {weight}) : product;
    if (std::ranges::count(product->roles, node.role) == 0) {
      product->roles.push_back(node.role);
    }
  }
  return products;
}

std::vector<ProbedProduct> wanted_products(const Arguments& arguments) {
  const bool has_model = arguments.has("--model");
  std::vector<ProbedProduct> products =
      has_model ? products_of(*load_model(arguments)) : std::vector<ProbedProduct>{};
  const DType dtype = arguments.parsed("--type", parse_weight_type).value_or(DType::kF32);
  const std::string usual = has_model ? "" : "576x576,192x576,576x1536,4096x4096";
  if (const std::string shapes = arguments.text("--shape", usual); !shapes.empty() || !has_model) {
    for (const std::string& shape : split(shapes, ',')) {
      products.push_back({with_context("--shape", [&] { return parse_shape(shape, dtype); })});
    }
  }
  return products;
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
  BatchProbe probe{.registry = &registry(),
                   .setup = read_setup(arguments.without({"--batch", "--threads"}),
                                       Setup().set("backend", "blas")),
                   .batches = numbers(arguments, "--batch", 1 << 16, usual_batches()),
                   .threads = numbers(arguments, "--threads", 1024, usual_threads())};
  const Runtime runtime(registry(), probe.setup.runtime_options());
  const Facts& facts = runtime.backends().begin()->second.environment;
  const std::string setup =
      probe.setup.in_effect(runtime, 1).without("batch").without("threads").to_string();

  std::vector<ProbedProduct> products = wanted_products(arguments);
  Progress progress("probe");
  double total = 0;
  for (const ProbedProduct& product : products) {
    total += static_cast<double>(product.weight.shape.elements());
  }
  double done = 0;
  for (ProbedProduct& product : products) {
    const auto size = static_cast<double>(product.weight.shape.elements());
    probe.on_progress = [&](double share) {
      progress.update((done + share * size) / total, product.weight.to_string());
    };
    product.map = map_batches(probe, product.weight);
    done += size;
  }
  progress.erase();

  fmt::print("{}", arguments.has("--json") ? probe_json(products, setup, facts)
                                           : probe_text(products, probe.batches, setup, facts));
  const bool exact = runtime.backends().begin()->second.promise == Promise::kExact;
  const auto holds = [&](const ProbedProduct& product) {
    return product.map.finite && product.map.steady && (!exact || product.map.results == 1);
  };
  return std::ranges::all_of(products, holds) ? kHeld : kCheckFailed;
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
    if (flag.name == "--isa" || flag.name == "--blas-library" || flag.name == "--blas-core" ||
        flag.name == "--precision") {
      flags.push_back(flag);
    }
  }
  return {"probe",
          "Map which batch sizes and thread counts give a library's products the same bits",
          "lockstep probe --backend blas --shape 192x576 -b 1-16,64 -t 1,2", flags, probe};
}

}  // namespace lockstep::cli
