#include "engine/text/huggingface_tokenizer.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "engine/text/byte_level_bpe.h"
#include "engine/text/huggingface_folder.h"
#include "engine/text/huggingface_metaspace.h"
#include "engine/text/huggingface_pipeline.h"
#include "engine/text/huggingface_vocabulary.h"
#include "engine/text/huggingface_wordpiece.h"
#include "engine/text/keys.h"
#include "engine/text/sentencepiece_bpe.h"
#include "engine/text/tiktoken_file.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

struct Role {
  const char* key;
  const char* name_field;  ///< In the tokenizer's files.
  const char* id_field;    ///< In the model's.
};

constexpr std::array<Role, 4> kRoles = {{
    {keys::kBos, "bos_token", "bos_token_id"},
    {keys::kEos, "eos_token", "eos_token_id"},
    {keys::kUnknown, "unk_token", "unk_token_id"},
    {keys::kPadding, "pad_token", "pad_token_id"},
}};

/// llama.cpp's converter makes these user-defined, so that its parser of chats sees them.
constexpr auto kGemma4VisibleTokens =
    std::to_array<std::string_view>({"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                                     "<|tool_response>", "<tool_response|>", R"(<|"|>)"});

constexpr int64_t kKimiControlTokens = 256;

/// "a b", whether the file has that or ["a", "b"].
std::string read_merge(const JsonValue& merge, const HuggingFaceVocabulary& vocabulary) {
  std::vector<std::string> parts;
  if (merge.is_text()) {
    parts = split(merge.text(), ' ');
  } else {
    merge.for_each_element([&](const JsonValue& part) { parts.push_back(part.text()); });
  }
  const std::string joined = join(parts, "");
  if (parts.size() != 2 || joined.find(' ') != std::string::npos) {
    merge.reject("expected two tokens, neither with a space in it");
  }
  for (const std::string& spelling : {parts[0], parts[1], joined}) {
    if (!vocabulary.find(spelling)) {
      merge.reject(fmt::format(R"("{}" is not in the vocabulary)", printable(spelling)));
    }
  }
  return join(parts, " ");
}

/// The ids that the model's files give under `field`, as one or as a list. Those outside the
/// vocabulary are left out: configs say "none" with -1, and keep the defaults of a larger model.
std::vector<Token> listed_ids(const TokenizerFiles& folder, std::string_view field, int64_t rows) {
  std::vector<Token> tokens;
  const auto take = [&](const JsonValue& id) {
    if (!id.is_null() && id.integer() >= 0 && id.integer() < rows) {
      tokens.push_back(static_cast<Token>(id.integer()));
    }
  };
  for (const JsonValue& ids : {folder.generation_config[field], folder.config[field]}) {
    if (ids.is_list()) {
      ids.for_each_element(take);
    } else {
      take(ids);
    }
  }
  return tokens;
}

std::optional<Token> token_in_role(const TokenizerFiles& folder, const Role& role,
                                   const HuggingFaceVocabulary& vocabulary, int64_t rows) {
  if (const std::optional<Token> token = named_token(folder, role.name_field, vocabulary)) {
    return token;
  }
  const std::vector<Token> ids = listed_ids(folder, role.id_field, rows);
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

void store_roles(const TokenizerFiles& folder, const HuggingFaceVocabulary& vocabulary,
                 int64_t rows, Metadata& metadata) {
  for (const Role& role : kRoles) {
    if (const std::optional<Token> token = token_in_role(folder, role, vocabulary, rows)) {
      set_token(metadata, role.key, *token);
    }
  }
}

/// The tokens at which generation stops. Other programs see as many as GGUF has keys for.
void store_other_ends(const TokenizerFiles& folder, int64_t rows, Metadata& metadata) {
  std::vector<Token> ends = listed_ids(folder, "eos_token_id", rows);
  metadata.set(keys::kEndTokens, ends);
  std::optional<int64_t> stored = metadata.integer(keys::kEos);
  for (const char* key : keys::kOtherEnds) {
    std::erase(ends, stored);
    if (!ends.empty()) {
      set_token(metadata, key, ends[0]);
      stored = ends[0];
    }
  }
}

void store_chat_template(const std::filesystem::path& path, const TokenizerFiles& folder,
                         Metadata& metadata) {
  const JsonValue chat_template = folder.tokenizer_config["chat_template"];
  if (const std::filesystem::path file = path / "chat_template.jinja"; is_there(file)) {
    metadata.set(keys::kChatTemplate, read_file(file));
  } else if (chat_template.is_text()) {
    metadata.set(keys::kChatTemplate, chat_template.text());
  } else {
    chat_template.for_each_element([&](const JsonValue& named) {
      if (named["name"].text() == "default") {
        metadata.set(keys::kChatTemplate, named["template"].text());
      }
    });
  }
}

/// For llama.cpp, which merges by scores alone: a token is as urgent as the first rule that makes
/// it.
std::vector<float> scores_of(const std::vector<std::string>& merges,
                             const HuggingFaceVocabulary& vocabulary, int64_t rows) {
  std::vector<float> scores(rows, -static_cast<float>(merges.size()));
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    if (const std::optional<Token> token = vocabulary.find(join(split(merges[rank], ' '), ""))) {
      scores[*token] = static_cast<float>(-rank);
    }
  }
  return scores;
}

std::string model_type(const TokenizerFiles& files) {
  const JsonValue type = files.config["model_type"];
  return type.is_text() ? type.text() : "";
}

void store_pre_tokenizer(const TokenizerFiles& files, Metadata& metadata) {
  const PreTokenizerInfo& info = recognise_pipeline(files.tokenizer, model_type(files));
  metadata.set(keys::kPre, std::string(info.name));
  if (files.tokenizer["model"]["ignore_merges"].flag() != info.ignore_merges) {
    metadata.set(keys::kIgnoreMerges, !info.ignore_merges);
  }
  files.tokenizer_config["add_prefix_space"].require_unset();
}

/// Sets the keys that say how text is cut, and gives the value of `tokenizer.ggml.model`.
std::string_view store_bpe_steps(const TokenizerFiles& files, Metadata& metadata) {
  if (!files.tokenizer["model"]["byte_fallback"].flag()) {
    store_pre_tokenizer(files, metadata);
    return kByteLevelBpe;
  }
  store_space_rules(files.tokenizer, metadata);
  const bool is_gemma4 =
      model_type(files).starts_with("gemma4") && metadata.flag(keys::kAddSpacePrefix) == false;
  return is_gemma4 ? kGemma4Bpe : kSentencePieceBpe;
}

Warnings store_tokenizer_json(const std::filesystem::path& /*path*/, const TokenizerFiles& files,
                              int64_t rows, Metadata& metadata) {
  const JsonValue model = files.tokenizer["model"];
  if (is_wordpiece(model)) {
    return store_wordpiece_json(files, rows, metadata);
  }
  check_bpe_model(model);
  const std::string_view kind = store_bpe_steps(files, metadata);
  metadata.set(keys::kModel, std::string(kind));

  HuggingFaceVocabulary tokens(files.tokenizer, files.tokenizer_config, rows);
  if (kind == kGemma4Bpe) {
    for (const std::string_view spelling : kGemma4VisibleTokens) {
      tokens.make_visible(spelling);
    }
  }
  tokens.store(metadata);
  std::vector<std::string> merges;
  model["merges"].for_each_element(
      [&](const JsonValue& merge) { merges.push_back(read_merge(merge, tokens)); });
  if (kind == kSentencePieceBpe) {
    metadata.set(keys::kScores, scores_of(merges, tokens, rows));
  }
  metadata.set(keys::kMerges, std::move(merges));
  store_roles(files, tokens, rows, metadata);
  Warnings warnings = tokens.warnings();
  store_framing(files, tokens, metadata, warnings);
  if (kind == kGemma4Bpe && metadata.flag(keys::kAddBos) == false &&
      metadata.contains(keys::kBos)) {
    metadata.set(keys::kAddBos, true);
    warnings.emplace_back(
        "tokenizer.json adds no BOS token, but Gemma 4 needs one; it is added, as in llama.cpp");
  }
  return warnings;
}

/// Kimi's ids from `first` on, which tokenizer_config.json names or else are reserved.
std::vector<std::string> kimi_control_tokens(const JsonValue& config, int64_t first, int64_t rows) {
  std::vector<std::string> spellings;
  for (int64_t id = first; id < std::min(rows, first + kKimiControlTokens); ++id) {
    const JsonValue named = config["added_tokens_decoder"][std::to_string(id)];
    spellings.push_back(named.is_null() ? fmt::format("<|reserved_token_{}|>", id)
                                        : named["content"].text());
  }
  return spellings;
}

/// The file does not say how text is cut. That stands in Python code, which we know by its name.
Warnings store_tiktoken(const std::filesystem::path& path, const TokenizerFiles& files,
                        int64_t rows, Metadata& metadata) {
  const std::string code = files.tokenizer_config["auto_map"].dump();
  if (code.find("tokenization_kimi.") == std::string::npos &&
      code.find("tokenization_moonshot.") == std::string::npos &&
      !model_type(files).starts_with("kimi")) {
    refuse(
        "{}: only Kimi's is supported, and neither the auto_map of tokenizer_config.json nor the "
        "model_type is Kimi's",
        (path / "tiktoken.model").string());
  }
  TiktokenFile file = read_tiktoken(path / "tiktoken.model");
  check_token_count(path / "tiktoken.model", std::ssize(file.tokens), rows);
  const std::vector<std::string> control =
      kimi_control_tokens(files.tokenizer_config, std::ssize(file.tokens), rows);
  const HuggingFaceVocabulary tokens =
      HuggingFaceVocabulary::of_tiktoken(file.tokens, control, files.tokenizer_config, rows);
  tokens.store(metadata);
  metadata.set(keys::kModel, std::string(kByteLevelBpe));
  metadata.set(keys::kPre, std::string(kKimiPreTokenizer));
  metadata.set(keys::kMerges, std::move(file.merges));
  store_roles(files, tokens, rows, metadata);
  return {};
}

/// These two files say nothing of how text is cut, so that follows from the tokenizer's class.
Warnings store_vocab_and_merges(const std::filesystem::path& path, const TokenizerFiles& files,
                                int64_t rows, Metadata& metadata) {
  const JsonValue& config = files.tokenizer_config;
  const JsonValue kind = tokenizer_class(files);
  const std::string name = lowercase(kind.text());
  if (!name.starts_with("gpt2") && !name.starts_with("qwen")) {
    kind.reject("without a tokenizer.json, only GPT-2's and Qwen's tokenizers are supported");
  }
  config["add_prefix_space"].require_unset();
  const JsonValue vocab = JsonValue::read_lenient(path / "vocab.json");
  const HuggingFaceVocabulary tokens = HuggingFaceVocabulary::of_vocab_json(
      vocab, config, files.added_tokens, files.special_tokens_map, rows);
  tokens.store(metadata);
  std::vector<std::string> merges;
  for (std::string& line : read_lines(path / "merges.txt")) {
    if (!line.empty() && !(merges.empty() && line.starts_with("#version"))) {
      merges.push_back(std::move(line));
    }
  }
  metadata.set(keys::kModel, std::string(kByteLevelBpe));
  // Qwen 3.5's own folders name Qwen 2's class.
  const JsonValue family = files.config["model_type"];
  const bool is_qwen35 =
      name.starts_with("qwen3_5") || (family.is_text() && family.text().starts_with("qwen3_5"));
  const char* qwen = is_qwen35 ? "qwen35" : "qwen2";
  metadata.set(keys::kPre, std::string(name.starts_with("gpt2") ? "gpt-2" : qwen));
  metadata.set(keys::kMerges, std::move(merges));
  metadata.set(keys::kAddBos, config["add_bos_token"].flag());
  store_roles(files, tokens, rows, metadata);
  return tokens.warnings();
}

Warnings store_tokenizer_model(const std::filesystem::path& path, const TokenizerFiles& files,
                               int64_t rows, Metadata& metadata) {
  SentencePieceFile file = read_sentencepiece(path / "tokenizer.model");
  check_token_count(path / "tokenizer.model", std::ssize(file.pieces), rows);
  std::vector<float> scores;
  for (SentencePieceFile::Piece& piece : file.pieces) {
    scores.push_back(piece.score);
    // In GGUF an added token is spelled as it stands in the text.
    if (piece.type == TokenType::kUserDefined) {
      piece.spelling = unmark_spaces(piece.spelling);
    }
  }
  scores.resize(rows);
  const JsonValue& config = files.tokenizer_config;
  const HuggingFaceVocabulary tokens(file, config, files.added_tokens, rows);
  tokens.store(metadata);
  metadata.set(keys::kModel, std::string(kSentencePieceBpe));
  metadata.set(keys::kScores, std::move(scores));
  metadata.set(keys::kAddSpacePrefix, config["add_prefix_space"].flag(file.adds_space_prefix));
  metadata.set(keys::kAddBos, config["add_bos_token"].flag(true));
  metadata.set(keys::kAddEos, config["add_eos_token"].flag());
  store_roles(files, tokens, rows, metadata);
  return tokens.warnings();
}

struct Layout {
  std::vector<std::string> files;
  Warnings (*store)(const std::filesystem::path& path, const TokenizerFiles& files, int64_t rows,
                    Metadata& metadata);
};

/// In order of preference.
const std::vector<Layout>& all_layouts() {
  static const std::vector<Layout> kLayouts = {
      {{"tokenizer.json"}, store_tokenizer_json},
      {{"tokenizer.model"}, store_tokenizer_model},
      {{"vocab.json", "merges.txt"}, store_vocab_and_merges},
      {{"tiktoken.model"}, store_tiktoken},
      {{"vocab.txt"}, store_vocab_txt},
  };
  return kLayouts;
}

const Layout* find_layout(const std::filesystem::path& folder) {
  for (const Layout& layout : all_layouts()) {
    if (std::ranges::all_of(layout.files, [&](auto& name) { return is_there(folder / name); })) {
      return &layout;
    }
  }
  return nullptr;
}

}  // namespace

bool has_huggingface_tokenizer(const std::filesystem::path& folder) {
  return find_layout(folder) != nullptr;
}

Warnings read_huggingface_tokenizer(const std::filesystem::path& folder, int64_t vocabulary,
                                    Metadata& metadata) {
  const Layout* layout = find_layout(folder);
  if (layout == nullptr) {
    std::vector<std::string> names;
    for (const Layout& known : all_layouts()) {
      names.push_back(join(known.files, " with "));
    }
    refuse("{}: there is no {}", folder.string(), join(names, " or "));
  }
  if (vocabulary < 1 || vocabulary > kLargestVocabulary) {
    refuse("{}: expected a vocabulary of 1 to {} tokens, got {}", folder.string(),
           with_commas(kLargestVocabulary), with_commas(vocabulary));
  }
  const TokenizerFiles files(folder);
  const Warnings warnings = layout->store(folder, files, vocabulary, metadata);
  store_other_ends(files, vocabulary, metadata);
  store_chat_template(folder, files, metadata);
  return warnings;
}

}  // namespace lockstep
