// A llama.cpp context, and the requests that act on it.
#pragma once

#include <chrono>
#include <map>

#include "harness/adapters/llama.cpp/checkpoints.h"
#include "harness/adapters/llama.cpp/model.h"
#include "harness/adapters/llama.cpp/watcher.h"

namespace adapter {

class Session {
 public:
  /// Unless it is `watched`, llama.cpp has no callback, and runs as it does for its users.
  Session(llama_model* model, const Json& loaded, const Json& request)
      : embeds_(loaded.value("embeddings", false)),
        width_(embeds_ ? embedding_width(model)
                       : llama_vocab_n_tokens(llama_model_get_vocab(model))),
        chosen_experts_(std::strtol(model_key(model, "expert_used_count").c_str(), nullptr, 10)),
        is_unified_(embeds_ || loaded.at("setup").at("engine.kv-unified") == "on"),
        is_recurrent_(llama_model_is_recurrent(model) || llama_model_is_hybrid(model)),
        takes_checkpoints_(is_recurrent_ && request.value("rolls_back", true)) {
    const Json& setup = loaded.at("setup");
    llama_context_params params = llama_context_default_params();
    params.n_seq_max = std::max(request.at("sequences").get<int>(),
                                std::stoi(setup.at("engine.parallel").get<std::string>()));
    if (params.n_seq_max > llama_max_parallel_sequences()) {
      throw Unavailable("llama.cpp takes at most " +
                        std::to_string(llama_max_parallel_sequences()) + " sequences at once");
    }
    params.n_ctx = request.at("context").get<uint32_t>() * params.n_seq_max;
    params.n_ubatch = request.at("batch");
    if (embeds_) {
      // Newer builds abort in mean pooling unless the sequences divide this limit. The harness cuts
      // the batches, so they stay as they are.
      params.n_ubatch += (params.n_seq_max - params.n_ubatch % params.n_seq_max) % params.n_seq_max;
      params.n_ctx = std::max(params.n_ctx, params.n_ubatch);
    }
    params.n_batch = std::max(params.n_ubatch, params.n_seq_max);
    params.n_threads = params.n_threads_batch = std::stoi(setup.at("threads").get<std::string>());
    const std::string flash = setup.at("flash-attention");
    params.flash_attn_type = flash == "on"    ? LLAMA_FLASH_ATTN_TYPE_ENABLED
                             : flash == "off" ? LLAMA_FLASH_ATTN_TYPE_DISABLED
                                              : LLAMA_FLASH_ATTN_TYPE_AUTO;
    params.type_k = cache_type(loaded, "engine.cache-type-k");
    params.type_v = cache_type(loaded, "engine.cache-type-v");
    params.kv_unified = is_unified_;
    params.offload_kqv = setup.at("engine.kv-offload") == "on";
    params.op_offload = setup.at("engine.op-offload") == "on";
    // Without it a sequence cannot be rolled back past its window.
    params.swa_full = setup.at("engine.swa-full") == "auto" ? request.value("rolls_back", true)
                                                            : setup["engine.swa-full"] == "on";
    params.embeddings = embeds_;
    if (const std::string pooling = model_key(model, "pooling_type");
        embeds_ && (pooling.empty() || pooling == "0")) {
      params.pooling_type = LLAMA_POOLING_TYPE_MEAN;
    }
    if (request.at("watched")) {
      params.cb_eval = on_node;
      params.cb_eval_user_data = this;
    }
    context_.reset(llama_init_from_model(model, params));
    if (!context_) {
      throw Unavailable("llama.cpp made no context");
    }
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void evaluate(const Json& request) {
    std::vector<Row> rows = rows_in(request);
    const std::string nodes = request.value("nodes", "none");
    const Json operands = request.value("operands", Json::array());
    Wishes wishes{nodes != "none",
                  nodes == "all",
                  request.value("keep", std::set<std::string>{}),
                  {},
                  chosen_experts_,
                  {is_unified_, is_recurrent_},
                  embeds_};
    for (const Json& wanted : operands) {
      wishes.operand_rows.push_back(wanted.at("row"));
      wishes.operand_node = wanted.value("node", "");
    }
    TensorFile trace = blank_trace(rows);
    if (takes_checkpoints_) {
      take_checkpoints(rows);
    }
    Watcher& watcher = watcher_.emplace(rows, wishes);
    decode(rows);
    watcher.add_nodes(trace);
    add_outputs(rows, trace);
    trace.write(request.at("trace"));
    for (size_t index = 0; index < operands.size(); ++index) {
      if (const Row& row = rows.at(wishes.operand_rows[index]); embeds_ && row.output) {
        watcher.add_pooling(
            index, llama_pooling_type(context_.get()),
            {llama_get_embeddings_seq(context_.get(), row.sequence), static_cast<size_t>(width_)});
      }
      watcher.operands()[index].write(operands[index].at("file"));
    }
    watcher_.reset();
  }

  /// As llama-bench does, it waits for each batch that has logits.
  double time(const Json& request) {
    std::vector<Row> rows = rows_in(request);
    const size_t batch = request.at("batch");
    const auto start = std::chrono::steady_clock::now();
    for (size_t first = 0; first < rows.size(); first += batch) {
      const std::span<Row> some =
          std::span(rows).subspan(first, std::min(batch, rows.size() - first));
      decode(some);
      if (some.back().output) {
        llama_synchronize(context_.get());
      }
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  /// Gives the length that is left, which is less if a recurrent state has no checkpoint there.
  int32_t truncate(int32_t sequence, int32_t length) {
    if (is_recurrent_) {
      length = checkpoints_[sequence].go_back(context_.get(), sequence, length);
    }
    if (llama_memory_seq_rm(memory(), sequence, length, -1)) {
      return length;
    }
    if (is_recurrent_) {
      throw std::runtime_error("llama.cpp kept the tokens after a checkpoint that it went back to");
    }
    throw Unavailable("llama.cpp cannot roll this model's state back");
  }

  void save(int32_t sequence, const std::string& name) {
    auto& [state, checkpoints] = saved_[name];
    checkpoints = checkpoints_[sequence];
    state.resize(llama_state_seq_get_size(context_.get(), sequence));
    llama_state_seq_get_data(context_.get(), state.data(), state.size(), sequence);
  }

  void restore(int32_t sequence, const std::string& name) {
    const auto& [state, checkpoints] = saved_.at(name);
    checkpoints_[sequence] = checkpoints;
    if (llama_state_seq_set_data(context_.get(), state.data(), state.size(), sequence) == 0) {
      throw std::runtime_error("llama.cpp did not take back a state that it had saved");
    }
  }

  /// As llama-server does it.
  void shift(int32_t sequence, int32_t keep, int32_t discard) {
    if (is_recurrent_) {
      throw Unavailable("a context shift cannot take tokens out of a recurrent state");
    }
    if (!llama_memory_can_shift(memory())) {
      throw Unavailable("llama.cpp cannot shift this model's cache");
    }
    llama_memory_seq_rm(memory(), sequence, keep, keep + discard);
    llama_memory_seq_add(memory(), sequence, keep + discard, -1, -discard);
  }

 private:
  struct SavedSequence {
    std::vector<uint8_t> state;
    Checkpoints checkpoints;
  };

  static std::vector<Row> rows_in(const Json& request) {
    std::vector<Row> rows;
    for (const Json& token : request.at("tokens")) {
      rows.push_back(
          {token.at("sequence"), token.at("position"), token.at("id"), token.at("output")});
    }
    return rows;
  }

  static bool on_node(ggml_tensor* node, bool asks, void* data) {
    std::optional<Watcher>& watcher = static_cast<Session*>(data)->watcher_;
    if (watcher && asks) {
      return watcher->wants(node);
    }
    if (watcher) {
      watcher->see(node);
    }
    return !asks;
  }

  llama_memory_t memory() const { return llama_get_memory(context_.get()); }

  /// Of each sequence that goes on in these rows.
  void take_checkpoints(const std::vector<Row>& rows) {
    constexpr size_t kBudget = size_t{512} << 20;
    std::set<int32_t> seen;
    for (const Row& row : rows) {
      if (seen.insert(row.sequence).second && row.position > 0) {
        checkpoints_[row.sequence].take(context_.get(), row.sequence, row.position,
                                        kBudget / llama_n_seq_max(context_.get()));
      }
    }
  }

  void decode(std::span<Row> rows) {
    std::vector<llama_token> ids;
    std::vector<llama_pos> positions;
    std::vector<int32_t> counts(rows.size(), 1);
    std::vector<llama_seq_id*> sequences;
    std::vector<int8_t> outputs;
    for (Row& row : rows) {
      ids.push_back(row.id);
      positions.push_back(row.position);
      sequences.push_back(&row.sequence);
      outputs.push_back(row.output || embeds_ ? 1 : 0);
    }
    const llama_batch batch{static_cast<int32_t>(rows.size()),
                            ids.data(),
                            nullptr,
                            positions.data(),
                            counts.data(),
                            sequences.data(),
                            outputs.data()};
    if (const int32_t status = llama_decode(context_.get(), batch); status != 0) {
      throw std::runtime_error("llama_decode returned " + std::to_string(status));
    }
  }

  void add_outputs(const std::vector<Row>& rows, TensorFile& trace) const {
    Floats values;
    for (int32_t index = 0; index < std::ssize(rows); ++index) {
      if (rows[index].output) {
        const float* first = embeds_
                                 ? llama_get_embeddings_seq(context_.get(), rows[index].sequence)
                                 : llama_get_logits_ith(context_.get(), index);
        if (first == nullptr) {
          throw std::runtime_error("llama.cpp gave no output for a token that asked for one");
        }
        values.insert(values.end(), first, first + width_);
      }
    }
    if (!values.empty()) {
      const std::string name = embeds_ ? "embeddings" : "logits";
      trace.add_node({{"name", name}, {"rows", "outputs"}});
      trace.add<float>("values/" + name, "F32", {std::ssize(values) / width_, width_}, values);
    }
  }

  bool embeds_;
  int64_t width_;  ///< Of an output.
  int64_t chosen_experts_;
  bool is_unified_;
  bool is_recurrent_;  ///< In some layers at least.
  bool takes_checkpoints_;
  std::optional<Watcher> watcher_;  ///< During an evaluation.
  llama_context_ptr context_;
  std::map<int32_t, Checkpoints> checkpoints_;  ///< By sequence.
  std::map<std::string, SavedSequence> saved_;
};

}  // namespace adapter
