#include "runtime/run/inheritance.h"

#include <charconv>

#include "cli/commands.h"
#include "cli/options.h"
#include "plan/plan_file.h"
#include "runtime/run/launch.h"
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/run_record.h"
#include "runtime/run/stored_flags.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;
using Flags = std::initializer_list<std::string_view>;

constexpr Range kSteps{1, 1'000'000'000};

/// They say where and how fast a run is made, and leave its result alone.
const Flags kOfTheMachine{"--ranks",         "--threads",    "--device",  "--cluster",    "--kernels",
                          "--deterministic", "--dispatch",   "--overlap", "--timeout",    "--restarts",
                          "--read-ahead",    "--shard-size", "--balance", "--spare-slots"};
/// They can end a run at its checkpoint, or decide the model that is written from it.
const Flags kOfTheEnd{"--steps", "--target-loss", "--on-worsening", "--patience", "--max-rollbacks", "--precision"};

bool is_among(Flags flags, std::string_view flag) { return std::ranges::count(flags, flag) > 0; }

/// A list holds several.
std::vector<std::string> words_in(const cli::Option& option, const std::string& value) {
  return option.takes_words() ? cli::Arguments({}, {{"", value}}).list("") : std::vector{value};
}

/// With paths that were typed in `folder` made to work from here.
std::string relocated(const cli::Option& option, const std::string& value, const fs::path& folder) {
  std::error_code ignored;
  const bool is_path = option.placeholder.starts_with("PATH") || option.placeholder.starts_with("FILE");
  if (!is_path || fs::equivalent(folder, ".", ignored)) return value;
  std::vector<std::string> paths = words_in(option, value);
  for (std::string& path : paths) {
    if (fs::exists(folder / path, ignored)) path = folder / path;
  }
  return option.takes_words() ? cli::Arguments::packed(paths) : paths.front();
}

std::optional<double> number_in(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

bool mean_the_same(const std::string& one, const std::string& other) {
  std::error_code ignored;
  if (fs::exists(one, ignored) && fs::exists(other, ignored)) return fs::equivalent(one, other, ignored);
  return to_lower(one) == to_lower(other) || (number_in(one) && number_in(one) == number_in(other));
}

/// Nothing for a flag that is left out. A switch gives its spelling.
std::vector<std::string> setting_of(const cli::Option& option, const cli::Values& values) {
  for (const std::string& spelling : option.spellings()) {
    if (values.contains(spelling))
      return option.is_switch() ? std::vector{spelling} : words_in(option, values.at(spelling));
  }
  return {};
}

std::string as_typed(const cli::Option& option, const std::vector<std::string>& setting) {
  if (setting.empty()) return "no " + option.flag();
  return option.is_switch() ? setting.front() : fmt::format("{} {}", option.flag(), join(setting, " "));
}

std::set<std::string> read_reset(const cli::Arguments& typed) {
  std::set<std::string> flags;
  if (!typed.has("--reset")) return flags;
  std::vector<std::string> known;
  for (const cli::Option& option : inheritable_options()) known.push_back(option.flag().substr(2));
  for (std::string_view name : split(typed["--reset"], ',')) {
    if (name.starts_with("--")) name.remove_prefix(2);
    if (std::ranges::count(known, name) == 0)
      throw InputError("--reset names {}, which is no flag that a run inherits{}", quote(name),
                       suggestion(name, known));
    flags.insert(fmt::format("--{}", name));
  }
  return flags;
}

}  // namespace

Inheritance::Inheritance(const cli::Arguments& typed)
    : arguments_(typed),
      reset_(read_reset(typed)),
      checkpoint_(typed.has("--fresh") ? std::nullopt : newest_checkpoint(typed["--out"])) {
  if (!checkpoint_) return;
  read(typed["--out"]);
  inherit();
}

void Inheritance::read(const std::string& out) {
  const std::vector<Field> starts = read_starts(out);
  const auto remember = [&](const Field& start) {
    const cli::Values flags = stored_flags(start, checkpoint_->run(), starts);
    told_to_keep_ =
        std::max(told_to_keep_, cli::Arguments({}, flags).count("--keep-checkpoints", 1, 1'000'000).value_or(0));
    return flags;
  };
  earlier_ = remember(checkpoint_->run());
  folder_ = checkpoint_->run()["folder"].text(".");
  // Starts that saved nothing were told things too. What made one diverge is better forgotten.
  auto start = starts.end();
  while (start != starts.begin() && start[-1]["first_step"].to_json() == std::to_string(checkpoint_->step() + 1))
    --start;
  for (; start != starts.end(); ++start) {
    const cli::Values flags = remember(*start);
    if ((*start)["ending"].text("") == name_of(Ending::Diverged)) continue;
    earlier_ = flags;
    folder_ = (*start)["folder"].text(".");
  }
}

/// The flags that go with an earlier value of one that has now been given another.
std::set<std::string> Inheritance::displaced() const {
  const auto differs = [&](const std::string& flag, const std::string& otherwise = "") {
    const std::string before = earlier_.contains(flag) ? earlier_.at(flag) : otherwise;
    return arguments_.has(flag) ? !mean_the_same(arguments_[flag], before) : reset_.contains(flag);
  };
  std::set<std::string> flags = reset_;
  if (arguments_.has("--steps") || arguments_.has("--epochs")) flags.insert({"--steps", "--epochs"});
  if (differs("--method", "full")) flags.insert({"--lora-rank", "--lora-alpha", "--lora-targets"});
  if (differs("--device")) flags.insert({"--kernels", "--cluster", "--threads"});
  if (differs("--precision")) flags.insert("--kernels");
  if (differs("--balance", "auto")) flags.insert("--spare-slots");
  if (reset_.contains("--validation")) flags.insert({"--eval-every", "--on-worsening", "--patience"});

  const std::string ranks = checkpoint_->run()["ranks"].to_json();
  const std::optional<int> launched = ranks_of_outside_launcher();
  if (launched) flags.insert({"--ranks", "--restarts"});
  if (launched ? std::to_string(*launched) != ranks : differs("--ranks", ranks))
    flags.insert({"--threads", "--cluster"});
  if (differs("--plan")) {
    flags.insert({"--ranks", "--threads", "--cluster", "--seq", "--global-batch"});
    if (plan::read_plan_file(arguments_["--plan"]).problem.software.framework.name == "caravan")
      flags.insert({"--precision", "--kernels", "--dispatch", "--overlap"});
  }
  return flags;
}

void Inheritance::inherit() {
  const std::set<std::string> left_out = displaced();
  for (const cli::Option& option : inheritable_options()) {
    const std::vector<std::string> spellings = option.spellings();
    const auto is_given = [&](const std::string& spelling) { return arguments_.has(spelling); };
    if (left_out.contains(option.flag()) || std::ranges::any_of(spellings, is_given)) continue;
    for (const std::string& flag : spellings) {
      if (!earlier_.contains(flag)) continue;
      const std::string value = relocated(option, earlier_.at(flag), folder_);
      // A cluster file only serves the prediction, so a probe can take the place of one that is gone.
      const bool is_file = fs::path(value).has_parent_path() || value.ends_with(".toml");
      if (std::error_code ignored; flag == "--cluster" && is_file && !fs::is_regular_file(value, ignored)) continue;
      arguments_.set_default(flag, inherited_[flag] = value);
    }
  }
}

std::string Inheritance::explain(const std::string& complaint) const {
  for (const cli::Option& option : inheritable_options()) {
    const std::vector<std::string> setting = setting_of(option, inherited_);
    const auto is_named = [&](const std::string& word) {
      return word.find_first_of("/.") != std::string::npos && !number_in(word) &&
             complaint.find(word) != std::string::npos;
    };
    if (setting.empty() || !(complaint.starts_with(option.flag() + ' ') || std::ranges::any_of(setting, is_named)))
      continue;
    return fmt::format("{}. This start inherits {} from the run in --out; type another value, or add --reset {}",
                       complaint, printable(as_typed(option, setting)), option.flag().substr(2));
  }
  return complaint;
}

std::vector<Inheritance::Change> Inheritance::changes(const cli::Values& now, const TrainInput& input) const {
  const train::Recipe recipe = stored_recipe(*checkpoint_, input);
  cli::Values before = with_defaults(earlier_);
  cli::Values after = with_defaults(now);
  before.emplace("--warmup", std::to_string(recipe.warmup));
  before["--ranks"] = checkpoint_->run()["ranks"].to_json();
  after["--ranks"] = std::to_string(input.run.job.gpus);
  before["--steps"] = std::to_string(recipe.steps);
  after["--steps"] = std::to_string(input.run.recipe.steps);
  std::vector<Change> all;
  for (const cli::Option& option : inheritable_options()) {
    const std::string flag = option.flag();
    const std::vector<std::string> was = setting_of(option, before);
    const std::vector<std::string> is = setting_of(option, after);
    // An earlier release stored only what was typed, and no flag can tell the default that stood for the rest.
    const bool unknown = was.empty() && (flag == "--aux-loss" || flag == "--eval-every") && !arguments_.has(flag);
    if (flag == "--epochs" || inherited_.contains(flag) || unknown || std::ranges::equal(was, is, mean_the_same))
      continue;
    const std::string earlier = option.is_switch() || was.empty() ? as_typed(option, was) : join(was, " ");
    all.push_back({flag, printable(fmt::format("{} (was {})", as_typed(option, is), earlier))});
  }
  return all;
}

void Inheritance::refuse_idle(const std::vector<Change>& changes, const TrainInput& input,
                              const Watching& watching) const {
  const int step = checkpoint_->step();
  const auto ending = Guard(watching, stored_guard(&*checkpoint_)).completion(step);
  const bool is_over = ending && RunRecord(input.out).completed(*ending, step);
  for (const auto& [flag, text] : changes) {
    const bool ends_it = !is_over && is_among(kOfTheEnd, flag);
    if (ending && !ends_it && !is_among(kOfTheMachine, flag)) {
      const char* const remedy = ending == Ending::Finished ? "more --steps"
                                 : ending == Ending::Target ? "a lower --target-loss, or --reset target-loss,"
                                                            : "--on-worsening warn";
      throw InputError(
          "the run in {} is complete after {}, so {} would have no effect. Give {} to go on, or add "
          "--fresh to set that run aside and start anew",
          printable(input.out), counted(step, "step"), text, remedy);
    }
    if (flag != "--warmup" || std::max(input.run.recipe.warmup, stored_recipe(*checkpoint_, input).warmup) > step)
      continue;
    throw InputError(
        "the run in {} is at step {}, past its warm-up, so {} would have no effect. Leave the flag out, name "
        "a later step for the rate to rise until, or add --fresh to set that run aside and start anew",
        printable(input.out), step, text);
  }
}

std::vector<int> Inheritance::kept(const TrainInput& input, const Watching& watching) const {
  std::vector<int> told;
  for (const Field& step : checkpoint_->run()["kept"].items()) told.push_back(static_cast<int>(step.integer(kSteps)));
  const Field best = checkpoint_->run()["guard"]["best_validation"];
  const bool was_kept =
      cli::Arguments({}, earlier_).choice<Reaction>("--on-worsening").value_or(Reaction::Warn) != Reaction::Warn;
  const bool still_is = watching.on_worsening != Reaction::Warn && Guard(watching, stored_guard(&*checkpoint_)).best();
  if (best.present() && was_kept && !still_is) told.push_back(static_cast<int>(best["step"].integer(kSteps)));

  std::vector<int> steps = saved_steps(input.out);
  if (input.saving.keep < told_to_keep_)
    told.insert(told.end(), steps.begin(), steps.begin() + std::min<std::ptrdiff_t>(told_to_keep_, std::ssize(steps)));
  std::erase_if(steps, [&](int step) { return std::ranges::count(told, step) == 0; });
  return steps;
}

std::vector<std::string> Inheritance::settle(TrainInput& input, const Watching& watching) const {
  const bool warmup_given =
      reset_.contains("--warmup") || (arguments_.has("--warmup") && !inherited_.contains("--warmup"));
  std::optional<int> second_warmup;
  if (checkpoint_ && !warmup_given) {
    train::Recipe& recipe = input.run.recipe;
    const train::Recipe earlier = stored_recipe(*checkpoint_, input);
    if (!arguments_.has("--warmup")) recipe.warmup = earlier.warmup;
    second_warmup = recipe.warmup_after_trial(earlier, checkpoint_->step());
    recipe.warmup = second_warmup.value_or(recipe.warmup);
  }
  const cli::Values now = flags_to_store(arguments_, input, watching);
  input.flags = as_words(now);
  if (!checkpoint_) return {};
  const std::vector<Change> changed = changes(now, input);
  refuse_idle(changed, input, watching);
  input.saving.kept = kept(input, watching);

  std::vector<std::string> texts;
  for (const cli::Option& option : inheritable_options()) {
    if (const auto setting = setting_of(option, inherited_); !setting.empty())
      texts.push_back(as_typed(option, setting));
  }
  std::vector<std::string> lines{"Inherited: " + (texts.empty() ? "nothing" : join(texts, " "))};
  texts.clear();
  for (const Change& change : changed) texts.push_back(change.text);
  if (second_warmup)
    texts.push_back(
        fmt::format("--warmup {}, since the rate had decayed and most of the run lies ahead", *second_warmup));
  lines.push_back("Changed: " + (texts.empty() ? "nothing" : join(texts)));
  if (!input.saving.kept.empty()) {
    lines.push_back(
        fmt::format("Kept beyond --keep-checkpoints, as an earlier start was told to, until you remove them: {}",
                    counted(std::ssize(input.saving.kept), "checkpoint")));
  }
  return lines;
}

}  // namespace caravan::run
