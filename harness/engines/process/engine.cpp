#include "harness/engines/process/engine.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/models/forward.h"
#include "harness/engines/process/op_runner.h"
#include "harness/engines/process/operands.h"
#include "harness/setup/axes.h"
#include "harness/trace/trace_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// For each of `tokens`, its row among `rows`, or -1.
std::vector<int64_t> find_rows(const std::vector<TraceRow>& rows,
                               std::span<const TraceRow> tokens) {
  std::map<std::pair<int32_t, int32_t>, int64_t> places;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    places[{rows[row].sequence, rows[row].position}] = row;
  }
  std::vector<int64_t> found;
  for (const TraceRow& token : tokens) {
    const auto place = places.find({token.sequence, token.position});
    if (place != places.end() && rows[place->second] != token) {
      refuse("sequence {}, position {} holds token {}, and was given {}", token.sequence,
             token.position, rows[place->second].token, token.token);
    }
    found.push_back(place == places.end() ? -1 : place->second);
  }
  return found;
}

/// A node as the engine wrote it, with its rows in the order of `trace`'s tokens. `rows` has its
/// row for each of those, or -1.
TracedNode in_our_order(TracedNode given, std::span<const int64_t> rows,
                        std::span<const BatchToken> batch, const Trace& trace, bool keeps) {
  TracedNode node{given.name, given.op, given.layer, given.per_output || given.is_model_output(),
                  given.row_shape};
  std::vector<int64_t> taken;
  bool has_just_the_outputs = true;
  for (size_t token = 0; token < batch.size(); ++token) {
    const bool has_row = rows[token] >= 0 && (batch[token].output || !given.is_model_output());
    has_just_the_outputs = has_just_the_outputs && has_row == batch[token].output;
    if (has_row) {
      if (const std::string kernel = given.kernels.at(rows[token]); !kernel.empty()) {
        node.kernels.add(std::ssize(taken), kernel);
      }
      taken.push_back(rows[token]);
      node.digests.push_back(given.digests[rows[token]]);
      node.own_rows.push_back(trace.tokens[token]);
    }
  }
  if (keeps && taken == index_range(0, std::ssize(given.digests))) {
    node.values = std::move(given.values);
  } else if (keeps) {
    for (const int64_t row : taken) {
      node.values.insert(node.values.end(), given.row(row).begin(), given.row(row).end());
    }
  }
  node.per_output = node.per_output && has_just_the_outputs;
  if (node.per_output || taken.size() == batch.size()) {
    node.own_rows.clear();
  }
  return node;
}

/// Engines leave this to their callers.
void normalise_embeddings(Trace& trace, ThreadPool& pool) {
  const auto node = std::ranges::find(trace.nodes, kEmbeddingsRole, &TracedNode::name);
  if (node == trace.nodes.end() || node->values.empty()) {
    return;
  }
  std::vector<float> values;
  for (int64_t index = 0; index < std::ssize(node->digests); ++index) {
    const std::span<const float> row = node->row(index);
    const double squares = std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(),
                                                 [](double x) { return x * x; });
    for (const float value : row) {
      values.push_back(static_cast<float>(value / std::max(std::sqrt(squares), 1e-12)));
    }
  }
  node->set_values(values, pool);
}

int64_t length_left(const JsonValue& answer, int64_t wanted) {
  const int64_t left = answer.find("length") ? answer["length"].integer() : wanted;
  if (left < 0 || left > wanted) {
    refuse("length: expected 0 to {}, got {}", wanted, left);
  }
  return left;
}

/// It keeps the engine's books: positions, and which saved sequence holds which prefix.
class ProcessSession final : public EngineSession {
 public:
  ProcessSession(EngineProcess& process, SharedModel& model, SessionOptions options,
                 ThreadPool& pool)
      : process_(process), model_(model), pool_(pool), options_(std::move(options)) {
    if (options_.watch.keep && options_.watch.nodes == Watch::Nodes::kAll) {
      find_kept_nodes();
    }
    start(options_.limits);
  }

  /// An engine without a cache gets all tokens at once, and cuts them itself.
  int64_t batch() const override {
    const SessionLimits& limits = options_.limits;
    return process_.can(Capability::kCache) ? limits.batch : limits.context * limits.sequences;
  }

  void restart(const SessionLimits& limits) override { start(limits); }

  void evaluate(std::span<const BatchToken> batch, const Capture* capture, Trace& trace) override {
    constexpr std::array kNodeWords = {"none", "layers", "all"};
    Json operands = Json::array();
    for (size_t index = 0; index < operand_files(capture); ++index) {
      operands.push_back({{"row", capture->rows[index]},
                          {"file", operand_file(index).string()},
                          {"node", capture->node}});
    }
    const fs::path file = process_.scratch("trace.safetensors");
    const std::vector<TraceRow> rows = append(batch);
    process_.ask("evaluate", {{"tokens", tokens_json(batch, rows)},
                              {"trace", file.string()},
                              {"operands", operands},
                              {"nodes", kNodeWords.at(static_cast<size_t>(options_.watch.nodes))},
                              {"keep", kept_names_}});
    // Each file goes once it is read, so that it cannot pass for the next one.
    process_.checked("evaluate", [&] {
      Trace written = read_trace(file);
      if (const TracedNode* logits = written.logits();
          logits != nullptr && !logits->values.empty()) {
        const oracle::Precision format = oracle::storage_of(logits->values);
        logits_format_ = std::min(format, logits_format_.value_or(format));
      }
      if (model_.is_readable() && model_.model().config().encoder.normalise) {
        normalise_embeddings(written, pool_);
      }
      take_nodes(std::move(written), batch, rows, trace);
    });
    fs::remove(file);
  }

  bool visit_nodes(const Capture& capture, const Trace& trace) override {
    const auto weight = [&](const std::string& name) {
      return model_.weight_in(process_.model_file(), name);
    };
    for (size_t index = 0; index < operand_files(&capture); ++index) {
      const fs::path file = operand_file(index);
      std::vector<CapturedNode> nodes =
          process_.checked("evaluate", [&] { return read_operands(file, weight, pool_); });
      fs::remove(file);
      for (CapturedNode& node : nodes) {
        node.rows = {trace.tokens[capture.rows[index]]};
        if (capture.node.empty() || capture.node == node.location.node) {
          capture.visit(std::move(node));
        }
      }
    }
    return false;
  }

  void summarise(RunSummary& summary) const override {
    summary.exact = process_.description().common.exact;
    summary.declared = process_.declared();
    summary.declared.logits = logits_format_;
  }

  int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt) override {
    clear(sequence);
    prompt = prompt.first(prompt.size() - 1);  // The rest must yield logits.
    const auto shared = [&](const Content& content) {
      const auto end = std::ranges::mismatch(content.tokens, prompt).in1;
      return min64(content.unshifted, end - content.tokens.begin());
    };
    const auto live = std::ranges::max_element(sequences_, {}, shared);
    if (shared(*live) > 0) {
      save_as(static_cast<int32_t>(live - sequences_.begin()), "lent");
    }
    const auto best = std::ranges::max_element(
        saved_, {}, [&](const auto& entry) { return shared(entry.second); });
    const int64_t length = best == saved_.end() ? 0 : shared(best->second);
    if (length > 0) {
      restore_from(sequence, best->first);
      truncate(sequence, length);
    }
    return std::ssize(tokens(sequence));
  }

  /// It may leave fewer tokens than `length`.
  void truncate(int32_t sequence, int64_t length) override {
    Content& content = sequences_.at(sequence);
    if (process_.can(Capability::kCache) && length < std::ssize(content.tokens)) {
      const JsonValue answer =
          process_.ask("truncate", {{"length", length}, {"sequence", sequence}});
      length = process_.checked("truncate", [&] { return length_left(answer, length); });
    }
    content.tokens.resize(length);
    content.unshifted = length <= content.unshifted ? INT64_MAX : content.unshifted;
  }

  void save(int32_t sequence) override { save_as(sequence, "saved"); }
  void restore(int32_t sequence) override { restore_from(sequence, "saved"); }

  void shift(int32_t sequence, int64_t keep, int64_t discard) override {
    process_.ask("shift", {{"keep", keep}, {"discard", discard}, {"sequence", sequence}});
    Content& content = sequences_.at(sequence);
    content.tokens.erase(content.tokens.begin() + keep, content.tokens.begin() + keep + discard);
    content.unshifted = std::min(content.unshifted, keep);
  }

  /// A finished sequence is saved, to serve as a prefix.
  void clear(int32_t sequence) override {
    if (options_.reuses_prefixes && !sequences_.at(sequence).tokens.empty()) {
      save_as(sequence, fmt::format("finished-{}", sequence));
    }
    truncate(sequence, 0);
  }

  /// By the engine's own clock, so that the protocol's cost is left out.
  double time(std::span<const BatchToken> tokens, int64_t batch) override {
    const JsonValue answer =
        process_.ask("time", {{"tokens", tokens_json(tokens, append(tokens))}, {"batch", batch}});
    return process_.checked("time", [&] { return answer["seconds"].real(); });
  }

  std::span<const Token> tokens(int32_t sequence) const override {
    return sequences_.at(sequence).tokens;
  }

 private:
  struct Content {
    std::vector<Token> tokens;
    int64_t unshifted = INT64_MAX;  ///< Leading tokens that no shift has moved, for a prefix.
  };

  static Json tokens_json(std::span<const BatchToken> batch, std::span<const TraceRow> rows) {
    Json list = Json::array();
    for (size_t index = 0; index < batch.size(); ++index) {
      list.push_back({{"sequence", rows[index].sequence},
                      {"position", rows[index].position},
                      {"id", rows[index].token},
                      {"output", batch[index].output}});
    }
    return list;
  }

  void start(const SessionLimits& limits) {
    options_.limits = limits;
    sequences_.assign(limits.sequences, {});
    saved_.clear();
    const bool watched = options_.watch.nodes != Watch::Nodes::kResults || options_.captures;
    process_.ask("start", {{"batch", limits.batch},
                           {"context", limits.context},
                           {"sequences", limits.sequences},
                           {"watched", watched},
                           {"rolls_back", options_.rolls_back}});
  }

  /// The protocol keeps values by name, and one token shows the names.
  void find_kept_nodes() {
    start(options_.limits);
    const BatchToken token{0};
    Trace trace{.tokens = {TraceRow{}}, .outputs = {TraceRow{}}};
    evaluate({&token, 1}, nullptr, trace);
    for (const TracedNode& node : trace.nodes) {
      if (options_.watch.keep(node)) {
        kept_names_.push_back(node.name);
      }
    }
  }

  size_t operand_files(const Capture* capture) const {
    return capture != nullptr && process_.can(Capability::kOperands) ? capture->rows.size() : 0;
  }

  fs::path operand_file(size_t index) const {
    return process_.scratch(fmt::format("operands-{}.safetensors", index));
  }

  /// Gives the tokens as the engine knows them.
  std::vector<TraceRow> append(std::span<const BatchToken> batch) {
    std::vector<TraceRow> rows;
    for (const BatchToken& entry : batch) {
      std::vector<Token>& tokens = sequences_.at(entry.sequence).tokens;
      rows.push_back({entry.sequence, static_cast<int32_t>(tokens.size()), entry.token});
      tokens.push_back(entry.token);
    }
    return rows;
  }

  void take_nodes(Trace given, std::span<const BatchToken> batch, std::span<const TraceRow> rows,
                  Trace& trace) const {
    const Watch& watch = options_.watch;
    const Both<std::vector<int64_t>> found = {find_rows(given.tokens, rows),
                                              find_rows(given.outputs, rows)};
    std::ranges::stable_partition(given.nodes, std::not_fn(&TracedNode::is_model_output));
    const std::string_view name = model_.embeds() ? kEmbeddingsRole : kLogitsRole;
    const TracedNode* output = given.model_output();
    for (size_t token = 0; token < batch.size(); ++token) {
      const int64_t row =
          output == nullptr || output->name != name ? -1 : found[output->per_output ? 1 : 0][token];
      if (batch[token].output && (row < 0 || std::ssize(output->row(row)) != process_.width())) {
        refuse("the trace has no node \"{}\" with {} values for token {}", name, process_.width(),
               token);
      }
    }
    trace.nodes.clear();
    for (TracedNode& node : given.nodes) {
      const bool wanted = watch.nodes == Watch::Nodes::kAll || node.is_model_output() ||
                          (watch.nodes == Watch::Nodes::kLayers && node.is_layer_output());
      if (wanted && !node.digests.empty()) {
        const bool keeps = watch.keeps(node);
        const std::vector<int64_t>& own = found[node.per_output ? 1 : 0];
        trace.nodes.push_back(in_our_order(std::move(node), own, batch, trace, keeps));
      }
    }
  }

  void save_as(int32_t sequence, const std::string& name) {
    process_.ask("save", {{"name", name}, {"sequence", sequence}});
    saved_[name] = sequences_.at(sequence);
  }

  void restore_from(int32_t sequence, const std::string& name) {
    truncate(sequence, 0);
    process_.ask("restore", {{"name", name}, {"sequence", sequence}});
    sequences_.at(sequence) = saved_.at(name);
  }

  EngineProcess& process_;
  SharedModel& model_;
  ThreadPool& pool_;
  SessionOptions options_;
  std::optional<oracle::Precision> logits_format_;
  std::vector<std::string> kept_names_;
  std::vector<Content> sequences_;
  std::map<std::string, Content> saved_;
};

class ProcessEngine final : public Engine {
 public:
  ProcessEngine(Setup setup, ProcessPool& processes, ThreadPool& pool)
      : setup_(std::move(setup)),
        processes_(processes),
        pool_(pool),
        program_(processes.describe(setup_)),
        in_effect_(program_.in_effect(setup_)) {}

  const Description& description() const override { return program_.common; }
  Setup setup_in_effect() const override { return in_effect_; }
  bool obeys(const std::string& axis) const override { return program_.obeys(axis); }
  ThreadPool& pool() override { return pool_; }

  std::vector<std::string> idle_choices() const override {
    std::vector<std::string> idle;
    for (const auto& [axis, value] : setup_.choices()) {
      if (!obeys(axis)) {
        idle.push_back(fmt::format("{}={}", axis, value));
      }
    }
    return idle;
  }

  bool is_numeric(const std::string& axis) const override {
    return !axis.starts_with(kVariablePrefix) && axis != "llama-build" &&
           !program_.choices.contains(axis);
  }

  std::unique_ptr<EngineSession> open_session(SharedModel& model,
                                              const SessionOptions& options) override {
    return std::make_unique<ProcessSession>(processes_.load(setup_, model), model, options, pool_);
  }

  OpResult run_op(const OpInstance& instance, int64_t batch,
                  const OpOptions& /*options*/) override {
    require(Capability::kOps);
    return run_in_process(instance, batch, in_effect_, processes_.running(setup_), pool_);
  }

  std::optional<std::string> ggml_source(const OpInstance& batch, const fs::path& file) override {
    return source_from_process(batch, file, in_effect_, processes_.running(setup_), pool_);
  }

 private:
  Setup setup_;
  ProcessPool& processes_;
  ThreadPool& pool_;
  const ProgramDescription& program_;
  Setup in_effect_;
};

}  // namespace

std::shared_ptr<Engine> make_process_engine(const Setup& setup, ProcessPool& processes,
                                            ThreadPool& pool) {
  return std::make_shared<ProcessEngine>(setup, processes, pool);
}

}  // namespace lockstep
