#include <algorithm>
#include <set>

#include "engine/base/machine.h"
#include "engine/runtime/runtime.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/probe/batch_map.h"
#include "harness/setup/axes.h"
#include "harness/support/json_text.h"
#include "harness/support/progress.h"
#include "harness/support/ranges.h"
#include "harness/support/table.h"

namespace lockstep::cli {
namespace {

struct Product {
  TensorType weight;
  std::vector<std::string> roles;
  BatchMap map;
};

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

std::vector<Product> products_of(const Model& model) {
  std::vector<Product> products;
  for (const Node& node : model.graph().nodes()) {
    if (!std::holds_alternative<Matmul>(node.op)) {
      continue;
    }
    const TensorType& weight = model.graph().value(node.inputs[0]).type;
    auto product = std::ranges::find(products, weight, &Product::weight);
    product = product == products.end() ? products.insert(product, {weight}) : product;
    if (std::ranges::count(product->roles, node.role) == 0) {
      product->roles.push_back(node.role);
    }
  }
  return products;
}

std::vector<Product> wanted_products(const Arguments& arguments) {
  const bool has_model = arguments.has("--model");
  std::vector<Product> products =
      has_model ? products_of(*load_model(arguments)) : std::vector<Product>{};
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

/// "A", and after "Z" "A2".
std::string letters(const std::vector<int64_t>& results) {
  constexpr int64_t kAlphabet = 26;
  std::vector<std::string> names;
  names.reserve(results.size());
  for (const int64_t result : results) {
    names.push_back(static_cast<char>('A' + result % kAlphabet) +
                    (result < kAlphabet ? "" : std::to_string(result / kAlphabet + 1)));
  }
  return join(names, "+");
}

void print_text(const std::vector<Product>& products, const BatchProbe& probe,
                const std::string& who) {
  const int64_t steady = std::ranges::count_if(
      products, [](const Product& product) { return product.map.results == 1; });
  fmt::print(
      "{}: {} of {} shapes give a row the same bits at every batch size and thread count tried.\n",
      who, steady, products.size());
  bool several = false;
  for (const Product& product : products) {
    fmt::print("\n{}{}: {} result{}\n", product.weight.to_string(),
               product.roles.empty() ? "" : fmt::format(" ({})", join(product.roles)),
               product.map.results, product.map.results == 1 ? "" : "s");
    Table table{.header = {"bits", "threads", "batch sizes"}, .left_aligned = 3};
    for (const BatchMap::Group& group : product.map.groups) {
      several = several || group.results.size() > 1;
      table.rows.push_back(
          {letters(group.results), group.threads.empty() ? "-" : join(ranges_of(group.threads)),
           group.batches == probe.batches ? "all" : join(ranges_of(group.batches))});
    }
    fmt::print("{}", table.to_text());
  }
  fmt::print("\nTried: batch {}.\nEqual letters of one shape are equal bits.{}\n",
             join(ranges_of(probe.batches)),
             several ? " With several, a row's place in the batch decides." : "");
}

JsonObject product_json(const Product& product) {
  std::vector<JsonObject> groups;
  for (const BatchMap::Group& group : product.map.groups) {
    groups.emplace_back()
        .add("results", group.results)
        .add("threads", group.threads)
        .add("batches", group.batches);
  }
  JsonObject object;
  object.add("type", name_of(product.weight.dtype)).add("rows", product.weight.shape[0]);
  object.add("width", product.weight.shape[1]).add("roles", product.roles);
  return object.add("results", product.map.results).add("groups", groups);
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

  std::vector<Product> products = wanted_products(arguments);
  Progress progress("probe");
  double total = 0;
  for (const Product& product : products) {
    total += static_cast<double>(product.weight.shape.elements());
  }
  double done = 0;
  for (Product& product : products) {
    const auto size = static_cast<double>(product.weight.shape.elements());
    probe.on_progress = [&](double share) {
      progress.update((done + share * size) / total, product.weight.to_string());
    };
    product.map = map_batches(probe, product.weight);
    done += size;
  }
  progress.erase();

  if (arguments.has("--json")) {
    std::vector<JsonObject> shapes(products.size());
    std::ranges::transform(products, shapes.begin(), product_json);
    JsonObject object;
    fmt::print("{}\n", object.add("setup", setup).add("facts", facts).add("shapes", shapes).text());
  } else {
    const std::string library = library_words(facts);
    print_text(products, probe, library.empty() ? setup : fmt::format("{} ({})", setup, library));
  }
  // An exact backend promises one result.
  const bool exact = runtime.backends().begin()->second.promise == Promise::kExact;
  const auto varies = [](const Product& product) { return product.map.results > 1; };
  return exact && std::ranges::any_of(products, varies) ? kCheckFailed : kHeld;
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
    if (flag.name == "--isa" || flag.name == "--blas-library" || flag.name == "--precision") {
      flags.push_back(flag);
    }
  }
  return {"probe",
          "Map which batch sizes and thread counts give a library's products the same bits",
          "lockstep probe --backend blas --shape 192x576 -b 1-16,64 -t 1,2", flags, probe};
}

}  // namespace lockstep::cli
