#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "alltoall/topology.h"
#include "launch/runners.h"

namespace caravan::launch {
namespace {

constexpr std::string_view kSupervision = R"sh(
say() { echo "caravan job: $*" >&2; }
field() { squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --Format="$1" | tr -d ' '; }

# requeue CAUSE [LIMIT]
requeue() {
  # scontrol would also bring back a job that was cancelled.
  [[ $(field State) == RUNNING ]] || return 0
  if (($# > 1)) && (($(grep -cxF "$1" "$files/requeues") >= $2)); then
    say "$1; not requeued, because the limit for that is $2"
    return
  fi
  echo "$1" >>"$files/requeues"
  say "$1; requeueing"
  scontrol requeue "$SLURM_JOB_ID"
}

supervise() {
  local warned=false ending=false status=0 cpus=$((SLURM_CPUS_ON_NODE / tasks_per_node)) step
  trap 'warned=true; scancel --signal="$stop_signal" "$SLURM_JOB_ID" || true; say "the time limit is near"' USR1
  # Slurm has cancelled or requeued the job, and signals the tasks itself. The shell must outlive them.
  trap 'ending=true' TERM
  srun --kill-on-bad-exit=1 --distribution=block:block --cpus-per-task=$((cpus > 0 ? cpus : 1)) "$@" &
  step=$!
  # A trap interrupts wait.
  while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
  wait "$step" || status=$?

  if $ending || ((status == 0)); then
    :
  elif [[ $(field PreemptTime) == [0-9]* ]]; then
    # A job that ends within its partition's GraceTime is not requeued by Slurm.
    requeue "preempted"
  elif $warned && has_stopped "$status"; then
    requeue "out of time" "$requeues"
  elif may_retry "$status"; then
    requeue "failed" "$restarts"
  fi
  exit "$status"
}

# Every node reads these, so the job must be submitted from a shared folder.
files=${CARAVAN_JOB_FILES:-slurm-$SLURM_JOB_ID.files}
mkdir -p "$files"
((${SLURM_RESTART_COUNT:-0} > 0)) || rm -f "$files/requeues"
touch "$files/requeues"
)sh";

constexpr std::string_view kCaravanExits = R"sh(stop_signal=USR1
# 143 is a stop on request; 2 is bad input, and 3 a run that does not fit.
has_stopped() { (($1 == 143)); }
may_retry() { (($1 != 2 && $1 != 3 && $1 != 143)); }
)sh";

constexpr std::string_view kTorchrunExits = R"sh(stop_signal=TERM
# torchrun's exit code does not tell a stop from a failure.
has_stopped() { true; }
may_retry() { (($1 != 143)); }
)sh";

constexpr std::string_view kUnlessItResumes = R"sh(
if ! {{ {}; }}; then
  say "nothing turns on checkpoints, so the job is not requeued after a failure or at its time limit"
  restarts=0 requeues=0
fi
)sh";

constexpr std::string_view kRendezvous = R"sh(MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
)sh";

constexpr std::string_view kBinding = R"sh(if ((${#nics[@]} == 0)); then
  # In the order of the PCI bus, as the GPUs are.
  mapfile -t nics < <(readlink -e /sys/class/infiniband/* | sort | sed 's|.*/||')
fi
if ((${#nics[@]} == nics_per_node)); then
  # NCCL takes the nearest of these for each GPU. MPI is told which one.
  export NCCL_IB_HCA=${NCCL_IB_HCA:-=$(IFS=, && echo "${nics[*]}")}
  if ((tasks_per_node == gpus_per_node)); then
    nic=${nics[SLURM_LOCALID * nics_per_node / gpus_per_node]}
    [[ $nic == *:* ]] || nic+=:1
    export UCX_NET_DEVICES=${UCX_NET_DEVICES:-$nic}
  fi
elif ((SLURM_PROCID == 0)); then
  echo "caravan job: found ${#nics[@]} RDMA devices, not the cluster's $nics_per_node, so none is bound; see --nics" >&2
fi
exec "$@"
)sh";

/// sbatch reads quotes, backslashes and comments in a directive, but expands nothing.
std::string directive_text(std::string_view flag, const std::string& text) {
  constexpr std::size_t kLongest = 1000;
  if (text.empty() || text.size() > kLongest || printable(text) != text) {
    throw InputError("{} is {}, but must be 1 to {} bytes on one line, without control characters", flag, quote(text),
                     kLongest);
  }
  if (bash_text(text) == text) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return quoted + '"';
}

std::string time_limit(Seconds time) {
  const auto minutes = static_cast<int>(std::ceil(time.value() / 60));
  return fmt::format("{}{:02}:{:02}:00", minutes < 1440 ? "" : fmt::format("{}-", minutes / 1440), minutes / 60 % 24,
                     minutes % 60);
}

Seconds warning_of(const Submission& submission) {
  constexpr Seconds kLongest(65535);  // sbatch's own limit
  const Seconds warning = submission.warning.value_or(std::min(Seconds(300), submission.time / 4));
  const Seconds most = std::min(kLongest, submission.time / 2);
  if (warning < Seconds(1) || warning > most) {
    throw InputError("--warning is {}, but must be from {} to {}", to_string(warning), to_string(Seconds(1)),
                     to_string(most));
  }
  return warning;
}

/// How long torchrun lets its workers save, in whole seconds. What is left of the warning is for killing them if they
/// hang, and for the requeue.
int shutdown_timeout(Seconds warning) {
  return static_cast<int>(std::ceil((warning - std::min(Seconds(15), warning / 10)).value()));
}

/// The nodes that the prediction has in each rack of NVLink, as `cluster::Fabric` places them.
int nodes_in_a_rack(const cluster::Cluster& cluster, int nodes) {
  const int rack = cluster.nvlink_span() / cluster.gpus_per_node;
  return nodes <= rack ? nodes : nodes % rack == 0 ? rack : static_cast<int>(std::bit_floor<unsigned>(rack));
}

/// Slurm keeps each segment within a rack, and takes only a size that divides the job.
int segment_of(const cluster::Cluster& cluster, int nodes) { return std::gcd(nodes, nodes_in_a_rack(cluster, nodes)); }

struct Shape {
  int nodes;
  int tasks_per_node;
  bool has_gpus;
};

std::string directives(const Submission& submission, const Export& planned, const Shape& shape) {
  std::string lines;
  const auto add = [&](const std::string& option) { lines += "#SBATCH " + option + '\n'; };
  const auto add_text = [&](std::string_view flag, const std::optional<std::string>& text) {
    if (text) add(fmt::format("{}={}", flag, directive_text(flag, *text)));
  };
  // Slurm may put the job's name in a file's, so an id loses its slashes.
  std::string model = printable(planned.model.name);
  std::ranges::replace(model, '/', '-');
  add_text("--job-name", submission.job_name.value_or(model.empty() ? "caravan" : model));
  add_text("--account", submission.account);
  add_text("--partition", submission.partition);
  add_text("--qos", submission.qos);
  add("--time=" + time_limit(submission.time));
  add(fmt::format("--signal=B:USR1@{}", std::ceil(warning_of(submission).value())));
  add("--requeue");
  add("--open-mode=append");
  add(fmt::format("--nodes={}", shape.nodes));
  add(fmt::format("--ntasks-per-node={}", shape.tasks_per_node));
  if (shape.has_gpus) add(fmt::format("--gpus-per-node={}", planned.ranks_per_node()));
  if (planned.ranks_per_node() == planned.cluster.gpus_per_node) {
    add("--exclusive");
    add("--mem=0");
  } else if (shape.has_gpus) {
    add("--gres-flags=enforce-binding");
  }
  if (shape.nodes > 1 && planned.cluster.has_nvlink_racks()) {
    add(fmt::format("--segment={}", segment_of(planned.cluster, shape.nodes)));
  } else if (shape.nodes > 1) {
    add(fmt::format("--switches={}", alltoall::location_in(planned.cluster, shape.nodes - 1, 0).group + 1));
  }
  return lines;
}

/// Stands between srun and each task, and picks its NIC. Empty if there is none to pick.
std::string binding(const Submission& submission, const cluster::Cluster& cluster, const Shape& shape) {
  const int named = static_cast<int>(submission.nics.size());
  if (named > 0 && cluster.nics_per_node > 0 && named != cluster.nics_per_node) {
    throw InputError("--nics names {}, but the plan's cluster has {} in a node", named, cluster.nics_per_node);
  }
  // A cluster file that does not count its ports has one for each GPU.
  const int assumed = cluster.nics_per_node > 0 ? cluster.nics_per_node : shape.has_gpus ? cluster.gpus_per_node : 0;
  const int count = named > 0 ? named : assumed;
  if (shape.nodes == 1 || count == 0) return "";
  std::vector<std::string> words;
  words.reserve(submission.nics.size());
  for (const std::string& nic : submission.nics) words.push_back(bash_text(nic));
  return fmt::format("#!/usr/bin/env bash\nnics=({})\nnics_per_node={}\ngpus_per_node={}\ntasks_per_node={}\n{}",
                     join(words, " "), count, cluster.gpus_per_node, shape.tasks_per_node, kBinding);
}

std::string here_document(const std::string& name, const std::string& text) {
  std::string end = "END_OF_FILE";
  for (int attempt = 1; text.find(end) != std::string::npos; ++attempt) {
    end = fmt::format("END_OF_FILE_{:x}", std::hash<std::string>()(text) + attempt);
  }
  return fmt::format("\ncat >\"$files/{0}\" <<'{1}'\n{2}{3}{1}\n", name, end, text, text.ends_with('\n') ? "" : "\n");
}

Launch to_slurm(const Export& planned) {
  const Submission& submission = planned.submission;
  const estimate::Problem& problem = planned.problem;
  const Seconds warning = warning_of(submission);
  auto [runner, step] = choose_runner(planned);
  const bool own = runner.name == kOwnTrainer;
  const Shape shape{.nodes = problem.job.gpus / planned.ranks_per_node(),
                    .tasks_per_node = own ? planned.ranks_per_node() : 1,
                    .has_gpus = problem.cluster.accelerator.kind == cluster::DeviceKind::Gpu};

  std::string text = fmt::format("#!/usr/bin/env bash\n{}#\n{}#\n# sbatch job.sh {}\nset -euo pipefail\n\n",
                                 directives(submission, planned, shape), planned.heading(), step.usage);
  // Another framework may be starting from nothing each time, and the job cannot tell.
  text +=
      fmt::format("tasks_per_node={}\n# Requeues after a failure, and at the time limit.\nrestarts={}\nrequeues={}\n",
                  shape.tasks_per_node, submission.restarts, submission.requeues.value_or(own ? 100 : 10));
  text += own ? kCaravanExits : kTorchrunExits;
  text += kSupervision;

  std::string launcher = own ? R"( --mpi="${SLURM_MPI_TYPE:-pmix}")" : "";
  // Local rank i takes GPU i. NCCL cannot reach a GPU directly if Slurm hides it.
  if (shape.has_gpus) launcher += " --gpu-bind=none";
  if (std::string script = binding(submission, problem.cluster, shape); !script.empty()) {
    step.files.emplace_back("bind.sh", std::move(script));
    launcher += R"( bash "$files/bind.sh")";
  }
  for (const auto& [name, content] : step.files) text += here_document(name, content);
  if (!step.resumes.empty()) text += fmt::format(kUnlessItResumes, step.resumes);
  text += '\n' + step.preparation;
  if (shape.has_gpus) text += "export CUDA_DEVICE_ORDER=PCI_BUS_ID\n";
  if (!own) text += fmt::format("export TORCH_ELASTIC_SHUTDOWN_TIMEOUT={}\n", shutdown_timeout(warning));
  if (!own && shape.nodes > 1) text += kRendezvous;
  text += fmt::format("supervise{} \\\n  {}\n", launcher, step.command);

  if (warning < 2 * planned.plan.step_time) {
    step.notes.push_back(fmt::format("a step takes {}, so a --warning of {} may leave no time to save",
                                     to_string(planned.plan.step_time), to_string(warning)));
  }
  if (problem.cluster.has_nvlink_racks() && shape.nodes % nodes_in_a_rack(problem.cluster, shape.nodes) != 0) {
    step.notes.push_back(fmt::format("the plan assumed {} nodes in a rack, but {} divide only into segments of {}",
                                     nodes_in_a_rack(problem.cluster, shape.nodes), shape.nodes,
                                     segment_of(problem.cluster, shape.nodes)));
  }
  return {.text = text, .notes = step.notes, .framework = std::string(runner.name)};
}

}  // namespace

Target slurm_target() { return {.name = "slurm", .help = "a job for sbatch", .write = to_slurm}; }

}  // namespace caravan::launch
