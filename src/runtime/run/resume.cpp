#include "runtime/run/resume.h"

#include <cmath>
#include <set>

#include "base/machine.h"
#include "framework/rules.h"
#include "plan/plan_file.h"
#include "run/stored_settings.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/run_record.h"

namespace caravan::run {
namespace {

using train::Checkpoint;

/// All that fixes the model's start and the order of the data, by what a user would call it.
std::vector<std::pair<std::string_view, std::string>> identity_of(const TrainInput& input) {
  const train::Run& run = input.run;
  return {{"starting weights", input.parent    ? input.parent->fingerprint()
                               : input.weights ? input.weights->fingerprint()
                                               : "none"},
          {"weights of --teacher", input.teacher_weights ? input.teacher_weights->fingerprint() : "null"},
          {"--data", input.data->fingerprint()},
          {"--seq", std::to_string(run.job.seq)},
          {"--global-batch", std::to_string(run.job.global_batch)},
          {"--seed", std::to_string(run.recipe.seed)},
          {"--no-shuffle", input.data->shuffled() ? "off" : "on"},
          {"router bias (--bias-rate)", run.model_args.router_bias ? "on" : "off"},
          {"LoRA settings", lora_json(run.model_args.lora).on_one_line()},
          {"--optimizer", run.recipe.uses_muon() ? "muon" : "null"},
          {"--freeze-router", run.model_args.freezes_routers ? "on" : "null"}};
}

std::string absolute(const std::string& path) { return path.empty() ? path : std::filesystem::absolute(path).string(); }

/// What the run would save a model with.
Json result_json(const TrainInput& input) {
  const auto is_own = [&](SaveType type) { return scalar_type_of(type) == input.save_type(); };
  const std::vector<SaveType> types = all_values<SaveType>();
  return Json::object({{"type", name_of(*std::ranges::find_if(types, is_own))},
                       {"model", absolute(input.companions.model)},
                       {"tokenizer", absolute(input.companions.tokenizer)},
                       {"chat_template", input.companions.chat_template},
                       {"generation_config", input.companions.generation_config},
                       {"base", input.base.name},
                       {"base_weights", input.run.model_args.lora ? input.weights->fingerprint() : ""},
                       {"revision", input.base.revision}});
}

Json consumed_json(const data::Consumed& consumed) {
  Json list = Json::list();
  for (const auto& [corpus, tokens] : consumed) list.push(Json::object({{"data", corpus}, {"tokens", tokens}}));
  return list;
}

std::optional<std::string> difference(const Field& stored, const TrainInput& input) {
  const Field before = Field::parse_json(stored["config"].text(), stored["config"].where());
  const Field now = Field::parse_json(input.config_json, "MODEL");
  std::set<std::string> keys;
  for (const Field* config : {&before, &now}) {
    for (const std::string& key : config->keys()) keys.insert(key);
  }
  for (const char* const cosmetic : {"_name_or_path", "transformers_version", "dtype", "torch_dtype"})
    keys.erase(cosmetic);
  const auto shown = [](const Field& value) { return value.present() ? value.to_json() : "left out"; };
  for (const std::string& key : keys) {
    if (shown(before[key]) == shown(now[key])) continue;
    return fmt::format("another model: {} was {}, and is {}", printable(key), quote(shown(before[key])),
                       quote(shown(now[key])));
  }
  for (const auto& [name, value] : identity_of(input)) {
    const std::string was = stored["identity"][name].text("null");  // a setting that came later was not in use
    if (was == value) continue;
    const bool is_checksum = name == "starting weights" && was != "none" && value != "none";
    if (name == "weights of --teacher") return "another --teacher, or other weights in it";
    if (name == "--data")
      return "other --data: the contents differ, or else the tokenizer, --blend, the fraction of --validation or "
             "--separate-documents";
    if (is_checksum) return fmt::format("other {}: the contents differ", name);
    const auto said = [name = name](const std::string& text) {
      return text != "null" || !name.starts_with("--") ? printable(text) : name == "--optimizer" ? "adamw" : "off";
    };
    return fmt::format("other {}: {}, not {}", name, said(was), said(value));
  }
  return std::nullopt;
}

Json schedule_json(const train::Recipe& recipe) {
  const auto& anchor = recipe.anchor;
  return Json::object({{"steps", recipe.steps},
                       {"lr_schedule", name_of(recipe.schedule)},
                       {"warmup", recipe.warmup},
                       {"floor", recipe.floor},
                       {"decay_steps", recipe.decay_steps},
                       {"anchor", anchor ? Json::object({{"step", anchor->step}, {"share", anchor->share}}) : Json()}});
}

}  // namespace

Json lora_json(const std::optional<nn::Lora>& lora) {
  return lora ? Json::object({{"rank", lora->rank}, {"alpha", lora->alpha}, {"targets", lora->targets}}) : Json();
}

std::optional<Checkpoint> newest_checkpoint(const std::string& out) {
  for (const std::filesystem::path& path : train::list_checkpoints(RunFolder::checkpoints_path(out))) {
    try {
      return std::optional<Checkpoint>(std::in_place, path);
    } catch (const train::Damaged&) {
      continue;
    }
  }
  return std::nullopt;
}

void require_same_run(const TrainInput& input) {
  const auto checkpoint = input.request->fresh ? std::nullopt : newest_checkpoint(input.out);
  if (!checkpoint) return;
  const std::string path = train::checkpoint_path(RunFolder::checkpoints_path(input.out), checkpoint->step());
  constexpr std::string_view kAdvice = "Name another --out, or add --fresh to set that run aside";
  if (const auto other = difference(checkpoint->run(), input))
    throw InputError("{} is of a run with {}. {}", path, *other, kAdvice);
  if (checkpoint->step() > input.run.recipe.steps)
    throw InputError("{} is already past --steps {}. {}", path, input.run.recipe.steps, kAdvice);
}

std::vector<int> saved_steps(const std::string& out) {
  std::vector<int> steps;
  for (const auto& path : train::list_checkpoints(RunFolder::checkpoints_path(out)))
    steps.push_back(train::step_of(path));
  return steps;
}

Resumption find_checkpoint(const comm::Group& world, const TrainInput& input, int last_step) {
  const std::filesystem::path folder = RunFolder::checkpoints_path(input.out);
  const std::vector<int> steps = world.index() == 0 ? saved_steps(input.out) : std::vector<int>();
  Resumption found;
  for (const int step : world.all_gather_lists(steps)) {
    if (step > last_step) continue;
    const std::filesystem::path path = train::checkpoint_path(folder, step);
    std::string own;
    try {
      found.checkpoint = std::make_unique<Checkpoint>(path);
      if (const int held = found.checkpoint->step(); held != step)
        throw train::Damaged("it holds step {}, not the one in its name", held);
      found.checkpoint->check({world.index(), world.size()});
    } catch (const train::Damaged& error) {
      own = error.what();
    }
    const std::string fault = std::ranges::max(world.all_gather_text(own));
    if (fault.empty()) break;
    found.checkpoint.reset();
    found.damaged.push_back(path);
    found.warnings.push_back(
        fmt::format("the checkpoint {} is damaged: {}", path.filename().string(), printable(fault)));
  }
  return found;
}

Json describe_run(const TrainInput& input, const train::Run& run, const Json& balance, const Progress& progress) {
  Json identity = Json::object();
  for (const auto& [name, value] : identity_of(input)) identity.set(name, value);
  const std::int64_t samples = (std::int64_t{progress.step} + progress.skipped) * run.job.global_batch;
  const auto& migration_times = run.balance.migration_times;
  return Json::object({{"command", input.request.command_line},
                       {"inheritable", input.inheritable},
                       {"folder", working_folder()},
                       {"schedule", schedule_json(run.recipe)},
                       {"kept", input.kept},
                       {"host", host_name()},
                       {"cpu", cpu_name()},
                       {"config", input.config_json},
                       {"identity", identity},
                       {"seq", run.job.seq},
                       {"router_bias", run.model_args.router_bias},
                       {"lora", lora_json(run.model_args.lora)},
                       {"frozen_routers", run.model_args.freezes_routers},
                       {"optimizer", name_of(run.recipe.optimizer)},
                       {"earlier_updates", run.recipe.earlier_updates},
                       {"lr", run.recipe.rate_at(progress.step)},
                       {"consumed", consumed_json(input.data->consumed_before(samples))},
                       {"result", result_json(input)},
                       {"guard", progress.detector},
                       {"ranks", run.job.gpus},
                       {"layout", plan::layout_json(run.layout)},
                       {"deduplicate", run.deduplicate},
                       {"spare_slots", run.redundant_experts},
                       {"row_s", migration_times ? Json(migration_times->token) : Json()},
                       {"transfer_s", migration_times ? Json(migration_times->transfer) : Json()},
                       {"balance", balance}});
}

train::Recipe stored_recipe(const train::Checkpoint& checkpoint, const TrainInput& input) {
  train::Recipe recipe{.learning_rate = 1};
  const auto count = [](const Field& field) { return static_cast<int>(field.integer({0, kMaxSteps})); };
  if (const Field stored = checkpoint.run()["schedule"]; stored.present()) {
    recipe.steps = count(stored["steps"]);
    recipe.schedule = stored["lr_schedule"].choice<train::LrSchedule>();
    recipe.warmup = count(stored["warmup"]);
    recipe.floor = stored["floor"].number(0, 1, recipe.floor);
    if (stored["decay_steps"].present()) recipe.decay_steps = count(stored["decay_steps"]);
    if (const Field anchor = stored["anchor"]; anchor.present())
      recipe.anchor = {count(anchor["step"]), anchor["share"].number(0, 1)};
    return recipe;
  }
  // As release 0.1.0 made it from the command.
  const GivenSettings typed = settings_of_command(checkpoint.run()["command"]);
  const double batches = static_cast<double>(input.data->samples()) / input.run.job.global_batch;
  const double steps = std::ceil(typed->epochs.value_or(0) * batches - 1e-6);
  recipe.steps = typed->steps.value_or(static_cast<int>(std::clamp<double>(steps, 1, kMaxSteps)));
  recipe.schedule = typed->lr_schedule;
  recipe.warmup = typed->warmup.value_or(recipe.steps / 20);
  return recipe;
}

std::optional<Field> stored_detector(const Checkpoint* checkpoint) {
  return checkpoint != nullptr ? std::optional(checkpoint->run()["guard"]) : std::nullopt;
}

std::optional<layout::Layout> stored_layout(const Checkpoint& checkpoint, const TrainInput& input) {
  const train::Run& run = input.run;
  if (checkpoint.run()["ranks"].integer({1, cluster::kMaxGpus}) != run.job.gpus) return std::nullopt;
  const layout::Layout layout = plan::layout_from(checkpoint.run()["layout"]);
  if (framework::Rulebook(run.job, run.model, input.software.framework).broken_by(layout)) return std::nullopt;
  return layout;
}

std::optional<Field> stored_balance(const Checkpoint& checkpoint, const TrainInput& input, const train::Run& run) {
  const bool suits = stored_layout(checkpoint, input) == run.layout &&
                     checkpoint.run()["spare_slots"].integer({0, 64}) == run.redundant_experts;
  return suits ? std::optional(checkpoint.run()["balance"]) : std::nullopt;
}

void adopt_decisions(const Checkpoint& checkpoint, const TrainInput& input, train::Run& run) {
  if (stored_layout(checkpoint, input) != run.layout) return;
  const Field stored = checkpoint.run();
  if (input.software.dispatch.value_or(framework::Dispatch::Auto) == framework::Dispatch::Auto) {
    run.deduplicate = stored["deduplicate"].flag();
  }
  if (run.balance.migration_times && stored["row_s"].present()) {
    run.balance.migration_times = {Seconds(stored["row_s"].number(1e-300, 1e300)),
                                   Seconds(stored["transfer_s"].number(0, 1e300))};
  }
}

}  // namespace caravan::run
