#include "cost/rent/skypilot.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "base/text.h"
#include "cost/offers/machines.h"
#include "cost/rent/installation.h"
#include "data/source.h"
#include "launch/runners.h"
#include "model/hub_id.h"
#include "model/totals.h"

namespace caravan::rent {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrelude = "set -eo pipefail\nfiles=$HOME/caravan-task\n";

/// By itself torchrun would go by host names, which rented nodes often cannot resolve.
constexpr std::string_view kRendezvous = R"sh(mapfile -t addresses <<<"$SKYPILOT_NODE_IPS"
export MASTER_ADDR=${addresses[0]} PET_LOCAL_ADDR=${addresses[SKYPILOT_NODE_RANK]}
export PET_RDZV_CONF=is_host=$((SKYPILOT_NODE_RANK == 0))
)sh";

/// SkyPilot runs this on every node, and mpirun starts all ranks from the first. Its ssh passes on no variable.
constexpr std::string_view kUnderMpi = R"sh(((SKYPILOT_NODE_RANK == 0)) || exit 0
hosts=$(sed 's/$/:{}/' <<<"$SKYPILOT_NODE_IPS" | paste -sd ,)
passed=()
for name in PATH $(compgen -e | grep -E '^(LD_LIBRARY_PATH$|(HF|CARAVAN|NCCL|UCX|FI)_)'); do passed+=(-x "$name"); done
mpirun --allow-run-as-root --bind-to none "${{passed[@]}}" -np {} -H "$hosts" \
  {}
)sh";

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
  const auto steps = static_cast<double>(task.workload.steps());
  return std::llround(std::clamp(save_interval(task.option.usage) / task.option.sized->work * steps, 1.0, steps));
}

std::int64_t whole_gibibytes(Bytes size) { return std::llround(std::ceil(size / kGiB)); }

/// Those that shell words cannot do without, as `${NAME:?}`.
std::vector<std::string> required_variables(std::string_view words) {
  std::vector<std::string> names;
  for (const std::string_view part : split(words, '$')) {
    const std::size_t end = part.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_", 1);
    if (!part.starts_with('{') || end == std::string_view::npos || !part.substr(end).starts_with(":?")) continue;
    const std::string name(part.substr(1, end - 1));
    if (name != "DATA" && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

class TaskWriter {
 public:
  explicit TaskWriter(const SkyTask& task)
      : task_(task),
        offer_(*task.option.offer),
        sized_(*task.option.sized),
        features_(task.terms.task),
        target_(*launch::target_of(task.problem.software.framework)),
        id_(model::HubId::parse(task.workload.config.name)),
        config_(task.workload.config),
        submission_{.plan_text = task.plan_text, .program = "caravan"} {
    if (!config_.folder.empty()) {
      mounts_ = fmt::format("  /model: {}\n", local_path(config_.folder));
      config_.folder = "/model";
    }
  }

  launch::Launch write() && {
    const launch::Export planned{target_.name, config_, task_.problem, sized_.plan, submission_};
    const launch::JobStep step = make_step(target_, planned);
    const launch::CloudRun run{.steps = task_.workload.steps(),
                               .checkpoint_every = steps_between_saves(task_),
                               .weights = source_of_weights(),
                               .epochs = task_.workload.tokens_estimated ? std::optional(task_.epochs) : std::nullopt,
                               .checkpoints_kept = kCheckpointsKept};
    launch::CloudSetup runtime = target_.runner.value().on_cloud(run);
    installation_ = installation_for(planned, run).value_or(Installation{.needs_workdir = true});
    notes_ = {installation_.note, runtime.note};
    if (id_) notes_.push_back(fmt::format("if {} is gated or private, add --secret HF_TOKEN", id_->text()));

    const std::string checkpoints = store_checkpoints();
    take_data(runtime.arguments);
    for (const std::string& name : required_variables(runtime.arguments)) ask_for(name, "VALUE");
    std::string setup = fmt::format("{}mkdir -p \"$files\"\n{}", kPrelude, installation_.setup);
    if (features_.checkpoints == Storage::Disk) setup += "mkdir -p /checkpoints\n";
    for (const auto& [name, content] : step.files) setup += file_writer(name, content);

    std::string text = fmt::format(
        "# Planned by Caravan for {}: {}.\n# {} THIS_FILE{}{}\nname: caravan\n{}num_nodes: {}\n{}\nenvs:\n{}",
        target_.name, layout::describe(sized_.plan.layout, sized_.job),
        features_.checkpoints == Storage::Disk ? "sky launch --cluster caravan" : "sky jobs launch", usage_,
        installation_.needs_users_image ? " --image-id IMAGE" : "", installation_.needs_workdir ? "workdir: .\n" : "",
        sized_.nodes, resources(), variables_);
    text += checkpoints + (mounts_.empty() ? "" : "\nfile_mounts:\n" + mounts_) + container_options();
    text += block("setup", setup) + block("run", run_script(planned, step, installation_.defaults + runtime.arguments));
    std::erase(notes_, "");
    return {text, notes_};
  }

 private:
  /// TRL's script holds the revision itself.
  std::string source_of_weights() const {
    if (!id_) return config_.folder;
    return target_.name == launch::trl_target().name ? id_->repository : id_->text();
  }

  /// SkyPilot refuses the task without it, before anything is rented.
  void ask_for(std::string_view variable, std::string_view what, std::string_view comment = "") {
    variables_ += fmt::format("  {}: null{}{}\n", variable, comment.empty() ? "" : "  # ", comment);
    usage_ += fmt::format(" --env {}={}", variable, what);
  }

  /// "aws/us-east-1"; empty for a provider that SkyPilot lacks.
  std::string infra() const {
    const std::string& cloud = task_.terms.skypilot;
    const std::string& region = offer_.skypilot.region;
    if (cloud.empty() || region.empty() || region.find('/') != std::string::npos) return cloud;
    return fmt::format("{}/{}{}", cloud, region, features_.zones && !offer_.zone.empty() ? '/' + offer_.zone : "");
  }

  /// Returns the task's section for a volume, if it has one.
  std::string store_checkpoints() {
    if (features_.checkpoints == Storage::Bucket) {
      ask_for("CHECKPOINT_BUCKET", "NAME", "made if it is not there");
      // A cached mount allows appending and renaming, but nodes do not see each other's files in time.
      mounts_.insert(0, fmt::format("  /checkpoints:\n    name: ${{CHECKPOINT_BUCKET}}\n    persistent: true\n"
                                    "    mode: {}\n",
                                    sized_.nodes == 1 ? "MOUNT_CACHED" : "MOUNT"));
      if (sized_.nodes > 1 && target_.name == launch::kOwnTrainer)
        notes_.emplace_back("Caravan appends to files, which some buckets refuse; there, share a volume instead");
      return "";
    }
    if (features_.checkpoints == Storage::Disk) {
      notes_.push_back(fmt::format(
          "{} mounts no storage, so checkpoints stay on the node: start it with sky launch --cluster caravan, and copy "
          "them with rsync -a caravan:/checkpoints . before sky down",
          task_.terms.skypilot));
      return "";
    }
    constexpr std::int64_t kSmallestVolume = 10;
    variables_ += "  CHECKPOINT_VOLUME: caravan-checkpoints\n";
    notes_.push_back(fmt::format(
        "{0} mounts no bucket; first make the task's volume: sky volumes apply --name caravan-checkpoints --type "
        "{0}-network-volume --infra {1} --size {2}",
        task_.terms.skypilot, launch::bash_text(infra()),
        std::max(kSmallestVolume, whole_gibibytes(stored_checkpoints() + weights()))));
    return "\nvolumes:\n  /checkpoints: ${CHECKPOINT_VOLUME}\n";
  }

  /// Uploads the data, if the launch can read it.
  void take_data(std::string& arguments) {
    if (!task_.data) return ask_for("DATA", "PATH", "on the nodes");
    const fs::path path = fs::absolute(*task_.data).lexically_normal();
    const data::Source source = data::find_source(path);
    const DataForm form = form_of(source);
    const bool has_shards = form == DataForm::Shards;
    if (!can_read(target_.name, form)) {
      const std::optional<DataForm> wanted = only_form_for(target_.name);
      notes_.push_back(fmt::format("{} cannot read {}, so the task lacks it; give --data {}", target_.name,
                                   quote(*task_.data),
                                   wanted == DataForm::Shards      ? "the shards that caravan tokenize makes of it"
                                   : wanted == DataForm::JsonLines ? R"(JSON Lines with a "text" in each)"
                                                                   : "the text that the shards were made from"));
      return ask_for("DATA", "PATH", "on the nodes");
    }
    for (const std::string& file : data::files_of({source}))
      data_size_ += Bytes(static_cast<double>(fs::file_size(file)));

    // A shard is several files, so its folder goes along.
    const bool is_folder = fs::is_directory(path);
    const bool is_shard = !is_folder && has_shards;
    const fs::path name = is_shard && fs::exists(path) ? path.stem() : path.filename();
    const std::string remote = is_folder ? "/data" : "/data/" + name.string();
    local_path(path);
    mounts_ += fmt::format("  {}: {}\n", scalar(is_shard ? "/data" : remote),
                           local_path(is_shard ? path.parent_path() : path));
    variables_ += fmt::format("  DATA: {}\n", scalar(remote));

    constexpr std::string_view kData = R"("$DATA")";
    const std::size_t at = arguments.find(kData);
    if (!is_folder || !only_form_for(target_.name) || at == std::string::npos) return;
    // Such a launch takes no folder, but a pattern, or the prefix of each shard.
    std::vector<std::string> words;
    if (!has_shards) words.emplace_back(R"("$DATA/*.jsonl")");
    for (const data::ShardFiles& shard : source.shards) {
      const fs::path prefix = fs::path(shard.tokens).lexically_relative(path).replace_extension();
      words.push_back(fmt::format("{}/{}", kData, launch::bash_text(prefix.string())));
    }
    arguments.replace(at, kData.size(), join(words, " "));
  }

  Bytes weights() const { return Bytes(2 * static_cast<double>(model::count_parameters(task_.workload.model).total)); }

  /// The oldest is deleted only once a new one is whole.
  Bytes stored_checkpoints() const { return (kCheckpointsKept + 1) * sized_.candidate->checkpoint_size; }

  /// Of each node. What a node writes to a bucket passes through its disk.
  Bytes disk_size() const {
    // Assumed: the system with its packages or a container, and the data with its tokens and indices.
    const Bytes software = (image().empty() ? 100 : 200) * kGiB;
    constexpr int kCopiesOfData = 4;
    // Azure's limit for a system disk, which is the lowest that is known.
    constexpr Bytes kLargest = 4095 * kGiB;
    // Whichever node gathers or converts a checkpoint holds all of it.
    const Bytes checkpoints = features_.checkpoints == Storage::Volume
                                  ? Bytes(0)
                                  : std::max(stored_checkpoints() / sized_.nodes, sized_.candidate->checkpoint_size);
    const bool has_weights = task_.workload.is_fine_tune || id_;
    return std::min(kLargest,
                    software + (has_weights ? weights() : Bytes(0)) + kCopiesOfData * data_size_ + checkpoints);
  }

  const std::string& image() const {
    return installation_.needs_cuda_toolkit ? features_.cuda_image : installation_.image;
  }

  bool has_network_tier() const {
    return sized_.nodes > 1 && offer_.machine->fabric &&
           std::ranges::any_of(features_.network_tier,
                               [&](const std::string& pattern) { return offers::matches(pattern, offer_.instance); });
  }

  std::string resources() {
    const offers::SkyPilotNames& names = offer_.skypilot;
    std::string text = "\nresources:\n";
    const auto add = [&](std::string_view key, const auto& value) { text += fmt::format("  {}: {}\n", key, value); };
    if (infra().empty()) {
      notes_.push_back(fmt::format("the task names no infra, because {} is not a cloud whose terms are known",
                                   quote(offer_.provider)));
    } else {
      add("infra", scalar(infra()));
      if (!names.instance.empty()) add("instance_type", scalar(names.instance));
      if (names.instance.empty())
        notes_.emplace_back("SkyPilot's name for the instance is not known, so it takes its cheapest with those GPUs");
    }
    if (!names.accelerator.empty())
      add("accelerators", scalar(fmt::format("{}:{}", names.accelerator, task_.problem.cluster.gpus_per_node)));
    add("use_spot", offer_.market == offers::Market::Spot);
    add("disk_size", whole_gibibytes(disk_size()));
    if (!image().empty()) add("image_id", scalar("docker:" + image()));
    if (has_network_tier()) add("network_tier", "best");
    // A node's failure reaches SkyPilot as the program's.
    if (features_.checkpoints != Storage::Disk)
      add("job_recovery", fmt::format("{{max_restarts_on_errors: {}}}", submission_.restarts));
    if (sized_.nodes > 1 && offer_.machine->fabric) {
      notes_.push_back(has_network_tier() || !features_.network_note.empty()
                           ? features_.network_note
                           : "SkyPilot does not set up this instance's fast network, which the price assumes");
    }
    return text;
  }

  /// The network tier would hand a container the devices for RDMA.
  std::string container_options() const {
    const std::optional<offers::Fabric> fabric = offer_.machine->fabric;
    const bool has_rdma = fabric == offers::Fabric::InfiniBand || fabric == offers::Fabric::Rdma;
    if (sized_.nodes == 1 || image().empty() || !has_rdma || has_network_tier()) return "";
    return "\nconfig:\n  docker:\n    run_options: [--device=/dev/infiniband, --cap-add=IPC_LOCK, "
           "--ulimit=memlock=-1]\n";
  }

  std::string run_script(const launch::Export& planned, const launch::JobStep& step,
                         const std::string& arguments) const {
    const std::string start = fmt::format("{}say() {{ echo \"caravan task: $*\" >&2; }}\n{}set -- {}\n{}", kPrelude,
                                          installation_.activation, arguments, step.preparation);
    if (target_.name == launch::kOwnTrainer)
      return start + fmt::format(kUnderMpi, planned.ranks_per_node(), planned.job.gpus, step.command);
    return fmt::format("{}{}{}\n", start, sized_.nodes > 1 ? kRendezvous : "", step.command);
  }

  const SkyTask& task_;
  const offers::Offer& offer_;
  const SizedPlan& sized_;
  const TaskFeatures& features_;
  const launch::Target& target_;
  std::optional<model::HubId> id_;
  /// As the nodes see it.
  model::Config config_;
  launch::Submission submission_;
  Installation installation_;
  Bytes data_size_;

  /// The lines of `envs` and of `file_mounts`, and the flags that the user must give.
  std::string variables_;
  std::string mounts_;
  std::string usage_;
  std::vector<std::string> notes_;
};

}  // namespace

bool loads_weights(const launch::Target& target) {
  return target.loads_weights || target.runner.value().on_cloud == launch::script_on_cloud;
}

void require_task(const Workload& workload) {
  if (workload.teacher)
    throw InputError("--skypilot cannot write a task with --teacher; -o saves the plan, and train --teacher distils");
  for (const std::string& name : workload.frameworks) {
    const framework::Framework profile = framework::load_framework(name);
    const launch::Target* const target = launch::target_of(profile);
    if (target == nullptr)
      throw InputError("--skypilot has no launch of {}; leave out --framework for one that has", profile.name);
    if (workload.is_fine_tune && !loads_weights(*target)) {
      throw InputError("--skypilot would start {} from random weights, not the model's; leave out --framework",
                       profile.name);
    }
  }
}

launch::Launch make_sky_task(const SkyTask& task) { return TaskWriter(task).write(); }

}  // namespace caravan::rent
