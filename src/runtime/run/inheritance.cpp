#include "runtime/run/inheritance.h"

#include <charconv>

#include "layout/settings.h"
#include "plan/plan_file.h"
#include "runtime/run/launch.h"
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/run_record.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;
using Train = TrainSettings;

constexpr Range kSteps{1, kMaxSteps};

std::optional<double> number_in(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// An input is a path, or else a preset or a fraction.
bool is_same_input(const std::string& one, const std::string& other) {
  std::error_code ignored;
  if (fs::exists(one, ignored) && fs::exists(other, ignored)) return fs::equivalent(one, other, ignored);
  return to_lower(one) == to_lower(other) || (number_in(one) && number_in(one) == number_in(other));
}

bool is_same(const Setting& one, const Setting& other) {
  return one.is_input ? std::ranges::equal(one.typed_value(), other.typed_value(), is_same_input)
                      : one.value() == other.value();
}

std::string as_typed(const Setting& setting) {
  const std::vector<std::string> words = setting.words();
  return printable(words.empty() ? "no " + setting.flag() : join(words, " "));
}

std::string describe_change(const Setting& is, const Setting& was) {
  const std::vector<std::string> value = was.typed_value();
  return fmt::format("{} (was {})", as_typed(is),
                     was.is_switch() || value.empty() ? as_typed(was) : printable(join(value, " ")));
}

GivenSettings read_reset(const std::vector<std::string>& names) {
  GivenSettings reset;
  Settings settings(reset);
  std::vector<std::string> known;
  for (const Setting& setting : settings) {
    if (is_inherited(*reset, setting)) known.push_back(setting.flag().substr(2));
  }
  for (std::string_view name : names) {
    if (name.starts_with("--")) name.remove_prefix(2);
    if (std::ranges::count(known, name) == 0)
      throw InputError("--reset names {}, which is no flag that a run inherits{}", quote(name),
                       suggestion(name, known));
    Setting& setting = settings.at(fmt::format("--{}", name));
    setting.set(setting.value(), Origin::Typed);
  }
  return reset;
}

/// What was given, and the defaults that depend on the job, the machine or the release.
GivenSettings settings_in_use(const TrainInput& input) {
  const train::Run& run = input.run;
  GivenSettings now = static_cast<const GivenSettings&>(input.request);
  now.set(&Train::device, input.on_gpu ? Device::Cuda : Device::Cpu)
      .set(&Train::precision, input.software.precision)
      .set(&Train::lr, run.recipe.learning_rate)
      .set(&Train::warmup, run.recipe.warmup)
      .set(&Train::weight_decay, run.recipe.weight_decay);
  if (run.model.experts() > 0)
    now.set(&Train::aux_loss, run.model_args.aux_loss).set(&Train::bias_rate, run.balance.bias_rate);
  if (input.watching.evaluate_every > 0) now.set(&Train::eval_every, input.watching.evaluate_every);
  if (run.job.gpus > 1 && !ranks_of_outside_launcher()) now.set(&Train::ranks, run.job.gpus);
  if (const auto& lora = run.model_args.lora) set_lora(now, lora->rank, lora->alpha, lora->targets);
  return now;
}

int ranks_of(const train::Checkpoint& checkpoint) {
  return static_cast<int>(checkpoint.run()["ranks"].integer({1, cluster::kMaxGpus}));
}

[[noreturn]] void refuse_after_end(const std::string& change, const std::string& out, Ending ending, int step) {
  const char* const remedy = ending == Ending::Finished ? "more --steps"
                             : ending == Ending::Target ? "a lower --target-loss, or --reset target-loss,"
                                                        : "--on-worsening warn";
  throw InputError(
      "the run in {} is complete after {}, so {} would have no effect. Give {} to go on, or add "
      "--fresh to set that run aside and start anew",
      printable(out), counted(step, "step"), change, remedy);
}

}  // namespace

Inheritance::Inheritance(const TrainRequest& typed)
    : request_(typed),
      reset_(read_reset(typed->reset)),
      checkpoint_(typed->fresh ? std::nullopt : newest_checkpoint(typed->out)) {
  if (!checkpoint_) return;
  read();
  inherit();
}

void Inheritance::read() {
  const std::vector<Field> starts = read_starts(request_->out);
  const auto remember = [&](const Field& start) {
    GivenSettings given = stored_settings(start, checkpoint_->run(), starts);
    told_to_keep_ = std::max(told_to_keep_, given[&Train::keep_checkpoints].value_or(0));
    return given;
  };
  earlier_ = remember(checkpoint_->run());
  // Starts that saved nothing were told things too. What made one diverge is better forgotten.
  auto start = starts.end();
  while (start != starts.begin() && start[-1]["first_step"].to_json() == std::to_string(checkpoint_->step() + 1))
    --start;
  for (; start != starts.end(); ++start) {
    const GivenSettings given = remember(*start);
    if ((*start)["ending"].text("") != name_of(Ending::Diverged)) earlier_ = given;
  }
}

/// The earlier settings, without those that went with a value that has been replaced.
GivenSettings Inheritance::still_meant() const {
  GivenSettings meant = earlier_;
  const auto drop = [&](auto... fields) { (meant.clear(fields), ...); };
  const auto differs = [&](auto field) {
    return request_.has(field) ? (*request_).*field != (*earlier_).*field : reset_.has(field);
  };
  if (request_->steps || request_->epochs || request_->tokens) drop(&Train::steps, &Train::epochs, &Train::tokens);
  if (differs(&Train::method)) drop(&Train::lora_rank, &Train::lora_alpha, &Train::lora_targets);
  if (differs(&Train::device)) drop(&Train::kernels, &Train::cluster, &Train::threads);
  if (differs(&Train::precision)) drop(&Train::kernels);
  if (differs(&Train::balance)) drop(&Train::redundant_experts);
  if (reset_.has(&Train::validation)) drop(&Train::eval_every, &Train::on_worsening, &Train::patience);

  const std::optional<int> launched = ranks_of_outside_launcher();
  if (launched) drop(&Train::ranks, &Train::restarts);
  const std::optional<int> ranks = launched ? launched : request_->ranks;
  if (ranks ? *ranks != ranks_of(*checkpoint_) : reset_.has(&Train::ranks)) drop(&Train::threads, &Train::cluster);

  if (const auto& path = request_->plan; path && !is_same_input(*path, earlier_->plan.value_or(""))) {
    drop(&Train::ranks, &Train::threads, &Train::cluster, &Train::seq, &Train::global_batch);
    if (plan::read_plan_file(*path).problem.software.framework.name == "caravan")
      drop(&Train::precision, &Train::kernels, &Train::dispatch, &Train::overlap);
  }
  // A cluster file only serves the prediction, so a probe can take the place of one that is gone.
  const fs::path cluster = meant->cluster.value_or("");
  const bool is_file = cluster.has_parent_path() || cluster.extension() == ".toml";
  if (std::error_code ignored; is_file && !fs::is_regular_file(cluster, ignored)) drop(&Train::cluster);
  return meant;
}

void Inheritance::inherit() {
  GivenSettings meant = still_meant();
  const Settings earlier(meant);
  const Settings reset(reset_);
  std::size_t i = 0;
  for (Setting& setting : Settings(request_)) {
    if (is_inherited(*request_, setting) && !setting.is_given() && earlier[i].is_given() && !reset[i].is_given())
      setting.set(earlier[i].value(), Origin::EarlierRun);
    ++i;
  }
}

std::string Inheritance::explain(const std::string& complaint) const {
  const auto is_named = [&](const std::string& word) {
    return word.find_first_of("/.") != std::string::npos && !number_in(word) &&
           complaint.find(word) != std::string::npos;
  };
  TrainRequest request = request_;
  for (const Setting& setting : Settings(request)) {
    if (setting.origin() != Origin::EarlierRun) continue;
    if (!complaint.starts_with(setting.flag() + ' ') && std::ranges::none_of(setting.typed_value(), is_named)) continue;
    return fmt::format("{}. This start inherits {} from the run in --out; type another value, or add --reset {}",
                       complaint, as_typed(setting), setting.flag().substr(2));
  }
  return complaint;
}

/// Describes each change, and refuses one that could have no effect.
std::vector<std::string> Inheritance::accept_changes(GivenSettings now, const TrainInput& input) const {
  const train::Recipe recipe = stored_recipe(*checkpoint_, input);
  GivenSettings before = earlier_;
  before.fill(&Train::warmup, recipe.warmup).set(&Train::ranks, ranks_of(*checkpoint_));
  before.set(&Train::steps, recipe.steps).clear(&Train::epochs).clear(&Train::tokens);
  now.set(&Train::ranks, input.run.job.gpus)
      .set(&Train::steps, input.run.recipe.steps)
      .clear(&Train::epochs)
      .clear(&Train::tokens);
  // Release 0.1.0 stored only what was typed, and nothing can tell the defaults that stood for these.
  if (!request_->aux_loss) before.fill(&Train::aux_loss, now->aux_loss);
  if (!request_->eval_every) before.fill(&Train::eval_every, now->eval_every);

  const int step = checkpoint_->step();
  const auto ending = SpikeDetector(input.watching, stored_detector(&*checkpoint_)).completion(step);
  const bool is_over = ending && RunRecord(input.out).completed(*ending, step);
  TrainRequest request = request_;
  const Settings asked(request);
  const Settings was(before);
  const Settings is(now);
  std::vector<std::string> changes;
  for (std::size_t i = 0; i < is.size(); ++i) {
    if (!is_inherited(*now, is[i]) || asked[i].origin() == Origin::EarlierRun || is_same(is[i], was[i])) continue;
    const std::string& change = changes.emplace_back(describe_change(is[i], was[i]));
    const bool ends_it = !is_over && is_field_of<EndSettings>(*now, is[i]);
    if (ending && !ends_it && !is_field_of<MachineSettings>(*now, is[i]))
      refuse_after_end(change, input.out, *ending, step);
    if (is[i].binding.field != &now->warmup || std::max(input.run.recipe.warmup, recipe.warmup) > step) continue;
    throw InputError(
        "the run in {} is at step {}, past its warm-up, so {} would have no effect. Leave the flag out, name "
        "a later step for the rate to rise until, or add --fresh to set that run aside and start anew",
        printable(input.out), step, change);
  }
  return changes;
}

std::vector<int> Inheritance::kept(const TrainInput& input) const {
  std::vector<int> told;
  for (const Field& step : checkpoint_->run()["kept"].items()) told.push_back(static_cast<int>(step.integer(kSteps)));
  const Field best = checkpoint_->run()["guard"]["best_validation"];
  const bool was_kept = earlier_->on_worsening != Reaction::Warn;
  const bool still_is =
      request_->on_worsening != Reaction::Warn && SpikeDetector(input.watching, stored_detector(&*checkpoint_)).best();
  if (best.present() && was_kept && !still_is) told.push_back(static_cast<int>(best["step"].integer(kSteps)));

  std::vector<int> steps = saved_steps(input.out);
  if (request_->keep_checkpoints < told_to_keep_)
    told.insert(told.end(), steps.begin(), steps.begin() + std::min<std::ptrdiff_t>(told_to_keep_, std::ssize(steps)));
  std::erase_if(steps, [&](int step) { return std::ranges::count(told, step) == 0; });
  return steps;
}

std::optional<ResumeNote> Inheritance::settle(TrainInput& input) const {
  const bool warmup_given = reset_.has(&Train::warmup) || request_.origin_of(request_->warmup) > Origin::EarlierRun;
  std::optional<int> second_warmup;
  if (checkpoint_ && !warmup_given) {
    train::Recipe& recipe = input.run.recipe;
    const train::Recipe earlier = stored_recipe(*checkpoint_, input);
    recipe.warmup = request_->warmup.value_or(earlier.warmup);
    second_warmup = recipe.warmup_after_trial(earlier, checkpoint_->step());
    recipe.warmup = second_warmup.value_or(recipe.warmup);
  }
  const GivenSettings now = settings_in_use(input);
  input.inheritable = inheritable_json(now);
  if (!checkpoint_) return std::nullopt;

  ResumeNote note{.changed = accept_changes(now, input)};
  if (second_warmup) {
    note.changed.push_back(
        fmt::format("--warmup {}, since the rate had decayed and most of the run lies ahead", *second_warmup));
  }
  input.kept = kept(input);
  TrainRequest request = request_;
  for (const Setting& setting : Settings(request)) {
    if (setting.origin() == Origin::EarlierRun) note.inherited.push_back(as_typed(setting));
  }
  return note;
}

void announce_resume(ResumeNote note, const train::Checkpoint& checkpoint, layout::Layout layout,
                     const TrainInput& input) {
  layout::Layout earlier = plan::layout_from(checkpoint.run()["layout"]);
  const Settings was(earlier);
  const Settings is(layout);
  for (std::size_t i = 0; i < is.size(); ++i) {
    if (!is_same(is[i], was[i])) note.changed.push_back(describe_change(is[i], was[i]));
  }
  say("Inherited: " + (note.inherited.empty() ? "nothing" : join(note.inherited, " ")));
  say("Changed: " + (note.changed.empty() ? "nothing" : join(note.changed)));
  if (input.kept.empty()) return;
  say(fmt::format("Kept beyond --keep-checkpoints, as an earlier start was told to, until you remove them: {}",
                  counted(std::ssize(input.kept), "checkpoint")));
}

}  // namespace caravan::run
