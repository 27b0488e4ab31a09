#include "harness/explain/probe/summation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/math/random.h"
#include "harness/explain/probe/sum_tree.h"

namespace lockstep {
namespace {

/// Ends a search. The message is the reason, to follow "not known: ".
class UnknownOrder : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct TermPair {
  int64_t first = 0;
  int64_t second = 0;
};

/// Answers for many pairs at once, as that is cheaper than one by one.
using MeetingSizes = std::function<std::vector<int64_t>(std::span<const TermPair> pairs)>;

constexpr int64_t kNoParent = -1;

[[noreturn]] void fit_no_tree(TermPair pair, int64_t size, int64_t expected) {
  throw UnknownOrder(
      fmt::format("the counts fit no tree (terms {} and {} meet in a sum of {}, not {})",
                  pair.first, pair.second, size, expected));
}

/// Breadth first: each round asks about every set of leaves whose shape is still open.
class Search {
 public:
  explicit Search(int64_t terms) : terms_(terms) {
    std::vector<int64_t> leaves(terms);
    std::iota(leaves.begin(), leaves.end(), 0);
    open(std::move(leaves), kNoParent);
  }

  bool finished() const { return open_.empty(); }

  /// A random pivot halves a sequential sum on average, whichever way that runs.
  void round(const MeetingSizes& ask, math::Random& random) {
    std::vector<OpenSet> sets = std::exchange(open_, {});
    std::vector<TermPair> pairs;
    for (OpenSet& set : sets) {
      std::swap(set.leaves[random.below(std::ssize(set.leaves))], set.leaves.back());
      set.pivot = set.leaves.back();
      set.leaves.pop_back();
      for (const int64_t leaf : set.leaves) {
        pairs.push_back({set.pivot, leaf});
      }
    }
    const std::vector<int64_t> sizes = ask(pairs);
    auto size = sizes.begin();
    for (const OpenSet& set : sets) {
      Groups groups;
      for (const int64_t leaf : set.leaves) {
        groups[*size++].push_back(leaf);
      }
      climb(set, std::move(groups));
    }
  }

  SumTree tree() const {
    // A child has fewer leaves than its parent.
    std::vector<int64_t> order(additions_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t left, int64_t right) {
      return additions_[left].size < additions_[right].size;
    });
    SumTree sorted{.terms = terms_, .additions = {}};
    std::vector<int64_t> renamed(order.size());
    for (const int64_t index : order) {
      renamed[index] = node_count(sorted);
      for (int64_t& child : sorted.additions.emplace_back(additions_[index].children)) {
        child = child < terms_ ? child : renamed[child - terms_];
      }
    }
    return canonical(sorted);
  }

 private:
  struct Addition {
    int64_t size = 0;
    std::vector<int64_t> children;
  };

  /// The leaves of one child of `parent`, or of several if that addition is fused.
  struct OpenSet {
    std::vector<int64_t> leaves;
    int64_t parent = kNoParent;  ///< In `additions_`.
    int64_t pivot = 0;
  };

  /// Leaves by the size of the addition where they meet a pivot.
  using Groups = std::map<int64_t, std::vector<int64_t>>;

  void attach(int64_t node, int64_t parent) {
    if (parent != kNoParent) {
      additions_[parent].children.push_back(node);
    }
  }

  void open(std::vector<int64_t> leaves, int64_t parent) {
    if (leaves.size() == 1) {
      attach(leaves.front(), parent);
    } else {
      open_.push_back({.leaves = std::move(leaves), .parent = parent});
    }
  }

  /// Each group is what one addition on the way up from the pivot adds to it.
  void climb(const OpenSet& set, Groups groups) {
    int64_t node = set.pivot;
    int64_t below = 1;
    for (auto& [size, leaves] : groups) {
      if (set.parent != kNoParent && size == additions_[set.parent].size) {
        open(std::move(leaves), set.parent);
        continue;
      }
      below += std::ssize(leaves);
      if (size != below) {
        fit_no_tree({set.pivot, leaves.front()}, size, below);
      }
      const int64_t index = std::ssize(additions_);
      additions_.push_back({.size = size, .children = {node}});
      open(std::move(leaves), index);
      node = terms_ + index;
    }
    attach(node, set.parent);
  }

  int64_t terms_;
  std::vector<Addition> additions_;
  std::vector<OpenSet> open_;
};

void spot_check(const SumTree& tree, const MeetingSizes& ask, int64_t count, math::Random& random) {
  std::vector<TermPair> pairs(count);
  for (TermPair& pair : pairs) {
    pair.first = random.below(tree.terms);
    pair.second = (pair.first + 1 + random.below(tree.terms - 1)) % tree.terms;
  }
  const std::vector<int64_t> sizes = ask(pairs);
  const std::vector<int64_t> parents = parents_of(tree);
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  for (int64_t index = 0; index < count; ++index) {
    int64_t left = pairs[index].first;
    int64_t right = pairs[index].second;
    while (left != right) {
      int64_t& lower = left < right ? left : right;
      lower = parents[lower];
    }
    if (sizes[index] != spans[left].count) {
      fit_no_tree(pairs[index], sizes[index], spans[left].count);
    }
  }
}

/// The canonical tree that fits every answer, and `spot_checks` further ones that it was not built
/// from. Throws UnknownOrder if there is none.
SumTree search_tree(int64_t terms, const MeetingSizes& ask, int64_t spot_checks,
                    math::Random& random) {
  Search search(terms);
  while (!search.finished()) {
    search.round(ask, random);
  }
  SumTree tree = search.tree();
  if (terms > 1) {
    spot_check(tree, ask, spot_checks, random);
  }
  return tree;
}

/// `large` swamps any sum of units, and every such sum is exact, up to `most_terms`.
struct ProbeValues {
  float unit;
  float large;
  int64_t most_terms;
};

constexpr ProbeValues kFullRange{1.0F, 0x1p100F, int64_t{1} << 24};
/// Just under 2^15, half a unit in the last place is 2^-10, which is 2^14 units.
constexpr ProbeValues kHalfRange{0x1p-24F, 0x1p15F, int64_t{1} << 14};

/// In the middle of its binade, so that small terms of either sign round alike against it.
constexpr float kAnchor = 0x1.8p14F;
constexpr float kAnchorSpacing = 0x1p-9F;

constexpr int64_t kScatteredTrials = 8;
constexpr int64_t kAnchoredTrials = 16;
constexpr int64_t kRepeatedTrials = 2;
/// Different orders of fewer terms than this often round alike, and get more trials.
constexpr int64_t kFewTerms = 32;
constexpr int64_t kMoreTrials = 3;

/// The time of a call goes with its count of terms, so large calls get a lower limit.
int64_t call_limit(const Summer& summer) {
  return std::clamp<int64_t>((int64_t{1} << 36) / summer.terms / summer.sums, 1 << 10, 1 << 18);
}

bool same_bits(float left, float right) {
  return bit_cast<uint32_t>(left) == bit_cast<uint32_t>(right);
}

/// 8 significant bits, either sign, and a magnitude in [2^exponent, 2^(exponent + 1)).
float short_float(int64_t exponent, math::Random& random) {
  const auto significand = static_cast<float>(128 + random.below(128));
  const float magnitude = std::ldexp(significand, static_cast<int>(exponent) - 7);
  return random.below(2) == 0 ? magnitude : -magnitude;
}

/// Terms from all over F16's normal range. Half cancel the others, or else the sum would be so
/// large as to hide most roundings.
std::vector<float> scattered_terms(int64_t count, math::Random& random) {
  std::vector<float> terms(count);
  for (int64_t index = 0; index < count; ++index) {
    const bool cancels = index % 2 == 1;
    terms[index] = cancels ? -terms[index - 1] : short_float(random.below(28) - 14, random);
  }
  for (int64_t index = count - 1; index > 0; --index) {
    std::swap(terms[index], terms[random.below(index + 1)]);
  }
  return terms;
}

/// Anchors that alternate in sign along `order`, among terms just under half their last place,
/// which are lost one by one but not in twos. If `order` is a tree's, no partial sum outgrows one
/// anchor, so a rounding deep in the tree reaches the root.
std::vector<float> anchored_terms(std::span<const int64_t> order, math::Random& random) {
  std::vector<float> terms(order.size());
  float anchor = kAnchor;
  for (const int64_t leaf : order) {
    if (random.below(2) == 0) {
      terms[leaf] = std::exchange(anchor, -anchor);
    } else {
      terms[leaf] = kAnchorSpacing * static_cast<float>(224 + random.below(32)) / 512;
    }
  }
  return terms;
}

/// The box, with the sums that have so far behaved like the target: its peers. Each peer answers
/// one probe in a call.
class Prober {
 public:
  explicit Prober(const Summer& summer)
      : summer_(summer),
        values_(summer.half_range ? kHalfRange : kFullRange),
        random_(0, "summation"),
        peers_(summer.sums) {
    std::iota(peers_.begin(), peers_.end(), 0);
  }

  SumOrder reveal() {
    if (summer_.terms > values_.most_terms) {
      throw UnknownOrder(fmt::format("{} terms are too many to swamp; the limit is {}",
                                     with_commas(summer_.terms), with_commas(values_.most_terms)));
    }
    input_.resize(summer_.sums * summer_.terms);
    require_every_term();
    for (int64_t trial = 0; trial < trial_count(kScatteredTrials); ++trial) {
      run_trial(scattered_terms(summer_.terms, random_));
    }
    require_repeatable();
    SumTree tree = target_tree();
    const bool confirmed = reproduces_trials(tree);
    if (!confirmed) {
      require_uncompensated(tree);
    }
    std::string words = order_words(tree);
    return {std::move(words), true, std::move(tree), confirmed};
  }

 private:
  struct Trial {
    std::vector<float> terms;
    float sum = 0;  ///< The target's.
  };

  int64_t trial_count(int64_t usual) const {
    return summer_.terms < kFewTerms ? usual * kMoreTrials : usual;
  }

  /// Before the calls, so that a search that cannot finish does not spend them.
  void spend(int64_t calls) {
    if (calls_ + calls > call_limit(summer_)) {
      throw UnknownOrder(
          fmt::format("it would take more than {} calls", with_commas(call_limit(summer_))));
    }
    calls_ += calls;
  }

  std::vector<float> call() const {
    std::vector<float> sums = summer_.add(input_);
    LOCKSTEP_ASSERT(std::ssize(sums) == summer_.sums);
    return sums;
  }

  /// Gives every sum the same terms, drops the peers that differ, and returns the target's sum.
  float broadcast(std::span<const float> terms) {
    spend(1);
    for (int64_t sum = 0; sum < summer_.sums; ++sum) {
      std::copy(terms.begin(), terms.end(), input_.begin() + sum * summer_.terms);
    }
    holds_units_ = false;
    const std::vector<float> sums = call();
    const float wanted = sums[summer_.target];
    std::erase_if(peers_, [&](int64_t peer) { return !same_bits(sums[peer], wanted); });
    return wanted;
  }

  void run_trial(std::vector<float> terms) {
    const float sum = broadcast(terms);
    trials_.push_back({std::move(terms), sum});
  }

  void require_every_term() {
    const float count = broadcast(std::vector<float>(summer_.terms, values_.unit)) / values_.unit;
    if (count != static_cast<float>(summer_.terms)) {
      throw UnknownOrder(fmt::format("{} equal terms add up to {} of them", summer_.terms, count));
    }
  }

  void require_repeatable() {
    for (int64_t index = 0; index < trial_count(kRepeatedTrials); ++index) {
      if (!same_bits(broadcast(trials_[index].terms), trials_[index].sum)) {
        throw UnknownOrder("the same terms gave another sum in another call");
      }
    }
  }

  int64_t meeting_size(TermPair pair, float sum) const {
    const double outside = static_cast<double>(sum) / values_.unit;
    const bool in_range = outside >= 0 && outside <= static_cast<double>(summer_.terms - 2);
    if (!in_range || outside != std::floor(outside)) {
      throw UnknownOrder(fmt::format("cancelling terms {} and {} left {}, which is no count",
                                     pair.first, pair.second, outside));
    }
    return summer_.terms - static_cast<int64_t>(outside);
  }

  std::vector<int64_t> meeting_sizes(std::span<const TermPair> pairs) {
    spend((std::ssize(pairs) + std::ssize(peers_) - 1) / std::ssize(peers_));
    if (!std::exchange(holds_units_, true)) {
      std::fill(input_.begin(), input_.end(), values_.unit);
    }
    std::vector<int64_t> sizes;
    while (!pairs.empty()) {
      const std::span<const TermPair> batch = pairs.first(std::min(pairs.size(), peers_.size()));
      place(batch, values_.large, -values_.large);
      const std::vector<float> sums = call();
      place(batch, values_.unit, values_.unit);
      for (size_t index = 0; index < batch.size(); ++index) {
        sizes.push_back(meeting_size(batch[index], sums[peers_[index]]));
      }
      pairs = pairs.subspan(batch.size());
    }
    return sizes;
  }

  void place(std::span<const TermPair> batch, float first, float second) {
    for (size_t index = 0; index < batch.size(); ++index) {
      input_[peers_[index] * summer_.terms + batch[index].first] = first;
      input_[peers_[index] * summer_.terms + batch[index].second] = second;
    }
  }

  /// Whether closer trials, anchored along `order`, showed that some peers were none. One trial
  /// sees two neighbours exchanged about one time in five, so doubt is worth more of them.
  bool found_false_peers(std::span<const int64_t> order, bool in_doubt) {
    const size_t before = peers_.size();
    const int64_t trials = in_doubt ? kAnchoredTrials * kMoreTrials : trial_count(kAnchoredTrials);
    for (int64_t trial = 0; trial < trials; ++trial) {
      run_trial(anchored_terms(order, random_));
    }
    return peers_.size() < before;
  }

  /// Scattered terms miss an order that differs only deep in the tree. A sum with such an order
  /// can spoil the counts or lend the tree its own shape, and then the search starts again.
  SumTree target_tree() {
    const MeetingSizes ask = [this](std::span<const TermPair> pairs) {
      return meeting_sizes(pairs);
    };
    std::vector<int64_t> ascending(summer_.terms);
    std::iota(ascending.begin(), ascending.end(), 0);
    while (true) {
      const int64_t spot_checks = std::clamp<int64_t>(std::ssize(peers_), 16, 256);
      SumTree tree;
      try {
        tree = search_tree(summer_.terms, ask, spot_checks, random_);
      } catch (const UnknownOrder&) {
        if (peers_.size() > 1 && found_false_peers(ascending, true)) {
          continue;
        }
        throw;
      }
      const bool mixed = peers_.size() > 1 && std::ssize(peers_) < summer_.sums;
      if (!found_false_peers(leaves_in_order(tree), mixed)) {
        return tree;
      }
    }
  }

  bool reproduces_trials(const SumTree& tree) const {
    return is_binary(tree) && std::all_of(trials_.begin(), trials_.end(), [&](const Trial& trial) {
             // Not by bits: a box that starts from zero loses the sign of a zero.
             return add_in_order(tree, trial.terms) == trial.sum;
           });
  }

  /// Kahan's sum counts like a sequential one, since a large term swamps its correction too. It
  /// shows by keeping small terms until a large one comes; a wider accumulator keeps them after.
  void require_uncompensated(const SumTree& tree) {
    const std::vector<LeafSpan> spans = leaf_spans(tree);
    const auto found = std::find_if(spans.begin(), spans.end(),
                                    [](const LeafSpan& span) { return span.depth == 2; });
    if (found == spans.end()) {
      return;
    }
    const std::span<const int64_t> outer = children_of(tree, found - spans.begin());
    const auto inner = std::find_if(outer.begin(), outer.end(),
                                    [&](int64_t child) { return child >= tree.terms; });
    const int64_t later = spans[inner == outer.begin() ? outer[1] : outer[0]].least;

    constexpr float kSmall = 0.375F * kAnchorSpacing;  // One rounds away, but two together do not.
    std::vector<float> terms(tree.terms);
    terms[children_of(tree, *inner)[0]] = kAnchor;
    terms[children_of(tree, *inner)[1]] = kSmall;
    terms[later] = kSmall;
    if (broadcast(terms) <= kAnchor) {
      return;
    }
    terms[later] = -kAnchor;
    if (broadcast(terms) != kSmall) {
      throw UnknownOrder("rounding errors are carried along, as in a compensated sum");
    }
  }

  const Summer& summer_;
  ProbeValues values_;
  math::Random random_;
  std::vector<int64_t> peers_;  ///< The target is always among them.
  std::vector<float> input_;
  bool holds_units_ = false;  ///< Then a probe need only write two terms of `input_`.
  std::vector<Trial> trials_;
  int64_t calls_ = 0;
};

}  // namespace

SumOrder reveal_order(const Summer& summer) {
  LOCKSTEP_ASSERT(summer.terms > 0 && summer.target >= 0 && summer.target < summer.sums);
  try {
    return Prober(summer).reveal();
  } catch (const UnknownOrder& reason) {
    return {.words = fmt::format("not known: {}", reason.what()),
            .tree = {.terms = summer.terms, .additions = {}}};
  }
}

}  // namespace lockstep
