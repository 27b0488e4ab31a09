// A folder's WordPiece tokenizer as GGUF's keys, for an embedding with `rows` rows.
#pragma once

#include "engine/text/huggingface_folder.h"

namespace lockstep {

Warnings store_wordpiece_json(const TokenizerFiles& files, int64_t rows, Metadata& metadata);

/// `path` is the folder.
Warnings store_vocab_txt(const std::filesystem::path& path, const TokenizerFiles& files,
                         int64_t rows, Metadata& metadata);

}  // namespace lockstep
