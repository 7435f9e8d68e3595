#include "launch/runners.h"

#include <algorithm>

#include "base/names.h"
#include "framework/rules.h"
#include "framework/settings.h"
#include "model/family.h"
#include "model/hub_id.h"

namespace caravan::launch {
namespace {

constexpr std::string_view kRefuseFresh = R"(for word; do
  [[ $word != --fresh ]] || { say "--fresh would start anew after every requeue; name another --out" && exit 2; }
done
)";
constexpr std::string_view kRequireScript = R"((($#)) || { say "name your training script after the job's" && exit 2; }
)";

void require_caravan(const Export& planned) {
  const framework::Framework profile = framework::preset_framework("caravan");
  const framework::Software& software = planned.software;
  const auto refuse_if = [&](bool condition, const std::string& what) {
    planned.refuse_if(condition, what + " with Caravan's trainer", "--framework caravan");
  };
  const std::optional<std::string> rule =
      framework::Rulebook(planned.job, planned.model, profile).broken_by(planned.layout);
  refuse_if(rule.has_value(), fmt::format("this layout ({})", rule.value_or("")));
  refuse_if(std::ranges::count(profile.rules.precisions, software.precision) == 0,
            fmt::format("--precision {}", name_of(software.precision)));
  refuse_if(std::ranges::count(profile.rules.methods, software.method) == 0,
            fmt::format("--method {}", name_of(software.method)));
  refuse_if(software.optimizer == framework::Optimizer::Sgd, "--optimizer sgd");
  refuse_if(planned.layout.cp > 1 &&
                software.cp_comm.value_or(software.framework.design.context_comm) != profile.design.context_comm,
            "context parallelism that does not trade heads");
  if (planned.config.is_description) planned.refuse("a model described in TOML", "plan again from a config.json");
  if (const model::Family& family = model::family_of(planned.model); !family.is_trainable()) {
    planned.refuse(fmt::format("a model of type {} with Caravan's trainer", family.type),
                   "it implements only " + join(model::trainable_types()));
  }
}

JobStep caravan_step(const Export& planned, const std::string& /*launch*/) {
  const Submission& submission = planned.submission;
  require_caravan(planned);
  JobStep step{.usage = "--data FILE --out FOLDER --steps N [other flags of caravan train]",
               .preparation = fmt::format("{}caravan={}\n", kRefuseFresh, bash_text(submission.program)),
               .files = {{"plan.json", submission.plan_text}}};
  const std::string& name = planned.model.name;
  const std::string model = submission.model.value_or(model::HubId::parse(name) ? name : planned.config.folder);
  // The run is named after this file.
  const bool usable = bash_text(name) == name && name.find('/') == std::string::npos && name != "plan";
  const std::string config = (usable ? name : "model") + ".json";
  if (model.empty()) {
    step.files.emplace_back(config, planned.config.fields.to_json());
    step.notes.emplace_back("the plan names no model folder, so the job starts from random weights; see --model");
  }
  const framework::Software& software = planned.software;
  step.command = fmt::format(
      "\"${{CARAVAN:-$caravan}}\" train {} --plan \"$files/plan.json\" \\\n"
      "  --seq {} --global-batch {} --precision {} --device {}",
      model.empty() ? fmt::format(R"("$files/{}")", config) : bash_text(model.starts_with('-') ? "./" + model : model),
      planned.job.seq, planned.job.global_batch, name_of(software.precision),
      planned.cluster.accelerator.kind == cluster::DeviceKind::Gpu ? "cuda" : "cpu");
  if (software.method != framework::Method::Full) {
    step.command += fmt::format(" --method {} --lora-rank {}", name_of(software.method), software.lora_rank);
    if (!software.lora_targets.empty())
      step.command += " --lora-targets " + bash_text(join(software.lora_targets, ","));
  }
  // The trainer takes these from the plan only if that was made for it.
  if (software.optimizer != framework::Optimizer::AdamW)
    step.command += fmt::format(" --optimizer {}", name_of(software.optimizer));
  if (!software.overlap) step.command += " --no-overlap";
  if (software.dispatch) step.command += fmt::format(" --dispatch {}", name_of(*software.dispatch));
  if (software.routing == framework::Routing::Capacity && planned.model.experts() > 0)
    step.command += " --capacity-factor 1";
  for (const std::string& path : submission.data) step.command += ' ' + bash_text("--data=" + path);
  if (submission.out) step.command += ' ' + bash_text("--out=" + *submission.out);
  if (submission.steps) step.command += fmt::format(" --steps={}", *submission.steps);
  step.command += R"( "$@")";
  return step;
}

CloudSetup caravan_on_cloud(const CloudRun& run) {
  const std::string length =
      run.epochs ? fmt::format("--epochs {}", *run.epochs) : fmt::format("--steps {}", run.steps);
  return {
      .arguments = fmt::format(R"(--data "$DATA" --out /checkpoints {} --checkpoint-every {} --keep-checkpoints {})",
                               length, run.checkpoint_every, run.checkpoints_kept),
      .note = run.weights.empty() ? "MODEL is not a folder, so the task starts from random weights" : "",
      .loads_weights = true};
}

std::string caravan_trial(const Export& planned, JobStep& /*step*/) {
  const TrialRun& trial = planned.submission.trial.value();
  std::vector<std::string> words{
      "--out", trial.folder + "/run", "--steps", std::to_string(trial.steps), "--checkpoint-every", "0"};
  for (const std::string& path : trial.data) words.push_back("--data=" + path);
  return shell_words(words);
}

JobStep generic_step(const Export& planned, const std::string& /*launch*/) {
  JobStep step = script_step(planned);
  step.notes.push_back(fmt::format("your script must set up the layout ({}), and save and resume by itself",
                                   layout::describe(planned.layout, planned.job)));
  if (const std::string flags = flags_to_follow(planned); !flags.empty()) {
    step.notes.push_back("the prediction holds only if your script follows " + printable(flags));
  }
  return step;
}

/// Then the user is one flag away from the job that was planned, and would not want another program instead.
bool lacks_only_a_software_setting(Target target, const Export& planned) {
  if (!target.handles) return false;
  framework::Software software;
  std::vector<std::string> flags;
  for (const Setting& setting : Settings(software)) flags.push_back(setting.flag());
  for (const std::string& flag : flags) target.handles->insert(target.handles->begin(), {flag});
  try {
    make_step(target, planned);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

Target caravan_target() {
  return {.name = kOwnTrainer,
          .help = "Caravan's trainer",
          .runner = Runner{caravan_step, caravan_on_cloud, caravan_trial},
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--cp"},
                                          {"--cp-comm"},
                                          {"--optimizer"},
                                          {"--pp"},
                                          {"--vpp"},
                                          {"--ep"},
                                          {"--etp"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute"},
                                          {"--sequence-parallel"},
                                          {"--schedule"},
                                          {"--layers-per-chunk"},
                                          {"--recomputed-per-chunk"},
                                          {"--precision"},
                                          {"--dispatch"},
                                          {"--overlap"},
                                          {"--selective", {"feed-forward"}},
                                          {"--method"},
                                          {"--lora-rank"},
                                          {"--lora-targets"},
                                          {"--routing"},
                                          {"--state-precision", {"fp32"}},
                                          {"--gradient-precision", {"fp32"}}},
          // It joins the choice once scripts/gpu-check has passed on a GPU.
          .is_chosen_on_gpus = false,
          .loads_weights = true};
}

Target generic_target() {
  return {.name = kUsersScript, .help = "a script of yours", .runner = Runner{generic_step, script_on_cloud}};
}

JobStep script_step(const Export& planned) {
  return {.usage = "SCRIPT.py [its arguments]",
          .preparation = std::string(kRequireScript),
          .command = planned.torchrun() + R"( "$@")"};
}

CloudSetup script_on_cloud(const CloudRun& run) {
  return {
      .arguments = R"("${SCRIPT:?give --env SCRIPT=train.py}")",
      .note = fmt::format(
          "the task runs your --env SCRIPT, which must set up the layout, save to /checkpoints every {}, and resume",
          counted(run.checkpoint_every, "step"))};
}

ChosenRunner choose_runner(const Export& planned) {
  const Submission& submission = planned.submission;
  const bool is_for_trainer = submission.model || submission.has_train_flags();
  if (is_for_trainer || submission.framework) {
    const Target& target = target_named(submission.framework.value_or(std::string(kOwnTrainer)));
    if (is_for_trainer && target.name != kOwnTrainer) {
      throw InputError("--model, --data, --out and --steps are for Caravan's trainer; give {}'s arguments to sbatch",
                       target.name);
    }
    return {target, make_step(target, planned)};
  }

  const std::string& planned_for = planned.software.framework.name;
  std::vector<std::string> notes;
  const auto choose = [&](const Target& target) {
    JobStep step = make_step(target, planned);
    if (target.name != planned_for || !notes.empty()) {
      notes.push_back(fmt::format("the job runs {}; --framework chooses another",
                                  target.name == kUsersScript ? target.help : target.name));
    }
    step.notes.insert(step.notes.begin(), notes.begin(), notes.end());
    return ChosenRunner{target, step};
  };
  for (const Target& target : targets()) {
    if (!target.runner || target.name == kUsersScript) continue;
    if (planned_for == "generic" ? !target.runner->takes_generic_plans : target.name != planned_for) continue;
    try {
      return choose(target);
    } catch (const InputError& refusal) {
      if (planned_for != "generic" && lacks_only_a_software_setting(target, planned)) throw;
      notes.emplace_back(refusal.what());
    }
  }
  return choose(target_named(kUsersScript));
}

}  // namespace caravan::launch
