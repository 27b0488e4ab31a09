// Parses the command line, and turns each kind of failure into its exit status and one line.
#include <algorithm>
#include <cstdio>
#include <set>

#include <CLI/CLI.hpp>

#include "engine/base/strings.h"
#include "harness/cli/command.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/setup/axes.h"
#include "harness/support/home.h"
#include "harness/support/text.h"

namespace lockstep::cli {
namespace {

/// A command that runs cases has workers of its own, and the others load no library.
bool needs_supervisor(const Command& command) {
  const std::set<std::string> with_libraries = {"explain",  "probe",      "trace",
                                                "logits",   "perplexity", "gradients",
                                                "generate", "bench",      "info"};
  return with_libraries.contains(command.name);
}

std::vector<Command> all_commands() {
  std::vector<Command> all = {
      run_command(),      sweep_command(),    explain_command(),       trace_command(),
      compare_command(),  probe_command(),    golden_update_command(), golden_diff_command(),
      nightly_command(),  diff_command(),     merge_command(),         report_command(),
      logits_command(),   embed_command(),    perplexity_command(),    gradients_command(),
      generate_command(), tokenize_command(), convert_command(),       bench_command(),
      info_command(),     adapter_command(),  serve_command()};
  for (Command& command : all) {
    if (needs_supervisor(command)) {
      command.flags.push_back(timeout_flag());
    }
  }
  return all;
}

/// A command with axes takes those of the open kinds too, which no table lists.
void add_open_axes(Command& command, const std::vector<std::string>& words) {
  const auto has = [&](const std::string& flag) {
    return std::ranges::count(command.flags, flag, &Flag::name) > 0;
  };
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with("--") && is_open_axis(flag.substr(2)) && has("--engine") && !has(flag)) {
      command.flags.push_back({flag, "", "VALUE", "For an outside engine"});
    }
  }
}

/// CLI11 would read "-ub" as "-u b".
bool is_long_short_flag(const Flag& flag) {
  return flag.short_flag.size() > 2;
}

void declare(CLI::App& app, const Flag& flag) {
  const bool has_letter = !flag.short_flag.empty() && !is_long_short_flag(flag);
  const std::string names = has_letter ? flag.short_flag + "," + flag.name : flag.name;
  const std::string help = is_long_short_flag(flag)
                               ? fmt::format("{} (also {})", flag.help, flag.short_flag)
                               : flag.help;
  if (flag.value_name.empty()) {
    app.add_flag(names, help);
    return;
  }
  CLI::Option* option =
      app.add_option(names)->description(help)->type_name(flag.value_name)->required(flag.required);
  if (flag.repeatable) {
    option->expected(1, -1)->allow_extra_args(option->get_positional())->take_all();
  } else if (option->nonpositional()) {
    option->take_all();  // So that collect() can refuse a second value.
  }
}

CLI::App* declare(CLI::App& root, const Command& command) {
  const std::vector<std::string> path = split(command.name, ' ');
  CLI::App* parent = path.size() > 1 ? root.get_subcommand(path.front()) : &root;
  CLI::App* app = parent->add_subcommand(path.back(), command.summary);
  app->footer("Example:\n  " + command.example);
  for (const Flag& flag : command.flags) {
    declare(*app, flag);
  }
  return app;
}

Arguments collect(const CLI::App& app, const Command& command, const std::string& program) {
  std::map<std::string, std::vector<std::string>> values;
  for (const Flag& flag : command.flags) {
    if (const CLI::Option* option = app.get_option(flag.name); option->count() > 0) {
      values[flag.name] = flag.value_name.empty() ? std::vector<std::string>{} : option->results();
      if (flag.value_name != "TEXT") {
        std::ranges::transform(values[flag.name], values[flag.name].begin(), with_home_spelt);
      }
      if (!flag.repeatable && values[flag.name].size() > 1) {
        refuse("{} was given more than once", flag.name);
      }
    }
  }
  return {program, std::move(values)};
}

/// Checks the command's name, and spells out llama.cpp's flags and those that CLI11 cannot read.
void prepare(std::vector<std::string>& words, const std::vector<Command>& commands) {
  if (words.empty() || words[0].starts_with('-')) {
    return;
  }
  std::vector<std::string> names;
  Flags flags;
  for (const Command& command : commands) {
    const std::string name = split(command.name, ' ').front();
    if (std::ranges::find(names, name) == names.end()) {
      names.push_back(name);
    }
    if (name == words[0]) {
      flags = flags + command.flags;
    }
  }
  if (std::ranges::find(names, words[0]) == names.end()) {
    refuse_unknown("command", words[0], names);
  }
  words = without_llama_flags(words, flags);
}

void refuse_unknown_flags(const CLI::App& app, const Command& command) {
  std::vector<std::string> known;
  for (const Flag& flag : command.flags) {
    if (flag.name.starts_with("--")) {
      known.push_back(flag.name);
    }
  }
  for (const std::string& word : app.remaining()) {
    if (word.starts_with("--") && word != "--") {
      refuse_unknown("flag", word.substr(0, word.find('=')), known);
    }
  }
}

Exit complain(const char* message, Exit status) noexcept {
  std::fflush(nullptr);
  std::fputs("error: ", stderr);
  for (const char* letter = message; *letter != '\0'; ++letter) {
    std::fputc(*letter == '\n' ? ' ' : *letter, stderr);
  }
  std::fputc('\n', stderr);
  return status;
}

/// Turns each kind of failure into its exit status.
Exit attempt(const std::function<Exit()>& action) noexcept {
  const auto unwritten = [] { return complain("cannot write to standard output", kBadInput); };
  try {
    const Exit status = action();
    return std::fflush(nullptr) == 0 ? status : unwritten();
  } catch (const InputError& error) {
    return complain(error.what(), kBadInput);
  } catch (const std::filesystem::filesystem_error& error) {
    return complain(error.what(), kBadInput);
  } catch (const Unavailable& error) {
    return complain(error.what(), kMachineLacks);
  } catch (const std::bad_alloc&) {
    return complain("out of memory", kMachineLacks);
  } catch (const std::exception& error) {
    return std::ferror(output()) != 0 ? unwritten() : complain(error.what(), kCheckFailed);
  }
}

Exit dispatch(const Command& command, const Arguments& arguments) {
  output();
  if (!needs_supervisor(command)) {
    return command.run(arguments);
  }
  return supervised(arguments, timeout_seconds(arguments),
                    [&] { return attempt([&] { return command.run(arguments); }); });
}

Exit run(const std::string& program, std::vector<std::string> words) {
  CLI::App root("Lockstep: did the numbers change, where, and is that rounding or a bug?",
                "lockstep");
  root.set_version_flag("--version", fmt::format("lockstep {}", version()));
  root.footer(
      "Exit status: 0 all held; 1 a check failed; 2 bad usage or input; 3 the machine lacks "
      "something.");
  root.get_formatter()->column_width(32);
  root.require_subcommand(0, 1);
  root.add_subcommand("golden", "Maintain the stored references")
      ->require_subcommand(1)
      ->footer("Example:\n  " + golden_diff_command().example);
  std::vector<Command> commands = all_commands();
  prepare(words, commands);
  std::vector<CLI::App*> apps;
  apps.reserve(commands.size());
  for (Command& command : commands) {
    add_open_axes(command, words);
    apps.push_back(declare(root, command));
  }

  std::ranges::reverse(words);
  try {
    root.parse(words);
  } catch (const CLI::Success& request) {
    root.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    for (size_t index = 0; index < commands.size(); ++index) {
      refuse_unknown_flags(*apps[index], commands[index]);
    }
    refuse("{} (see --help)", error.what());
  }
  for (size_t index = 0; index < commands.size(); ++index) {
    if (apps[index]->parsed()) {
      return dispatch(commands[index], collect(*apps[index], commands[index], program));
    }
  }
  refuse("no command was given (see --help)");
}

}  // namespace
}  // namespace lockstep::cli

int main(int count, char** words) {
  namespace cli = lockstep::cli;
  return cli::attempt([&] { return cli::run(words[0], {words + 1, words + count}); });
}
