// SentencePiece's own file, tokenizer.model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/text/vocabulary.h"

namespace lockstep {

struct SentencePieceFile {
  struct Piece {
    std::string spelling;
    float score = 0;
    TokenType type = TokenType::kNormal;
  };

  std::vector<Piece> pieces;
  bool adds_space_prefix = true;
};

/// A model other than BPE, or one that rewrites the text, is refused.
SentencePieceFile read_sentencepiece(const std::filesystem::path& path);

}  // namespace lockstep
