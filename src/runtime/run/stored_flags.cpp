#include "runtime/run/stored_flags.h"

#include <cmath>

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/parser.h"
#include "runtime/run/launch.h"

namespace caravan::run {
namespace {

constexpr std::string_view kNotInherited[] = {"MODEL",   "--data",  "--out",  "--fresh",
                                              "--reset", "--trace", "--json", "--plan"};

template <typename Value>
std::string text_of(const Value& value) {
  if constexpr (Named<Value>) {
    return std::string(name_of(value));
  } else {
    return fmt::format("{}", value);
  }
}

cli::Values parse_command(const Field& command) {
  std::vector<std::string> words;
  for (const Field& word : command.items()) words.push_back(word.text());
  if (words.empty()) return {};
  return cli::parse_words(cli::train_command(), std::span(words).subspan(1));
}

void add_lora(int rank, double alpha, const std::vector<std::string>& targets, cli::Values& flags) {
  flags["--method"] = "lora";
  flags["--lora-rank"] = text_of(rank);
  flags["--lora-alpha"] = text_of(alpha);
  flags.erase("--lora-targets");
  if (!targets.empty()) flags["--lora-targets"] = join(targets, ",");
}

/// Release 0.1.0 stored the command alone, so what that leaves out had the defaults of its time.
cli::Values flags_of_command(const Field& command, const Field& run, const std::vector<Field>& starts) {
  cli::Values flags = parse_command(command);
  for (const Field& start : starts) {
    if (start["command"].to_json() == command.to_json() && start["settings"]["precision"].is_text())
      flags["--precision"] = start["settings"]["precision"].text();
  }
  if (!flags.contains("--plan")) flags.emplace("--precision", "fp32");
  flags.insert({{"--device", "cpu"}, {"--lr", "0.001"}, {"--weight-decay", "0.1"}, {"--bias-rate", "0"}});
  for (const char* const flag : {"--seq", "--global-batch"}) flags[flag] = run["identity"][flag].text();
  const Field config = Field::parse_json(run["config"].text(), run["config"].where());
  if (const Field weight = config["router_aux_loss_coef"];
      weight.present() || config["model_type"].text("") == "deepseek_v3")
    flags.emplace("--aux-loss", text_of(weight.number(0, 1e3, 0)));
  if (const Field lora = run["lora"]; lora.present()) {
    std::vector<std::string> targets;
    for (const Field& target : lora["targets"].items()) targets.push_back(target.text());
    add_lora(static_cast<int>(lora["rank"].integer({1, 1 << 16})), lora["alpha"].number(0, 1e9), targets, flags);
  }
  return flags;
}

}  // namespace

const std::vector<cli::Option>& inheritable_options() {
  static const std::vector<cli::Option> kOptions = [] {
    const std::vector<cli::Option> layout = cli::layout_options("").options;
    std::vector<cli::Option> options = cli::train_command().options();
    std::erase_if(options, [&](const cli::Option& option) {
      return std::ranges::count(kNotInherited, option.flag()) +
                 std::ranges::count(layout, option.name, &cli::Option::name) >
             0;
    });
    return options;
  }();
  return kOptions;
}

cli::Values flags_to_store(const cli::Arguments& arguments, const TrainInput& input, const Watching& watching) {
  cli::Values flags;
  for (const cli::Option& option : inheritable_options()) {
    for (const std::string& flag : option.spellings()) {
      if (arguments.has(flag)) flags[flag] = arguments[flag];
    }
  }
  if (arguments.has("--plan")) flags["--plan"] = arguments["--plan"];
  const train::Run& run = input.run;
  const auto store = [&](const char* flag, const auto& value) { flags[flag] = text_of(value); };
  store("--seq", run.job.seq);
  store("--global-batch", run.job.global_batch);
  store("--device", input.on_gpu ? "cuda" : "cpu");
  store("--precision", input.software.precision);
  store("--lr", run.recipe.learning_rate);
  store("--warmup", run.recipe.warmup);
  store("--weight-decay", run.recipe.weight_decay);
  if (run.model.experts() > 0) {
    store("--aux-loss", run.settings.aux_loss);
    store("--bias-rate", run.balance.bias_rate);
  }
  if (watching.evaluate_every > 0) store("--eval-every", watching.evaluate_every);
  if (run.job.gpus > 1 && !ranks_of_outside_launcher()) store("--ranks", run.job.gpus);
  if (input.software.dispatch) store("--dispatch", *input.software.dispatch);
  if (!run.overlap) store("--no-overlap", "");
  if (const auto& lora = run.settings.lora) add_lora(lora->rank, lora->alpha, lora->targets, flags);
  return flags;
}

std::vector<std::string> as_words(const cli::Values& flags) { return cli::words_of(cli::train_command(), {{}, flags}); }

std::string working_folder() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

cli::Values stored_flags(const Field& start, const Field& run, const std::vector<Field>& starts) {
  return start["flags"].present() ? parse_command(start["flags"]) : flags_of_command(start["command"], run, starts);
}

cli::Values with_defaults(cli::Values flags) {
  const train::Recipe recipe;
  const TrainInput::Saving saving;
  const Watching watching;
  flags.insert({{"--method", "full"},
                {"--bias-rate", "0"},
                {"--seed", text_of(recipe.seed)},
                {"--lr-schedule", text_of(recipe.schedule)},
                {"--clip", text_of(recipe.clip)},
                {"--keep-checkpoints", text_of(saving.keep)},
                {"--failure-rate", text_of(saving.failure_rate)},
                {"--on-spike", text_of(watching.on_spike)},
                {"--spike-size", text_of(watching.spike_size)},
                {"--on-worsening", text_of(watching.on_worsening)},
                {"--patience", text_of(watching.patience)},
                {"--max-rollbacks", text_of(watching.max_rollbacks)}});
  return flags;
}

Json schedule_json(const train::Recipe& recipe) {
  const auto& anchor = recipe.anchor;
  return Json::object({{"steps", recipe.steps},
                       {"lr_schedule", name_of(recipe.schedule)},
                       {"warmup", recipe.warmup},
                       {"anchor", anchor ? Json::object({{"step", anchor->step}, {"share", anchor->share}}) : Json()}});
}

train::Recipe stored_recipe(const train::Checkpoint& checkpoint, const TrainInput& input) {
  train::Recipe recipe{.learning_rate = 1};
  const auto count = [](const Field& field) { return static_cast<int>(field.integer({0, kMaxSteps})); };
  if (const Field stored = checkpoint.run()["schedule"]; stored.present()) {
    recipe.steps = count(stored["steps"]);
    recipe.schedule = stored["lr_schedule"].choice<train::LrSchedule>();
    recipe.warmup = count(stored["warmup"]);
    if (const Field anchor = stored["anchor"]; anchor.present())
      recipe.anchor = {count(anchor["step"]), anchor["share"].number(0, 1)};
    return recipe;
  }
  // As release 0.1.0 made it from the command.
  const cli::Arguments typed({}, parse_command(checkpoint.run()["command"]));
  const double batches = static_cast<double>(input.data->samples()) / input.run.job.global_batch;
  const double steps = std::ceil(typed.number("--epochs", 0, 1e9).value_or(0) * batches - 1e-6);
  recipe.steps =
      typed.count("--steps", 1, kMaxSteps).value_or(static_cast<int>(std::clamp<double>(steps, 1, kMaxSteps)));
  recipe.schedule = typed.choice<train::LrSchedule>("--lr-schedule").value_or(train::LrSchedule::Cosine);
  recipe.warmup = typed.count("--warmup", 0, kMaxSteps).value_or(recipe.steps / 20);
  return recipe;
}

}  // namespace caravan::run
