#include "launch/megatron/stated_settings.h"

#include <algorithm>
#include <numeric>

#include "base/names.h"
#include "launch/megatron/patterns.h"
#include "layout/split.h"

namespace caravan::launch::megatron {
namespace {

using cluster::Precision;
using framework::AttentionKernel;
using framework::Dispatch;
using framework::Module;
using framework::Routing;
using framework::Software;
using framework::SoftwareRequest;
using layout::Layout;
using layout::Recompute;
using plan::ProblemRequest;
using plan::StatedRun;

template <Named Enum>
std::optional<Enum> named(std::string_view name) {
  const std::vector<Enum> all = all_values<Enum>();
  const auto found = std::ranges::find(all, name, name_of<Enum>);
  return found == all.end() ? std::nullopt : std::optional(*found);
}

/// Of "a b", or of "['a', 'b']".
std::vector<std::string> words_in(std::string_view list) {
  std::string spaced(list);
  std::ranges::replace_if(
      spaced, [](char c) { return std::string_view("[]',\"").find(c) != std::string::npos; }, ' ');
  std::vector<std::string> words;
  for (const std::string_view word : split(spaced, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

class Mapping {
 public:
  Mapping(const Statements& stated, StatedRun& run, std::vector<std::string>& unread)
      : stated_(stated), run_(run), unread_(unread) {}

  void state_all() {
    const bool deepspeed = stated_.on("deepspeed");
    run_.state(&SoftwareRequest::framework, deepspeed ? "deepspeed" : "megatron", {"its format"});
    state_degrees();
    state_zero(deepspeed);
    const Recompute recompute = state_recomputation();
    state_offload();
    const std::optional<Precision> precision = state_precision();
    state_attention();
    state_optimizer();
    state_overlap();
    if (has_experts()) state_routing();
    if (stated_.has("mtp_num_layers") && stated_.count("mtp_num_layers") == 0)
      run_.state(&SoftwareRequest::mtp, false, {"mtp_num_layers"});
    // Megatron-DeepSpeed has none of the rest, or has it in other ways.
    if (deepspeed) return;
    const std::vector<int> chunks = state_pipeline();
    if (recompute == Recompute::Full) state_recomputed_layers(chunks);
    if (recompute == Recompute::Selective) state_recomputed_modules();
    if (precision) state_formats(*precision);
    state_replicas();
    state_other_spellings();
    state_communication();
    state_kernels();
    if (has_experts()) state_experts();
  }

 private:
  bool has_experts() const { return stated_.count("num_experts") > 1; }
  std::int64_t degree(std::string_view key) const {
    return std::clamp<std::int64_t>(stated_.count(key), 1, cluster::kMaxGpus);
  }
  std::int64_t data_parallel_ranks() const {
    return stated_.count("world_size") / degree("tensor_model_parallel_size") / degree("context_parallel_size") /
           degree("pipeline_model_parallel_size");
  }
  void unread_if(bool condition, const char* key) {
    if (condition) unread_.emplace_back(key);
  }
  void copy(auto member, const char* key) { run_.state_count(member, stated_.number(key).value_or(0), {key}); }
  void copy_switch(auto member, const char* key) {
    if (stated_.on(key) || stated_.off(key)) run_.state(member, stated_.on(key), {key});
  }

  void state_degrees() {
    copy(&ProblemRequest::gpus, "world_size");
    copy(&ProblemRequest::seq, "seq_length");
    copy(&ProblemRequest::global_batch, "global_batch_size");
    copy(&Layout::micro_batch, "micro_batch_size");
    copy(&Layout::tp, "tensor_model_parallel_size");
    copy(&Layout::cp, degree("ds_sequence_parallel_size") > 1 ? "ds_sequence_parallel_size" : "context_parallel_size");
    copy(&Layout::pp, "pipeline_model_parallel_size");
    copy(&Layout::vpp, "virtual_pipeline_model_parallel_size");
    copy_switch(&Layout::sequence_parallel, "sequence_parallel");
    // A dense run states these too, with values that mean nothing.
    if (!has_experts()) return;
    copy(&Layout::ep,
         degree("moe_expert_parallel_size") > 1 ? "moe_expert_parallel_size" : "expert_model_parallel_size");
    copy(&Layout::etp, "expert_tensor_parallel_size");
  }

  void state_zero(bool deepspeed) {
    if (const auto stage = stated_.number("zero_stage"); deepspeed && stage) {
      run_.state(&Layout::zero, StatedRun::to_int(*stage), {"zero_stage"});
    } else if (stated_.on("use_torch_fsdp2")) {
      run_.state(&Layout::zero, 3, {"use_torch_fsdp2"});
    } else if (stated_.on("use_custom_fsdp") || stated_.on("use_megatron_fsdp")) {
      constexpr const char* kKey = "data_parallel_sharding_strategy";
      const int sharded =
          stated_.mentions(kKey, "optim") + stated_.mentions(kKey, "grads") + stated_.mentions(kKey, "params");
      run_.state(&Layout::zero, sharded, {kKey});
    } else if (stated_.has("use_distributed_optimizer")) {
      const bool sharded = stated_.on("use_distributed_optimizer") || stated_.text("optimizer") == "dist_muon";
      run_.state(&Layout::zero, sharded ? 1 : 0, {"use_distributed_optimizer"});
    }
  }

  void state_other_spellings() {
    const auto add = [&](std::string key, std::vector<std::string> in_place_of, const char* depends_on) {
      if (!stated_.on(key) && stated_.count(key) <= 0) return;
      std::ranges::replace(key, '_', '-');
      run_.other_spellings.push_back({"--" + key, std::move(in_place_of), depends_on});
    };
    for (const char* const key : {"use_torch_fsdp2", "use_custom_fsdp"})
      add(key, {"--use-megatron-fsdp", "--data-parallel-sharding-strategy", "--use-distributed-optimizer"},
          "--expert-model-parallel-size");
    for (const char* const key : {"num_layers_per_virtual_pipeline_stage", "decoder_first_pipeline_num_layers",
                                  "decoder_last_pipeline_num_layers", "account_for_embedding_in_pipeline_split",
                                  "account_for_loss_in_pipeline_split"})
      add(key, {"--num-virtual-stages-per-pipeline-rank", "--pipeline-model-parallel-layout"},
          "--pipeline-model-parallel-size");
  }

  void state_replicas() {
    constexpr const char* kKey = "num_distributed_optimizer_instances";
    const std::int64_t replicas = degree(kKey);
    if (replicas == 1) return;
    const std::int64_t ranks = data_parallel_ranks();
    if (ranks == 0 || ranks % replicas != 0) return unread_if(true, kKey);
    const std::int64_t shards = ranks / replicas;
    run_.state_count(&Layout::shard_degree, static_cast<double>(shards), {kKey});
  }

  /// The layers of each chunk, as Megatron-LM deals them out; empty if they are not known or do not come out even.
  std::vector<int> dealt_layers(int pp, int vpp) const {
    const int embedding = stated_.on("account_for_embedding_in_pipeline_split") ? 1 : 0;
    const int loss = stated_.on("account_for_loss_in_pipeline_split") ? 1 : 0;
    const std::int64_t first = stated_.count("decoder_first_pipeline_num_layers", -1);
    const std::int64_t last = stated_.count("decoder_last_pipeline_num_layers", -1);
    const std::int64_t rest = stated_.count("num_layers") + embedding + loss - std::max<std::int64_t>(first, 0) -
                              std::max<std::int64_t>(last, 0);
    const int others = std::max(1, pp - (first >= 0 ? 1 : 0) - (last >= 0 ? 1 : 0));
    if (rest < 0 || std::int64_t{pp} * vpp > model::kMaxLayers) return {};
    std::vector<int> chunks;
    for (int chunk = 0; chunk < pp * vpp; ++chunk) {
      const int rank = chunk % pp;
      const std::int64_t on_rank = rank == 0 && first >= 0 ? first : rank == pp - 1 && last >= 0 ? last : rest / others;
      chunks.push_back(static_cast<int>(std::min(on_rank / vpp, model::kMaxLayers)));
    }
    chunks.front() -= embedding;
    chunks.back() -= loss;
    return chunks;
  }

  int virtual_stages(int pp, const std::vector<int>& spelt) {
    constexpr const char* kLayers = "num_layers_per_virtual_pipeline_stage";
    const char* key = stated_.number("virtual_pipeline_model_parallel_size") ? "virtual_pipeline_model_parallel_size"
                                                                             : "num_virtual_stages_per_pipeline_rank";
    std::int64_t stages = stated_.count(key);
    if (!spelt.empty()) {
      key = "pipeline_model_parallel_layout";
      stages = std::ssize(spelt) / pp;
    } else if (stages == 0 && stated_.count(kLayers) > 0) {
      key = kLayers;
      stages = (stated_.count("num_layers") + stated_.on("account_for_embedding_in_pipeline_split") +
                stated_.on("account_for_loss_in_pipeline_split")) /
               pp / stated_.count(kLayers);
      unread_if(stages == 0, kLayers);
    }
    if (pp > 1 && stages > 1) run_.state_count(&Layout::vpp, static_cast<double>(stages), {key});
    return pp > 1 ? StatedRun::to_int(static_cast<double>(std::max<std::int64_t>(stages, 1))) : 1;
  }

  /// Returns the layers of each chunk, if they are known.
  std::vector<int> state_pipeline() {
    constexpr const char* kLayout = "pipeline_model_parallel_layout";
    const int pp = static_cast<int>(degree("pipeline_model_parallel_size"));
    if (pp > 1 && stated_.on("use_tp_pp_dp_mapping"))
      run_.state(&Layout::order, layout::Order::DataLast, {"use_tp_pp_dp_mapping"});
    std::vector<int> chunks = read_chunks(stated_.text(kLayout)).value_or(std::vector<int>());
    const int vpp = virtual_stages(pp, chunks);
    const bool is_spelt = !stated_.text(kLayout).empty();
    if (!is_spelt) chunks = dealt_layers(pp, vpp);
    const int layers = std::accumulate(chunks.begin(), chunks.end(), 0);
    if (layers <= 0 || std::ssize(chunks) != std::int64_t{pp} * vpp || std::ranges::min(chunks) < 0 ||
        layers != stated_.count("num_layers", is_spelt ? layers : 0)) {
      unread_if(is_spelt, kLayout);
      for (const char* const key : {"decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers"})
        unread_if(stated_.number(key).has_value(), key);
      return {};
    }
    const auto predictors = static_cast<int>(std::min(stated_.count("mtp_num_layers"), model::kMaxMtpLayers));
    if (chunks != layout::split_evenly(layers, pp * vpp, predictors))
      run_.state(&Layout::layers_per_chunk, chunks, {is_spelt ? kLayout : "its split of the layers"});
    return chunks;
  }

  Recompute state_recomputation() {
    const std::string granularity = to_lower(stated_.text("recompute_granularity"));
    const char* key = "recompute_granularity";
    std::optional<Recompute> mode = named<Recompute>(granularity.empty() ? "none" : granularity);
    if (stated_.on("checkpoint_activations")) {
      key = "checkpoint_activations";
      mode = Recompute::Full;
    } else if (mode == Recompute::None && stated_.on("moe_layer_recompute")) {
      key = "moe_layer_recompute";
      mode = Recompute::Selective;
    }
    unread_if(!mode, key);
    if (mode && stated_.has(key)) run_.state(&Layout::recompute, *mode, {key});
    return mode.value_or(Recompute::None);
  }

  void state_recomputed_layers(std::vector<int> chunks) {
    constexpr const char* kKey = "recompute_num_layers";
    if (!stated_.number(kKey)) return;
    const int count = StatedRun::to_int(stated_.number(kKey).value());
    // The uniform method keeps one input for that many layers, and the price one for each.
    if (stated_.text("recompute_method") != "block") return unread_if(count > 1, kKey);
    unread_if(chunks.empty(), kKey);
    if (chunks.empty() || count >= std::ranges::max(chunks)) return;
    for (int& layers : chunks) layers = std::min(layers, count);
    run_.state(&Layout::recomputed_per_chunk, chunks, {kKey});
  }

  void state_recomputed_modules() {
    constexpr const char* kKey = "recompute_modules";
    std::vector<std::string> words = words_in(stated_.text(kKey));
    if (words.empty()) words.emplace_back("core_attn");
    if (stated_.on("moe_layer_recompute")) words.emplace_back("moe");
    unread_if(!std::ranges::all_of(words, [](const std::string& word) { return named<Module>(word).has_value(); }),
              kKey);
    std::vector<Module> modules = all_values<Module>();
    std::erase_if(modules, [&](Module module) { return std::ranges::count(words, name_of(module)) == 0; });
    if (!modules.empty()) run_.state(&Software::recompute_modules, modules, {kKey});
  }

  void state_offload() {
    constexpr const char* kLayers = "cpu_offloading_num_layers";
    const char* const key = stated_.on("cpu_optimizer") ? "cpu_optimizer" : "optimizer_cpu_offload";
    const double fraction = stated_.number("optimizer_offload_fraction").value_or(1);
    const std::int64_t layers = stated_.count(kLayers);
    // A part counts as all or as none, whichever is nearer.
    unread_if(stated_.on(key) && fraction != 1, "optimizer_offload_fraction");
    unread_if(layers > 0 && layers < stated_.count("num_layers") - 1, kLayers);
    const bool optimizer = stated_.on(key) && fraction >= 0.5;
    const bool activations = layers > 0 && 2 * layers >= stated_.count("num_layers");
    using enum layout::Offload;
    if (optimizer) run_.state(&Layout::offload, activations ? All : Optimizer, {key});
    if (activations) run_.state(&Layout::offload, Activations, {kLayers});
  }

  std::optional<Precision> state_precision() {
    const auto state = [&](Precision precision, StatedRun::Source source) {
      run_.state(&Software::precision, precision, std::move(source));
      return precision;
    };
    if (!stated_.text("fp4").empty()) return state(Precision::Nvfp4, {"fp4"});
    if (!stated_.text("fp8").empty() && !stated_.off("fp8")) return state(Precision::Fp8, {"fp8"});
    if (stated_.on("bf16")) return state(Precision::Bf16, {"bf16"});
    if (stated_.on("fp16")) return state(Precision::Fp16, {"fp16"});
    if (stated_.off("bf16") && stated_.off("fp16")) return state(Precision::Fp32, {"bf16, fp16"});
    if (stated_.off("bf16")) return state(Precision::Fp16, {.text = "bf16 is off", .assumed = true});
    return std::nullopt;
  }

  /// Only those that are not the framework's own.
  void state_formats(Precision precision) {
    constexpr const char* kInFp32 = "accumulate_allreduce_grads_in_fp32";
    const auto is_short = [&](const char* key) { return stated_.mentions(key, "16"); };
    if (precision == Precision::Fp8 && stated_.has("fp8_recipe")) {
      const auto recipe = named<framework::Fp8Recipe>(stated_.text("fp8_recipe"));
      unread_if(!recipe, "fp8_recipe");
      if (recipe) run_.state(&Software::fp8_recipe, *recipe, {"fp8_recipe"});
    }
    if (precision == Precision::Fp16) {
      if (stated_.on(kInFp32)) run_.state(&Software::gradient_precision, Precision::Fp32, {kInFp32});
    } else if (precision != Precision::Fp32) {
      const char* const key = stated_.on("grad_reduce_in_bf16") ? "grad_reduce_in_bf16"
                              : is_short("main_grads_dtype")    ? "main_grads_dtype"
                              : stated_.off(kInFp32)            ? kInFp32
                                                                : nullptr;
      if (key != nullptr) run_.state(&Software::gradient_precision, Precision::Bf16, {key});
    }
    if (is_short("exp_avg_dtype") && is_short("exp_avg_sq_dtype"))
      return run_.state(&Software::state_precision, framework::StatePrecision::Bf16, {"exp_avg_dtype"});
    for (const char* const key : {"exp_avg_dtype", "exp_avg_sq_dtype"})
      unread_if(!stated_.text(key).empty() && !stated_.mentions(key, "32"), key);
  }

  void state_attention() {
    const bool flash = stated_.on("use_flash_attn") || stated_.on("use_flash_attn_v1") ||
                       stated_.on("use_flash_attn_v2") || stated_.on("use_flash_attn_triton");
    if (stated_.mentions("attention_backend", "unfused") || stated_.mentions("attention_backend", "local")) {
      run_.state(&Software::attention, AttentionKernel::Eager, {"attention_backend"});
    } else if (stated_.text("transformer_impl") == "transformer_engine") {
      run_.state(&Software::attention, AttentionKernel::Flash, {"transformer_impl"});
    } else if (stated_.has("use_flash_attn") || stated_.has("use_flash_attn_v2")) {
      run_.state(&Software::attention, flash ? AttentionKernel::Flash : AttentionKernel::Eager, {"use_flash_attn"});
    }
  }

  void state_optimizer() {
    const std::string_view name = stated_.text("optimizer");
    if (name == "sgd") return run_.state(&Software::optimizer, framework::Optimizer::Sgd, {"optimizer"});
    if (name.ends_with("muon")) return run_.state(&Software::optimizer, framework::Optimizer::Muon, {"optimizer"});
    unread_if(!name.empty() && !name.starts_with("adam"), "optimizer");
  }

  bool overlaps() const { return !stated_.off("overlap_grad_reduce") || stated_.on("use_torch_fsdp2"); }
  void state_overlap() {
    if (stated_.has("overlap_grad_reduce")) run_.state(&Software::overlap, overlaps(), {"overlap_grad_reduce"});
  }

  void state_communication() {
    // Where all three are off they stay one setting, which can be turned on as one.
    const auto copy_overlap = [&](auto member, const char* key) {
      if (overlaps() || stated_.on(key)) copy_switch(member, key);
    };
    if (degree("tensor_model_parallel_size") > 1) copy_overlap(&Software::tp_overlap, "tp_comm_overlap");
    if (has_experts() && degree("expert_model_parallel_size") > 1)
      copy_overlap(&Software::ep_overlap, "overlap_moe_expert_parallel_comm");
    const std::vector<std::string> kinds = words_in(stated_.text("cp_comm_type"));
    if (degree("context_parallel_size") == 1 || kinds.empty()) return;
    using enum framework::ContextComm;
    const std::string& kind = kinds.front();
    const bool gathers = kind == "all_gather" || kind == "allgather";
    unread_if((kind != "p2p" && kind != "a2a" && !gathers) || std::ranges::count(kinds, kind) < std::ssize(kinds),
              "cp_comm_type");
    run_.state(&Software::cp_comm, gathers ? AllGather : kind == "a2a" ? AllToAll : Ring, {"cp_comm_type"});
  }

  void state_kernels() {
    constexpr const char* kParts = "cuda_graph_modules";
    copy_switch(&Software::fused_loss, "cross_entropy_loss_fusion");
    for (const char* const key : {"enable_cuda_graph", "external_cuda_graph"}) {
      if (stated_.on(key)) run_.state(&Software::cuda_graphs, true, {key});
    }
    if (stated_.has("cuda_graph_impl")) {
      const std::string_view kind = stated_.text("cuda_graph_impl");
      run_.state(&Software::cuda_graphs, !kind.empty() && kind != "none", {"cuda_graph_impl"});
    }
    copy_switch(&Software::cuda_graphs, "enable_cuda_graph");
    // The price is for all of a layer but its routed experts.
    const bool is_whole = words_in(stated_.text(kParts)).empty() || stated_.text(kParts) == "full" ||
                          (stated_.mentions(kParts, "attn") && stated_.mentions(kParts, has_experts() ? "moe" : "mlp"));
    unread_if(!is_whole && run_.values().problem.software.settings->cuda_graphs == true, kParts);
  }

  void state_routing() {
    constexpr const char* kFactor = "moe_expert_capacity_factor";
    if (stated_.on("moe_router_force_load_balancing")) {
      run_.state(&Software::routing, Routing::Balanced, {"moe_router_force_load_balancing"});
    } else if (stated_.has(kFactor)) {
      const std::optional<double> factor = stated_.number(kFactor);
      // A generous limit seldom drops a token, but padding up to it makes every expert that busy.
      run_.state(&Software::routing, factor && *factor <= 1 ? Routing::Capacity : Routing::Dropless, {kFactor});
      if (factor > 1 && stated_.on("moe_pad_expert_input_to_capacity"))
        run_.state(&Software::routing_skew, factor, {kFactor});
      unread_if(factor && *factor != 1, kFactor);
    }
  }

  void state_experts() {
    copy(&Layout::etp, "tensor_model_parallel_size");
    copy_switch(&Software::grouped_gemm, "moe_grouped_gemm");
    copy_switch(&Software::permute_fusion, "moe_permute_fusion");
    const bool flex = stated_.text("moe_token_dispatcher_type") == "flex";
    const char* const key = flex && stated_.has("moe_flex_dispatcher_backend") ? "moe_flex_dispatcher_backend"
                                                                               : "moe_token_dispatcher_type";
    const std::string_view name = stated_.text(key);
    if (name.empty()) return;
    const std::optional<Dispatch> dispatch = name == "flex" ? Dispatch::DeepEp : named<Dispatch>(name);
    unread_if(!dispatch, key);
    run_.state(&Software::dispatch, dispatch.value_or(flex ? Dispatch::DeepEp : Dispatch::AllToAll), {key});
  }

  const Statements& stated_;
  StatedRun& run_;
  std::vector<std::string>& unread_;
};

}  // namespace

void state_settings(const Statements& stated, StatedRun& run, std::vector<std::string>& unread) {
  Mapping(stated, run, unread).state_all();
}

}  // namespace caravan::launch::megatron
