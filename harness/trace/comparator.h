// Compares a run with a reference trace, a part at a time, so that only the reference is held.
// Nodes line up by name, and rows by their keys.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "engine/inference/perplexity.h"
#include "harness/trace/difference.h"
#include "harness/trace/trace.h"

namespace lockstep {

struct RowDifference {
  Both<TraceRow> tokens;
  double relative = 0;
};

struct NodeDifference {
  Location location;     ///< With the first token that differs, as the compared run has it.
  size_t node = 0;       ///< Its index in the reference.
  size_t node_in_b = 0;  ///< Its index in the part that first had it.
  bool layer_output = false;
  int64_t rows = 0;       ///< That were compared: at least one.
  int64_t differing = 0;  ///< Rows whose digests differ.

  // Of the first row that differs.
  int64_t first_row = -1;  ///< In the reference.
  int64_t first_row_in_b = -1;
  Both<TraceRow> tokens;
  Both<std::string> kernels;

  /// Of the rows that both sides kept, if they are of one size. The index of the first mismatch is
  /// into the reference's values.
  DifferenceMeter meter;
  Both<int64_t> widths{};
  /// Since the last reference, if the comparator has a pool. Logits count from their mean.
  std::vector<RowDifference> by_row;

  std::optional<Difference> values() const;
  std::vector<double> relative_by_row() const;
};

/// A position at which the two sides' likeliest tokens differ.
struct TopTokenMismatch {
  struct Choice {
    Token token = 0;
    double margin = 0;  ///< Of its logit over the best of the others.
    std::optional<std::string> text;
  };

  TraceRow row;
  Both<Choice> choices;
};

/// What a difference in the logits amounts to.
struct LogitsDifference {
  int64_t rows = 0;
  double relative = 0;
  std::map<int64_t, double> by_position;  ///< The largest relative difference of a row.
  std::optional<Both<TraceRow>> peak;     ///< The last of the rows that differ most.

  /// Rows that are not finite on a side count in none of the figures below them here.
  int64_t non_finite_rows = 0;
  Both<std::optional<TraceRow>> first_non_finite;
  Mean divergence;
  double kl_max = 0;
  Mean loss_change;
  std::vector<TopTokenMismatch> flips;

  /// The lowest of any row, if they are embeddings. Only `relative` and `peak` count beside it.
  std::optional<double> cosine;

  double kl_mean() const;
};

/// The softmax of rows of logits, remembered by their digests: most rows recur in several runs.
class SoftmaxCache {
 public:
  struct Row {
    double partition = 0;  ///< The logarithm of the sum of the exponentials.
    Token choice = 0;
    bool finite = true;
  };

  /// Works out the given rows of `logits`, in parallel.
  void prepare(const TracedNode& logits, std::span<const int64_t> rows, ThreadPool& pool);
  const Row& of(const TracedNode& logits, int64_t row) const {
    return rows_.at(logits.digests[row]);
  }
  void clear() { rows_.clear(); }

 private:
  std::unordered_map<uint64_t, Row> rows_;
};

class TraceComparator {
 public:
  enum class Alignment : uint8_t {
    kByKey,
    kInOrder,  ///< For two runs of one script, in which a key may recur.
  };

  /// Without a `pool` it leaves the logits' effect out.
  explicit TraceComparator(ThreadPool* pool = nullptr, Alignment alignment = Alignment::kByKey,
                           std::shared_ptr<SoftmaxCache> softmax = std::make_shared<SoftmaxCache>())
      : pool_(pool), alignment_(alignment), softmax_(std::move(softmax)) {}

  /// For the parts from now on, during which `reference` must live. The figures carry over.
  TraceComparator& against(const Trace& reference);

  /// Returns whether any row of this part differs. Throws an InputError if two rows that line up
  /// have different tokens.
  bool add(const Trace& part);

  /// The nodes that had a row on both sides, in the reference's order.
  std::vector<NodeDifference> nodes() const;
  /// Of the nodes that differ, the first in the graph.
  std::optional<NodeDifference> first() const;
  /// The same among the nodes that differ in the earliest evaluation in which any does.
  std::optional<NodeDifference> earliest() const;

  LogitsDifference logits() const;
  /// The largest relative difference of any row so far.
  double peak() const { return peaks_.empty() ? 0 : peaks_.back().first; }
  /// Throws `Error` if the sides have different numbers of logits a token.
  template <typename Error>
  void expect_one_vocabulary() const {
    if (const std::string message = vocabulary_mismatch(); !message.empty()) {
      throw Error(message);
    }
  }

  /// The tokens at which the difference in the values appears, leaps and peaks, in that order; and
  /// last the one whose logits differ most, even if by nothing. A bug shows at one of them.
  std::vector<Both<TraceRow>> suspects() const;

 private:
  struct RowPair {
    int64_t a = 0;
    int64_t b = 0;
  };

  /// A node of the part, beside the reference's.
  struct Match {
    const TracedNode* a;
    const TracedNode* b;
    std::span<const RowPair> pairs;
    NodeDifference* difference;
    std::vector<double> relative;  ///< Of each pair, if both have values.
  };

  std::vector<RowPair> line_up(const std::vector<TraceRow>& a, const std::vector<TraceRow>& b);
  bool compare_matches(const Trace& part, std::vector<Match>& matches);
  bool compare_digests(const Trace& part, const Match& match);
  void compare_values(std::span<Match> matches) const;
  void note_peak(const Trace& part, std::span<const Match> matches);
  void add_logits(const Trace& part, const Match& match);
  void add_prediction(const Both<std::span<const float>>& logits,
                      const Both<SoftmaxCache::Row>& softmax, const Both<TraceRow>& tokens,
                      double divergence);
  std::string vocabulary_mismatch() const;

  ThreadPool* pool_;
  Alignment alignment_;
  std::shared_ptr<SoftmaxCache> softmax_;

  const Trace* reference_ = nullptr;
  std::unordered_map<std::string_view, size_t> node_indices_;
  /// For each list of rows that the reference has, the row of each key.
  std::map<const std::vector<TraceRow>*, std::unordered_map<uint64_t, int64_t>> row_indices_;

  std::unordered_map<std::string, NodeDifference> nodes_;
  LogitsDifference logits_;
  double largest_in_logits_ = 0;
  std::vector<std::pair<double, Both<TraceRow>>> peaks_;  ///< Each larger than all before it.
};

/// Of one side.
std::vector<TraceRow> tokens_of(std::span<const Both<TraceRow>> pairs, size_t side);

/// Where two runs of one script first differ, as far as both have got.
std::optional<NodeDifference> first_difference(const Trace& a, const Trace& b);

/// How many things both traces have, and how many one has alone.
struct Overlap {
  int64_t shared = 0;
  int64_t only_in_a = 0;
  int64_t only_in_b = 0;
};

/// Of two whole traces, which may come from anywhere.
struct TraceComparison {
  std::vector<NodeDifference> nodes;  ///< At least one.
  Overlap names;                      ///< Of nodes.
  Overlap tokens;
  Overlap outputs;
  /// Nodes that both list and that are not in `nodes`: absent from a side, or with no row in
  /// common.
  int64_t absent = 0;

  /// The first node that differs, or null.
  const NodeDifference* first() const;
};

/// Refuses traces of different tokens, and traces that have nothing in common, which must not pass
/// for identical.
TraceComparison compare_traces(const Trace& a, const Trace& b);

}  // namespace lockstep
