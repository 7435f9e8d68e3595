#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/accelerator.h"
#include "framework/libraries.h"
#include "layout/layout.h"

namespace caravan::framework {

enum class Method { Full, Lora, Qlora };
constexpr auto names(Method /*tag*/) { return std::to_array<std::string_view>({"full", "lora", "qlora"}); }

enum class Axis { Tp, Cp, Pp, Ep, Etp };
constexpr auto names(Axis /*tag*/) { return std::to_array<std::string_view>({"tp", "cp", "pp", "ep", "etp"}); }

enum class Dispatch {
  /// One copy of a token travels for each of its experts.
  Flat,
  /// A token crosses to a node once, however many of its experts live there.
  Dedup,
  /// Dedup for a model whose router limits each token to a few nodes, since that is what the limit is for.
  AsRouted,
  /// Whichever of flat and dedup is predicted to be quicker.
  Auto,
  // The frameworks' own dispatchers. The first is flat, and the next two deduplicate.
  AllToAll,
  DeepEp,
  HybridEp,
  /// Every rank gets every token.
  AllGather
};
constexpr auto names(Dispatch /*tag*/) {
  return std::to_array<std::string_view>(
      {"flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"});
}

/// How context-parallel ranks come by the keys and values of the others.
enum class ContextComm {
  Ring,
  AllGather,
  /// They trade tokens for heads, as in DeepSpeed-Ulysses.
  AllToAll
};
constexpr auto names(ContextComm /*tag*/) {
  return std::to_array<std::string_view>({"ring", "all-gather", "all-to-all"});
}

/// Whether full recomputation can apply to only some layers of a chunk, and whether their number may differ by chunk.
enum class PartialRecompute { None, Uniform, Any };
constexpr auto names(PartialRecompute /*tag*/) { return std::to_array<std::string_view>({"none", "uniform", "any"}); }

/// Which layouts a framework can run.
struct Rules {
  std::vector<Axis> axes;
  /// The first that the accelerator has is the default.
  std::vector<cluster::Precision> precisions;
  /// Takes their place on a CPU, unless it is empty.
  std::vector<cluster::Precision> cpu_precisions;
  /// The first is the default.
  std::vector<int> zero_stages;
  std::vector<layout::Recompute> recompute;
  std::vector<layout::Offload> offload;
  std::vector<layout::ScheduleKind> schedules;
  std::vector<Method> methods;
  /// The model families that it implements; empty for all.
  std::vector<std::string> families;
  /// It has no SGD, and no choice of the state's types, of the loss's chunks or of what selective recomputation
  /// takes.
  bool fixed_settings = false;
  int highest_zero_with_pipeline = 3;
  /// Tensor parallelism may exceed the heads of keys and values, by copying them.
  bool copies_kv_heads = true;
  bool moe_needs_sequence_parallel = false;
  bool needs_sequence_parallel = false;
  bool pipelines_tied_embeddings = true;
  /// Interleaving needs at least as many micro-batches as pipeline ranks.
  bool interleaves_full_pipelines_only = false;
  bool splits_experts_with_bias = true;
  /// ZeRO-3 with expert parallelism can go with tensor or context parallelism.
  bool mixes_zero3_experts = true;
  bool offloads_activations_with_pipeline = true;
  /// The embedding and the loss may each have a chunk to themselves.
  bool chunks_without_layers = true;
  /// The user can say how many layers each chunk has.
  bool uneven_chunks = false;
  PartialRecompute partial_recompute = PartialRecompute::None;
  /// It can place the pipeline inside data parallelism.
  bool reorders = false;
  bool offloads_unsharded_optimizer = true;
  bool pipelines_mtp_layers = true;
  /// Experts spread over the tensor-parallel ranks first, and then only over ranks that shard the weights.
  bool experts_on_shards = false;
  /// 1F1B must fill the pipeline, and interleaving must split the micro-batches into equal rounds.
  bool pytorch_schedules = false;
  /// ZeRO can shard over only some of the data-parallel ranks.
  bool hybrid_shards = false;
  /// Off, it leaves out the config's MTP layers.
  bool trains_mtp_layers = true;
  /// Context parallelism can only trade tokens for heads, so it must divide those.
  bool trades_heads = false;
};

/// For each parameter.
struct StateBytes {
  Bytes weight{2};
  Bytes gradient{4};
  /// What the optimizer keeps beside its moments: an fp32 copy of the weight, and perhaps of the gradient.
  Bytes master{4};
  Bytes moments{8};
  /// On the wire, at most.
  Bytes reduced{4};
  /// In fp8 and NVFP4: the copies of weights that the GEMMs read, one each way round.
  Bytes quantized_copies{2};

  Bytes gradient_message() const { return std::min(gradient, reduced); }
};

/// How a framework goes about its work.
struct Design {
  /// `--recompute selective` saves every other GEMM's output, instead of recomputing named modules.
  bool selective_by_operation = false;
  /// With that, it saves them all but the routed experts' first.
  bool selective_saves_gemms = false;
  /// `--recompute selective` recomputes the modules that the user names, and cannot take a dense MLP's activation.
  bool selective_by_module = false;
  /// `--recompute selective` recomputes each feed-forward block, and nothing else.
  bool selective_feed_forward = false;
  /// Gradients are summed and weights gathered a layer at a time, so the embedding's are never hidden.
  bool reduces_by_layer = false;
  /// To overlap, it runs the schedule with paired passes.
  bool pairs_passes = false;
  /// It splits layers by their FLOPs, instead of by their number.
  bool splits_by_flops = false;
  /// Tensor-parallel ranks each send only their part of the hidden states down the pipeline.
  bool scatters_pipeline_messages = true;
  /// Its attention kernel is written for the chip, as cuDNN's and FlashAttention-3 are.
  bool native_attention = true;
  /// Weight gradients are added where they lie, by the GEMM itself.
  bool fused_accumulation = true;
  /// The experts read tokens where they lie, add their results in place, and recompute their activation.
  bool fused_experts = false;
  /// On a GPU it runs Caravan's kernels. Those experts save no more, but work on copies of the tokens.
  bool own_gpu_kernels = false;
  /// GEMMs in fp32 use TF32.
  bool tf32 = true;
  /// DeepEP stands for the best that the cluster allows: HybridEP in racks of NVLink, or else DeepEP or alltoall.
  Dispatch dispatch = Dispatch::Flat;
  ContextComm context_comm = ContextComm::Ring;
  // Whether it does these unless told otherwise.
  bool compiles = false;
  bool fuses_loss = true;
  /// Routed tokens follow Caravan's hop plans.
  bool hop_plans = false;
  /// ZeRO's shards of gradients and weights can follow the optimizer to the host.
  bool offloads_shards = true;
  /// ZeRO gathers weights in the form that the GEMMs read, so they need no copies.
  bool gathers_quantized = false;
  /// Norms and activations write their results in fp8 themselves, so a cast need not read them again.
  bool fuses_casts = false;
  /// Eager attention's softmax skips the scores under the mask.
  bool causal_softmax = false;
  /// In fp8, GEMMs save their input in fp8.
  bool saves_fp8_inputs = true;
  /// Under sequence parallelism, GEMMs save their gathered input instead of gathering it again.
  bool saves_gathered_inputs = false;
  /// With that, those that overlap their collectives do gather it again.
  bool overlapped_gemms_regather = false;
  /// Attention saves the keys and values that context parallelism has gathered.
  bool saves_gathered_keys = false;
  /// ZeRO is PyTorch's FSDP2: stage 2 shards the stored weights too, and keeps them gathered between the passes.
  bool fsdp2 = false;
  /// Without ZeRO it uses DDP under autocast, so what is trained and what flows between the layers are in fp32.
  bool autocasts = false;
  /// LoRA's frozen weights are stored like trained ones.
  bool widens_frozen_weights = false;
  /// An adapter on routed experts is added to a copy of their weights in each pass.
  bool merges_expert_adapters = false;
  /// A fused loss holds only this much of the logits, and computes them again for the backward pass; 0 for all.
  Bytes loss_tile;
  /// Logits exist for at most this many tokens at a time; 0 for no limit.
  int loss_chunk_tokens = 0;
  int gpu_loss_chunk_tokens = 0;
  int loss_chunks = 1;
  /// The projections that LoRA adapts unless told otherwise; empty for all.
  std::vector<std::string> lora_targets;
  /// Off, routed experts take an adapter only if `experts` is among the targets.
  bool adapts_experts = true;
  /// Linear attention saves only its projections, and takes its chunks in fp32 with the libraries' GEMMs.
  bool recomputes_scans = false;

  int loss_chunk_tokens_on(cluster::DeviceKind kind) const {
    return kind == cluster::DeviceKind::Gpu ? gpu_loss_chunk_tokens : loss_chunk_tokens;
  }
};

/// Its speed, against ideal kernels. docs/resource-model.md defines each figure.
struct Speed {
  double gemm = 1;
  double expert_gemm = 1;
  double attention = 1;
  double ring_attention = 1;
  /// In the place of the dispatcher's own share of a link within the node.
  std::optional<double> dispatch;
  // Passes over memory, as multiples of what one fused kernel needs.
  double stream_passes = 1;
  double permute_passes = 1;
  double score_passes = 1;
  double logit_passes = 1;
  double cast_passes = 1;
  double expert_bias_passes = 1;
  /// The share of the passes over routed tokens that is left in fp8, whose kernels are fused further.
  double fp8_expert_passes = 1;
  double dequantize_passes = 1;
  double optimizer_passes = 1;
  // Those passes without torch.compile, and the logits' without a fused loss, as multiples. 1 if there is no choice.
  double eager_passes = 1;
  double unfused_loss_passes = 1;
  /// The share of the host's time that is left for what a CUDA graph holds; 1 if it has none.
  double graphed_issue = 1;
  // The host's time to issue one operation, one collective, one pass of a pipeline, and the rest of a step.
  Seconds operation;
  Seconds routed_operation;
  /// What each of a rank's experts adds to a grouped GEMM, where that is a loop over them.
  Seconds expert;
  Seconds collective;
  Seconds pipeline_pass;
  Seconds step;
  /// The standard deviation of 128 or more experts' loads over their mean, under dropless routing. Left out, it
  /// follows from how the model is balanced.
  std::optional<double> load_spread;
  /// The share of a layer's computing that CPU ranks lose to waiting for each other, if they exchange within the layer.
  double lockstep = 0;
  /// The busiest rank's tokens over the mean, for a framework that balances its experts; 1 for one that does not.
  double balanced_skew = 1;
  /// Half the width of the range of a step time, as a logarithm, for the best-known kind of job.
  double uncertainty = 0.1;
  /// What the user's runs have shown of the all-to-all's time, as a multiple. No profile sets it.
  double learnt_all_to_all = 1;
};

/// The share of each kind of communication that hides behind compute, where there is enough of it.
struct Overlap {
  double tensor = 0;
  /// Input gradients reduced behind the weight-gradient GEMM, which needs no switch.
  double tensor_backward = 0;
  double context = 0.8;
  double expert = 0;
  /// Of the all-to-all under DualPipeV. DeepSeek-V3's report (arXiv 2412.19437) calls it fully hidden.
  double paired = 0.9;
  double pipeline = 0;
  double gradients = 0;
  double sharded = 0.9;
};

struct Footprint {
  // What these save for the backward pass, as multiples of what a fused kernel saves.
  double norm = 1;
  double activation = 1;
  // The same without torch.compile, as further multiples.
  double eager_norm = 1;
  double eager_activation = 1;
  /// What such a norm saves besides, in inputs, if its weight is trained.
  double eager_norm_weight = 0;
  /// In the place of `eager_activation` for gpt-oss's clamped SwiGLU; 0 for the same.
  double eager_clamped_activation = 0;
  /// Copies of the routed tokens that are saved beyond the experts' input.
  double routed_copies = 0;
  /// Those that the backward pass of a permutation needs for a while.
  double permute_copies = 3;
  /// At the peak of the loss.
  Bytes logit{6};
  /// What a loss that is not fused adds to that.
  Bytes unfused_logit;
  /// In the place of `logit` without torch.compile, for a whole vocabulary and for a split one; 0 for the same.
  Bytes eager_logit;
  Bytes eager_split_logit;
  /// Layers' worth of 16-bit weights that stay in buffers for gradients and communication.
  double buffer_layers = 0;
  Bytes buffers;
  // What the allocator holds beyond what is in use, as shares of the short-lived tensors and of the state.
  double slack = 0.1;
  double state_slack = 0;
  /// The share by which nine in ten real runs reserve at most more than was predicted.
  double uncertainty = 0.1;
};

/// The first release with each of these. What the profile has not, no release has.
struct Since {
  Month deepep;
  Month hybridep;
  Month expert_overlap;
  Month cuda_graphs;
  Month grouped_gemm;
  Month native_attention;
  Month selective_saves_gemms;
  Month loss_chunks;
};

/// What the published runs behind a profile have used.
struct Evidence {
  std::vector<int> zero_stages;
  std::vector<layout::ScheduleKind> schedules;
  /// Experts on several GPUs without expert parallelism.
  bool whole_experts = false;
};

/// A training framework, as data. Each is a file in presets/frameworks/.
struct Framework {
  std::string name;
  /// The preset that it is or starts from; empty for none.
  std::string base;
  /// The newest release that it describes; nothing if that is today's.
  std::optional<Month> released;
  Since since;
  Rules rules;
  StateBytes state;
  StateBytes fp16_state;
  Design design;
  Speed speed;
  Overlap overlap;
  Footprint footprint;
  Evidence evidence;
  Libraries libraries;
  /// Something that its users should read with every plan.
  std::string note;
  /// The text of the user's own profile; nothing for a preset.
  std::optional<std::string> profile;
};

/// `argument` is a preset, or a TOML file that may start from one.
Framework load_framework(const std::string& argument);
Framework parse_framework(std::string_view text, const std::string& source);
/// The preset, even if a file has its name.
Framework preset_framework(const std::string& name);

}  // namespace caravan::framework
