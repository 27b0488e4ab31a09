#include "harness/explain/explain.h"

#include "engine/base/file.h"
#include "engine/models/open.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/explain/wording.h"
#include "harness/run/results/folder.h"
#include "harness/support/files.h"
#include "harness/support/process.h"
#include "harness/support/progress.h"

namespace lockstep::cli {
namespace {

constexpr Both<const char*> kSideFlags = {"--a", "--b"};

/// The axis flags apply to both sides, under whatever a side names itself. A side that names an
/// engine, or leaves one, keeps only the batch of its `usual` setup.
Setup side_setup(const Arguments& arguments, size_t side, const Setup& usual) {
  const std::string own = "," + arguments.text(kSideFlags[side]);
  const auto names = [&](const std::string& axis) {
    return arguments.has("--" + axis) || own.find("," + axis + "=") != std::string::npos;
  };
  const bool afresh = names("engine") || (usual.names_program() && names("backend"));
  const Setup shared = read_setup(arguments, afresh ? Setup().with("batch", usual) : usual);
  return arguments
      .parsed(kSideFlags[side], [&](const std::string& text) { return parse_setup(text, shared); })
      .value_or(shared);
}

bool are_two_builds(const Both<Setup>& setups) {
  const auto& [a, b] = setups;
  return a.get("batch").empty() && b.get("batch").empty() &&
         ((a.names_program() && b.names_program() && a.program() != b.program()) ||
          (a.get("backend") == b.get("backend") && a.get("blas-library") != b.get("blas-library")));
}

/// Decoding and prefill run different kernels. Gives the graver explanation.
Explanation with_small_batch(Explanation large, const Workload& workload, Both<Setup> setups,
                             Engines& engines, ExplainOptions options) {
  for (Setup& setup : setups) {
    setup.set("batch", "1");
  }
  const std::optional<std::filesystem::path> folder = std::exchange(options.folder, std::nullopt);
  Explanation small = explain({workload, workload}, setups, engines, options);
  if (small.verdict > large.verdict && folder) {
    options.folder = folder;  // Only now may it replace the other's reproducer.
    small = explain({workload, workload}, setups, engines, options);
  }
  if (small.verdict > large.verdict) {
    std::swap(small, large);
  }
  large.notes.push_back(fmt::format(
      "At batch {} the verdict is {}. Give a batch size to compare the builds at that one alone.",
      small.sides[0].setup.batch(), name_of(small.verdict)));
  return large;
}

Explanation explain_model(const Arguments& arguments, const ExplainOptions& options) {
  constexpr int64_t kUsualTokens = 512;
  if (!arguments.has("--model") || !arguments.has("--a") || !arguments.has("--b")) {
    refuse(
        "give a model and two setups, as in -m MODEL --a batch=1 --b batch=8, or a folder of "
        "results and a case (see --help)");
  }
  const Both<Setup> setups = {side_setup(arguments, 0, {}), side_setup(arguments, 1, {})};
  Engines engines(options.engine_options());
  // Before a model is fetched for a backend or an engine that is not there.
  for (const Setup& setup : setups) {
    engines.check_present(setup);
  }
  const std::unique_ptr<SharedModel> model = load_model(arguments, setups);
  const ModelInfo info = engines.info(*model, setups);
  const LeadingTokens input = leading_tokens(
      arguments, info, std::max({kUsualTokens, setups[0].batch(), setups[1].batch()}));
  const Workload workload{
      .name = model->is_readable()
                  ? fmt::format("{}, {}", info.name, name_of(main_type(model->model().source())))
                  : info.name,
      .model = model.get(),
      .script = std::make_shared<Script>(input.script)};
  Explanation explanation = explain({workload, workload}, setups, engines, options);
  if (explanation.passed() && are_two_builds(setups) && workload.tokens() > 1) {
    explanation = with_small_batch(std::move(explanation), workload, setups, engines, options);
  }
  std::ranges::copy(engines.take_notes(), std::back_inserter(explanation.notes));
  if (input.note) {
    explanation.notes.push_back(*input.note);
  }
  return explanation;
}

Explanation explain_recorded(const Arguments& arguments, ExplainOptions options) {
  const std::vector<std::string> stray = arguments.repeat(
      {"--type", "--kv-type", "--file", "--raw-text", "--prompt", "--tokens", "--ctx-size"});
  if (!stray.empty()) {
    refuse("{} does not go with a case, which has its own model and input", stray.front());
  }
  ExplainRequest request =
      find_request(arguments.text("source"), arguments.text("case"), registry());
  if (arguments.has("--model")) {
    auto* model = std::get_if<ModelCase>(&request.test_case.spec);
    if (model == nullptr) {
      refuse("--model does not go with an op case");
    }
    model->model = arguments.text("--model");
    request.notes.push_back(fmt::format("The case ran on {}.", model->model));
  }
  for (const size_t side : kSides) {
    request.setups[side] = side_setup(arguments, side, request.setups[side]);
  }
  if (arguments.has("--a") || arguments.has("--b") || arguments.has("--model")) {
    request.moved.reset();  // The question is no longer that of the recorded result.
  }
  options.forced_kernel = arguments.text("--kernel", request.forced_kernel);
  return explain_case(request, options);
}

/// It may hold an earlier explanation, but nothing else that this one would replace.
void prepare_folder(const std::filesystem::path& folder, const std::filesystem::path& source) {
  for (const std::filesystem::path& file : reproducer_files(folder)) {
    if (same_file(source, file) || same_file(source, folder)) {
      refuse("{} is what is being explained, and would be replaced; choose another folder",
             file.string());
    }
    if (!path_exists(folder / "explanation.json")) {
      refuse("{} is not from an earlier explanation, and would be replaced", file.string());
    }
  }
  if (path_exists(folder / "results.json")) {
    refuse("{} holds a run's results, whose page this would replace; choose another, such as {}",
           folder.string(), (folder / "explained").string());
  }
  check_replaceable(folder, {"explanation.json", "explanation.txt", "index.html"});
  make_folder(folder);
}

Exit run(const Arguments& arguments) {
  Progress progress("explain");
  ExplainOptions options{.registry = &registry(),
                         .forced_kernel = arguments.text("--kernel"),
                         .every_node = arguments.has("--every-node"),
                         .needs_two_setups = arguments.has("--a") && arguments.has("--b"),
                         .timeout = timeout_seconds(arguments),
                         .program = arguments.program()};
  options.on_progress = [&](double share, const std::string& step) {
    progress.update(share, step);
    enter_step(step);
  };
  if (arguments.has("--repeats")) {
    options.repeats = arguments.count("--repeats", 0, 2);
  }
  if (arguments.has("--out")) {
    options.folder = arguments.text("--out");
    with_context("--out", [&] { prepare_folder(*options.folder, arguments.text("source")); });
  }
  const Explanation explanation = arguments.has("source") ? explain_recorded(arguments, options)
                                                          : explain_model(arguments, options);
  fmt::print(
      output(), "{}",
      arguments.has("--json") ? explanation_json(explanation) : explanation_text(explanation));
  const Exit status = explanation.passed() ? kSuccess : kCheckFailed;
  if (!options.folder) {
    return status;
  }
  write_explanation(explanation, *options.folder);
  return publish_page(arguments, *options.folder, status);
}

}  // namespace

Command explain_command() {
  const Flags own = {
      {"source", "", "DIR|FILE", "A folder of results, a case file or a suite, instead of --model"},
      {"case", "", "CASE", "The case in it; not needed if there is one, or one that failed"},
      {"--a", "", "SETUP", "One side, such as backend=blas,batch=1"},
      {"--b", "", "SETUP", "The other side. The axis flags below apply to both"},
      {"--out", "-o", "DIR", "Writes a page, explanation.json and a reproducer here"},
      json_flag(),
      {"--repeats", "", "N",
       "Whole runs of each side (default: up to 100, and fewer of a long run)"},
      {"--every-node", "", "", "Checks every value against the oracle, and not a sample; slow"},
      {"--kernel", "", "NAME", "Forces one kernel wherever it applies"}};
  return {"explain", "Find why two setups differ: the axis, the node, rounding or bug, and a cure",
          "lockstep explain -m synth:tiny -c 64 --backend blas --a batch=1 --b batch=64 --out why",
          own + model_flags(false) + leading_input_flags() + setup_flags(), run};
}

}  // namespace lockstep::cli
