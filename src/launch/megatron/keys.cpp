#include "launch/megatron/keys.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace caravan::launch::megatron {
namespace {

using Kind = Key::Kind;

struct Keys {
  Key key;
  std::string_view names;
};

/// Those of Megatron-DeepSpeed and of earlier releases are among them.
constexpr auto kKeys = std::to_array<Keys>({
    {{Kind::Size},
     "world_size seq_length global_batch_size micro_batch_size tensor_model_parallel_size context_parallel_size "
     "pipeline_model_parallel_size virtual_pipeline_model_parallel_size num_virtual_stages_per_pipeline_rank "
     "num_layers_per_virtual_pipeline_stage expert_model_parallel_size moe_expert_parallel_size "
     "expert_tensor_parallel_size ds_sequence_parallel_size num_distributed_optimizer_instances"},
    {{Kind::Count},
     "zero_stage recompute_num_layers cpu_offloading_num_layers decoder_first_pipeline_num_layers "
     "decoder_last_pipeline_num_layers"},
    {{Kind::Number}, "moe_expert_capacity_factor optimizer_offload_fraction"},
    {{Kind::Switch},
     "sequence_parallel use_tp_pp_dp_mapping account_for_embedding_in_pipeline_split "
     "account_for_loss_in_pipeline_split use_distributed_optimizer use_torch_fsdp2 use_custom_fsdp use_megatron_fsdp "
     "deepspeed checkpoint_activations moe_layer_recompute optimizer_cpu_offload cpu_optimizer bf16 fp16 "
     "grad_reduce_in_bf16 accumulate_allreduce_grads_in_fp32 use_flash_attn use_flash_attn_v1 use_flash_attn_v2 "
     "use_flash_attn_triton overlap_grad_reduce tp_comm_overlap overlap_moe_expert_parallel_comm "
     "moe_router_force_load_balancing moe_pad_expert_input_to_capacity moe_grouped_gemm moe_permute_fusion "
     "moe_enable_deepep cross_entropy_loss_fusion enable_cuda_graph external_cuda_graph"},
    {{Kind::Text},
     "pipeline_model_parallel_layout data_parallel_sharding_strategy recompute_granularity recompute_method fp8 "
     "fp8_recipe fp4 transformer_impl attention_backend optimizer exp_avg_dtype exp_avg_sq_dtype main_grads_dtype "
     "moe_token_dispatcher_type moe_flex_dispatcher_backend cuda_graph_impl"},
    {{Kind::List}, "recompute_modules cp_comm_type cuda_graph_modules"},

    {{Kind::Size, true},
     "num_layers hidden_size ffn_hidden_size num_attention_heads num_query_groups num_key_value_heads kv_channels "
     "padded_vocab_size vocab_size max_position_embeddings q_lora_rank kv_lora_rank qk_head_dim qk_pos_emb_head_dim "
     "v_head_dim moe_router_topk topk moe_ffn_hidden_size expert_interval moe_router_num_groups moe_router_group_topk "
     "dsa_indexer_n_heads dsa_indexer_head_dim dsa_indexer_topk linear_num_key_heads linear_num_value_heads "
     "linear_key_head_dim linear_value_head_dim linear_conv_kernel_dim original_max_position_embeddings "
     "yarn_original_max_position_embeddings rotary_seq_len_interpolation_factor"},
    {{Kind::Count, true}, "num_experts moe_shared_expert_intermediate_size mtp_num_layers"},
    {{Kind::Number, true},
     "hidden_dropout attention_dropout layernorm_epsilon norm_epsilon rotary_base rotary_percent rope_scaling_factor "
     "rotary_scaling_factor mscale mscale_all_dim yarn_beta_fast yarn_beta_slow activation_func_clamp_value "
     "moe_router_topk_scaling_factor"},
    {{Kind::Switch, true},
     "group_query_attention swiglu quick_geglu squared_relu untie_embeddings_and_output_weights "
     "use_rotary_position_embeddings add_position_embedding use_rope_scaling rotary_interleaved "
     "yarn_correction_range_round_to_int add_bias_linear add_qkv_bias qk_layernorm attention_output_gate "
     "multi_latent_attention moe_shared_expert_gate moe_router_enable_expert_bias moe_router_pre_softmax"},
    {{Kind::Text, true},
     "position_embedding_type rope_type normalization softmax_type window_size window_attn_skip_freq no_rope_freq "
     "moe_layer_freq moe_router_score_function experimental_attention_variant linear_attention_freq "
     "hybrid_override_pattern hybrid_layer_pattern heterogeneous_layers_config_path"},
    {{Kind::List, true}, "moe_aux_loss_coeff"},
});

/// Those for which an absent key would mean something else, or nothing.
constexpr auto kDefaults = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"tensor_model_parallel_size", "1"},
    {"pipeline_model_parallel_size", "1"},
    {"sequence_parallel", "False"},
    {"use_distributed_optimizer", "False"},
    {"data_parallel_sharding_strategy", "optim_grads_params"},
    {"recompute_granularity", "None"},
    {"bf16", "False"},
    {"fp16", "False"},
    {"fp8_recipe", "delayed"},
    {"transformer_impl", "transformer_engine"},
    {"use_flash_attn", "False"},
    {"overlap_grad_reduce", "False"},
    {"tp_comm_overlap", "False"},
    {"overlap_moe_expert_parallel_comm", "False"},
    {"cp_comm_type", "p2p"},
    {"cross_entropy_loss_fusion", "False"},
    {"cuda_graph_impl", "none"},
    {"moe_token_dispatcher_type", "allgather"},
    {"moe_grouped_gemm", "False"},
    {"moe_permute_fusion", "False"},
    {"mtp_num_layers", "0"},
    {"group_query_attention", "False"},
    {"swiglu", "False"},
    {"attention_dropout", "0.1"},
});

/// A flag with one of these words is about the data, the optimizer's constants, logs, checkpoints or faults.
constexpr std::string_view kIdleWords =
    "lr warmup decay wd adam lion momentum clip seed init log logging logger tensorboard wandb mlflow comet otel "
    "timing timers straggler profile profiler nvtx eval validation valid save load ckpt checkpoint finetune "
    "pretrained tokenizer tiktoken dataset dataloader mock mmap workers fim exit timeout rerun check ft inprocess "
    "autoresume gc iters samples upcycling rng inference replication recorder";

/// These do not bear on the cost, or turn on what the price counts on.
constexpr std::string_view kIdleFlags =
    "split data-path train-data-path test-data-path data-args-path per-split-data-args-path data-cache-path data-impl "
    "vocab-file merge-file vocab-extra-ids extra-vocab-size make-vocab-size-divisible-by trust-remote-code "
    "max-padding-length train-mode train-tokens rampup-batch-size eod-mask-loss reset-position-ids "
    "calculate-per-token-loss no-data-sharding distributed-backend local-rank use-mcore-models enable-experimental "
    "use-cpu-initialization no-initialization disable-gloo-process-groups no-barrier-with-level-1-timing loss-scale "
    "initial-loss-scale min-loss-scale loss-scale-window hysteresis apply-layernorm-1p apply-query-key-layer-scaling "
    "no-query-key-layer-scaling attention-softmax-in-fp32 openai-gelu glu-linear-offset no-masked-softmax-fusion "
    "no-bias-dropout-fusion "
    "no-async-tensor-model-parallel-allreduce mtp-loss-scaling-factor moe-router-load-balancing-type moe-z-loss-coeff "
    "moe-router-dtype moe-router-bias-update-rate moe-input-jitter-eps moe-token-drop-policy moe-apply-probs-on-input "
    "muon-scale-mode muon-extra-scale-factor muon-nesterov fp8-margin fp8-interval fp8-amax-history-len "
    "fp8-amax-compute-algo fp8-param-gather fp4-recipe fp4-param-gather reuse-grad-buf-for-mxfp8-param-ag "
    "overlap-param-gather use-precision-aware-optimizer cross-entropy-fusion-impl layer-wise-param-layout "
    "microbatch-group-size-per-virtual-pipeline-stage megatron-fsdp-main-grads-dtype cpu-offloading "
    "ddp-average-in-collective tp-comm-bootstrap-backend dsa-indexer-rope-interleaved "
    "no-dsa-indexer-rotate-activation dsa-indexer-k-norm-epsilon dsa-indexer-loss-coeff dsa-indexer-use-sparse-loss "
    "dsa-kernel-backend deepspeed-activation-checkpointing";

/// Each has one of the idle words, but changes the work.
constexpr std::string_view kCostlyFlags =
    "use-checkpoint-args use-mp-args-from-checkpoint-args "
    "checkpoint-num-layers checkpoint-in-cpu moe-virtual-expert-load-balance qk-clip "
    "overlap-p2p-communication-warmup-flush use-varlen-dataset logits-save-dir logits-load-dir";

bool is_listed(std::string_view list, std::string_view word) {
  for (std::size_t at = list.find(word); !word.empty() && at != std::string_view::npos; at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

}  // namespace

std::optional<Key> find_key(std::string_view name) {
  const auto* const found = std::ranges::find_if(kKeys, [&](const Keys& keys) { return is_listed(keys.names, name); });
  return found == kKeys.end() ? std::nullopt : std::optional(found->key);
}

void add_defaults(Statements& stated) {
  for (const auto& [key, value] : kDefaults) stated.fill(key, value);
}

bool is_passed_over(std::string_view flag) {
  flag.remove_prefix(std::min(flag.find_first_not_of('-'), flag.size()));
  if (is_listed(kCostlyFlags, flag)) return false;
  return is_listed(kIdleFlags, flag) || flag.starts_with("override-opt") ||
         std::ranges::any_of(split(flag, '-'), [](std::string_view word) { return is_listed(kIdleWords, word); });
}

}  // namespace caravan::launch::megatron
