#include "cost/rent/skypilot.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <sstream>
#include <utility>

#include "base/text.h"
#include "launch/runners.h"
#include "model/hub_id.h"

namespace caravan::rent {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrelude = "set -eo pipefail\nfiles=$HOME/caravan-task\n";

/// A JSON string is a YAML string too.
std::string scalar(std::string_view text) { return Json(printable(text)).on_one_line(); }

std::string block(std::string_view key, const std::string& script) {
  std::string text = fmt::format("\n{}: |\n", key);
  std::istringstream lines(script);
  for (std::string line; std::getline(lines, line);) text += line.empty() ? "\n" : fmt::format("  {}\n", line);
  return text;
}

/// YAML ends a line at more characters than a shell does, so only plain ASCII stands as it is.
std::string file_writer(const std::string& name, const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
  if (!plain || text.find("END_OF_FILE") != std::string::npos)
    return fmt::format("printf %s {} >\"$files/{}\"\n", launch::bash_text(text), name);
  return fmt::format("cat >\"$files/{}\" <<'END_OF_FILE'\n{}{}END_OF_FILE\n", name, text,
                     text.ends_with('\n') ? "" : "\n");
}

std::string resources(const SkyTask& task, const estimate::Problem& problem) {
  const offers::Offer& offer = *task.option.offer;
  std::string text = "\nresources:\n";
  if (!task.cloud.empty()) {
    std::string infra = task.cloud;
    if (!offer.region.empty()) infra += '/' + offer.region;
    if (!offer.region.empty() && !offer.zone.empty()) infra += '/' + offer.zone;
    text += fmt::format("  infra: {}\n  instance_type: {}\n", scalar(infra), scalar(offer.instance));
  }
  text += fmt::format("  accelerators: {}\n  use_spot: {}\n",
                      scalar(fmt::format("{}:{}", offer.accelerator, problem.cluster.gpus_per_node)),
                      offer.market == offers::Market::Spot);
  if (task.option.sized->nodes > 1) text += "  network_tier: best\n";
  return text;
}

std::string local_path(const fs::path& path) {
  const std::string text = fs::absolute(path).lexically_normal().string();
  if (printable(text) != text || text.find('$') != std::string::npos)
    throw InputError("--skypilot cannot name {}, because SkyPilot would change that path; rename it", quote(text));
  return scalar(text);
}

/// The price may count on saving at a preemption's notice, but nothing passes that notice on to the task. So it saves
/// as often as is best without one (Young, 1974).
Seconds save_interval(const Usage& usage) {
  const goodput::Progress& progress = usage.progress;
  if (progress.preemptions == 0) return progress.interval;
  const Seconds between = progress.held / progress.preemptions;
  return std::min(progress.interval, Seconds(std::sqrt(2 * usage.checkpoint_time.value() * between.value())));
}

std::int64_t steps_between_saves(const SkyTask& task) {
  const auto steps = static_cast<double>(task.steps);
  return std::llround(std::clamp(save_interval(task.option.usage) / task.option.sized->work * steps, 1.0, steps));
}

std::string run_script(const launch::ChosenRunner& chosen, const launch::Export& planned,
                       const std::string& arguments) {
  const launch::JobStep& step = chosen.step;
  std::string text =
      fmt::format("{}say() {{ echo \"caravan task: $*\" >&2; }}\nset -- {}\n{}", kPrelude, arguments, step.preparation);
  if (chosen.target.name != launch::kOwnTrainer)
    return fmt::format("{}MASTER_ADDR=$(head -n 1 <<<\"$SKYPILOT_NODE_IPS\")\nexport MASTER_ADDR\n{}\n", text,
                       step.command);
  // SkyPilot runs this on every node, and mpirun starts all ranks from the first.
  return text + fmt::format(
                    "((SKYPILOT_NODE_RANK == 0)) || exit 0\n"
                    "hosts=$(sed 's/$/:{}/' <<<\"$SKYPILOT_NODE_IPS\" | paste -sd ,)\n"
                    "mpirun --allow-run-as-root --bind-to none -np {} -H \"$hosts\" \\\n  {}\n",
                    planned.ranks_per_node(), planned.job.gpus, step.command);
}

}  // namespace

launch::Launch make_sky_task(const SkyTask& task, const estimate::Problem& problem, model::Config config) {
  const SizedPlan& sized = *task.option.sized;
  const auto id = model::HubId::parse(config.name);
  const bool has_weights = !config.folder.empty();
  std::string mounts =
      has_weights ? fmt::format("  /model: {}\n", local_path(std::exchange(config.folder, "/model"))) : "";
  std::string data = "null  # a path on the nodes";
  if (task.data) {
    // A shard is several files, so its folder goes along.
    const fs::path path = fs::absolute(*task.data);
    const bool whole = fs::is_directory(path);
    const bool shard = !whole && (!fs::exists(path) || path.extension() == ".bin" || path.extension() == ".idx");
    const std::string remote = whole ? "/data" : "/data/" + path.filename().string();
    local_path(path);
    mounts +=
        fmt::format("  {}: {}\n", scalar(shard ? "/data" : remote), local_path(shard ? path.parent_path() : path));
    data = scalar(remote);
  }

  const launch::Submission submission{.plan_text = task.plan_text, .program = "build/bin/caravan"};
  const launch::Export planned{"skypilot", config, problem, sized.plan, submission};
  const launch::ChosenRunner chosen = launch::choose_runner(planned);
  const auto& [target, step] = chosen;
  const launch::CloudSetup runtime =
      target.runner.value().on_cloud({task.steps, steps_between_saves(task), id ? id->repository : config.folder});
  std::string setup = fmt::format("{}mkdir -p \"$files\"\n{}", kPrelude, runtime.install);
  for (const auto& [name, content] : step.files) setup += file_writer(name, content);

  std::string text = fmt::format(
      "# Planned by Caravan: {}.\n# sky jobs launch THIS_FILE --env CHECKPOINT_BUCKET=NAME{}\n"
      "name: caravan\nworkdir: .\nnum_nodes: {}\n{}\nenvs:\n  CHECKPOINT_BUCKET: null  # made if it is not there\n  "
      "DATA: {}\n",
      layout::describe(sized.plan.layout, problem.job), task.data ? "" : " --env DATA=PATH", sized.nodes,
      resources(task, problem), data);
  // A cached mount allows appending and renaming, but nodes do not see each other's files in time.
  text += fmt::format(
      "\nfile_mounts:\n  /checkpoints:\n    name: ${{CHECKPOINT_BUCKET}}\n    persistent: true\n    mode: {}\n{}",
      sized.nodes == 1 ? "MOUNT_CACHED" : "MOUNT", mounts);
  text += block("setup", setup) + block("run", run_script(chosen, planned, runtime.arguments));

  std::vector<std::string> notes{runtime.note};
  if (id && runtime.loads_weights)
    notes.push_back(fmt::format("the nodes fetch {}; if it is gated or private, add --secret HF_TOKEN", id->text()));
  if (target.name != launch::kUsersScript && target.name != problem.software.framework.name) {
    notes.push_back(fmt::format("the task runs {}, but was priced for {}; --framework prices the one that you use",
                                target.name, problem.software.framework.name));
  }
  if (sized.nodes > 1 && target.name == launch::kOwnTrainer)
    notes.emplace_back("Caravan appends to files, which some buckets refuse; there, make /checkpoints a shared volume");
  if (task.cloud.empty())
    notes.push_back(fmt::format("the task names no infra, because {} is not a cloud whose terms are known",
                                quote(task.option.offer->provider)));
  return {text, notes};
}

}  // namespace caravan::rent
