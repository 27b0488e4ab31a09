#include "engine/text/pre_tokenizer.h"

#include <algorithm>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

std::span<const PreTokenizerInfo> all_pre_tokenizers() {
  static const std::vector<PreTokenizerInfo> kPreTokenizers = {
      {.name = "gpt-2", .patterns = {kByteLevelPattern}},
      {.name = "smollm", .patterns = {kDigitPattern, kByteLevelPattern}},
      {.name = "llama-bpe",
       .aliases = {"llama3", "llama-v3"},
       .patterns = {kLlama3Pattern},
       .ignore_merges = true,
       .adds_bos = true},
      {.name = "qwen2", .aliases = {"deepseek-r1-qwen"}, .patterns = {kQwen2Pattern}, .nfc = true},
      {.name = "tekken", .patterns = {kTekkenPattern}, .ignore_merges = true, .adds_bos = true},
  };
  return kPreTokenizers;
}

std::vector<std::string> pre_tokenizer_names() {
  std::vector<std::string> names;
  for (const PreTokenizerInfo& info : all_pre_tokenizers()) {
    names.emplace_back(info.name);
  }
  return names;
}

const PreTokenizerInfo& find_pre_tokenizer(std::string_view name) {
  for (const PreTokenizerInfo& info : all_pre_tokenizers()) {
    if (info.name == name || std::ranges::count(info.aliases, name) > 0) {
      return info;
    }
  }
  refuse_unknown("pre-tokenizer", name, pre_tokenizer_names());
}

PreTokenizer::PreTokenizer(const PreTokenizerInfo& info)
    : steps_(info.patterns.begin(), info.patterns.end()) {}

void PreTokenizer::split_from(size_t step, std::string_view text, const PieceSink& sink) const {
  if (step == steps_.size()) {
    sink(text);
    return;
  }
  steps_[step].split(text, [&](std::string_view piece) { split_from(step + 1, piece, sink); });
}

}  // namespace lockstep
