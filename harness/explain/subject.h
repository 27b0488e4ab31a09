// What is explained: a model on some tokens, its backward pass, or one op on its operands.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/explain/site.h"
#include "harness/trace/tracer.h"

namespace lockstep {

/// By node: its output for every row, as F32 [rows, ...]. Null where it is not at hand.
using NodeValues = std::vector<std::shared_ptr<const Tensor>>;

class Subject {
 public:
  virtual ~Subject() = default;

  virtual std::string name() const = 0;
  virtual int64_t tokens() const = 0;
  /// A batch is a multiple of this many.
  virtual int64_t grain() const { return 1; }
  /// In the order of a trace's.
  virtual const std::vector<Node>& nodes() const = 0;

  /// One whole run.
  virtual TracedRun run(const Side& side, const TraceRequest& request) = 0;

  /// The nodes whose outputs a node reads.
  virtual std::vector<size_t> reads(size_t node) const = 0;
  /// A node on the inputs that `values` holds for it. It is valid as
  /// long as the subject is.
  virtual Site site(size_t node, const NodeValues& values) = 0;

  virtual bool is_model() const = 0;
  /// Whether the last node gives logits.
  virtual bool ends_in_logits() const { return is_model(); }
  virtual std::optional<std::string> token_text(Token /*token*/) { return std::nullopt; }
};

/// How many consecutive sequences share the cache at a batch size. It is emptied between groups.
using SequenceGrouping = std::function<int64_t(int64_t batch)>;

/// `model` outlives the subject. Without a grouping, all sequences share the cache.
std::unique_ptr<Subject> model_subject(std::string name, Model& model,
                                       std::vector<BatchToken> schedule,
                                       SequenceGrouping grouping = {});

class GradientWork;

/// `model` and `work` outlive the subject.
std::unique_ptr<Subject> gradient_subject(std::string name, Model& model, const GradientWork& work);

std::unique_ptr<Subject> op_subject(std::string name, Site site);

}  // namespace lockstep
