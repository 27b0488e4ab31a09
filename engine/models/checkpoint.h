// A Hugging Face folder, as an architecture sees it while turning it into a ModelSource.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "engine/base/error.h"
#include "engine/formats/model_source.h"

namespace lockstep {

ModelSource read_huggingface(const std::filesystem::path& folder);

class Checkpoint {
 public:
  using Transform = std::function<TensorSource(const TensorSource&)>;

  explicit Checkpoint(const std::filesystem::path& folder);
  ~Checkpoint();

  /// Of a multimodal model: from now on the keys are those of `text_config`, and the tensors those
  /// of its language model.
  void keep_text_model();
  /// The same for the tensors alone.
  void keep_text_tensors();

  /// Gives each tensor a new name, and forgets those for which that is empty.
  void rename(const std::function<std::string(const std::string& name)>& new_name);
  /// For tensors that transformers leaves unused too.
  void forget(std::string_view prefix);

  const std::filesystem::path& folder() const { return folder_; }

  // Values of config.json. A key may be a path, "a/b"; null counts as absent.

  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}) const;
  /// The same, but it may be zero.
  int64_t count(const std::string& key, int64_t fallback) const;
  double exact_real(const std::string& key, double fallback) const;
  float real(const std::string& key, float fallback) const {
    return static_cast<float>(exact_real(key, fallback));
  }
  /// A finite number above zero.
  float positive(const std::string& key, std::optional<float> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::string& fallback) const;
  bool has_value(const std::string& key) const { return find(key) != nullptr; }
  /// The same, but an empty object counts as absent too.
  bool has_members(const std::string& key) const;
  /// Whether a key is there, even as null, which may mean other than its default.
  bool mentions(const std::string& key) const { return find_even_null(key) != nullptr; }
  /// Refuses a value that is present and not among `supported`, which are given as JSON.
  void expect(const std::string& key, const std::vector<std::string>& supported) const;
  /// The same for each item of a list.
  void expect_each(const std::string& key, const std::vector<std::string>& supported) const;
  /// A list of strings. Empty if it is absent.
  std::vector<std::string> texts(const std::string& key) const;
  /// The keys of an object. Empty if it is absent.
  std::vector<std::string> members(const std::string& key) const;
  /// Whether a list has this item, which is given as JSON.
  bool lists(const std::string& key, const std::string& item) const;
  [[noreturn]] void refuse_value(const std::string& key, std::string_view expected) const;

  /// Takes `from`.weight as `to`.weight, and the bias likewise if there is one. Checkpoints differ
  /// in whether names start with "model." or "transformer.", so `from` leaves that out.
  void take(const std::string& from, const std::string& to, const Transform& transform = {});

  /// Takes several parts of a layer, each by its name in the folder and then in GGUF.
  void take_in_layer(int64_t layer,
                     std::initializer_list<std::pair<const char*, const char*>> parts,
                     const Transform& transform = {});

  // For tensors that do not map one to one. Names are whole here.
  bool holds(const std::string& name) const { return stored_.contains(name); }
  TensorSource extract(const std::string& name);
  /// Extracts a tensor for `use`, whose errors then name it.
  template <typename Use>
  auto with_tensor(const std::string& name, const Use& use) {
    const TensorSource tensor = extract(name);
    return with_context(folder_.string() + ": tensor " + name, [&] { return use(tensor); });
  }
  void add(const std::string& name, TensorSource tensor) { taken_[name] = std::move(tensor); }

  /// A tied model may store it only as lm_head.
  void take_embedding(const std::string& from, bool tied_by_default);
  /// Takes lm_head, unless it is tied to the embedding and either absent or a copy.
  void take_output(bool tied_by_default);

  /// Forgets the biases whose names contain `part`, as transformers does where its model has none.
  void drop_biases(std::string_view part);

  /// Refuses a tensor that nothing took: the model has parts that we would not run.
  TensorSources finish();
  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }
  /// Also of the dropped biases, and of the keys that nothing has asked for.
  std::vector<std::string> warnings() const;

 private:
  /// Settings that change any architecture.
  void refuse_overrides() const;
  const nlohmann::json* find_even_null(const std::string& key) const;
  const nlohmann::json* find(const std::string& key) const;

  std::filesystem::path folder_;
  std::unique_ptr<nlohmann::json> config_;
  TensorSources stored_;
  TensorSources taken_;
  mutable std::set<std::string> asked_;
  std::vector<std::string> dropped_;
  std::vector<std::string> warnings_;
};

}  // namespace lockstep
