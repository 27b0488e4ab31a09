#include "engine/text/huggingface_pipeline.h"

#include <vector>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

/// What a step of the pre-tokenizer cuts by, if it cuts.
std::optional<std::string_view> pattern_of(const JsonValue& step) {
  const std::string& type = step["type"].text();
  if (type == "ByteLevel") {
    step["add_prefix_space"].require_unset();
    return step["use_regex"].flag(true) ? std::optional(kByteLevelPattern) : std::nullopt;
  }
  if (type == "Digits") {
    if (!step["individual_digits"].flag()) {
      step["individual_digits"].reject_unsupported();
    }
    return kDigitPattern;
  }
  if (type != "Split") {
    step.reject_unsupported();
  }
  step["invert"].require_unset();
  step["pattern"]["String"].require_unset();
  if (step["behavior"].text() != "Isolated") {
    step["behavior"].reject_unsupported();
  }
  return step["pattern"]["Regex"].text();
}

std::vector<std::string_view> patterns_of(const JsonValue& pre_tokenizer) {
  std::vector<std::string_view> patterns;
  bool has_bytes = false;
  for (const JsonValue& step : steps_of(pre_tokenizer, "pretokenizers")) {
    if (has_bytes) {
      step.reject("a step after ByteLevel is not supported");
    }
    if (const auto pattern = pattern_of(step)) {
      patterns.push_back(*pattern);
    }
    has_bytes = step["type"].text() == "ByteLevel";
  }
  if (!has_bytes) {
    pre_tokenizer.reject("there is no ByteLevel step, and model.byte_fallback is not set");
  }
  return patterns;
}

void add_template(const JsonValue& processor, Framing& framing) {
  int texts = 0;
  processor["single"].for_each_element([&](const JsonValue& item) {
    if (!item["Sequence"].is_null()) {
      ++texts;
      return;
    }
    const JsonValue ids = processor["special_tokens"][item["SpecialToken"]["id"].text()]["ids"];
    if (ids.is_null()) {
      ids.reject("the template uses this token, but it is not defined");
    }
    ids.for_each_element([&](const JsonValue& id) {
      std::optional<JsonValue>& side = texts == 0 ? framing.before : framing.after;
      if (side) {
        item.reject("more than one token on a side of the text is not supported");
      }
      side = id;
    });
  });
  if (texts != 1) {
    processor["single"].reject("expected the text exactly once");
  }
}

/// The one step of a stage, which must be of `type`. Nothing if the stage is empty.
std::optional<JsonValue> only_step(const JsonValue& stage, std::string_view list_key,
                                   std::string_view type) {
  const std::vector<JsonValue> steps = steps_of(stage, list_key);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i > 0 || steps[i]["type"].text() != type) {
      steps[i].reject_unsupported();
    }
  }
  return steps.empty() ? std::nullopt : std::optional(steps[0]);
}

JsonValue id_of_pair(const JsonValue& pair) {
  const std::vector<JsonValue> parts = pair.list();
  if (parts.size() != 2) {
    pair.refuse_as("a token and its id");
  }
  return parts[1];
}

}  // namespace

std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view list_key) {
  if (stage.is_null()) {
    return {};
  }
  if (stage["type"].text() != "Sequence") {
    return {stage};
  }
  std::vector<JsonValue> steps;
  stage[list_key].for_each_element([&](const JsonValue& element) {
    const std::vector<JsonValue> inner = steps_of(element, list_key);
    steps.insert(steps.end(), inner.begin(), inner.end());
  });
  return steps;
}

bool is_wordpiece(const JsonValue& model) {
  return model["type"].is_null() ? !model["max_input_chars_per_word"].is_null()
                                 : model["type"].text() == "WordPiece";
}

BertNormalizer recognise_bert_pipeline(const JsonValue& tokenizer) {
  const JsonValue prefix = tokenizer["model"]["continuing_subword_prefix"];
  if (prefix.text() != "##") {
    prefix.reject_unsupported();
  }
  if (!only_step(tokenizer["pre_tokenizer"], "pretokenizers", "BertPreTokenizer")) {
    tokenizer["pre_tokenizer"].reject("WordPiece is supported only after BertPreTokenizer");
  }
  only_step(tokenizer["decoder"], "decoders", "WordPiece");
  const auto step = only_step(tokenizer["normalizer"], "normalizers", "BertNormalizer");
  if (!step) {
    return {false, false, false, false};
  }
  const bool lowercases = (*step)["lowercase"].flag(true);
  return {.cleans_text = (*step)["clean_text"].flag(true),
          .splits_chinese = (*step)["handle_chinese_chars"].flag(true),
          .strips_accents = (*step)["strip_accents"].flag(lowercases),
          .lowercases = lowercases};
}

void check_bpe_model(const JsonValue& model) {
  // Old files leave the type out, and then only BPE has merges.
  const bool is_bpe =
      model["type"].is_null() ? !model["merges"].is_null() : model["type"].text() == "BPE";
  if (!is_bpe) {
    const std::string type = model["type"].is_null() ? "one without merges" : model["type"].text();
    model.reject(
        fmt::format("only BPE and WordPiece are supported, and this is {}", printable(type)));
  }
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    model[option].require_unset();
  }
  if (model["byte_fallback"].flag()) {
    model["ignore_merges"].require_unset();
  }
}

const PreTokenizerInfo& recognise_pipeline(const JsonValue& tokenizer,
                                           std::string_view model_type) {
  bool nfc = false;
  for (const JsonValue& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    if (step["type"].text() != "NFC") {
      step.reject_unsupported();
    }
    nfc = true;
  }
  const std::vector<std::string_view> patterns = patterns_of(tokenizer["pre_tokenizer"]);
  for (const JsonValue& step : steps_of(tokenizer["decoder"], "decoders")) {
    if (step["type"].text() != "ByteLevel") {
      step.reject_unsupported();
    }
  }
  const bool ignore_merges = tokenizer["model"]["ignore_merges"].flag();
  const auto fit = [&](const PreTokenizerInfo& info) {
    return std::pair(info.ignore_merges == ignore_merges,
                     !info.model_type.empty() && model_type.starts_with(info.model_type));
  };
  const PreTokenizerInfo* best = nullptr;
  for (const PreTokenizerInfo& info : all_pre_tokenizers()) {
    if (info.patterns == patterns && info.nfc == nfc &&
        (best == nullptr || fit(info) > fit(*best))) {
      best = &info;
    }
  }
  if (best == nullptr) {
    tokenizer["pre_tokenizer"].reject(
        fmt::format("these steps, {} NFC, are none that we know (known: {})",
                    nfc ? "after" : "without", join(pre_tokenizer_names())));
  }
  return *best;
}

Framing read_framing(const JsonValue& post_processor) {
  Framing framing;
  for (const JsonValue& step : steps_of(post_processor, "processors")) {
    const std::string& type = step["type"].text();
    if (type == "TemplateProcessing") {
      add_template(step, framing);
    } else if (type == "BertProcessing" && !framing.before && !framing.after) {
      framing = {id_of_pair(step["cls"]), id_of_pair(step["sep"])};
    } else if (type != "ByteLevel") {  // That one moves offsets and leaves the ids alone.
      step.reject_unsupported();
    }
  }
  return framing;
}

}  // namespace lockstep
