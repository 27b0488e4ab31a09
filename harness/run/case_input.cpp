#include "harness/run/case_input.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "engine/base/digest.h"
#include "engine/base/file.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "engine/models/open.h"
#include "harness/ops/stored.h"
#include "harness/run/scenario_scripts.h"
#include "harness/support/hub.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

/// Of the tensors as they are stored, so that a fault in a quantiser is not taken for another
/// model; and of the configuration.
std::string digest_of_model(const std::string& model, const ModelConfig& config, ThreadPool& pool) {
  const ModelSource source = open_or_download(model, {});
  Digest digest;
  // The text of format 1, which never changes. The shapes are in the tensors.
  digest.add(fmt::format("{},{},{},{},{},{}", config.architecture, config.heads, config.kv_heads,
                         config.epsilon, config.rotary_dim, config.rope_base));
  if (const RopeTable table = rope_table_of(config); table.stretch != 1 || table.magnitude != 1) {
    digest.add(fmt::format("scaling {},{},{},{}", table.stretch, table.ramp_start, table.ramp_end,
                           table.magnitude));
  }
  if (config.window > 0) {
    digest.add(fmt::format("window {}", config.window));
  }
  if (config.experts > 0) {
    digest.add(fmt::format("experts {},{}", config.chosen_experts, config.normalise_routes));
  }
  digest.add(added_fields_text(config));
  add_tensors(source, pool, digest);
  return short_digest(digest.hex());
}

/// Of its bytes, since we cannot tell its weights from the rest.
std::string digest_of_files(const std::filesystem::path& model) {
  std::error_code ignored;
  const std::vector<std::filesystem::path> shards = gguf_shard_paths(model);
  std::set<std::filesystem::path> files(shards.begin(), shards.end());
  files.insert(std::filesystem::directory_iterator(model, ignored), {});
  std::erase_if(files, [&](const auto& path) { return !is_regular_file(path, ignored); });
  Digest digest;
  std::vector<std::byte> piece(1 << 20);
  for (const std::filesystem::path& path : files) {
    const InputFile file(path);
    for (int64_t offset = 0; offset < file.size(); offset += std::ssize(piece)) {
      const int64_t count = min64(std::ssize(piece), file.size() - offset);
      file.read_at(offset, count, piece.data());
      digest.add_values<std::byte>(std::span(piece).first(count));
      heartbeat();
    }
  }
  return short_digest(digest.hex());
}

/// With sparse outputs, a third of the tokens want logits, and the last always does.
std::vector<BatchToken> random_schedule(const RandomSequences& input, int64_t vocabulary,
                                        math::Random& random) {
  std::vector<BatchToken> schedule;
  for (int32_t sequence = 0; sequence < std::ssize(input.lengths); ++sequence) {
    for (int64_t position = 0; position < input.lengths[sequence]; ++position) {
      const auto token = static_cast<Token>(random.below(vocabulary));
      schedule.push_back({token, sequence, !input.sparse_outputs || random.below(3) == 0});
    }
  }
  for (int64_t left = std::ssize(schedule); input.interleaved && left > 1; --left) {
    std::swap(schedule[left - 1], schedule[random.below(left)]);
  }
  schedule.back().output = true;
  return schedule;
}

std::string digest_of_op(const OpInstance& instance, const OpCase& asked) {
  Digest digest;
  for (const auto& [name, value] : asked.parameters.values) {
    const Parameter& parameter =
        *std::ranges::find(asked.record->parameters, name, &Parameter::name);
    if (!parameter.optional || value != parameter.fallback) {
      digest.add(fmt::format("{}={},", name, value));
    }
  }
  if (asked.stored) {
    digest.add(op_parameters(instance.op));
  }
  for (const Operand& operand : instance.operands) {
    digest.add(operand.type().to_string()).add_values(std::span(operand.tensor.bytes()));
  }
  return short_digest(digest.hex());
}

void cut_to_context(std::vector<Token>& tokens, const ModelInfo& model) {
  if (std::ssize(tokens) > model.context) {
    static std::once_flag said;
    std::call_once(said, [&] {
      fmt::print(stderr, "{} takes {} tokens of an input, so longer ones are cut.\n", model.name,
                 with_commas(model.context));
    });
    model.cut(tokens, model.context);
  }
}

}  // namespace

ChunkedInput as_read_by(const ModelInfo& model, ChunkedInput input) {
  const auto* text = std::get_if<std::string>(&input.content);
  if (text == nullptr || !model.embeds) {
    return input;
  }
  std::vector<Prompt> prompts;
  int64_t number = 0;
  for (const std::string& line : split(*text, '\n')) {
    ++number;
    if (line.find_first_not_of(" \t\r") != std::string::npos) {
      prompts.push_back({number, line});
    }
  }
  if (prompts.empty()) {
    refuse("{}: there is no text to embed", input.name);
  }
  input.content = std::move(prompts);
  return input;
}

std::vector<std::vector<Token>> sequences_of(const ModelInfo& model, const ChunkedInput& input) {
  const auto* prompts = std::get_if<std::vector<Prompt>>(&input.content);
  const auto tokens_of = [&](const std::string& name, const auto& content) {
    const auto* text = std::get_if<std::string>(&content);
    if (text != nullptr) {
      model.encode("", true);  // A tokenizer that is refused is no fault of the input's.
    }
    return with_context(name, [&] {
      std::vector<Token> tokens =
          text != nullptr ? model.encode(*text, true).ids : std::get<std::vector<Token>>(content);
      if (text != nullptr && model.embeds) {
        cut_to_context(tokens, model);
      }
      model.check_tokens(tokens);
      if (prompts != nullptr && tokens.empty()) {
        refuse("the prompt has no tokens");
      }
      return tokens;
    });
  };
  if (prompts == nullptr) {
    return {tokens_of(input.name, input.content)};
  }
  std::vector<std::vector<Token>> sequences;
  for (const Prompt& prompt : input.first_of(*prompts)) {
    sequences.push_back(
        tokens_of(fmt::format("{}: line {}", input.name, prompt.line), prompt.content));
    heartbeat();
  }
  return sequences;
}

ChunkedText chunk_input(const ModelInfo& model, const ChunkedInput& input) {
  if (const auto* prompts = std::get_if<std::vector<Prompt>>(&input.content)) {
    std::vector<std::vector<Token>> sequences = sequences_of(model, input);
    for (size_t index = 0; index < sequences.size(); ++index) {
      std::vector<Token>& tokens = sequences[index];
      model.cut(tokens, input.may_be_short ? std::ssize(tokens) : input.chunk);
      with_context(
          fmt::format("{}: line {} (-c cuts each prompt)", input.name, (*prompts)[index].line),
          [&] { model.check_length(std::ssize(tokens)); });
    }
    return with_context(input.name, [&] { return ChunkedText(sequences); });
  }
  const auto chunk_for = [&](size_t tokens) {
    const int64_t size =
        input.may_be_short ? min64(input.chunk, static_cast<int64_t>(tokens)) : input.chunk;
    with_context("the chunk size (--ctx-size)", [&] { model.check_length(size); });
    return size;
  };
  if (const auto* tokens = std::get_if<std::vector<Token>>(&input.content)) {
    const int64_t size = chunk_for(tokens->size());
    return with_context(input.name, [&] {
      model.check_tokens(*tokens);
      return ChunkedText(*tokens, size, {}, input.chunks);
    });
  }
  model.encode("", false);  // A tokenizer that is refused is no fault of the input's.
  EncodedText text = with_context(
      input.name, [&] { return model.encode(std::get<std::string>(input.content), false); });
  const int64_t size = chunk_for(text.ids.size());
  return with_context(input.name, [&] {
    model.check_tokens(text.ids);
    return ChunkedText(std::move(text.ids), size, text.bos, input.chunks);
  });
}

Script script_of(const std::shared_ptr<const ChunkedText>& text, int64_t first, int64_t count) {
  Script script = Script::of(text->schedule(first, count));
  std::vector<int64_t> lengths(min64(count, text->chunks() - first));
  for (ScriptToken& entry : script.actions.front().tokens) {
    const int64_t position = lengths[entry.slot]++;
    entry.target = entry.output ? text->target(first + entry.slot, position) : entry.target;
  }
  script.sequences_per_pass = [text](int64_t batch) { return text->chunks_per_batch(batch); };
  return script;
}

CaseInput::CaseInput(const Case& test_case, int64_t seed, Engines& engines,
                     std::span<const Setup> setups)
    : case_(test_case), whole_{test_case.name} {
  if (const auto* op = std::get_if<OpCase>(&test_case.spec)) {
    whole_.op = std::make_shared<OpInstance>(make_instance(test_case.name, *op, seed));
    return;
  }
  const auto& asked = std::get<ModelCase>(test_case.spec);
  model_ = Engines::open_model({asked.model, asked.type, asked.kv_type}, setups);
  whole_.model = model_.get();
  const ModelInfo info = engines.info(*model_, setups);
  math::Random random(seed, test_case.name);
  Script script;
  if (const auto* scenario = std::get_if<Scenario>(&asked.input)) {
    ScenarioScripts scripts = write_scripts(info, *scenario, random);
    plain_ = {test_case.name, nullptr, model_.get(),
              std::make_shared<Script>(std::move(scripts.plain))};
    script = std::move(scripts.test_run);
  } else if (const auto* sequences = std::get_if<RandomSequences>(&asked.input)) {
    info.check_length(std::ranges::max(sequences->lengths));
    script = Script::of(random_schedule(*sequences, info.vocabulary, random));
  } else {
    text_ = std::make_shared<ChunkedText>(
        chunk_input(info, as_read_by(info, std::get<ChunkedInput>(asked.input))));
    script = Script::of(text_->schedule(0, asked.backward ? text_->chunks() : 1));
  }
  script.backward = asked.backward;
  whole_.script =
      std::make_shared<Script>(info.embeds && !plain_ ? script.pooled() : std::move(script));
}

int64_t CaseInput::widest() const {
  if (const auto* op = std::get_if<OpCase>(&case_.spec)) {
    return op->tokens;
  }
  return is_chunked() ? std::ssize(text_->tokens()) : whole_.widest();
}

int64_t CaseInput::batch_multiple() const {
  if (is_chunked() && chunks() > 1) {
    return 1;
  }
  return whole_.op && whole_.op->is_whole() ? widest() : whole_.batch_multiple();
}

void CaseInput::expect_shared_batch(int64_t batch) const {
  if (!embeds() || chunks() == 1) {
    return;
  }
  const int64_t count = chunks_per_batch(batch);
  for (int64_t first = 0; first < chunks(); first += count) {
    const Script script = script_of(text_, first, count).pooled();
    for (std::span left(script.actions.front().tokens); !left.empty();) {
      const std::span taken = script.next_batch(left, batch);
      if (taken.front().slot != taken.back().slot) {
        return;
      }
      left = left.subspan(taken.size());
    }
  }
  refuse(
      "no two inputs fit in a batch of {} tokens, so each would be alone at every batch size; add "
      "a size of {}",
      batch, 2 * std::ssize(text_->schedule(longest_chunk(), 1)));
}

Workload CaseInput::window(int64_t first, int64_t count) const {
  if (!is_chunked()) {
    return whole_;
  }
  Script script = script_of(text_, first, count);
  if (model_->embeds()) {
    script = script.pooled();
  }
  const int64_t last = std::min(first + count, chunks());
  const std::string which = last == first + 1 ? fmt::format("chunk {}", last)
                                              : fmt::format("chunks {} to {}", first + 1, last);
  return {chunks() <= count ? case_.name : fmt::format("{}, {} of {}", case_.name, which, chunks()),
          nullptr, model_.get(), std::make_shared<Script>(std::move(script))};
}

ModelInput CaseInput::describe_model(ThreadPool& pool) const {
  const Script& script = *whole_.script;
  const ModelName& name = model_->name();
  ModelInput input{name.model, "unknown", std::string(name_of(name.kv_type))};
  if (plain_) {
    input.tokens = script.tokens();
    input.tokens_digest = script.digest();
  } else {
    std::vector<Token> listed;
    std::ranges::transform(script.actions.front().tokens, std::back_inserter(listed),
                           &ScriptToken::token);
    const std::span<const Token> tokens = text_ ? text_->tokens() : listed;
    input.tokens = std::ssize(tokens);
    Digest digest;
    digest.add_values<Token>(tokens);
    for (int64_t chunk = 0; text_ && text_->is_of_sequences() && chunk < text_->chunks(); ++chunk) {
      digest.add(fmt::format("{},", text_->size_of(chunk)));
    }
    input.tokens_digest = short_digest(digest.hex());
  }
  if (model_->is_readable()) {
    input.model = model_->model().source().name;
    input.type = name_of(main_type(model_->model().source()));
  }
  // Only a case with a file can have goldens; a plain sweep is spared reading its model twice.
  if (!case_.file.empty()) {
    input.model_digest = model_->is_readable()
                             ? digest_of_model(name.model, model_->model().config(), pool)
                             : digest_of_files(model_->path());
  }
  return input;
}

/// Of how the tokens are cut, ordered and scored, and of what is computed from them.
std::string CaseInput::arrangement() const {
  if (plain_) {
    return "scenario";
  }
  const Script first = text_ ? Script::of(text_->schedule(0, 1)) : *whole_.script;
  std::vector<int32_t> marks;
  for (const ScriptToken& entry : first.actions.front().tokens) {
    marks.push_back(2 * entry.slot + (entry.output ? 1 : 0));
  }
  std::string digest = short_digest(Digest().add_values<int32_t>(marks).hex());
  const std::optional<Backward>& backward = whole_.script->backward;
  if (!backward) {
    return digest;
  }
  return fmt::format("{},{},{},{}", digest,
                     gradients_names()[static_cast<size_t>(backward->gradients)], backward->steps,
                     backward->steps > 0 ? backward->learning_rate : 0);
}

CaseInput::Identity CaseInput::identify(ThreadPool& pool) const {
  if (const auto* op = std::get_if<OpCase>(&case_.spec)) {
    return {digest_of_op(*whole_.op, *op)};
  }
  const ModelInput input = describe_model(pool);
  Digest digest;
  digest.add(fmt::format("{},{},{},{},{}", input.model_digest.value_or(""), input.type,
                         input.kv_type, input.tokens_digest, arrangement()));
  return {short_digest(digest.hex()), input};
}

}  // namespace lockstep
