// Lockstep's inference engine, for other programs: the one installed header. It needs C++17.
//
// On the `cpu` and `cuda` backends a token's logits depend on the model, its options and the tokens
// and shifts of its own sequence, and on nothing else. That includes the caller's compiler flags
// and floating-point mode, which every call leaves as it found it.
//
// Later versions add functions, and add members at the end of a struct.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::engine {

/// All that is thrown here, but for std::bad_alloc. A plain Error is a failure of the device or of
/// Lockstep itself; discard the session that threw it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, an option or a token is wrong. The message names it, and nothing has changed.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The request is sound, but this machine or build lacks a device, a library or memory.
class Unavailable : public Error {
 public:
  using Error::Error;
};

using Token = std::int32_t;

/// The choices that change the logits.
struct ModelOptions {
  /// Converts the weights, as to "f16", "q8_0" or "q4_k". Empty keeps them as stored.
  std::string type = {};
  std::string kv_type = "f16";  ///< Of the KV cache: "f16" or "f32".
};

struct TokenizeOptions {
  bool add_special = true;    ///< Adds the BOS and EOS tokens that the model asks for.
  bool parse_special = true;  ///< Reads "<|endoftext|>" in the text as that control token.
};

/// Weights and a tokenizer. Copies share them, and any thread may use any copy.
class Model {
 public:
  /// `name` is a GGUF file, a Hugging Face folder or "synth:NAME". The weights are read by the
  /// first session that needs them.
  explicit Model(const std::string& name, const ModelOptions& options = {});
  Model(const Model& other);
  Model& operator=(const Model& other);
  ~Model();

  /// The number of tokens, and so of logits for each position.
  std::int64_t vocabulary() const;
  /// The longest sequence that the model allows.
  std::int64_t context() const;

  /// `text` is UTF-8.
  std::vector<Token> tokenize(std::string_view text, const TokenizeOptions& options = {}) const;
  /// The bytes of the tokens, which need not end on a whole character.
  std::string detokenize(const std::vector<Token>& tokens) const;
  /// Whether generation stops at this token.
  bool ends_text(Token token) const;

 private:
  friend class Session;
  struct State;
  std::shared_ptr<State> state_;
};

/// The choices that change no bit on an exact backend.
struct SessionOptions {
  std::string backend = "cpu";  ///< Exact: "cpu" or "cuda". Bounded: "blas" or "cublas".
  std::int32_t threads = 0;     ///< Zero: one for each core.
  std::int64_t batch = 512;     ///< The most tokens that are computed at once.
  std::int64_t context = 0;     ///< Positions in a sequence. Zero: the model's, up to 4,096.
  std::int32_t sequences = 1;   ///< They are numbered from 0.

  // These are the program's flags of the same names.
  std::string devices = {};          ///< "cuda:0/cuda:1". Empty: the backend's first.
  std::int32_t gpu_layers = -1;      ///< How many of the last layers leave the host. -1: all.
  std::string tensor_split = {};     ///< "3/1". Empty: in proportion to free memory.
  std::string split_mode = "layer";  ///< Or "row", or "none".
  std::int32_t main_gpu = 0;
  std::int64_t dequant_cache = 0;  ///< Bytes.
  std::int32_t n_cpu_moe = 0;      ///< How many of the first layers keep their experts on the host.

  /// With false, a layer that has a window keeps only the pages that it can see. That saves memory,
  /// and rules out truncate(), reuse_prefix(), save(), restore() and shift().
  bool swa_full = true;
  /// Bytes for checkpoints of a hybrid model's recurrent state. With fewer checkpoints, truncate()
  /// and reuse_prefix() take longer.
  std::int64_t checkpoint_memory = std::int64_t{1} << 30;
};

/// A token takes the next position of its sequence.
struct Input {
  Token token = 0;
  std::int32_t sequence = 0;
  bool output = true;  ///< Whether its logits are wanted.
};

/// What the model expects after one token.
struct Logits {
  std::int32_t sequence = 0;
  std::int64_t position = 0;       ///< Of that token, from 0.
  std::vector<float> values = {};  ///< One for each token of the vocabulary.
};

/// The filters apply in this order, and the temperature after them. The likeliest token stays.
struct Sampling {
  float temperature = 0;   ///< Zero takes the likeliest token.
  std::int64_t top_k = 0;  ///< Keeps this many tokens. Zero keeps all.
  float top_p = 1;         ///< Keeps the fewest that have this share of the probability left.
  float min_p = 0;         ///< Keeps those at least this fraction as likely as the likeliest.
  std::uint64_t seed = 0;
};

/// Draw number `index` of the seed, a function of its arguments alone. Count a request's draws from
/// 0 to get the text of `lockstep generate`.
Token sample(const std::vector<float>& logits, const Sampling& sampling, std::int64_t index);

/// A KV cache for some sequences, and the means to extend them. A session serves one thread at a
/// time; different sessions are independent, and share their model's weights.
class Session {
 public:
  /// Loads the weights and reserves the cache. The session keeps the model alive.
  explicit Session(const Model& model, const SessionOptions& options = {});
  /// `other` can then only be assigned to or destroyed.
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// Those in effect, with no zeros.
  SessionOptions options() const;

  /// Appends any number of tokens to their sequences, in any mix. Returns the logits that were
  /// wanted, in the order of `inputs`.
  std::vector<Logits> evaluate(const std::vector<Input>& inputs);

  /// Of an embedding model: the embedding of each input, with the model's pooling and
  /// normalisation. As many inputs share a batch as the session's options allow, and each must fit
  /// in one.
  std::vector<std::vector<float>> embed(const std::vector<std::vector<Token>>& inputs);

  /// How many tokens a sequence has, and which.
  std::int64_t length(std::int32_t sequence) const;
  std::vector<Token> tokens(std::int32_t sequence) const;

  /// Empties one sequence. What it held serves reuse_prefix() until the memory is needed.
  void clear(std::int32_t sequence);
  /// Empties every sequence, and forgets every prefix.
  void clear();

  /// Keeps the first `length` tokens and forgets the rest: a rollback.
  void truncate(std::int32_t sequence, std::int64_t length);

  /// Clears a sequence, then gives it the longest prefix of `prompt` that any sequence holds or
  /// held, but never all of it. Returns its length; evaluate the prompt from there.
  std::int64_t reuse_prefix(std::int32_t sequence, const std::vector<Token>& prompt);

  /// A sequence as bytes, which any session of this model and its options can restore.
  std::string save(std::int32_t sequence);
  /// Clears a sequence, then gives it what was saved. Foreign or damaged bytes are an InputError.
  void restore(std::int32_t sequence, std::string_view saved);

  /// Makes room: drops positions [keep, keep + discard), and moves the later ones down. Later
  /// logits are not those of the remaining tokens alone, so what is moved never serves a prefix.
  /// The model must have RoPE, and no recurrent state.
  void shift(std::int32_t sequence, std::int64_t keep, std::int64_t discard);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::engine
