// The flags of llama-perplexity and llama-bench, so that their command lines can be pasted.
#include <algorithm>
#include <array>

#include "engine/base/strings.h"
#include "harness/cli/flags.h"

namespace lockstep::cli {
namespace {

enum class Takes : uint8_t {
  kValue,
  kOn,  ///< Nothing, which turns ours on; or llama-bench's 0 and 1.
  kOff,
  kNothing,
};

struct LlamaFlag {
  std::string_view spellings;
  Takes takes;
  std::string_view ours;  ///< Empty if it has no meaning here.
  std::string_view why_not;
};

constexpr std::string_view kOfSpeed = "it changes no number";
constexpr std::string_view kOfOutput = "it concerns llama.cpp's own output";

using enum Takes;
constexpr auto kFlags = std::to_array<LlamaFlag>({
    {"--n-gpu-layers", kValue, "--gpu-layers"},
    {"--batch-size", kValue, "--batch"},
    {"--ubatch-size", kValue, "--ubatch"},
    {"--device", kValue, "--devices"},
    {"--n-depth", kValue, "--depth"},
    {"-ctk --cache-type-k", kValue, "--engine.cache-type-k"},
    {"-ctv --cache-type-v", kValue, "--engine.cache-type-v"},
    {"-np --parallel", kValue, "--engine.parallel"},
    {"-fa --flash-attn", kOn, "--flash-attention"},
    {"-mmp --mmap", kOn, "--engine.mmap"},
    {"--no-mmap", kOff, "--engine.mmap"},
    {"--repack", kOn, "--engine.repack"},
    {"-nr --no-repack", kOff, "--engine.repack"},
    {"-kvo --kv-offload", kOn, "--engine.kv-offload"},
    {"-nkvo --no-kv-offload", kOff, "--engine.kv-offload"},
    {"-nopo --no-op-offload", kOff, "--engine.op-offload"},
    {"-kvu --kv-unified", kOn, "--engine.kv-unified"},
    {"-no-kvu --no-kv-unified", kOff, "--engine.kv-unified"},
    {"--swa-full", kOn, "--engine.swa-full"},
    {"-s --seed", kValue, "", "this command draws nothing at random"},
    {"-fit --fit", kValue, "", "the setup says where the layers are"},
    {"-tb --threads-batch", kValue, "", "--threads serves every batch"},
    {"--prio --poll --numa -C --cpu-mask --cpu-strict --delay", kValue, "", kOfSpeed},
    {"--mlock --no-warmup", kNothing, "", kOfSpeed},
    {"-oe --output-err --ppl-output-type", kValue, "", kOfOutput},
    {"-v --verbose --progress --log-disable --no-perf", kNothing, "", kOfOutput},
});

/// To pass over one of these would give other numbers than were asked for.
constexpr std::array kRefused = {
    "--rope-",         "--yarn-",      "--lora",       "--control-vector",
    "--override-kv",   "--hellaswag",  "--winogrande", "--multiple-choice",
    "--kl-divergence", "--ppl-stride", "--rpc",        "-pg",
    "-embd",           "--embeddings"};

/// Each of a list of llama-bench's, in our words.
std::string switch_values(const std::string& list, bool is_inverse) {
  std::vector<std::string> words = split(list, ',');
  for (std::string& word : words) {
    if (word == "0" || word == "1") {
      word = (word == "1") != is_inverse ? "on" : "off";
    }
  }
  return join(words, ",");
}

bool is_switch_value(const std::string& list) {
  return std::ranges::all_of(split(lowercase(list), ','), [](const std::string& word) {
    return word == "0" || word == "1" || word == "on" || word == "off" || word == "auto";
  });
}

/// What stands for the flag that `words` start with, of which it takes `used`.
std::vector<std::string> translated(const LlamaFlag& flag, std::span<const std::string> words,
                                    size_t& used) {
  const bool has_value =
      words.size() > 1 &&
      (flag.takes == kValue || (flag.takes != kNothing && is_switch_value(words[1])));
  used = has_value ? 2 : 1;
  if (flag.ours.empty()) {
    fmt::print(stderr, "{} has no meaning here: {}.\n", words[0], flag.why_not);
    return {};
  }
  const std::string ours(flag.ours);
  if (flag.takes == kValue) {
    return has_value ? std::vector{ours, words[1]} : std::vector{ours};
  }
  return {ours, switch_values(has_value ? words[1] : "1", flag.takes == kOff)};
}

/// Our own engine has only F16 and F32.
bool is_llama_cache_type(std::span<const std::string> rest, const std::vector<std::string>& all) {
  return rest[0] == "--kv-type" && rest.size() > 1 && lowercase(rest[1]) != "f16" &&
         lowercase(rest[1]) != "f32" && std::ranges::any_of(all, [](const std::string& word) {
           return word == "llama.cpp" || word.find("engine=llama.cpp") != std::string::npos;
         });
}

}  // namespace

std::vector<std::string> without_llama_flags(const std::vector<std::string>& words,
                                             const Flags& known) {
  std::vector<std::string> ours;
  size_t used = 1;
  for (std::span rest(words); !rest.empty(); rest = rest.subspan(used)) {
    const std::string word = rest[0] == "-s" && std::ranges::count(known, "--seed", &Flag::name) > 0
                                 ? "--seed"
                                 : rest[0];
    const auto own = std::ranges::find_if(known, [&](const Flag& flag) {
      return word.starts_with('-') && word != "-fa" &&
             (word == flag.name || word == flag.short_flag);
    });
    const auto* theirs = std::ranges::find_if(kFlags, [&](const LlamaFlag& flag) {
      return std::ranges::count(split(flag.spellings, ' '), word) > 0;
    });
    used = own == known.end() || own->value_name.empty() ? 1 : std::min<size_t>(rest.size(), 2);
    std::vector<std::string> these(rest.begin(), rest.begin() + static_cast<int64_t>(used));
    if (is_llama_cache_type(rest, words)) {
      these = {"--engine.cache-type-k", rest[1], "--engine.cache-type-v", rest[1]};
    } else if (own != known.end()) {
      these[0] = own->name;  // The parser would read "-ub" as "-u b".
    } else if (theirs != kFlags.end()) {
      these = translated(*theirs, rest, used);
    } else if (std::ranges::any_of(kRefused,
                                   [&](const char* start) { return word.starts_with(start); })) {
      refuse(
          "{} is a flag of llama.cpp's that changes what is computed, and Lockstep has none like "
          "it",
          printable(word));
    }
    ours.insert(ours.end(), these.begin(), these.end());
  }
  return ours;
}

}  // namespace lockstep::cli
