#include "engine/inference/session.h"

#include <algorithm>

#include "engine/backends/registry.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/inference/derived_inputs.h"

namespace lockstep {
namespace {

SessionLimits checked(const SessionLimits& limits, const Model& model) {
  if (std::min({limits.batch, limits.outputs, limits.context, limits.sequences}) < 1) {
    refuse("a session needs at least one token, output, position and sequence");
  }
  model.check_length(limits.context);
  return limits;
}

bool is_hybrid(const Model& model) {
  return !model.state_spec().recurrent.empty();
}

int64_t count_checkpoints(const SessionLimits& limits, const Model& model) {
  constexpr int64_t kMostForEachSequence = 8;
  return is_hybrid(model) && limits.revisits
             ? min64(limits.checkpoint_bytes / model.state_spec().recurrent_bytes(),
                     kMostForEachSequence * limits.sequences)
             : 0;
}

Counts capacity_of(const SessionLimits& limits, const Model& model) {
  const int64_t blocks = PageTable::blocks_for(limits.sequences, limits.context);
  const int64_t window = std::ranges::max(model.layers(), {}, &LayerConfig::window).window;
  const int64_t ring = limits.revisits ? blocks : min64(blocks, ring_pages(window, limits.batch));
  const int64_t for_replays =
      is_hybrid(model) && limits.revisits ? ceil_div(limits.batch, kPageSize) : 0;
  return {.tokens = limits.batch,
          .outputs = std::min(limits.outputs, limits.batch),
          .pages = limits.sequences * blocks + for_replays,
          .sequences = limits.sequences,
          .blocks = blocks,
          .window_pages = limits.sequences * ring};
}

bool is_exact(const Plan& plan) {
  bool exact = true;
  plan.for_each_node([&](const Step& step, Device& /*device*/) {
    for (const Kernel* kernel : step.dispatch.kernels()) {
      exact = exact && kernel->guarantee == Guarantee::kExact;
    }
  });
  return exact;
}

}  // namespace

Session::Session(Model& model, Runtime& runtime, const SessionLimits& limits,
                 const NodeFilter& kept)
    : model_(model),
      runtime_(runtime),
      limits_(checked(limits, model)),
      executor_(make_plan(model.graph(), capacity_of(limits, model), runtime, host_device(), kept),
                runtime, model.weights()),
      pages_(limits.sequences, limits.context),
      checkpoints_(count_checkpoints(limits, model), limits.context),
      states_(model.state_spec(), plan(), executor_.addresses(), runtime,
              checkpoints_.count() + (limits.reevaluates ? limits.sequences : 0)),
      growth_(limits.sequences) {
  token_places_.reserve(limits.batch);
  output_places_.reserve(limits.batch);
}

Footprint Session::footprint() const {
  Footprint footprint = footprint_of(plan());
  states_.add_to(footprint);
  return footprint;
}

void Session::check(std::span<const BatchToken> batch) {
  const int64_t outputs = std::ranges::count(batch, true, &BatchToken::output);
  if (std::ssize(batch) > limits_.batch || outputs > limits_.outputs) {
    refuse("a batch of {} tokens and {} outputs passes the session's limits of {} and {}",
           batch.size(), outputs, limits_.batch, limits_.outputs);
  }
  std::ranges::fill(growth_, 0);
  for (const BatchToken& entry : batch) {
    model_.check_tokens({&entry.token, 1});
    check_sequence(entry.sequence);
    if (pages_.length(entry.sequence) + ++growth_[entry.sequence] > limits_.context) {
      refuse("sequence {} would pass the session's context of {}", entry.sequence, limits_.context);
    }
  }
  if (model_.config().is_encoder()) {
    check_whole(batch);
  }
}

void Session::check_whole(std::span<const BatchToken> batch) const {
  int64_t run = 0;
  for (const BatchToken& entry : batch) {
    const bool is_last = ++run == growth_[entry.sequence];
    const bool goes_on = &entry != &batch.back() && (&entry)[1].sequence == entry.sequence;
    if (length(entry.sequence) > 0 || entry.output != is_last || goes_on == is_last) {
      refuse(
          "{} is an embedding model, so sequence {} must start empty and come whole in one batch, "
          "with an output at its last token alone",
          model_.source().name, entry.sequence);
    }
    run = is_last ? 0 : run;
  }
}

void Session::evaluate(std::span<const BatchToken> batch) {
  check(batch);
  keep_states_before_batch();
  const ModelInputs& inputs = model_.inputs();
  token_places_.clear();
  output_places_.clear();
  for (size_t row = 0; row < batch.size(); ++row) {
    const Place place{batch[row].sequence,
                      static_cast<int32_t>(pages_.length(batch[row].sequence))};
    input(inputs.tokens)[row] = batch[row].token;
    input(inputs.positions)[row] = place.position;
    input(inputs.sequences)[row] = place.sequence;
    input(inputs.cells)[row] = pages_.append(place.sequence, batch[row].token);
    token_places_.push_back(place);
    if (batch[row].output) {
      input(inputs.output_rows)[output_places_.size()] = static_cast<int32_t>(row);
      output_places_.push_back(place);
    }
  }
  complete_inputs(std::ssize(token_places_), std::ssize(output_places_));
  executor_.run(std::ssize(token_places_), std::ssize(output_places_));
}

void Session::complete_inputs(int64_t tokens, int64_t outputs) {
  std::ranges::copy(pages_.entries(), input(model_.inputs().page_table));
  Counts counts = plan().capacity;
  counts.tokens = tokens;
  counts.outputs = outputs;
  fill_derived_inputs(model_.inputs(), counts, [this](ValueId value) { return input(value); });
}

/// Several tokens of a sequence are a draft, which may be taken back, or a chunk of a prompt, which
/// the next prompt may leave.
void Session::keep_states_before_batch() {
  for (int32_t sequence = 0; is_hybrid(model_) && sequence < limits_.sequences; ++sequence) {
    if (growth_[sequence] > 1) {
      take_checkpoint(sequence, Checkpoints::Kind::kRolling);
    }
    if (limits_.reevaluates && growth_[sequence] > 0 && length(sequence) > 0) {
      states_.copy(sequence, entry_before_batch(sequence));
    }
  }
}

void Session::reevaluate(Observer& observer) {
  LOCKSTEP_ASSERT(!is_hybrid(model_) || (limits_.reevaluates && !token_places_.empty()));
  for (const auto [sequence, position] : token_places_) {
    const auto first = std::ranges::find(token_places_, sequence, &Place::sequence);
    if (is_hybrid(model_) && first->position == position && position > 0) {
      states_.copy(entry_before_batch(sequence), sequence);
    }
  }
  executor_.rerun(observer);
}

void Session::take_checkpoint(int32_t sequence, Checkpoints::Kind kind) {
  if (const std::optional<int64_t> index =
          checkpoints_.take(sequence, tokens(sequence), kind, pages_.lineage(sequence).foreign)) {
    states_.copy(sequence, entry_of_checkpoint(*index));
  }
}

/// The next prompt may go on where this sequence ends.
void Session::finish(int32_t sequence) {
  if (!pages_.lineage(sequence).foreign) {
    take_checkpoint(sequence, Checkpoints::Kind::kLasting);
  }
  checkpoints_.release(sequence);
}

/// For a sequence that has its tokens and its cells. It starts from the state that is furthest
/// along them: a checkpoint, that of another sequence, or none.
void Session::rebuild_state(int32_t sequence) {
  if (!is_hybrid(model_)) {
    return;
  }
  const std::span<const Token> wanted = tokens(sequence);
  auto [source, known] = checkpoints_.find(sequence, wanted);
  source = entry_of_checkpoint(source);
  for (int32_t other = 0; other < limits_.sequences; ++other) {
    const std::span<const Token> held = tokens(other);
    if (other != sequence && std::ssize(held) > known && held.size() <= wanted.size() &&
        !pages_.lineage(other).foreign && std::ranges::equal(held, wanted.first(held.size()))) {
      source = other;
      known = std::ssize(held);
    }
  }
  if (known > 0) {
    states_.copy(source, sequence);
  }
  for (int64_t first = known; first < std::ssize(wanted); first += limits_.batch) {
    replay(sequence, first);
  }
}

/// One batch. Its keys and values are in the cache already, where other sequences may share them,
/// so the new ones go to spare pages that nothing reads.
void Session::replay(int32_t sequence, int64_t first) {
  token_places_.clear();
  output_places_.clear();
  const ModelInputs& inputs = model_.inputs();
  const int64_t count = min64(limits_.batch, length(sequence) - first);
  for (int64_t row = 0; row < count; ++row) {
    input(inputs.tokens)[row] = tokens(sequence)[first + row];
    input(inputs.positions)[row] = static_cast<int32_t>(first + row);
    input(inputs.sequences)[row] = sequence;
    input(inputs.cells)[row] = static_cast<int32_t>(pages_.pages() * kPageSize + row);
  }
  complete_inputs(count, 0);
  executor_.run_untapped(count, 0);
  replayed_tokens_ += count;
}

void Session::stream(std::span<const BatchToken> tokens, const LogitsSink& sink) {
  for (int64_t first = 0; first < std::ssize(tokens); first += limits_.batch) {
    evaluate(tokens.subspan(first, min64(limits_.batch, std::ssize(tokens) - first)));
    for (int64_t output = 0; output < std::ssize(output_places_); ++output) {
      sink(output_places_[output], logits(output));
    }
  }
}

std::span<const float> Session::logits(int64_t output) const {
  LOCKSTEP_ASSERT(output >= 0 && output < std::ssize(output_places_));
  const int64_t width = model_.output_width();
  return {executor_.output(model_.graph().outputs().front()) + output * width,
          static_cast<size_t>(width)};
}

std::span<const Token> Session::tokens(int32_t sequence) const {
  check_sequence(sequence);
  return pages_.tokens(sequence);
}

void Session::clear(int32_t sequence) {
  check_sequence(sequence);
  finish(sequence);
  pages_.clear(sequence);
}

void Session::clear() {
  checkpoints_.clear();
  pages_.clear();
}

// Each of these gets the cache, which may fail for lack of memory, before it changes the table.

void Session::truncate(int32_t sequence, int64_t length) {
  if (length < 0 || length > this->length(sequence)) {
    refuse("cannot truncate sequence {} to {} tokens: it has {}", sequence, length,
           this->length(sequence));
  }
  KvCache* cells = length > 0 ? &cache() : nullptr;
  const bool shortens = length < this->length(sequence);
  if (const CellMoves moves = pages_.truncate(sequence, length); cells != nullptr) {
    cells->move(moves);
  }
  if (length == 0) {
    checkpoints_.release(sequence);
  } else if (shortens) {
    rebuild_state(sequence);
    // A draft model goes on a token at a time, and is rolled back again.
    take_checkpoint(sequence, Checkpoints::Kind::kRolling);
  }
}

int64_t Session::reuse_prefix(int32_t sequence, std::span<const Token> prompt) {
  check_sequence(sequence);
  check_fits("a prompt", std::ssize(prompt));
  model_.check_tokens(prompt);
  // A copy, since the prompt may be the sequence's own tokens().
  const std::vector<Token> most(prompt.begin(), prompt.end() - (prompt.empty() ? 0 : 1));
  KvCache& cells = cache();
  finish(sequence);
  cells.move(pages_.reuse(sequence, most));
  rebuild_state(sequence);
  // Where two prompts have parted, a third is likely to.
  take_checkpoint(sequence, Checkpoints::Kind::kLasting);
  return length(sequence);
}

SavedSequence Session::save(int32_t sequence) {
  const std::span<const Token> held = tokens(sequence);
  const Lineage& lineage = pages_.lineage(sequence);
  SavedSequence saved{.model = identity(),
                      .tokens = {held.begin(), held.end()},
                      .shifted_from = lineage.shifted_from,
                      .exact = is_exact(plan()) && !lineage.foreign};
  const std::vector<int32_t> cells = pages_.cells(sequence, 0, std::ssize(held));
  for (size_t index = 0; index < model_.state_spec().kv.size(); ++index) {
    saved.keys.push_back(cache().read(index, KvCache::kKeys, cells));
    saved.values.push_back(cache().read(index, KvCache::kValues, cells));
  }
  for (size_t index = 0; index < model_.state_spec().recurrent.size(); ++index) {
    saved.recurrent.push_back(recurrent_state(sequence, index));
  }
  return saved;
}

void Session::restore(int32_t sequence, const SavedSequence& saved) {
  check_sequence(sequence);
  check_saved(saved, model_, identity());
  check_fits("a saved sequence", std::ssize(saved.tokens));
  KvCache& store = cache();
  finish(sequence);
  pages_.assign(sequence, saved.tokens,
                {.shifted_from = saved.shifted_from, .foreign = !saved.exact && is_exact(plan())});
  const std::vector<int32_t> cells = pages_.cells(sequence, 0, length(sequence));
  for (size_t index = 0; index < model_.state_spec().kv.size(); ++index) {
    store.write(index, KvCache::kKeys, cells, saved.keys[index]);
    store.write(index, KvCache::kValues, cells, saved.values[index]);
  }
  for (size_t index = 0; index < saved.recurrent.size(); ++index) {
    states_.write(index, sequence, saved.recurrent[index]);
  }
}

void Session::shift(int32_t sequence, int64_t keep, int64_t discard) {
  check_shiftable(model_);
  const int64_t before = length(sequence);
  if (keep < 0 || discard < 0 || keep > before || discard > before - keep) {
    refuse("cannot keep {} and discard {} tokens of sequence {}: it has {}", keep, discard,
           sequence, before);
  }
  if (discard == 0 || keep + discard == before) {
    truncate(sequence, before - discard);
    return;
  }
  KvCache& cells = cache();
  const PageTable::Shift moves = pages_.shift(sequence, keep, discard);
  cells.move(moves.copied);
  cells.move(moves.moved, static_cast<int32_t>(-discard));
}

bool Session::shifted(int32_t sequence) const {
  check_sequence(sequence);
  return pages_.lineage(sequence).shifted_from.has_value();
}

Tensor Session::floats(int32_t sequence, int layer, KvCache::Part part) {
  const size_t index = model_.state_spec().kv_index(layer);
  const Tensor stored = cache().read(index, part, pages_.cells(sequence, 0, length(sequence)));
  return Tensor::from_floats({DType::kF32, stored.shape()}, stored.to_floats());
}

Tensor Session::recurrent_state(int32_t sequence, size_t index) {
  return length(sequence) > 0 ? states_.read(index, sequence)
                              : Tensor(model_.state_spec().recurrent.at(index).type);
}

void Session::check_sequence(int32_t sequence) const {
  if (sequence < 0 || sequence >= limits_.sequences) {
    refuse("sequence {} is not among the session's {}", sequence, limits_.sequences);
  }
}

void Session::check_fits(std::string_view what, int64_t count) const {
  if (count > limits_.context) {
    refuse("{} of {} tokens passes the session's context of {}", what, with_commas(count),
           with_commas(limits_.context));
  }
}

KvCache& Session::cache() {
  if (model_.config().is_encoder()) {
    refuse("{} is an embedding model, and keeps nothing between evaluations", model_.source().name);
  }
  if (!limits_.revisits) {
    refuse("this session's sequences can only grow and be cleared, since it was made so");
  }
  return cache_ ? *cache_
                : cache_.emplace(model_.state_spec(), plan(), executor_.addresses(), runtime_);
}

const ModelIdentity& Session::identity() {
  return identity_ ? *identity_ : identity_.emplace(identify(model_, runtime_.pool()));
}

void check_shiftable(const Model& model) {
  if (is_hybrid(model)) {
    refuse(
        "{} cannot shift its context: its recurrent state has taken in every token, and none can "
        "be taken out again",
        model.source().name);
  }
  const auto rotates = [](const KvState& layer) { return layer.rotation.has_value(); };
  if (std::ranges::none_of(model.state_spec().kv, rotates)) {
    refuse("{} has no RoPE, which a context shift needs", model.source().name);
  }
}

void SessionLimits::widen(const SessionLimits& other) {
  batch = std::max(batch, other.batch);
  outputs = std::max(outputs, other.outputs);
  context = std::max(context, other.context);
  sequences = std::max(sequences, other.sequences);
  revisits = revisits || other.revisits;
  checkpoint_bytes = std::max(checkpoint_bytes, other.checkpoint_bytes);
  reevaluates = reevaluates || other.reevaluates;
}

SessionLimits limits_for(std::span<const BatchToken> tokens, int64_t batch) {
  SessionLimits limits{.batch = min64(batch, std::ssize(tokens)), .outputs = 1, .context = 1};
  std::vector<int64_t> lengths(1);
  int64_t outputs = 0;
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    const BatchToken& entry = tokens[index];
    lengths.resize(max64(std::ssize(lengths), entry.sequence + 1));
    limits.context = max64(limits.context, ++lengths[entry.sequence]);
    outputs = (index % batch == 0 ? 0 : outputs) + (entry.output ? 1 : 0);
    limits.outputs = max64(limits.outputs, outputs);
  }
  limits.sequences = std::ssize(lengths);
  return limits;
}

}  // namespace lockstep
