#include "launch/slurm_step.h"

#include <algorithm>
#include <cctype>

#include "base/names.h"
#include "framework/rules.h"
#include "model/hub_id.h"

namespace caravan::launch {
namespace {

constexpr std::string_view kRefuseFresh = R"(for word; do
  [[ $word != --fresh ]] || { say "--fresh would start anew after every requeue; name another --out" && exit 2; }
done
)";
constexpr std::string_view kRequireScript = R"((($#)) || { say "name your training script after the job's" && exit 2; }
)";

void require_caravan(const Subject& subject) {
  const framework::Framework profile = framework::preset_framework("caravan");
  const framework::Software& software = subject.software;
  const auto refuse_if = [&](bool condition, const std::string& what) {
    subject.refuse_if(condition, what + " with Caravan's trainer", "--framework caravan");
  };
  const std::optional<std::string> rule =
      framework::Rulebook(subject.job, subject.model, profile).broken_by(subject.layout);
  refuse_if(rule.has_value(), fmt::format("this layout ({})", rule.value_or("")));
  refuse_if(std::ranges::count(profile.rules.precisions, software.precision) == 0,
            fmt::format("--precision {}", name_of(software.precision)));
  refuse_if(std::ranges::count(profile.rules.methods, software.method) == 0,
            fmt::format("--method {}", name_of(software.method)));
  if (subject.config.is_description) subject.refuse("a model described in TOML", "plan again from a config.json");
}

Step caravan_step(const Submission& submission, const Subject& subject) {
  require_caravan(subject);
  Step step{.runner = Runner::Caravan,
            .usage = "--data FILE --out FOLDER --steps N [other flags of caravan train]",
            .preparation = fmt::format("{}caravan={}\n", kRefuseFresh, bash_text(submission.program)),
            .files = {{"plan.json", submission.plan_text}}};
  const std::string& name = subject.model.name;
  const std::string model = submission.model.value_or(model::HubId::parse(name) ? name : subject.config.folder);
  // The run is named after this file.
  const bool usable = bash_text(name) == name && name.find('/') == std::string::npos && name != "plan";
  const std::string config = (usable ? name : "model") + ".json";
  if (model.empty()) {
    step.files.emplace_back(config, subject.config.fields.to_json());
    step.notes.emplace_back("the plan names no model folder, so the job starts from random weights; see --model");
  }
  const framework::Software& software = subject.software;
  step.command = fmt::format(
      "\"${{CARAVAN:-$caravan}}\" train {} --plan \"$files/plan.json\" \\\n"
      "  --seq {} --global-batch {} --precision {} --device {}",
      model.empty() ? fmt::format(R"("$files/{}")", config) : bash_text(model.starts_with('-') ? "./" + model : model),
      subject.job.seq, subject.job.global_batch, name_of(software.precision),
      subject.cluster.accelerator.kind == cluster::DeviceKind::Gpu ? "cuda" : "cpu");
  if (software.method != framework::Method::Full) {
    step.command += fmt::format(" --method {} --lora-rank {}", name_of(software.method), software.lora_rank);
    if (!software.lora_targets.empty())
      step.command += " --lora-targets " + bash_text(join(software.lora_targets, ","));
  }
  for (const std::string& flag : submission.train_flags) step.command += ' ' + bash_text(flag);
  step.command += R"( "$@")";
  return step;
}

Step generic_step(const Subject& subject) {
  return {.runner = Runner::Generic,
          .usage = "SCRIPT.py [its arguments]",
          .preparation = std::string(kRequireScript),
          .command = subject.torchrun() + R"( "$@")",
          .notes = {fmt::format("your script must set up the layout ({}), and save and resume by itself",
                                layout::describe(subject.layout, subject.job))}};
}

Step exported_step(Runner runner, const Subject& subject, const estimate::Problem& problem) {
  const Launch launch = make(parse_name<Target>(name_of(runner), "--framework"), problem, subject.config, subject.plan);
  Step step{.runner = runner, .notes = launch.notes};
  if (runner == Runner::Megatron) {
    step.usage = "--save FOLDER --load FOLDER --save-interval N [other arguments], in a checkout of Megatron-LM";
    step.preparation = "(($# == 0)) || set -- \"$@\" --exit-signal-handler\n";
    step.command = R"(bash "$files/megatron.sh" "$@")";
    step.files = {{"megatron.sh", launch.text}};
    step.notes.emplace_back("the job saves, and is requeued, only if you pass --save and --load with one folder");
    step.resumes = R"([[ " $* " == *" --save"[\ =]* && " $* " == *" --load"[\ =]* ]])";
  } else if (runner == Runner::Torchtitan) {
    step.usage = "[arguments of torchtitan]";
    step.preparation = "export PYTHONPATH=$files${PYTHONPATH:+:$PYTHONPATH}\n";
    step.command = subject.torchrun() + R"( -m torchtitan.train --module caravan_plan --config plan "$@")";
    step.files = {{"caravan_plan.py", launch.text}};
    step.notes.emplace_back("the job saves, and is requeued, only if you set a checkpointer in its caravan_plan.py");
    step.resumes = R"([[ $* == *checkpointer* ]] || grep -q '^[^#]*checkpointer' "$files/caravan_plan.py")";
  } else if (runner == Runner::DeepSpeed) {
    step.usage = "SCRIPT.py [its arguments]";
    step.preparation = kRequireScript;
    step.command = subject.torchrun() + R"( "$@" --deepspeed_config "$files/deepspeed.json")";
    step.files = {{"deepspeed.json", launch.text}};
    step.notes.emplace_back("your script must take --deepspeed_config, and save and resume by itself");
  } else {
    step.usage = "--model FOLDER_OR_ID --dataset FOLDER_OR_ID --output FOLDER";
    step.command = subject.torchrun() + R"( "$files/train.py" --resume "$@")";
    step.files = {{"train.py", launch.text}};
  }
  return step;
}

Step step_of(Runner runner, const Submission& submission, const Subject& subject, const estimate::Problem& problem) {
  if (runner != Runner::Caravan && runner != Runner::Generic) return exported_step(runner, subject, problem);
  Step step = runner == Runner::Caravan ? caravan_step(submission, subject) : generic_step(subject);
  add_cautions(subject, step.notes);
  return step;
}

std::vector<Runner> candidates(const std::string& framework) {
  if (framework == "generic") return {Runner::Caravan, Runner::Megatron, Runner::Torchtitan, Runner::Trl};
  for (const Runner runner : {Runner::Caravan, Runner::Megatron, Runner::Torchtitan, Runner::DeepSpeed}) {
    if (name_of(runner) == framework) return {runner};
  }
  return {};
}

}  // namespace

Step choose_step(const Submission& submission, const Subject& subject, const estimate::Problem& problem) {
  if (submission.model || !submission.train_flags.empty()) {
    if (submission.runner.value_or(Runner::Caravan) == Runner::Caravan)
      return step_of(Runner::Caravan, submission, subject, problem);
    throw InputError("--model, --data, --out and --steps are for Caravan's trainer; give {}'s arguments to sbatch",
                     name_of(*submission.runner));
  }
  if (submission.runner) return step_of(*submission.runner, submission, subject, problem);

  const std::string& planned_for = subject.software.framework.name;
  std::vector<Runner> runners = candidates(planned_for);
  runners.push_back(Runner::Generic);
  std::vector<std::string> notes;
  for (auto runner = runners.begin();; ++runner) {
    try {
      Step step = step_of(*runner, submission, subject, problem);
      if (name_of(*runner) != planned_for || !notes.empty()) {
        notes.push_back(fmt::format("the job runs {}; --framework chooses another",
                                    *runner == Runner::Generic ? "a script of yours" : name_of(*runner)));
      }
      step.notes.insert(step.notes.begin(), notes.begin(), notes.end());
      return step;
    } catch (const InputError& refusal) {
      if (*runner == Runner::Generic) throw;
      notes.emplace_back(refusal.what());
    }
  }
}

std::string bash_text(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./=:+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string word = "$'";
  for (const unsigned char c : text) {
    if (c == '\\' || c == '\'') word += '\\';
    word += c < 0x20 || c >= 0x7f ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return word + '\'';
}

}  // namespace caravan::launch
