#include "harness/probe/batch_report.h"

#include <algorithm>
#include <set>

#include "harness/support/json.h"
#include "harness/support/ranges.h"
#include "harness/support/table.h"

namespace lockstep {
namespace {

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

Json product_json(const ProbedProduct& product) {
  const BatchMap& map = product.map;
  Json groups = Json::array();
  for (const BatchMap::Group& group : map.groups) {
    groups.push_back(
        {{"results", group.results}, {"threads", group.threads}, {"batches", group.batches}});
  }
  return {{"type", name_of(product.weight.dtype)},
          {"rows", product.weight.shape[0]},
          {"width", product.weight.shape[1]},
          {"roles", product.roles},
          {"finite", map.finite},
          {"steady", map.steady},
          {"results", map.results},
          {"groups", groups}};
}

}  // namespace

std::string probe_text(const std::vector<ProbedProduct>& products,
                       const std::vector<int64_t>& tried, const std::string& setup,
                       const Facts& facts) {
  const std::string library = library_words(facts);
  const std::string who = library.empty() ? setup : fmt::format("{} ({})", setup, library);
  const int64_t varying = std::ranges::count_if(
      products, [](const ProbedProduct& product) { return product.map.results > 1; });
  std::string text =
      fmt::format("{}: a row's bits vary in {} of {} shapes.\n", who, varying, products.size());
  for (const ProbedProduct& product : products) {
    text += fmt::format("\n{}{}: {} result{}\n{}", product.weight.to_string(),
                        product.roles.empty() ? "" : fmt::format(" ({})", join(product.roles)),
                        product.map.results, product.map.results == 1 ? "" : "s",
                        map_table(product.map, tried).to_text());
    text += product.map.finite ? "" : "  Some results are not finite, which is a bug.\n";
    text += product.map.steady
                ? ""
                : "  A second call gave other bits, so this map may not hold again.\n";
  }
  return text + fmt::format(
                    "\nWithin a shape, one letter is one result; \"by place\" depends on where in "
                    "the batch a row is.\nRanges cover the batch sizes tried: {}.\n",
                    join(ranges_of(tried)));
}

std::string probe_json(const std::vector<ProbedProduct>& products, const std::string& setup,
                       const Facts& facts) {
  std::vector<Json> shapes(products.size());
  std::ranges::transform(products, shapes.begin(), product_json);
  return json_line({{"setup", setup}, {"facts", facts}, {"shapes", shapes}}) + '\n';
}

}  // namespace lockstep
