#include "harness/trace/comparator.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "engine/base/error.h"
#include "engine/base/thread_pool.h"
#include "engine/inference/distribution.h"
#include "engine/models/forward.h"

namespace lockstep {
namespace {

uint64_t key_of(const TraceRow& row) {
  const uint64_t sequence = static_cast<uint32_t>(row.sequence);
  return row.key != 0 ? row.key : sequence << 32U | static_cast<uint32_t>(row.position);
}

void expect_same_token(const TraceRow& a, const TraceRow& b) {
  if (a.token != b.token) {
    refuse(
        "the traces are of different input: sequence {}, position {} holds token {} in the first "
        "and {} in the second",
        a.sequence, a.position, a.token, b.token);
  }
}

/// NaN wins, where std::max would drop it.
double worse_of(double a, double b) {
  return std::isnan(a) || a > b ? a : b;
}

double margin_of(std::span<const float> logits, Token choice) {
  float second = -HUGE_VALF;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    second = token == choice ? second : std::max(second, logits[token]);
  }
  return static_cast<double>(logits[choice]) - second;
}

template <typename Rank>
std::optional<NodeDifference> least_differing(
    const std::unordered_map<std::string, NodeDifference>& nodes, const Rank& rank) {
  const NodeDifference* least = nullptr;
  for (const auto& [name, node] : nodes) {
    if (node.differing > 0 && (least == nullptr || rank(node) < rank(*least))) {
      least = &node;
    }
  }
  return least == nullptr ? std::nullopt : std::optional(*least);
}

Overlap overlap(size_t shared, size_t in_a, size_t in_b) {
  return {static_cast<int64_t>(shared), static_cast<int64_t>(in_a - shared),
          static_cast<int64_t>(in_b - shared)};
}

Overlap overlap(const std::vector<TraceRow>& a, const std::vector<TraceRow>& b) {
  std::unordered_map<uint64_t, const TraceRow*> in_b;
  for (const TraceRow& row : b) {
    in_b.emplace(key_of(row), &row);
  }
  size_t shared = 0;
  for (const TraceRow& row : a) {
    if (const auto found = in_b.find(key_of(row)); found != in_b.end()) {
      expect_same_token(row, *found->second);
      ++shared;
    }
  }
  return overlap(shared, a.size(), b.size());
}

}  // namespace

std::vector<double> NodeDifference::relative_by_row() const {
  std::vector<double> relative(by_row.size());
  std::ranges::transform(by_row, relative.begin(), &RowDifference::relative);
  return relative;
}

std::optional<Difference> NodeDifference::values() const {
  const Difference difference = meter.result();
  return difference.values > 0 ? std::optional(difference) : std::nullopt;
}

double LogitsDifference::kl_mean() const {
  return divergence.count() > 0 ? divergence.value() : NAN;
}

void SoftmaxCache::prepare(const TracedNode& logits, std::span<const int64_t> rows,
                           ThreadPool& pool) {
  std::vector<std::pair<int64_t, Row*>> unknown;
  for (const int64_t row : rows) {
    if (const auto [entry, added] = rows_.try_emplace(logits.digests[row]); added) {
      unknown.emplace_back(row, &entry->second);
    }
  }
  pool.for_each(std::ssize(unknown), [&](int64_t index, int /*worker*/) {
    const std::span<const float> values = logits.row(unknown[index].first);
    *unknown[index].second = {log_partition(values), most_likely(values), all_finite(values)};
  });
}

TraceComparator& TraceComparator::against(const Trace& reference) {
  reference_ = &reference;
  row_indices_.clear();
  node_indices_.clear();
  for (auto& [name, node] : nodes_) {
    node.by_row.clear();
  }
  for (size_t index = 0; index < reference.nodes.size(); ++index) {
    node_indices_.emplace(reference.nodes[index].name, index);
  }
  return *this;
}

/// In the order of `a`, which is one of the reference's lists.
std::vector<TraceComparator::RowPair> TraceComparator::line_up(const std::vector<TraceRow>& a,
                                                               const std::vector<TraceRow>& b) {
  const auto [entry, added] = row_indices_.try_emplace(&a);
  std::unordered_map<uint64_t, int64_t>& rows = entry->second;
  for (int64_t row = 0; added && row < std::ssize(a); ++row) {
    rows.emplace(key_of(a[row]), row);
  }
  std::vector<RowPair> pairs;
  for (int64_t row = 0; row < std::ssize(b); ++row) {
    const auto found = rows.find(key_of(b[row]));
    if (found != rows.end() && b[row].key != TraceRow::kUnmatched) {
      expect_same_token(a[found->second], b[row]);
      pairs.push_back({found->second, row});
    }
  }
  std::ranges::stable_sort(pairs, {}, &RowPair::a);
  return pairs;
}

bool TraceComparator::add(const Trace& part) {
  // Most nodes share their lists of rows, and so their pairs.
  std::map<Both<const std::vector<TraceRow>*>, std::vector<RowPair>> shared;
  std::deque<std::vector<RowPair>> own;
  std::vector<Match> matches;
  for (const TracedNode& b : part.nodes) {
    const auto found = node_indices_.find(b.name);
    if (found == node_indices_.end() || b.digests.empty()) {
      continue;
    }
    const TracedNode& a = reference_->nodes[found->second];
    const Both<const std::vector<TraceRow>*> lists = {&reference_->rows_of(a), &part.rows_of(b)};
    std::vector<RowPair>* pairs = nullptr;
    if (alignment_ == Alignment::kInOrder) {
      pairs = &own.emplace_back();
      const int64_t done = nodes_.contains(b.name) ? nodes_.at(b.name).rows : 0;
      for (int64_t row = 0; row < std::ssize(b.digests); ++row) {
        pairs->push_back({done + row, row});
      }
    } else {
      const auto [entry, added] = shared.try_emplace(lists);
      pairs = &entry->second;
      if (added) {
        *pairs = line_up(*lists[0], *lists[1]);
      }
    }
    // A run that stopped early, or a node that later evaluations lack, has only its first rows.
    const auto is_missing = [&](const RowPair& pair) {
      return pair.a >= std::ssize(a.digests) || pair.b >= std::ssize(b.digests);
    };
    if (std::ranges::any_of(*pairs, is_missing)) {
      pairs = &own.emplace_back(*pairs);
      std::erase_if(*pairs, is_missing);
    }
    if (pairs->empty()) {
      continue;
    }
    const auto [entry, added] = nodes_.try_emplace(b.name);
    if (added) {
      entry->second = {a.location(), found->second, static_cast<size_t>(&b - part.nodes.data()),
                       a.is_layer_output()};
    }
    matches.push_back({&a, &b, *pairs, &entry->second});
  }
  return compare_matches(part, matches);
}

bool TraceComparator::compare_matches(const Trace& part, std::vector<Match>& matches) {
  bool differs = false;
  for (const Match& match : matches) {
    differs = compare_digests(part, match) || differs;
  }
  std::erase_if(matches, [](const Match& match) {
    const Both<int64_t> widths = {std::ssize(match.a->row(0)), std::ssize(match.b->row(0))};
    match.difference->widths = widths;
    return widths[0] == 0 || widths[0] != widths[1];
  });
  compare_values(matches);
  if (pool_ == nullptr) {
    return differs;
  }
  note_peak(part, matches);
  for (const Match& match : matches) {
    if (match.a->is_logits()) {
      add_logits(part, match);
    } else if (match.a->is_model_output()) {
      for (const auto [a, b] : match.pairs) {
        const double own = cosine(match.a->row(a), match.b->row(b));
        if (own <= logits_.cosine.value_or(own)) {
          logits_.cosine = own;
          logits_.peak = {reference_->rows_of(*match.a)[a], part.rows_of(*match.b)[b]};
        }
      }
    }
  }
  return differs;
}

bool TraceComparator::compare_digests(const Trace& part, const Match& match) {
  NodeDifference& difference = *match.difference;
  const int64_t before = difference.differing;
  difference.rows += std::ssize(match.pairs);
  for (const auto [a, b] : match.pairs) {
    if (match.a->digests[a] != match.b->digests[b] && difference.differing++ == 0) {
      difference.first_row = a;
      difference.first_row_in_b = b;
      difference.tokens = {reference_->rows_of(*match.a)[a], part.rows_of(*match.b)[b]};
      difference.location = difference.location.at(difference.tokens[1]);
      difference.kernels = {match.a->kernels.at(a), match.b->kernels.at(b)};
    }
  }
  return difference.differing > before;
}

/// Each row has a meter of its own, so that the sums do not depend on how the threads share the
/// rows.
void TraceComparator::compare_values(std::span<Match> matches) const {
  struct Row {
    Match* match;
    size_t pair;
    DifferenceMeter meter;
  };
  std::vector<Row> rows;
  for (Match& match : matches) {
    match.relative.resize(match.pairs.size());
    for (size_t pair = 0; pair < match.pairs.size(); ++pair) {
      rows.push_back({&match, pair});
    }
  }
  const auto measure = [&](int64_t index, int /*worker*/) {
    auto& [match, pair, meter] = rows[index];
    const auto [a, b] = match->pairs[pair];
    match->relative[pair] =
        meter.add(match->b->row(b), match->a->row(a), a * match->difference->widths[0]);
  };
  ThreadPool alone(1);
  (pool_ != nullptr ? *pool_ : alone).for_each(std::ssize(rows), measure);
  for (const Row& row : rows) {
    row.match->difference->meter.merge(row.meter, 0);
  }
}

void TraceComparator::note_peak(const Trace& part, std::span<const Match> matches) {
  const size_t earlier = peaks_.size();
  for (const Match& match : matches) {
    for (size_t index = 0; index < match.pairs.size(); ++index) {
      const auto [a, b] = match.pairs[index];
      const double size =
          visible(match.a->digests[a] != match.b->digests[b], match.relative[index]);
      const Both<TraceRow> tokens = {reference_->rows_of(*match.a)[a], part.rows_of(*match.b)[b]};
      match.difference->by_row.push_back({tokens, size});
      if (size > peak()) {
        peaks_.resize(earlier);
        peaks_.emplace_back(size, tokens);
      }
    }
  }
}

void TraceComparator::add_logits(const Trace& part, const Match& match) {
  Both<std::vector<int64_t>> rows;
  for (const auto [a, b] : match.pairs) {
    rows[0].push_back(a);
    rows[1].push_back(b);
  }
  softmax_->prepare(*match.a, rows[0], *pool_);
  softmax_->prepare(*match.b, rows[1], *pool_);
  std::vector<double> divergences(match.pairs.size());
  const std::span<RowDifference> added =
      std::span(match.difference->by_row).last(match.pairs.size());
  pool_->for_each(std::ssize(divergences), [&](int64_t index, int /*worker*/) {
    const auto [a, b] = match.pairs[index];
    if (match.a->digests[a] != match.b->digests[b]) {
      added[index].relative = visible(true, centred_difference(match.b->row(b), match.a->row(a)));
      divergences[index] = kl_divergence(match.a->row(a), softmax_->of(*match.a, a).partition,
                                         match.b->row(b), softmax_->of(*match.b, b).partition);
    }
  });
  for (size_t index = 0; index < match.pairs.size(); ++index) {
    const auto [a, b] = match.pairs[index];
    const Both<TraceRow> tokens = {reference_->rows_of(*match.a)[a], part.rows_of(*match.b)[b]};
    const double relative = match.relative[index];
    ++logits_.rows;
    double& at_position = logits_.by_position[tokens[0].position];
    at_position = worse_of(at_position, relative);
    if (!(relative < largest_in_logits_)) {
      largest_in_logits_ = std::isnan(relative) ? HUGE_VAL : relative;
      logits_.peak = tokens;
    }
    add_prediction({match.a->row(a), match.b->row(b)},
                   {softmax_->of(*match.a, a), softmax_->of(*match.b, b)}, tokens,
                   divergences[index]);
  }
}

void TraceComparator::add_prediction(const Both<std::span<const float>>& logits,
                                     const Both<SoftmaxCache::Row>& softmax,
                                     const Both<TraceRow>& tokens, double divergence) {
  if (!softmax[0].finite || !softmax[1].finite) {
    ++logits_.non_finite_rows;
    for (const size_t side : kSides) {
      if (!softmax[side].finite && !logits_.first_non_finite[side]) {
        logits_.first_non_finite[side] = tokens[side];
      }
    }
    return;
  }
  logits_.divergence.add(divergence);
  logits_.kl_max = std::max(logits_.kl_max, divergence);
  if (const Token target = tokens[0].target; target >= 0) {
    logits_.loss_change.add((softmax[1].partition - logits[1][target]) -
                            (softmax[0].partition - logits[0][target]));
  }
  if (softmax[0].choice != softmax[1].choice) {
    TopTokenMismatch& flip = logits_.flips.emplace_back(TopTokenMismatch{tokens[1]});
    for (const size_t side : kSides) {
      flip.choices[side] = {softmax[side].choice, margin_of(logits[side], softmax[side].choice)};
    }
  }
}

std::vector<NodeDifference> TraceComparator::nodes() const {
  std::vector<NodeDifference> all;
  all.reserve(nodes_.size());
  for (const auto& [name, node] : nodes_) {
    all.push_back(node);
  }
  std::ranges::sort(all, {}, &NodeDifference::node);
  return all;
}

std::optional<NodeDifference> TraceComparator::first() const {
  return least_differing(nodes_, [](const NodeDifference& node) { return node.node; });
}

std::optional<NodeDifference> TraceComparator::earliest() const {
  return least_differing(
      nodes_, [](const NodeDifference& node) { return std::pair(node.tokens[1].step, node.node); });
}

LogitsDifference TraceComparator::logits() const {
  LogitsDifference logits = logits_;
  for (const std::string_view name : {kLogitsRole, kEmbeddingsRole}) {
    if (const auto node = nodes_.find(std::string(name)); node != nodes_.end()) {
      logits.relative = node->second.meter.result().relative;
    }
  }
  return logits;
}

std::string TraceComparator::vocabulary_mismatch() const {
  const auto node = nodes_.find(std::string(kLogitsRole));
  const Both<int64_t> widths = node == nodes_.end() ? Both<int64_t>{} : node->second.widths;
  return widths[0] == widths[1] ? ""
                                : fmt::format("one side has {} logits a token, and the other {}",
                                              widths[0], widths[1]);
}

std::vector<Both<TraceRow>> TraceComparator::suspects() const {
  constexpr double kLeap = 16;
  std::vector<Both<TraceRow>> tokens;
  bool leapt = false;
  for (const auto& peak : peaks_) {
    const bool leaps = !leapt && peak.first * kLeap >= peaks_.back().first;
    leapt = leapt || leaps;
    if (leaps || &peak == &peaks_.front() || &peak == &peaks_.back()) {
      tokens.push_back(peak.second);
    }
  }
  if (logits_.peak) {
    tokens.push_back(*logits_.peak);
  }
  return tokens;
}

std::vector<TraceRow> tokens_of(std::span<const Both<TraceRow>> pairs, size_t side) {
  std::vector<TraceRow> tokens(pairs.size());
  std::ranges::transform(pairs, tokens.begin(),
                         [&](const Both<TraceRow>& pair) { return pair[side]; });
  return tokens;
}

std::optional<NodeDifference> first_difference(const Trace& a, const Trace& b) {
  TraceComparator comparator(nullptr, TraceComparator::Alignment::kInOrder);
  comparator.against(a).add(b);
  return comparator.first();
}

const NodeDifference* TraceComparison::first() const {
  const auto found =
      std::ranges::find_if(nodes, [](const NodeDifference& node) { return node.differing > 0; });
  return found == nodes.end() ? nullptr : &*found;
}

TraceComparison compare_traces(const Trace& a, const Trace& b) {
  TraceComparison comparison{.tokens = overlap(a.tokens, b.tokens),
                             .outputs = overlap(a.outputs, b.outputs)};
  TraceComparator comparator;
  comparator.against(a).add(b);
  comparison.nodes = comparator.nodes();
  std::set<std::string_view> names;
  for (const Trace* trace : {&a, &b}) {
    for (const TracedNode& node : trace->nodes) {
      names.insert(node.name);
    }
  }
  comparison.names =
      overlap(a.nodes.size() + b.nodes.size() - names.size(), a.nodes.size(), b.nodes.size());
  comparison.absent = comparison.names.shared - std::ssize(comparison.nodes);
  if (comparison.nodes.empty()) {
    const char* cause = comparison.names.shared == 0
                            ? "no node has the same name in both"
                            : "each node that both list is absent from one, or has no row in both";
    refuse("the traces have nothing in common: {}",
           comparison.tokens.shared == 0 ? "no sequence and position is in both" : cause);
  }
  return comparison;
}

}  // namespace lockstep
