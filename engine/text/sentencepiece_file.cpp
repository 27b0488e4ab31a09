#include "engine/text/sentencepiece_file.h"

#include <cstring>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/formats/failed_download.h"

namespace lockstep {
namespace {

/// A field of a protocol buffer. An integer is in `number`, and anything else in `bytes`.
struct ProtoField {
  uint64_t id = 0;
  uint64_t number = 0;
  std::string_view bytes;
};

// The ids of the fields that we read, in the whole file and then in each kind of message.
constexpr uint64_t kPieceField = 1;
constexpr uint64_t kTrainerField = 2;
constexpr uint64_t kNormaliserField = 3;
constexpr uint64_t kSpellingField = 1;
constexpr uint64_t kScoreField = 2;
constexpr uint64_t kPieceTypeField = 3;
constexpr uint64_t kModelTypeField = 3;
constexpr uint64_t kSpaceAsSuffixField = 24;
constexpr uint64_t kCharacterMapField = 2;
constexpr uint64_t kDummyPrefixField = 3;
constexpr uint64_t kRemoveSpacesField = 4;
constexpr uint64_t kEscapeSpacesField = 5;

constexpr uint64_t kBpeModelType = 2;

[[noreturn]] void refuse_malformed() {
  refuse("not a SentencePiece model, or one that is cut short");
}

std::string_view take_bytes(std::string_view& message, uint64_t count) {
  if (count > message.size()) {
    refuse_malformed();
  }
  const std::string_view bytes = message.substr(0, count);
  message.remove_prefix(count);
  return bytes;
}

uint64_t take_varint(std::string_view& message) {
  uint64_t number = 0;
  for (uint32_t shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(message, 1)[0]);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) {
      return number;
    }
  }
  refuse_malformed();
}

std::vector<ProtoField> fields_of(std::string_view message) {
  std::vector<ProtoField> fields;
  while (!message.empty()) {
    const uint64_t tag = take_varint(message);
    ProtoField& field = fields.emplace_back(ProtoField{.id = tag >> 3U});
    switch (tag & 7U) {
      case 0:
        field.number = take_varint(message);
        break;
      case 1:
        field.bytes = take_bytes(message, 8);
        break;
      case 2:
        field.bytes = take_bytes(message, take_varint(message));
        break;
      case 5:
        field.bytes = take_bytes(message, 4);
        break;
      default:
        refuse_malformed();
    }
  }
  return fields;
}

/// The last field of this id, as the format has it; or else one that holds `fallback`.
ProtoField field_or(const std::vector<ProtoField>& fields, uint64_t id, uint64_t fallback = 0) {
  ProtoField found{.id = id, .number = fallback};
  for (const ProtoField& field : fields) {
    if (field.id == id) {
      found = field;
    }
  }
  return found;
}

SentencePieceFile::Piece read_piece(std::string_view message) {
  const std::vector<ProtoField> fields = fields_of(message);
  SentencePieceFile::Piece piece{.spelling = std::string(field_or(fields, kSpellingField).bytes)};
  if (const std::string_view score = field_or(fields, kScoreField).bytes; score.size() == 4) {
    std::memcpy(&piece.score, score.data(), score.size());
  }
  // GGUF took its numbers from here.
  const uint64_t type = field_or(fields, kPieceTypeField, 1).number;
  if (type < 1 || type > static_cast<uint64_t>(TokenType::kByte)) {
    refuse_malformed();
  }
  piece.type = static_cast<TokenType>(type);
  return piece;
}

void check_options(const std::vector<ProtoField>& trainer,
                   const std::vector<ProtoField>& normaliser) {
  if (field_or(trainer, kModelTypeField).number != kBpeModelType) {
    refuse("only BPE is supported, and this model is of another type, such as Unigram");
  }
  const auto refuse_if = [](bool is_set, std::string_view option) {
    if (is_set) {
      refuse("{} is not supported", option);
    }
  };
  refuse_if(field_or(trainer, kSpaceAsSuffixField).number != 0, "treat_whitespace_as_suffix");
  refuse_if(!field_or(normaliser, kCharacterMapField).bytes.empty(),
            "a normalization rule other than identity");
  refuse_if(field_or(normaliser, kRemoveSpacesField, 1).number != 0, "remove_extra_whitespaces");
  refuse_if(field_or(normaliser, kEscapeSpacesField, 1).number == 0, "escape_whitespaces=false");
}

}  // namespace

SentencePieceFile read_sentencepiece(const std::filesystem::path& path) {
  const InputFile input(path);
  const std::string content = read_file(path);
  return with_context(input.name(), [&] {
    refuse_failed_download(input);
    const std::vector<ProtoField> fields = fields_of(content);
    const std::vector<ProtoField> normaliser = fields_of(field_or(fields, kNormaliserField).bytes);
    check_options(fields_of(field_or(fields, kTrainerField).bytes), normaliser);

    SentencePieceFile file;
    file.adds_space_prefix = field_or(normaliser, kDummyPrefixField, 1).number != 0;
    for (const ProtoField& field : fields) {
      if (field.id == kPieceField) {
        file.pieces.push_back(read_piece(field.bytes));
      }
    }
    return file;
  });
}

}  // namespace lockstep
