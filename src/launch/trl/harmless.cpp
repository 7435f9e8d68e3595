#include "launch/trl/harmless.h"

#include <algorithm>

#include "base/text.h"

namespace caravan::launch::trl {
namespace {

/// Whole names, with all that lies under them.
constexpr std::string_view kNames =
    // The run and the recipe.
    "bf16_full_eval fp16_full_eval debug disable_tqdm env epochs greater_is_better ignore_data_skip label_names "
    "load_best_model_at_end local_rank loss_type low_cpu_mem_usage max_grad_norm max_steps neftune_noise_alpha "
    "optim_args project prediction_loss_only remove_unused_columns report_to revision router_aux_loss_coef run_name "
    "skip_memory_metrics steps tf32 token trust_remote_code use_cache use_rslora weight_decay "
    "average_tokens_across_devices "
    "enable_jit_checkpoint num_train_epochs restore_callback_states_from_checkpoint ignore_bias_buffers "
    // The data. Sequences are priced at their longest.
    "assistant_only_loss completion_only_loss group_by_length length_column_name packing packing_strategy "
    "pad_to_multiple_of padding_free streaming train_sampling_strategy truncation_mode max_train_samples "
    // Starting and joining the ranks.
    "launcher ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb ddp_find_unused_parameters ddp_timeout machine_rank "
    "main_process_ip main_process_port multi_gpu num_machines rdzv_backend "
    // Adapters and quantization.
    "bnb_4bit_compute_dtype bnb_4bit_quant_storage bnb_4bit_quant_type bnb_4bit_use_double_quant use_bnb_nested_quant "
    "lora_alpha lora_alpha_pattern lora_bias lora_dropout lora_init_lora_weights lora_task_type lora_use_rslora "
    "lora_random_state "
    // Under fsdp_config, accelerator_config and the like.
    "auto_wrap_policy backward_prefetch backward_prefetch_policy cpu_ram_efficient_loading dispatch_batches "
    "even_batches "
    "forward_prefetch limit_all_gathers min_num_params non_blocking preserve_rng_state state_dict_type "
    "sync_module_states "
    "transformer_layer_cls_to_wrap use_orig_params use_reentrant use_seedable_sampler version subfolder "
    "local_files_only use_safetensors use_auth_token model_name pretrained_model_name_or_path";

/// Words between underscores.
constexpr std::string_view kWords =
    "adam cache data dataloader dataset datasets dir do eos eval evaluation file hub include learning log logging lr "
    "metric metrics output overwrite pad preprocessing push resume save seed split template tokenizer trackio "
    "validation wandb warmup";

/// Words that outweigh those.
constexpr std::string_view kCostlyWords = "batches empty logits lora offload parallel";

bool is_listed(std::string_view word, std::string_view list) { return std::ranges::count(split(list, ' '), word) > 0; }

bool has_word(std::string_view name, std::string_view list) {
  return std::ranges::any_of(split(name, '_'), [&](std::string_view word) { return is_listed(word, list); });
}

}  // namespace

bool is_harmless(std::string_view name) {
  // DeepSpeed's reader has passed over its own.
  if (name.starts_with("deepspeed.")) return false;
  return std::ranges::any_of(split(name, '.'), [](std::string_view part) {
    if (part.starts_with("fsdp_")) part.remove_prefix(5);
    return is_listed(part, kNames) || (has_word(part, kWords) && !has_word(part, kCostlyWords));
  });
}

}  // namespace caravan::launch::trl
