#include "scaling/command.h"

#include <algorithm>
#include <filesystem>

#include "base/progress.h"
#include "model/request.h"
#include "plan/plan_file.h"
#include "scaling/ladder.h"

namespace caravan::scaling {
namespace {

namespace fs = std::filesystem;

void list_goal(Settings& settings, SizeRequest& request) {
  Goal& goal = request.goal;
  settings.group("Limits (give --flops, --budget, or --gpus with --deadline; or only --target-loss)");
  settings.add("--flops", goal.flops, "X", "For training: 6 x active parameters x tokens").range(1e6, 1e30);
  settings.add("--budget", goal.budget_usd, "USD", "At --gpu-price, such as 2M").range(0, 1e12).positive();
  settings.add("--deadline", goal.deadline, "TIME", "For the run, such as 60d").positive();
  settings.add("--target-loss", goal.target_loss, "X", "Find the cheapest model that reaches it")
      .range(0, 100)
      .positive();
  settings.add("--unique-tokens", request.unique_tokens, "N", "In your data; repeats teach less")
      .range(1, 1e18)
      .by_default("enough");
  settings
      .add("--served-tokens", request.served_tokens, "N",
           "Prompts and outputs over the model's life, within the limits")
      .range(0, 1e18);
  settings.group("Model");
  settings.add("--law", request.law, "LAW...", join(published_names()) + "; or your own runs, as tables or folders")
      .input()
      .by_default(kDefaultLaw);
  settings.add("--dense", request.dense, "", "Leave out Mixtures of Experts");
  settings.add("--vocabulary", request.vocabulary, "N", "Of your tokenizer")
      .range(2, model::kMaxVocabulary)
      .by_default(fmt::format("that of the runs in --law, or {}", with_commas(kDefaultVocabulary)));
}

Goal choose_goal(const SizeRequest& request, const RunPricer& pricer) {
  const plan::ProblemRequest& job = request.job.problem;
  Goal goal = request.goal;
  if (job.gpus || job.nodes || plan::is_one_machine(pricer.cluster()))
    goal.gpus = plan::choose_gpus(job.gpus, job.nodes, pricer.cluster());
  if (!goal.flops && !goal.budget_usd && !(goal.gpus && goal.deadline) && !goal.target_loss)
    throw InputError("give --flops, --budget, --gpus with --deadline, or --target-loss; see --help");
  if (request.unique_tokens) goal.unique_tokens = static_cast<double>(*request.unique_tokens);
  goal.served_tokens = static_cast<double>(request.served_tokens.value_or(0));
  if (pricer.tariff().usd_per_hour == 0 && (goal.budget_usd || goal.served_tokens > 0))
    throw InputError("--gpu-price is 0, but --budget and --served-tokens need a price");
  return goal;
}

/// Runs of the user's also give `kind` their vocabulary and their sequences.
std::unique_ptr<Law> choose_law(const SizeRequest& request, Shape& kind) {
  const std::string first = request.law.empty() ? kDefaultLaw : request.law.front();
  std::unique_ptr<Law> law = request.law.size() > 1 ? nullptr : published_law(to_lower(first));
  Ladder ladder;
  if (!law) {
    if (std::error_code ignored; !fs::exists(first, ignored))
      throw InputError("--law {} is no file or folder, and none of {}", quote(first), join(published_names()));
    ladder = read_ladder(request.law);
    law = fit_law(ladder);
  }
  if (ladder.vocabulary && request.vocabulary.value_or(*ladder.vocabulary) != ladder.vocabulary) {
    throw InputError("--vocabulary is {}, but the runs of --law have {}, and their losses hold for no other tokenizer",
                     *request.vocabulary, *ladder.vocabulary);
  }
  kind.vocabulary = request.vocabulary.value_or(ladder.vocabulary.value_or(kDefaultVocabulary));
  kind.context = request.job.problem.seq.value_or(ladder.seq.value_or(model::kDefaultSeq));
  return law;
}

std::vector<int> expansions(const SizeRequest& request, const Provenance& law) {
  if (request.dense && !law.knows_dense) throw InputError("--dense needs dense runs, but {} has none", law.name);
  std::vector<int> all;
  // A law's sparsest runs need not be at a power of two.
  for (int expansion = 1; expansion <= (request.dense ? 1 : std::min(64.0, 1.4 * law.most_expansion)); expansion *= 2) {
    if (expansion > 1 ? expansion * 16 > law.most_expansion : law.knows_dense) all.push_back(expansion);
  }
  return all.empty() ? std::vector{2} : all;
}

void require_room(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) && !fs::is_directory(folder, ignored))
    throw InputError("--out {} is a file, but must be a folder", quote(folder.string()));
  const bool is_ours = read_opening(folder / "config.json").find(kMadeBySize) != std::string::npos;
  for (const fs::path& entry : fs::directory_iterator(folder, ignored)) {
    const bool is_written = entry.filename() == "config.json" || entry.filename() == "plan.json";
    if ((is_written && !is_ours) || entry.extension() == ".safetensors")
      throw InputError("{} is not from an earlier `caravan size`; name another folder in --out", quote(entry.string()));
  }
}

void save(const Option& option, const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw InputError("cannot make --out {}: {}", quote(folder.string()), failure.message());
  write_text(folder / "config.json", option.shape.json().indented() + '\n');
  const model::Config config = model::find_config(folder / "config.json");
  estimate::Problem problem = option.run.problem;
  problem.model.name = config.name;
  write_text(folder / "plan.json", plan::plan_file_text(config, problem, option.run.plan));
}

}  // namespace

void list_settings(Settings& settings, SizeRequest& request) {
  list_goal(settings, request);
  settings.include(request.job.problem);
  settings.remove("MODEL");
  settings.edit("--gpus").by_default("enough for the deadline, or for about a month");
  settings.edit("--global-batch").by_default("about 4 x the root of the run's tokens, in tokens");
  settings.edit("--framework").by_default("the fastest that can launch the job; caravan on a CPU");
  learn::list_measured(settings, request.job.measured);
  settings.include(request.job.run);
  settings.remove("--tokens");
  for (Setting& setting : settings) std::erase(setting.needs, "--tokens");
  settings.group("Output");
  settings.add("--out", request.out, "PATH", "A folder for the best model's config.json and plan.json");
  settings.add("--choose", request.choice, "ROW", "The row to write there").range(1, 100).needs("--out");
  request.output.list_json(settings);
  request.output.list_csv(settings, "model");
  request.output.list_html(settings, "Write a self-contained page with a chart");
}

Sizing run_size(const SizeRequest& request) {
  if (request.job.problem.software.settings->method != framework::Method::Full)
    throw InputError("`size` is for pretraining, so --method must be full; `caravan ways` prices tuning");
  if (request.out) require_room(*request.out);
  Shape kind;
  const std::shared_ptr<const Law> law = choose_law(request, kind);
  Job job = request.job;
  job.problem.seq = kind.context;
  const RunPricer pricer(job);
  Sizing sizing{choose_goal(request, pricer), law, pricer.cluster().accelerator.name};
  const std::vector<int> kinds = expansions(request, law->provenance());
  ProgressNote progress("sizing kinds of model", std::ssize(kinds));
  for (const int expansion : kinds) {
    kind.expansion = expansion;
    auto found = best_size(kind, sizing.goal, *law, pricer);
    if (auto* const option = std::get_if<Option>(&found)) {
      sizing.options.push_back(std::move(*option));
    } else {
      sizing.rejected.push_back({expansion, std::get<std::string>(found)});
    }
    progress.advance();
  }
  std::ranges::stable_sort(sizing.options, {}, [&](const Option& option) {
    return sizing.goal.target_loss ? std::pair(option.lifetime_usd, option.run.forecast.gpu_hours)
                                   : std::pair(law->loss(option.training), 0.0);
  });
  if (!request.out || sizing.options.empty()) return sizing;
  if (request.choice > std::ssize(sizing.options))
    throw InputError("--choose is {}, but the ranking has {}", request.choice,
                     counted(std::ssize(sizing.options), "row"));
  save(sizing.options[request.choice - 1], *request.out);
  sizing.saved = {*request.out, request.choice - 1};
  return sizing;
}

}  // namespace caravan::scaling
