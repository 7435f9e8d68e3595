#include "runtime/run/device.h"

#include "cluster/cluster_file.h"
#include "cost/offers/chips.h"
#include "plan/plan_file.h"
#include "runtime/probe/device.h"
#include "runtime/run/launch.h"
#include "runtime/train/gpu/device_backend.h"

namespace caravan::run {
namespace {

using cluster::DeviceKind;
using cluster::Precision;

/// What was given that only a CPU can be meant by; empty if nothing was.
std::string meant_for_cpus(const TrainInput& input) {
  const TrainSettings& given = *input.request;
  if (given.kernels == framework::KernelPath::Tuned) return "--kernels is tuned";
  if (input.cluster) return input.cluster->accelerator.kind == DeviceKind::Cpu ? "--cluster describes CPUs" : "";
  if (!given.plan) return "";
  const DeviceKind planned = plan::read_plan_file(*given.plan).problem.cluster.accelerator.kind;
  return planned == DeviceKind::Cpu ? "--plan was made for CPUs" : "";
}

bool takes_gpu_by_default(TrainInput& input) {
  if (!train::gpu::gpu_present()) return false;
  if (const std::string reason = meant_for_cpus(input); !reason.empty()) {
    input.warnings.push_back(fmt::format("this machine has a GPU, but {}, so the run is on the CPU", reason));
    return false;
  }
  try {
    train::gpu::load_driver();
  } catch (const InputError& error) {
    throw InputError("this machine has a GPU, but {}. To train on the CPU all the same, add --device cpu",
                     error.what());
  }
  return true;
}

void refuse_tuned_kernels(const TrainSettings& given) {
  if (given.kernels == framework::KernelPath::Tuned)
    throw InputError("--kernels tuned is for the CPU in fp32; use fused or plain");
}

void check_cluster_kind(const std::string& path, const TrainInput& input) {
  const bool has_gpus = input.cluster->accelerator.kind == DeviceKind::Gpu;
  if (has_gpus && !input.on_gpu) {
    throw InputError(
        "--cluster {} describes GPUs, but the trainer runs on the CPU; leave the flag out to probe this machine, or "
        "add --device cuda",
        path);
  }
  if (!has_gpus && input.on_gpu) {
    throw InputError("--cluster {} describes CPUs, but --device is cuda; leave the flag out to probe the GPUs", path);
  }
}

/// What a probe cannot measure: the peak that MFU counts against, and what lasts of a short burst's speed.
void add_data_sheet(cluster::Accelerator& gpu, Bytes memory, Precision precision) {
  const offers::Chip* const chip = offers::choose_chip(offers::parse_gpu_name(gpu.name), {}, {memory}).chip;
  if (chip == nullptr) return;
  const cluster::Accelerator sheet = cluster::preset_accelerator(chip->preset);
  if (!sheet.peak.contains(precision)) return;
  const FlopRate peak = sheet.peak.at(precision);
  gpu.peak[precision] = precision == Precision::Fp32 ? std::min(peak, sheet.fp32_without_tf32.value_or(peak)) : peak;
  gpu.gemm.sustained = sheet.gemm.sustained;
  if (precision == Precision::Bf16) gpu.attention.portable = sheet.attention.portable;
}

}  // namespace

void require_gpu() {
  try {
    train::gpu::load_driver();
  } catch (const InputError& error) {
    throw InputError("--device is cuda, but {}", error.what());
  }
}

cluster::Accelerator choose_device(TrainInput& input) {
  const TrainSettings& given = *input.request;
  if (given.cluster) input.cluster = cluster::load_cluster(*given.cluster);
  input.on_gpu = given.device ? given.wants_gpu() : takes_gpu_by_default(input);
  if (input.on_gpu) refuse_tuned_kernels(given);
  if (input.on_gpu) require_gpu();
  if (input.cluster) check_cluster_kind(given.cluster.value(), input);

  cluster::Accelerator device{.name = "this machine",
                              .kind = input.on_gpu ? DeviceKind::Gpu : DeviceKind::Cpu,
                              .peak = {{Precision::Fp32, FlopRate(1)}, {Precision::Bf16, FlopRate(1)}}};
  if (input.cluster) device = input.cluster->accelerator;
  if (!input.on_gpu) return device;
  if (const train::gpu::Properties gpu = train::gpu::load_driver().properties(0); !gpu.has_bf16) {
    if (given.precision == Precision::Bf16)
      throw InputError("--precision is bf16, which {} does not have; use fp32", gpu.name);
    device.peak.erase(Precision::Bf16);
  }
  return device;
}

void choose_kernels(TrainInput& input) {
  const TrainSettings& given = *input.request;
  const bool bf16 = input.software.precision == Precision::Bf16;
  input.run.type = bf16 ? at::kBFloat16 : at::kFloat;
  using framework::KernelPath;
  input.run.recipe.path = given.kernels.value_or(input.on_gpu || bf16 ? KernelPath::Fused : KernelPath::Tuned);
  if (bf16) refuse_tuned_kernels(given);
  input.deterministic = input.on_gpu && given.deterministic;
  if (input.deterministic) train::gpu::require_determinism();
}

std::optional<std::string> link_warning(train::Backend& backend) {
  const auto* const gpu = dynamic_cast<const train::gpu::DeviceBackend*>(&backend);
  if (gpu == nullptr || !gpu->staged() || backend.transport().size() == 1) return std::nullopt;
  return fmt::format("{}, so tensors travel through the host, which is slow",
                     gpu->sharers() > 1 ? "ranks share a GPU" : "this PyTorch has no NCCL that can be used");
}

std::unique_ptr<train::Backend> make_backend(comm::Transport& transport, bool on_gpu, Seconds timeout) {
  if (!on_gpu) return std::make_unique<train::Backend>(transport);
  auto backend = std::make_unique<train::gpu::DeviceBackend>(transport, train::gpu::load_driver(), timeout);
  if (transport.rank() != Rank(0)) return backend;
  say("Rank 0 runs on " + backend->gpu().properties().name);
  if (const int gpus = backend->gpu().driver().device_count(); transport.size() < gpus)
    say(fmt::format("It uses {} of the {} GPUs here; --ranks sets that", transport.size(), gpus));
  if (const auto warning = link_warning(*backend)) say("Warning: " + *warning);
  return backend;
}

cluster::Cluster measure_gpus(train::Backend& backend, cluster::Precision precision) {
  const auto& rank = dynamic_cast<const train::gpu::DeviceBackend&>(backend);
  if (backend.transport().rank() == Rank(0)) say("Probing the GPUs");
  const train::gpu::Device& gpu = rank.gpu();
  const Bytes memory(static_cast<double>(gpu.memory()));
  const Bytes share = memory / rank.sharers();
  // The overhead is assumed, as in the presets.
  cluster::Accelerator known{.name = gpu.properties().name,
                             .memory = share,
                             .runtime_overhead = std::min(2.5 * kGiB, share / 4),
                             .grouped_gemm = gpu.driver().has_grouped_gemm(gpu.id())};
  add_data_sheet(known, memory, precision);
  cluster::Cluster cluster = probe::probe_device(backend, known, precision);
  gpu.driver().forget_peak(gpu.id());
  return cluster;
}

}  // namespace caravan::run
