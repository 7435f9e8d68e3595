#include "launch/megatron/script.h"

#include "base/text.h"
#include "estimate/dispatchers.h"
#include "launch/launchable.h"
#include "launch/megatron/model_arguments.h"
#include "launch/megatron/rule.h"
#include "launch/megatron/run_arguments.h"
#include "model/hub_id.h"

namespace caravan::launch::megatron {
namespace {

using framework::Dispatch;

constexpr std::string_view kScript = R"(#!/usr/bin/env bash
{heading}#
# Run it on every node, in a checkout of Megatron-LM. Its arguments are passed on: give the data, the tokenizer, the
# learning rate and --train-iters. With none, it trains for 20 steps on random tokens.
set -euo pipefail
{check}
(($#)) || set -- --mock-data --tokenizer-type NullTokenizer --train-iters 20 --lr 1e-5 --log-interval 1 --log-throughput \
  --eval-iters 0 --eval-interval 1000
{environment}exec {torchrun} \
  pretrain_gpt.py \
{arguments}  "$@"
)";

struct Package {
  std::string_view statement;
  std::string_view name;
  /// The flags with which a plan does without it, if there are any.
  std::string_view way_around;
};

std::vector<Package> packages(const Export& planned, const Architecture& architecture) {
  // The first brings in PyTorch, against which the extensions after it are linked.
  std::vector<Package> needed{{"import transformer_engine.pytorch", "Transformer Engine 2.19 or later"},
                              {"import fused_weight_gradient_mlp_cuda", "Apex with its CUDA extensions"}};
  const Dispatch dispatch = dispatcher(planned.problem, planned.layout);
  if (dispatch == Dispatch::DeepEp) needed.push_back({"from deep_ep import Buffer", "DeepEP", "--dispatch alltoall"});
  if (dispatch == Dispatch::HybridEp)
    needed.push_back({"from deep_ep import HybridEPBuffer", "the hybrid-ep branch of DeepEP", "--dispatch alltoall"});
  // Without that module, Megatron-LM takes the whole package for missing.
  if (planned.software.optimizer == framework::Optimizer::Muon)
    needed.push_back(
        {"import emerging_optimizers.legacy_soap", "emerging-optimizers later than 0.3.0", "--optimizer adamw"});
  if (uses_fsdp(planned.layout)) needed.push_back({"import einops", "einops", "--zero 1"});
  if (architecture.delta_net) needed.push_back({"import fla", "flash-linear-attention"});
  if (architecture.latent && architecture.latent->indexer.top_k > 0) {
    needed.push_back(
        has_cudnn_indexer(planned.cluster.accelerator)
            ? Package{"import flash_mla; from cudnn import DSA", "FlashMLA, nvidia-cudnn-frontend[cutedsl]"}
            : Package{"import tilelang", "TileLang"});
  }
  return needed;
}

/// One line of shell. Python's own error, above the message, says which is missing.
std::string package_check(const std::vector<Package>& needed) {
  std::vector<std::string> imports;
  std::vector<std::string> names;
  for (const auto& [statement, name, way_around] : needed) {
    imports.emplace_back(statement);
    names.push_back(way_around.empty() ? std::string(name)
                                       : fmt::format("{} (or plan again with {})", name, way_around));
  }
  return fmt::format("python -c '{}' || {{ echo 'Install what this launch needs: {}.' >&2; exit 1; }}",
                     join(imports, "; "), join(names));
}

/// The software is settled.
std::map<std::string, std::string> environment(const estimate::Problem& problem, const layout::Layout& layout) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  std::map<std::string, std::string> variables;
  // Before Blackwell, one connection keeps collectives ahead of the compute that hides them. FSDP and an overlapped
  // all-to-all need more.
  const bool overlaps_experts = layout.ep > 1 && problem.software.ep_overlap == true;
  variables["CUDA_DEVICE_MAX_CONNECTIONS"] =
      uses_fsdp(layout) || overlaps_experts || device.compute_capability >= 10 ? "32" : "1";
  // NCCL cannot register a graph's buffers if the user has turned on expandable segments.
  if (problem.software.cuda_graphs == true) variables["NCCL_GRAPH_REGISTER"] = "0";
  // Transformer Engine's overlap otherwise insists on multicast, which came with Hopper's NVSwitch.
  const bool multicasts = device.compute_capability >= 9 && problem.cluster.nvlink_span() >= 8;
  if (!multicasts && estimate::overlaps_tensor(problem, layout)) variables["UB_SKIPMC"] = "1";
  if (dispatcher(problem, layout) == Dispatch::HybridEp) {
    variables["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"] =
        std::to_string(estimate::expert_ranks_on_nvlink(problem, layout));
    variables["USE_MNNVL"] = problem.cluster.has_nvlink_racks() ? "1" : "0";
  }
  return variables;
}

/// No value holds users' text, and so none holds a quote.
std::string shell_word(const std::string& word) {
  return word.find_first_of("*|[(") == std::string::npos ? word : '\'' + word + '\'';
}

/// Adds each word to `words`, and returns a line of shell for each argument.
std::string spell(const std::vector<Argument>& arguments, std::vector<std::string>& words) {
  std::string lines;
  for (const auto& [name, value] : arguments) {
    lines += "  " + words.emplace_back(name);
    for (const std::string_view word : split(value, ' ')) {
      if (!word.empty()) lines += ' ' + shell_word(words.emplace_back(word));
    }
    lines += " \\\n";
  }
  return lines;
}

void add_run_notes(const Export& planned, std::vector<std::string>& notes) {
  const framework::Software& software = planned.software;
  if (model::HubId::parse(planned.config.name) || starts_from_weights(planned.config, software.method)) {
    notes.emplace_back(
        "it starts from random weights; to fine-tune, convert the model's with Megatron-Bridge and pass --load");
  }
  if (software.optimizer == framework::Optimizer::Muon && planned.layout.zero > 0 &&
      software.fp8_recipe == framework::Fp8Recipe::Blockwise) {
    notes.emplace_back(
        "with blockwise fp8, Muon all-reduces its gradients, which sends twice what the prediction counts");
  }
}

}  // namespace

std::vector<Argument> arguments_and_variables(const estimate::Problem& problem, const estimate::Plan& plan) {
  std::vector<Argument> all = run_arguments(problem, plan);
  for (const auto& [name, value] : environment(problem, plan.layout)) all.push_back({name, value});
  return all;
}

Launch write_script(const Export& planned) {
  if (planned.software.method != framework::Method::Full) {
    planned.refuse(fmt::format("--method {}, which Megatron-LM has no arguments for", name_of(planned.software.method)),
                   "use --to trl");
  }
  Launch launch;
  const Architecture architecture = read_architecture(planned, launch.notes, Attentions::WithVariants);
  add_model_notes(architecture, launch.notes);
  add_run_notes(planned, launch.notes);

  estimate::Problem settled = planned.problem;
  settled.software = planned.software;
  std::vector<std::string>& words = launch.arguments.emplace();
  std::string arguments = spell(model_arguments(planned, architecture).list, words);
  arguments += spell(run_arguments(settled, planned.plan), words);

  std::string exports;
  for (const auto& [name, value] : launch.environment.emplace(environment(settled, planned.layout)))
    exports += fmt::format("export {}={}\n", name, value);
  launch.text =
      fmt::format(kScript, fmt::arg("heading", planned.heading()),
                  fmt::arg("check", package_check(packages(planned, architecture))), fmt::arg("environment", exports),
                  fmt::arg("torchrun", planned.torchrun()), fmt::arg("arguments", arguments));
  return launch;
}

}  // namespace caravan::launch::megatron
