#include "engine/text/huggingface_metaspace.h"

#include "engine/formats/metadata.h"
#include "engine/text/huggingface_pipeline.h"
#include "engine/text/keys.h"
#include "engine/text/sentencepiece_bpe.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

void require_text(const JsonValue& field, std::string_view expected) {
  if (!field.is_text() || field.text() != expected) {
    field.reject_unsupported();
  }
}

void require_type(const JsonValue& step, std::string_view type) {
  if (step["type"].text() != type) {
    step.reject_unsupported();
  }
}

void store_normalisers(const std::vector<JsonValue>& steps, Metadata& metadata) {
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    if (i > 0) {
      steps[i].reject_unsupported();
    }
    require_type(steps[i], "Prepend");
    require_text(steps[i]["prepend"], kSpaceMark);
  }
  const JsonValue& replace = steps.back();
  require_type(replace, "Replace");
  require_text(replace["pattern"]["String"], " ");
  require_text(replace["content"], kSpaceMark);
  metadata.set(keys::kAddSpacePrefix, steps.size() == 2);
}

void store_metaspace(const JsonValue& step, Metadata& metadata) {
  require_type(step, "Metaspace");
  require_text(step["replacement"], kSpaceMark);
  const JsonValue named = step["prepend_scheme"];
  const std::string scheme = named.is_null() ? "always" : named.text();
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    named.reject_unsupported();
  }
  // Older files have add_prefix_space instead of a scheme.
  const bool adds_space = scheme != "never" && step["add_prefix_space"].flag(true);
  metadata.set(keys::kAddSpacePrefix, adds_space);
  if (adds_space) {
    metadata.set(keys::kPrependScheme, scheme);
  }
  if (step["split"].flag(true)) {
    metadata.set(keys::kSplitAtSpaces, true);
  }
}

}  // namespace

void store_space_rules(const JsonValue& tokenizer, Metadata& metadata) {
  const std::vector<JsonValue> normalisers = steps_of(tokenizer["normalizer"], "normalizers");
  const std::vector<JsonValue> cuts = steps_of(tokenizer["pre_tokenizer"], "pretokenizers");
  if (normalisers.empty() && cuts.empty()) {
    tokenizer["model"]["byte_fallback"].reject("no Replace or Metaspace step marks the spaces");
  }
  if (normalisers.empty()) {
    store_metaspace(cuts[0], metadata);
  } else {
    store_normalisers(normalisers, metadata);
  }
  // Gemma's file splits at spaces once there are none left.
  const bool is_idle = !normalisers.empty() && !cuts.empty() && cuts[0]["type"].text() == "Split" &&
                       cuts[0]["pattern"]["String"].is_text() &&
                       cuts[0]["pattern"]["String"].text() == " " && !cuts[0]["invert"].flag();
  if (const size_t allowed = normalisers.empty() || is_idle ? 1 : 0; cuts.size() > allowed) {
    cuts[allowed].reject_unsupported();
  }
  for (const JsonValue& step : steps_of(tokenizer["decoder"], "decoders")) {
    const std::string& type = step["type"].text();
    if (type != "Replace" && type != "Metaspace" && type != "ByteFallback" && type != "Fuse" &&
        type != "Strip") {
      step.reject_unsupported();
    }
  }
}

}  // namespace lockstep
