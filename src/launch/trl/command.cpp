#include <algorithm>
#include <filesystem>
#include <span>

#include "base/spelling.h"
#include "base/text.h"
#include "launch/shell/script.h"
#include "launch/trl/job.h"
#include "launch/trl/yaml.h"

// Reads the command line of `trl sft`, or of a script under python, torchrun, accelerate or deepspeed.
namespace caravan::launch::trl {
namespace {

using Words = std::span<const ShellWord>;

std::string base_name(const ShellWord& word) { return std::filesystem::path(word.text).filename().string(); }
bool is_option(const ShellWord& word) { return word.text.starts_with("--") && word.text.size() > 2; }

struct Command {
  /// All that comes before the program.
  Words launcher;
  /// A script, a module, or a command of TRL.
  std::string program;
  Words arguments;
  bool is_trls = false;
};

std::optional<Command> as_command(Words words) {
  bool is_launched = false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string name = base_name(words[i]);
    const bool is_trls = (i > 0 && base_name(words[i - 1]) == "trl" &&
                          is_among(name, {"distillation", "dpo", "grpo", "kto", "reward", "rloo", "sft"})) ||
                         name.starts_with("trl.scripts.");
    if (is_trls || (is_launched && name.ends_with(".py")))
      return Command{words.first(i), words[i].text, words.subspan(i + 1), is_trls};
    is_launched = is_launched || !words[i].is_known || name.starts_with("python") ||
                  is_among(name, {"accelerate", "deepspeed", "torchrun", "uv"});
  }
  return std::nullopt;
}

/// An option has all the words up to the next, and is true without any. Only the Trainer's parser has `--no_NAME`, and
/// only there does a stray word of unknown text matter.
NamedValues options_of(Words words, const std::string& source, bool is_trainers) {
  NamedValues options(source);
  for (auto word = words.begin(); word != words.end();) {
    const ShellWord& option = *word++;
    if (!is_option(option)) {
      if (is_trainers && !option.is_known) options.doubt_text(option.text);
      continue;
    }
    const std::size_t equals = option.text.find('=');
    std::string name = option.text.substr(2, equals - 2);
    std::ranges::replace(name, '-', '_');
    std::vector<std::string> items;
    if (equals != std::string::npos) items.push_back(option.text.substr(equals + 1));
    bool is_known = option.is_known && !option.is_conditional;
    std::string written = option.text;
    for (; word != words.end() && !word->text.starts_with("--") && word->text != "-m"; ++word) {
      // The script's own arguments, or further options from the environment.
      if (word->text == "$@" || (!word->is_known && !items.empty())) break;
      items.push_back(word->text);
      is_known = is_known && word->is_known && !word->is_conditional;
      written += ' ' + word->text;
    }
    const bool is_negated = is_trainers && items.empty() && name.starts_with("no_");
    if (is_known && items.size() == 1 && trim(items.front()).starts_with('{')) {
      read_yaml_value(name, items.front(), options);
    } else {
      const std::string text = is_negated ? "false" : items.empty() ? "true" : join(items, ",");
      options.set(name.substr(is_negated ? 3 : 0), {is_known ? std::optional(text) : std::nullopt, written});
    }
  }
  return options;
}

void read_launcher(Words words, NamedValues& values) {
  const auto starts = [](const ShellWord& word) {
    return is_among(base_name(word), {"accelerate", "accelerate.commands.launch", "deepspeed",
                                      "torch.distributed.launch", "torch.distributed.run", "torchrun"});
  };
  NamedValues options = options_of({std::ranges::find_if(words, starts), words.end()}, values.source(), false);
  values.add_missing(options, from_accelerate);
  // These may also be a range, or a word such as "gpu".
  const auto size = [&](std::initializer_list<std::string_view> names, int otherwise) {
    const std::string_view name = options.first_of(names);
    if (!options.has(name)) return otherwise;
    const std::string text = options.text(name).value_or("?");
    return text.find_first_not_of("0123456789") == std::string::npos ? *options.count(name) : 0;
  };
  const std::int64_t ranks = std::int64_t{size({"nproc_per_node", "num_gpus"}, 0)} * size({"nnodes", "num_nodes"}, 1);
  if (ranks > 0) values.set("num_processes", {std::to_string(ranks), fmt::format("{} ranks", ranks)});
}

/// From a here-document of the script, or else from the disk.
std::optional<std::string> file_of(const std::string& name, const ShellScript& script, const LaunchText& launch) {
  const auto written = script.files.find(name);
  return written != script.files.end() ? written->second : file_beside(launch.path, name);
}

bool read_one(const Command& command, const ShellScript& script, const LaunchText& launch, Job& job) {
  const std::string name = std::filesystem::path(command.program).filename().string();
  const auto program = command.is_trls ? std::nullopt : file_of(command.program, script, launch);
  const auto mentions = [&](std::string_view word) { return program && program->find(word) != std::string::npos; };
  const bool parses_arguments = mentions("TrlParser") || mentions("HfArgumentParser");
  if (program && !parses_arguments && read_program(*program, options_of(command.arguments, launch.path, false), job)) {
    read_launcher(command.launcher, job.values);
    return true;
  }

  job.values = options_of(command.arguments, launch.path, true);
  bool is_trainers =
      command.is_trls || job.values.has(job.values.first_of({"model_name_or_path", "per_device_train_batch_size"}));
  std::string config = job.values.text("config").value_or("");
  if (command.arguments.size() == 1 && command.arguments.front().is_known) config = command.arguments.front().text;
  if (!config.empty()) {
    const auto text = file_of(config, script, launch);
    if (text && read_config(*text, job)) {
      is_trainers = true;
    } else {
      job.values.doubt("config");
      is_trainers = is_trainers || to_lower(name).find("sft") != std::string::npos;
    }
  }
  if (!is_trainers) return false;
  require_supervised(name, launch.path);
  const bool has_sft_options = job.values.has(
      job.values.first_of({"dataset_text_field", "max_length", "max_seq_length", "packing", "use_peft"}));
  job.has_sft_defaults = job.has_fused_loss = job.is_loaded_by_trl =
      parses_arguments ? mentions("SFTConfig") : has_sft_options || to_lower(name).find("sft") != std::string::npos;
  if (command.is_trls) {
    // `trl` hands the options that it does not know to `accelerate launch`.
    for (const char* const option :
         {"config_file", "deepspeed_config_file", "dynamo_backend", "offload_optimizer_device", "zero_stage"}) {
      if (const auto value = job.values.text(option))
        job.values.set(from_accelerate(option), {value, fmt::format("--{} {}", option, *value)});
    }
  }
  read_launcher(command.launcher, job.values);
  return true;
}

}  // namespace

bool read_command(const LaunchText& launch, Job& job) {
  // Each may mean reading a file.
  constexpr int kMostCommands = 64;
  const ShellScript script = read_script(launch.text);
  bool is_read = false;
  int tried = 0;
  for (const std::vector<ShellWord>& words : script.commands) {
    const auto command = as_command(words);
    if (!command || ++tried > kMostCommands) continue;
    if (is_read) {
      const auto sets_batch = [](const ShellWord& word) { return word.text.starts_with("--per_device_train_"); };
      if (command->is_trls || std::ranges::any_of(command->arguments, sets_batch))
        job.values.doubt_text("a further launch of " + command->program);
    } else if (Job own{NamedValues(launch.path)}; read_one(*command, script, launch, own)) {
      job = std::move(own);
      is_read = true;
    }
  }
  return is_read;
}

}  // namespace caravan::launch::trl
