// A case's model, for every engine that runs it. Lockstep may refuse a file that another engine
// reads.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "engine/models/model.h"
#include "engine/training/gradient_graph.h"
#include "harness/support/files.h"
#include "reference/oracle/precision.h"

namespace lockstep {

/// As a user names a model.
struct ModelName {
  std::string model;
  std::optional<DType> type;
  DType kv_type = DType::kF16;
};

struct EncodedText {
  std::vector<Token> ids;
  std::optional<Token> bos;  ///< If the model wants one at the start of each text.
};

/// What it takes to make a model's tokens, whichever engine has read the model.
struct ModelInfo {
  std::string name;
  int64_t vocabulary = 0;
  int64_t context = 0;
  /// Control tokens in the text are ordinary text unless they are parsed.
  std::function<EncodedText(const std::string& text, bool parse_special)> encode;
  bool embeds = false;

  /// Each throws an InputError.
  void check_tokens(std::span<const Token> tokens) const;
  void check_length(int64_t tokens) const;

  /// Leaves at most `length`. An embedding model's last token closes its input, and stays.
  void cut(std::vector<Token>& tokens, int64_t length) const;
};

/// `model` outlives it.
ModelInfo info_of(Model& model);

/// Says on stderr what llama.cpp does not read in a converted file, or cannot load.
void warn_of_ignored_keys(const Model& model);

class SharedModel {
 public:
  /// Throws an InputError if Lockstep refuses the model, unless another engine `may_read` its file.
  SharedModel(ModelName name, bool may_read);
  ~SharedModel();

  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;

  const ModelName& name() const { return name_; }
  /// The file or folder that was named, if another engine may read it.
  const std::filesystem::path& path() const { return path_; }

  /// Whether Lockstep can read it, and so run it and its float64 reference.
  bool is_readable() const { return model_ != nullptr; }
  const std::string& refusal() const { return refusal_; }
  /// Throws Unavailable unless it is readable.
  Model& model();
  /// Whether it has experts, as far as its files tell.
  bool has_experts();
  /// Whether its result is a pooled embedding for each sequence, in place of logits.
  bool embeds();
  /// Throws an InputError if it embeds. `use` is a phrase such as "perplexity".
  void expect_logits(std::string_view use);
  /// The precision in which engines usually multiply its weights; the coarsest if we cannot tell
  /// their types.
  oracle::Precision usual_precision();
  /// About how many weights a token is multiplied by.
  double weights_per_token();

  const GradientGraph& gradient_graph(int64_t length, GradientsOf wanted);
  /// Nothing if we have no tokenizer for it.
  std::optional<std::string> token_text(Token token);

  /// What to give another engine: the path as it is, or else a GGUF file that we have converted.
  std::filesystem::path file_for(const std::string& engine, bool needs_gguf);
  /// A weight in that file, if that is GGUF and we know the weight's type. Else null.
  std::shared_ptr<const TensorSource> weight_in(const std::filesystem::path& file,
                                                const std::string& name);

 private:
  /// Empty unless it is GGUF.
  const std::shared_ptr<const ModelSource>& gguf_in(const std::filesystem::path& file);

  double file_bytes() const;

  ModelName name_;
  std::filesystem::path path_;
  std::unique_ptr<Model> model_;
  std::string refusal_;
  std::map<std::pair<int64_t, GradientsOf>, GradientGraph> gradient_graphs_;

  std::optional<ScratchFolder> scratch_;
  int converted_ = -1;  ///< The descriptor of a GGUF file that has no name.
  bool has_warned_ = false;
  std::map<std::filesystem::path, std::shared_ptr<const ModelSource>> files_;
};

}  // namespace lockstep
