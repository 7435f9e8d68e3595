#include "cost/rent/installation.h"

#include <algorithm>

#include "base/text.h"
#include "launch/trl/arguments.h"

namespace caravan::rent {
namespace {

using launch::CloudRun;
using launch::Export;
using Packages = std::vector<std::string>;

// tests/exports/test_skypilot.py compares the frameworks' with what scripts/check-exports has installed.
constexpr const char* kTorch = "torch==2.16.0";
constexpr const char* kTransformers = "transformers==5.27.1";
constexpr const char* kTokenizers = "tokenizers==0.23.3";
constexpr const char* kAccelerate = "accelerate==1.16.0";
constexpr const char* kDeepSpeed = "deepspeed==0.20.3";
constexpr const char* kPeft = "peft==0.22.0";
constexpr const char* kTorchtitan = "torchtitan==0.4.0";
constexpr const char* kTrl = "trl==1.20.0";
constexpr const char* kMegatronTag = "core_v0.21.0";

/// It has Transformer Engine, DeepEP and HybridEP built for its PyTorch, which no index of packages has.
constexpr const char* kMegatronImage = "nvcr.io/nvidia/nemo:26.10";
/// CUDA 13 has dropped older GPUs.
constexpr double kLeastCapability = 7.5;

/// SkyPilot puts uv on every node. With a Python of uv's own and the PyTorch that suits the driver, it does not matter
/// how old the provider's image is.
Installation in_environment(const Packages& packages) {
  return {.setup = fmt::format("PATH=$PATH:$HOME/.local/bin\n"
                               "uv venv --allow-existing --managed-python --python 3.12 \"$files/env\"\n"
                               "uv pip install --python \"$files/env\" --torch-backend auto {}\n",
                               join(packages, " ")),
          .activation = "export PATH=$files/env/bin:$PATH\n"};
}

Installation with_users_image(std::string_view what, const Export& planned) {
  return {.needs_workdir = true,
          .needs_users_image = true,
          .note = fmt::format("no packages are known for {}, so the task installs none; give sky an --image-id that "
                              "has {} for it",
                              what, planned.target)};
}

/// With Caravan's own package, which is compiled there. `more` are further packages of the system.
Installation with_caravan(Packages packages, std::string_view more = "") {
  packages.insert(packages.begin(), R"("${CARAVAN_PACKAGE:-.}")");
  Installation installation = in_environment(packages);
  installation.setup = fmt::format(
      "sudo apt-get update\n"
      "sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y g++-12 git{}\n"
      "export CXX=g++-12\n{}",
      more, installation.setup);
  installation.needs_workdir = true;
  installation.note = "launch the task from a checkout of Caravan, or name its wheel or URL with --env CARAVAN_PACKAGE";
  return installation;
}

/// The trainer is built against the nodes' PyTorch.
Installation caravan(const Export& /*planned*/, const CloudRun& /*run*/) {
  Installation installation = with_caravan({kTorch, kTransformers, "jinja2", "pyarrow", "ijson", "cmake", "ninja"},
                                           " libopenmpi-dev openmpi-bin");
  installation.activation += "export CARAVAN=$files/env/bin/caravan\n";
  installation.setup += installation.activation + "\"$CARAVAN\" install-trainer --mpi\n";
  return installation;
}

/// The wheel lacks pretrain_gpt.py. Megatron-LM builds its helpers on rank 0 alone, which other nodes would not see.
Installation megatron(const Export& /*planned*/, const CloudRun& run) {
  // It deletes each checkpoint at the next, except at multiples of this.
  const std::int64_t never = (run.steps / run.checkpoint_every + 1) * run.checkpoint_every;
  constexpr std::string_view kContainersPython = "export PATH=/opt/venv/bin:$PATH PYTHON_EXEC=/opt/venv/bin/python\n";
  return {.image = kMegatronImage,
          .setup = fmt::format("{}[[ -d $files/Megatron-LM ]] ||\n"
                               "  git clone --depth 1 --branch {} https://github.com/NVIDIA/Megatron-LM.git "
                               "\"$files/Megatron-LM\"\n"
                               "make -C \"$files/Megatron-LM/megatron/core/datasets\"\n",
                               kContainersPython, kMegatronTag),
          .activation = fmt::format("{}cd \"$files/Megatron-LM\"\n", kContainersPython),
          // Rank 0 builds the data's indices, and all nodes read them.
          .defaults = fmt::format("--tokenizer-type NullTokenizer --lr 3e-4 --min-lr 3e-5 --lr-decay-style cosine "
                                  "--lr-warmup-fraction 0.01 \\\n  --split 100,0,0 --eval-iters 0 --eval-interval {0} "
                                  "--data-cache-path /checkpoints/data-cache --save-retain-interval {0} \\\n  ",
                                  never),
          .note = "the learning rate in the task's run is 3e-4; set your own"};
}

Installation torchtitan(const Export& planned, const CloudRun& /*run*/) {
  const std::optional<framework::Dispatch> dispatch = planned.software.dispatch;
  if (planned.layout.ep > 1 && (dispatch == framework::Dispatch::DeepEp || dispatch == framework::Dispatch::HybridEp))
    return with_users_image("DeepEP", planned);
  if (is_quantized(planned.software.precision)) return with_users_image("the nightly torchao", planned);
  const cluster::Accelerator& chip = planned.cluster.accelerator;
  Packages packages{kTorch, kTorchtitan, kTokenizers};
  if (chip.compute_capability >= 10) packages.emplace_back("'flash-attn-4[cu13]>=4.0.0b33'");
  Installation installation = in_environment(packages);
  if (chip.is_hopper()) {
    // PyTorch builds FlashAttention-3 for each major version of CUDA.
    installation.setup +=
        "cuda=$(\"$files/env/bin/python\" -c 'import torch; print(130 if torch.version.cuda >= \"13\" else 126)')\n"
        "uv pip install --python \"$files/env\" --no-deps --index-url \"https://download.pytorch.org/whl/cu$cuda\" "
        "flash-attn-3\n";
  }
  return installation;
}

Installation trl(const Export& planned, const CloudRun& /*run*/) {
  const framework::Method method = planned.software.method;
  Packages packages{kTorch, kTransformers, kAccelerate, kTrl};
  if (method != framework::Method::Full) packages.emplace_back(kPeft);
  const bool has_8_bit_state = planned.software.state_precision == framework::StatePrecision::Int8;
  if (method == framework::Method::Qlora || has_8_bit_state) packages.emplace_back("bitsandbytes");
  if (has_8_bit_state) packages.emplace_back("torchao");
  const bool has_deepspeed = launch::trl::uses_deepspeed(planned.layout);
  if (has_deepspeed) packages.emplace_back(kDeepSpeed);
  Installation installation = planned.layout.ep > 1 ? with_caravan(packages) : in_environment(packages);
  installation.needs_cuda_toolkit = has_deepspeed;
  return installation;
}

/// The script is the user's.
Installation deepspeed(const Export& /*planned*/, const CloudRun& /*run*/) {
  Installation installation = in_environment({kTorch, kTransformers, kAccelerate, kDeepSpeed});
  installation.needs_workdir = installation.needs_cuda_toolkit = true;
  return installation;
}

struct Row {
  std::string_view target;
  Installation (*install)(const Export& planned, const CloudRun& run);
  std::vector<DataForm> reads;
};

/// Null if the target has none.
const Row* row_of(std::string_view target) {
  using enum DataForm;
  static const std::vector<Row> kRows{{"caravan", caravan, {Shards, JsonLines, OtherText}},
                                      {"megatron", megatron, {Shards}},
                                      {"torchtitan", torchtitan, {JsonLines}},
                                      {"trl", trl, {JsonLines, OtherText}},
                                      {"deepspeed", deepspeed, {Shards, JsonLines, OtherText}}};
  const auto row = std::ranges::find(kRows, target, &Row::target);
  return row == kRows.end() ? nullptr : &*row;
}

}  // namespace

std::optional<Installation> installation_for(const Export& planned, const CloudRun& run) {
  const Row* const row = row_of(planned.target);
  if (row == nullptr) return std::nullopt;
  Installation installation = row->install(planned, run);
  const cluster::Accelerator& chip = planned.cluster.accelerator;
  if (chip.compute_capability >= kLeastCapability) return installation;
  Installation users = with_users_image("the " + chip.name, planned);
  users.defaults = std::move(installation.defaults);
  return users;
}

std::optional<DataForm> only_form_for(std::string_view target) {
  const Row* const row = row_of(target);
  return row != nullptr && row->reads.size() == 1 ? std::optional(row->reads.front()) : std::nullopt;
}

bool can_read(std::string_view target, DataForm form) {
  const Row* const row = row_of(target);
  return row == nullptr || std::ranges::count(row->reads, form) > 0;
}

}  // namespace caravan::rent
