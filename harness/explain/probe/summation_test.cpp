#include "harness/explain/probe/summation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <gmock/gmock.h>

#include "engine/math/random.h"
#include "engine/tensor/half.h"
#include "harness/explain/probe/sum_tree.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

using Nodes = std::vector<int64_t>;
/// Adds `nodes` up in a tree under construction, and returns the node of their sum.
using Order = std::function<int64_t(SumTree& tree, Nodes nodes)>;
using Adder = std::function<float(int64_t sum, std::span<const float> terms)>;

int64_t at_once(SumTree& tree, Nodes nodes) {
  if (nodes.size() == 1) {
    return nodes.front();
  }
  tree.additions.push_back(std::move(nodes));
  return node_count(tree) - 1;
}

Order fused(int64_t width) {
  return [=](SumTree& tree, const Nodes& nodes) {
    Nodes step;
    for (int64_t index = 0; index < std::ssize(nodes); ++index) {
      step.push_back(nodes[index]);
      if ((index + 1) % width == 0) {
        step = {at_once(tree, step)};
      }
    }
    return at_once(tree, step);
  };
}

int64_t sequential(SumTree& tree, Nodes nodes) {
  return fused(1)(tree, std::move(nodes));
}

int64_t backwards(SumTree& tree, const Nodes& nodes) {
  return sequential(tree, {nodes.rbegin(), nodes.rend()});
}

int64_t pairwise(SumTree& tree, const Nodes& nodes) {
  if (nodes.size() == 1) {
    return nodes.front();
  }
  const auto middle = nodes.begin() + std::ssize(nodes) / 2;
  return at_once(tree,
                 {pairwise(tree, {nodes.begin(), middle}), pairwise(tree, {middle, nodes.end()})});
}

/// As a vector register is reduced: its upper half onto its lower. For a power of two.
int64_t folded(SumTree& tree, Nodes nodes) {
  for (size_t half = nodes.size() / 2; half > 0; half /= 2) {
    for (size_t index = 0; index < half; ++index) {
      nodes[index] = at_once(tree, {nodes[index], nodes[index + half]});
    }
  }
  return nodes.front();
}

Order grouped(const std::function<int64_t(int64_t)>& group_of, const Order& each,
              const Order& join) {
  return [=](SumTree& tree, const Nodes& nodes) {
    std::vector<Nodes> groups;
    for (int64_t index = 0; index < std::ssize(nodes); ++index) {
      groups.resize(std::max(std::ssize(groups), group_of(index) + 1));
      groups[group_of(index)].push_back(nodes[index]);
    }
    Nodes sums;
    for (const Nodes& group : groups) {
      sums.push_back(each(tree, group));
    }
    return join(tree, sums);
  };
}

Order lanes(int64_t count, const Order& join, int64_t run = 1, const Order& each = sequential) {
  return grouped([=](int64_t index) { return index / run % count; }, each, join);
}

Order panels(int64_t size, const Order& each, const Order& join = sequential) {
  return grouped([=](int64_t index) { return index / size; }, each, join);
}

Order panels_ending_at(const Nodes& ends) {
  const auto panel = [=](int64_t index) {
    return std::upper_bound(ends.begin(), ends.end(), index) - ends.begin();
  };
  return grouped(panel, sequential, sequential);
}

/// `body` takes a multiple of `multiple` terms, and the rest are added to its sum.
Order with_tail(int64_t multiple, const Order& body) {
  return [=](SumTree& tree, const Nodes& nodes) {
    const auto end = nodes.end() - std::ssize(nodes) % multiple;
    Nodes rest = {body(tree, {nodes.begin(), end})};
    rest.insert(rest.end(), end, nodes.end());
    return sequential(tree, rest);
  };
}

Order exchanged(int64_t first, int64_t second) {
  return [=](SumTree& tree, Nodes nodes) {
    std::swap(nodes[first], nodes[second]);
    return sequential(tree, nodes);
  };
}

/// Joins 2 to `widest` random nodes at a time.
Order random_order(uint64_t seed, int64_t widest) {
  return [=](SumTree& tree, Nodes nodes) {
    math::Random random(seed, "order");
    while (nodes.size() > 1) {
      Nodes chosen(std::min(std::ssize(nodes), 2 + random.below(widest - 1)));
      for (int64_t& node : chosen) {
        std::swap(nodes[random.below(std::ssize(nodes))], nodes.back());
        node = nodes.back();
        nodes.pop_back();
      }
      nodes.push_back(at_once(tree, chosen));
    }
    return nodes.front();
  };
}

SumTree tree_of(int64_t terms, const Order& order) {
  SumTree tree{.terms = terms, .additions = {}};
  Nodes leaves(terms);
  std::iota(leaves.begin(), leaves.end(), 0);
  order(tree, leaves);
  return tree;
}

/// As in a tensor core, each addend is cut off 25 bits below the largest.
float add_fused(const std::vector<float>& values, const Nodes& children) {
  int exponent = -126;
  for (const int64_t child : children) {
    exponent = std::max(exponent, std::ilogb(values[child]));
  }
  const double step = std::ldexp(1.0, exponent - 25);
  double sum = 0;
  for (const int64_t child : children) {
    sum += std::trunc(values[child] / step) * step;
  }
  return static_cast<float>(sum);
}

float evaluate(const SumTree& tree, std::span<const float> terms) {
  std::vector<float> values(terms.begin(), terms.end());
  for (const Nodes& children : tree.additions) {
    values.push_back(children.size() == 2 ? values[children[0]] + values[children[1]]
                                          : add_fused(values, children));
  }
  return values.back();
}

Adder adder_of(const SumTree& tree) {
  return [=](int64_t, std::span<const float> terms) { return evaluate(tree, terms); };
}

struct Box {
  int64_t terms = 0;
  int64_t sums = 1;
  int64_t target = 0;
  bool half_range = false;
  int64_t calls = 0;

  /// Terms are narrowed as far as a Summer allows.
  SumOrder reveal(const Adder& adder) {
    const auto add = [&](std::span<const float> input) {
      ++calls;
      std::vector<float> results(sums);
      std::vector<float> row(terms);
      for (int64_t sum = 0; sum < sums; ++sum) {
        for (int64_t index = 0; index < terms; ++index) {
          const float term = widen(narrow<BFloat>(input[sum * terms + index]));
          row[index] = half_range ? widen(narrow<Half>(term)) : term;
        }
        results[sum] = adder(sum, row);
      }
      return results;
    };
    return reveal_order({terms, sums, target, half_range, add});
  }
};

struct Example {
  int64_t terms;
  Order order;
  std::string words;
};

std::vector<Example> examples() {
  const auto tail_in_first = [](int64_t index) { return index < 64 ? index % 4 : 0; };
  return {
      {1, sequential, "sequential"},
      {2, sequential, "sequential"},
      {3, backwards, "sequential in reverse"},
      {100, sequential, "sequential"},
      {100, backwards, "sequential in reverse"},
      {40, exchanged(7, 20), "sequential, out of order"},
      {64, pairwise, "pairwise"},
      {100, pairwise, "pairwise"},
      {67, with_tail(64, pairwise), "pairwise, then 3 terms one by one"},
      {64, lanes(2, sequential), "2 interleaved sums"},
      {100, lanes(16, pairwise), "16 interleaved sums, joined pairwise"},
      {128, lanes(16, folded), "16 interleaved sums, joined pairwise"},
      {20, lanes(16, folded), "16 interleaved sums, joined pairwise"},
      {64, lanes(4, backwards), "4 interleaved sums, joined in reverse"},
      {384, lanes(32, sequential, 4), "32 interleaved sums of runs of 4"},
      {128, lanes(32, panels(8, pairwise)),
       "32 interleaved sums, joined as (pairwise in panels of 8)"},
      {69, with_tail(8, lanes(8, folded)),
       "8 interleaved sums, joined pairwise, then 5 terms one by one"},
      {67, grouped(tail_in_first, sequential, sequential),
       "4 interleaved sums, a tail of 3 in 1 of them"},
      {192, panels(48, sequential), "sequential in panels of 48"},
      {97, panels(48, sequential), "sequential in panels of 48, then 1 more term"},
      {152, panels_ending_at({32, 64, 96, 124}), "sequential in panels of 32 and 28"},
      {91, panels_ending_at({32, 62}), "sequential in panels of up to 32"},
      {256, panels(32, sequential, pairwise), "sequential in panels of 32, joined pairwise"},
      {128, panels(16, pairwise), "pairwise in panels of 16"},
      {144, panels(48, lanes(2, sequential)), "2 interleaved sums in panels of 48"},
      {96, panels(32, lanes(4, folded)), "4 interleaved sums, joined pairwise, in panels of 32"},
      {70, panels(35, with_tail(2, lanes(2, sequential))),
       "2 interleaved sums in panels of 35, with tails"},
      {67, panels(32, lanes(4, sequential)),
       "4 interleaved sums in panels of 32 and 3, the last sequential"},
      {12, at_once, "fused at once"},
      {100, fused(16), "fused steps of 16 terms"},
      {64, panels(16, at_once), "fused at once in panels of 16"},
      {192, panels(48, fused(8), pairwise),
       "fused steps of 8 terms in panels of 48, joined pairwise"},
      {128, lanes(2, sequential, 32, fused(16)),
       "2 interleaved sums of runs of 32 (fused steps of 16 terms)"},
  };
}

void expect_tree(const SumOrder& order, const SumTree& tree) {
  EXPECT_TRUE(order.known) << order.words;
  EXPECT_TRUE(order.tree == canonical(tree)) << order.words;
  EXPECT_EQ(order.confirmed, is_binary(tree));
}

void expect_unknown(const SumOrder& order, const std::string& reason) {
  EXPECT_THAT(order.words, StartsWith("not known: "));
  EXPECT_THAT(order.words, HasSubstr(reason));
  EXPECT_FALSE(order.known);
  EXPECT_FALSE(order.confirmed);
  EXPECT_TRUE(order.tree.additions.empty());
}

TEST(Summation, RevealsKnownOrders) {
  for (const Example& example : examples()) {
    const SumTree tree = tree_of(example.terms, example.order);
    for (const int64_t sums : {1, 37}) {
      for (const bool half_range : {false, true}) {
        SCOPED_TRACE(testing::Message() << example.terms << " terms, " << sums << " sums, half "
                                        << half_range << ": " << example.words);
        const SumOrder order =
            Box{example.terms, sums, sums / 2, half_range}.reveal(adder_of(tree));
        expect_tree(order, tree);
        EXPECT_EQ(order.words, example.words);
      }
    }
  }
}

TEST(Summation, NumbersTheTreeCanonically) {
  const SumTree tree{.terms = 5, .additions = {{3, 1}, {2, 0}, {5, 6}, {4, 7}}};
  const SumTree expected{.terms = 5, .additions = {{0, 2}, {1, 3}, {5, 6}, {7, 4}}};
  EXPECT_EQ(Box{.terms = 5}.reveal(adder_of(tree)).tree, expected);
}

TEST(Summation, RevealsRandomTrees) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const int64_t terms = 1 + static_cast<int64_t>(seed / 2);
    const SumTree tree = tree_of(terms, random_order(seed, seed % 2 == 0 ? 2 : 5));
    const SumOrder order = Box{.terms = terms, .sums = 5}.reveal(adder_of(tree));
    expect_tree(order, tree);
    if (terms >= 20) {
      EXPECT_EQ(order.words,
                "an irregular tree of depth " + std::to_string(leaf_spans(tree).back().depth));
    }
  }
}

TEST(Summation, FollowsTheTargetAmongOtherOrders) {
  // The last two differ from the first only in one early rounding.
  const std::vector<Order> orders = {sequential, lanes(2, sequential), backwards, exchanged(1, 2),
                                     exchanged(2, 3)};
  for (const int64_t terms : {4, 9, 64, 300}) {
    std::vector<SumTree> trees;
    trees.reserve(orders.size());
    for (const Order& order : orders) {
      trees.push_back(tree_of(terms, order));
    }
    const Adder adder = [&](int64_t sum, std::span<const float> row) {
      return evaluate(trees[sum % trees.size()], row);
    };
    for (int64_t target = 0; target < std::ssize(trees); ++target) {
      SCOPED_TRACE(testing::Message() << terms << " terms, target " << target);
      expect_tree(Box{terms, 40, target}.reveal(adder), trees[target]);
    }
  }
}

TEST(Summation, KnowsButDoesNotConfirmAWiderAccumulator) {
  const SumOrder order = Box{.terms = 64}.reveal([](int64_t, std::span<const float> terms) {
    return static_cast<float>(std::accumulate(terms.begin(), terms.end(), 0.0));
  });
  EXPECT_EQ(order.words, "sequential");
  EXPECT_TRUE(order.known);
  EXPECT_FALSE(order.confirmed);
}

TEST(Summation, DoesNotKnowCompensatedSums) {
  const Adder kahan = [](int64_t, std::span<const float> terms) {
    float sum = 0;
    float excess = 0;
    for (const float term : terms) {
      const float corrected = term - excess;
      const float next = sum + corrected;
      excess = (next - sum) - corrected;
      sum = next;
    }
    return sum;
  };
  const Adder neumaier = [](int64_t, std::span<const float> terms) {
    float sum = 0;
    float lost = 0;
    for (const float term : terms) {
      const float next = sum + term;
      lost += std::abs(sum) >= std::abs(term) ? (sum - next) + term : (term - next) + sum;
      sum = next;
    }
    return sum + lost;
  };
  for (const bool half_range : {false, true}) {
    expect_unknown(Box{64, 8, 0, half_range}.reveal(kahan), "compensated");
    expect_unknown(Box{64, 8, 0, half_range}.reveal(neumaier), "fit no tree");
  }
}

TEST(Summation, DoesNotKnowBrokenSums) {
  const Adder drops_one = [](int64_t, std::span<const float> terms) {
    return std::accumulate(terms.begin(), terms.end() - 1, 0.0F);
  };
  const Adder repeats_one_instead = [](int64_t, std::span<const float> terms) {
    return std::accumulate(terms.begin(), terms.end() - 1, terms[0]);
  };
  const Adder overflows = [](int64_t, std::span<const float> terms) {
    return std::accumulate(terms.begin(), terms.end(), 0.0F,
                           [](float sum, float term) { return sum + widen(narrow<Half>(term)); });
  };
  const Adder gives_nan = [](int64_t, std::span<const float>) {
    return std::numeric_limits<float>::quiet_NaN();
  };
  expect_unknown(Box{64, 8}.reveal(drops_one), "64 equal terms add up to 63 of them");
  expect_unknown(Box{1, 8}.reveal(drops_one), "add up to 0");
  expect_unknown(Box{64, 8}.reveal(repeats_one_instead), "no count");
  expect_unknown(Box{64, 8}.reveal(overflows), "nan");
  expect_unknown(Box{64, 8}.reveal(gives_nan), "nan");
}

TEST(Summation, DoesNotKnowAnOrderThatChanges) {
  for (const int64_t terms : {3, 5, 64}) {
    Box box{.terms = terms, .sums = 8};
    const SumOrder order = box.reveal([&](int64_t, std::span<const float> row) {
      return evaluate(tree_of(terms, random_order(box.calls, 2)), row);
    });
    expect_unknown(order, terms == 64 ? "in another call" : "");
  }
}

TEST(Summation, StopsWhereHalfRangeCannotSwamp) {
  Box box{.terms = 16385, .half_range = true};
  expect_unknown(box.reveal({}), "16,385 terms are too many");
  EXPECT_EQ(box.calls, 0);
}

TEST(Summation, StopsAtTheLimitOfCalls) {
  // One fused addition needs a probe for every pair. This box is one, as far as probes can tell.
  constexpr int64_t kTerms = 800;
  int64_t calls = 0;
  const auto add = [&](std::span<const float> terms) {
    return std::vector<float>{calls++ == 0 ? terms[0] * kTerms : 0.0F};
  };
  expect_unknown(reveal_order({.terms = kTerms, .sums = 1, .add = add}), "more than 262,144 calls");
  EXPECT_LE(calls, 262144);
}

TEST(Summation, NeedsFewCallsWhenSumsAreMany) {
  for (const Order& order : {Order(sequential), Order(pairwise), lanes(16, folded), fused(16)}) {
    const SumTree tree = tree_of(256, order);
    Box box{.terms = 256, .sums = 256};
    expect_tree(box.reveal(adder_of(tree)), tree);
    EXPECT_LE(box.calls, 55);
  }
}

TEST(OrderWords, TakeTreesOfAnyDepth) {
  EXPECT_EQ(order_words(tree_of(200000, sequential)), "sequential");
  EXPECT_EQ(order_words(tree_of(200000, panels(4, sequential))), "sequential in panels of 4");
}

}  // namespace
}  // namespace lockstep
