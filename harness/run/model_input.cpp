#include "harness/run/model_input.h"

#include <set>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "engine/models/open.h"
#include "harness/measure/fingerprint.h"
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
  for (const auto& entry : source.tensors) {
    const TensorSource& tensor = entry.second;
    const int64_t rows = tensor.type.shape.rows();
    const int64_t step = tensor.rows_per_piece();
    std::vector<std::string> pieces(ceil_div(rows, step));
    pool.for_each(std::ssize(pieces), [&](int64_t piece, int /*worker*/) {
      pieces[piece] =
          Digest()
              .add_values<std::byte>(tensor.read(piece * step, min64(step, rows - piece * step)))
              .hex();
    });
    digest.add(entry.first).add(join(pieces));
    heartbeat();
  }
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

}  // namespace

ModelInput describe_input(const Case& subject, SharedModel& model, int64_t tokens,
                          const std::string& tokens_digest, ThreadPool& pool) {
  if (model.is_ours()) {
    return describe_input(subject, model.ours(), tokens, tokens_digest, pool);
  }
  const auto& question = std::get<ModelCase>(subject.question);
  ModelInput input{question.model, "unknown", std::string(name_of(question.kv_type)), tokens,
                   tokens_digest};
  if (!subject.file.empty()) {
    input.model_digest = digest_of_files(model.path());
  }
  return input;
}

ModelInput describe_input(const Case& subject, const Model& model, int64_t tokens,
                          const std::string& tokens_digest, ThreadPool& pool) {
  ModelInput input{model.source().name, std::string(name_of(main_type(model.source()))),
                   std::string(name_of(model.kv_type())), tokens, tokens_digest};
  // Only a case with a file can have goldens; a plain sweep is spared reading its model twice.
  if (!subject.file.empty()) {
    input.model_digest =
        digest_of_model(std::get<ModelCase>(subject.question).model, model.config(), pool);
  }
  return input;
}

std::string inputs_digest(const ModelInput& input, const std::string& arrangement) {
  Digest digest;
  digest.add(fmt::format("{},{},{},{},{}", input.model_digest.value_or(""), input.type,
                         input.kv_type, input.tokens_digest, arrangement));
  return short_digest(digest.hex());
}

}  // namespace lockstep
