// llama.cpp as an engine for Lockstep: answers the requests of docs/reference/protocol.md with
// libllama's public API. `lockstep adapter` builds it.
#include <iostream>
#include <memory>

#include "harness/adapters/llama.cpp/op_runner.h"
#include "harness/adapters/llama.cpp/session.h"

namespace adapter {
namespace {

class Server {
 public:
  Server() {
    ::setenv("GGML_NO_BACKTRACE", "1", 0);  // Or an abort's last line would not be its cause.
    llama_log_set(on_log, this);
    ggml_backend_load_all_from_path(LOCKSTEP_LLAMA_BACKENDS);
    llama_backend_init();
  }

  Json answer(const std::string& line) {
    complaint_.clear();
    try {
      return serve(Json::parse(line));
    } catch (const BadInput& error) {
      return {{"refused", error.what() + complaint_}};
    } catch (const Unavailable& error) {
      return {{"unavailable", error.what() + complaint_}};
    } catch (const std::exception& error) {
      return {{"failed", error.what() + complaint_}};
    }
  }

 private:
  /// Lockstep quotes the last line of standard error after a crash.
  static void on_log(ggml_log_level level, const char* text, void* data) {
    std::string& complaint = static_cast<Server*>(data)->complaint_;
    if (level == GGML_LOG_LEVEL_ERROR) {
      std::cerr << text;
      const std::string line = text;
      complaint = complaint.empty() ? ": " + line.substr(0, line.find('\n')) : complaint;
    }
  }

  Json load(const Json& request) {
    session_.reset();
    loaded_ = request;
    model_ = load_model(request.at("model"), request.at("setup"));
    if (!model_) {
      throw BadInput("llama.cpp did not load it");
    }
    Json answer = {{"vocabulary", llama_vocab_n_tokens(llama_model_get_vocab(model_.get()))},
                   {"embedding_width", embedding_width(model_.get())},
                   {"context", llama_model_n_ctx_train(model_.get())}};
    if (const std::optional<int> bits = cache_bits(request);
        bits && model_key(model_.get(), "attention.causal") != "false") {
      answer["cache_bits"] = *bits;
    }
    return answer;
  }

  Json serve(const Json& request) {
    const std::string kind = request.at("request");
    if (kind == "describe") {
      return describe();
    }
    if (kind == "load") {
      return load(request);
    }
    if (kind == "run_op") {
      return ops_.run(request);
    }
    if (kind == "tokenize" && model_) {
      return tokenize(model_.get(), request.at("text"), request.at("special"));
    }
    if (kind == "time" && session_) {
      return {{"seconds", session_->time(request)}};
    }
    if (kind == "truncate" && session_) {
      return {{"length", session_->truncate(request.at("sequence"), request.at("length"))}};
    }
    if (kind == "start" && model_) {
      session_.reset();
      session_ = std::make_unique<Session>(model_.get(), loaded_, request);
    } else if (kind == "evaluate" && session_) {
      session_->evaluate(request);
    } else if (kind == "save" && session_) {
      session_->save(request.at("sequence"), request.at("name"));
    } else if (kind == "restore" && session_) {
      session_->restore(request.at("sequence"), request.at("name"));
    } else if (kind == "shift" && session_) {
      session_->shift(request.at("sequence"), request.at("keep"), request.at("discard"));
    } else {
      throw Unavailable("this adapter cannot " + kind + " now");
    }
    return Json::object();
  }

  std::string complaint_;  ///< The first that llama.cpp logged during this request.
  OpRunner ops_;
  Json loaded_;
  llama_model_ptr model_;
  std::unique_ptr<Session> session_;
};

}  // namespace
}  // namespace adapter

int main() try {
  std::ios::sync_with_stdio(false);
  adapter::Server server;
  for (std::string line; std::getline(std::cin, line);) {
    // Messages may quote bytes of a damaged file.
    std::cout << server.answer(line).dump(-1, ' ', false, adapter::Json::error_handler_t::replace)
              << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
