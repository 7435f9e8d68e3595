#include "launch/trl/job.h"

#include <algorithm>

#include "base/spelling.h"
#include "base/text.h"
#include "launch/deepspeed/reader.h"
#include "launch/trl/harmless.h"
#include "model/hub_id.h"

// Says what the arguments of a `Job` come to in Caravan's settings.
namespace caravan::launch::trl {
namespace {

using cluster::Precision;
using framework::Method;
using framework::Software;
using layout::Layout;
using plan::ProblemRequest;

/// Caravan's names for the projections in one of transformers' modules; none for a module that takes no adapter there.
std::vector<std::string> projections_in(std::string_view module) {
  if (is_among(module, {"Wqkv", "c_attn", "qkv_proj", "query_key_value"})) return {"q_proj", "k_proj", "v_proj"};
  if (module == "gate_up_proj") return {"gate_proj", "up_proj"};
  if (module == "w1") return {"gate_proj"};
  if (is_among(module, {"dense_h_to_4h", "w3"})) return {"up_proj"};
  if (is_among(module, {"dense_4h_to_h", "w2"})) return {"down_proj"};
  if (module == "dense") return {"o_proj"};
  if (is_among(module,
               {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "q_a_proj", "q_b_proj",
                "kv_a_proj_with_mqa", "kv_b_proj", "kv_proj", "o_a_proj", "o_b_proj", "weights_proj", "wk", "wq_b"}))
    return {std::string(module)};
  return {};
}

class Interpreter {
 public:
  Interpreter(Job& job, plan::StatedRun& run) : job_(job), values_(job.values), run_(run) {}

  void read(std::optional<int> gpus) {
    const auto own_gpus = values_.count("num_processes");
    if (own_gpus) run_.state(&ProblemRequest::gpus, *own_gpus, {"its number of processes"});
    if (gpus) values_.pass_over("num_processes");
    gpus_ = gpus ? gpus : own_gpus;
    read_model();
    read_batch();
    read_sharding();
    read_precision();
    read_memory_savers();
    read_kernels();
    read_optimizer();
    read_adapters();
    read_loaded_type();
  }

 private:
  /// The name of an argument of `from_pretrained`, which TRL's command line has by itself too.
  std::string loading(std::string_view name) {
    std::string nested = dotted("model_init_kwargs", name);
    if (!values_.has(nested)) return std::string(name);
    values_.pass_over(name);
    return nested;
  }

  /// The name of a key of `fsdp_config`, which may have a prefix.
  std::string fsdp(std::string_view key) const {
    std::string prefixed = fmt::format("fsdp_config.fsdp_{}", key);
    return values_.has(prefixed) ? prefixed : dotted("fsdp_config", key);
  }

  void read_model() {
    auto model = values_.text("model_name_or_path");
    const auto revision = values_.text(values_.first_of({"model_init_kwargs.revision", "model_revision"}));
    values_.pass_over("model_name_or_path");
    values_.pass_over("model_revision");
    if (!model) return;
    if (revision && revision != model::HubId::kMain && model::HubId::parse(*model)) *model += '@' + *revision;
    run_.state(&ProblemRequest::model, model, {"model_name_or_path"});
  }

  void read_batch() {
    const std::string_view length = values_.first_of({"max_seq_length", "model_init_kwargs.max_seq_length",
                                                      "block_size", "cutoff_len", "model_max_length", "max_length"});
    // With None for a limit, sequences are as long as they come.
    const bool has_default = job_.has_sft_defaults && !values_.is_set(length);
    run_.state_count(&ProblemRequest::seq, values_.count(length).value_or(has_default ? 1024 : 0),
                     {std::string(length)});
    for (const char* const other : {"max_length", "model_init_kwargs.max_seq_length"}) {
      if (other != length) values_.pass_over(other);
    }

    const auto size = [&](std::string_view name, int by_default) {
      return values_.is_unknown(name) ? 0 : values_.count(name).value_or(by_default);
    };
    const double micro_batch = size("per_device_train_batch_size", 8);
    passes_ = size("gradient_accumulation_steps", 1);
    run_.state_count(&Layout::micro_batch, micro_batch, {"per_device_train_batch_size"});
    run_.state_count(&ProblemRequest::global_batch, micro_batch * passes_ * gpus_.value_or(0),
                     {"per_device_train_batch_size x gradient_accumulation_steps x the GPUs"});
  }

  void read_fsdp(std::vector<std::string> options) {
    for (std::string& option : options) option = to_lower(option);
    const std::string key =
        fsdp(values_.has(fsdp("sharding_strategy")) ? "sharding_strategy" : "reshard_after_forward");
    std::string strategy = to_lower(values_.text(key).value_or(""));
    for (const std::string& option : options) {
      if (strategy.empty() && option.find("shard") != std::string::npos) strategy = option;
    }
    zero_ = is_among(strategy, {"false", "shard_grad_op", "hybrid_shard_zero2", "2", "5"}) ? 2
            : is_among(strategy, {"no_shard", "3"})                                        ? 0
                                                                                           : 3;
    // FSDP1 shards within each node, whose size the launch does not say.
    if (strategy.starts_with("hybrid") || is_among(strategy, {"4", "5"}))
      values_.doubt(values_.has(key) ? key : "fsdp");
    offloads_optimizer_ = values_.flag(fsdp(values_.has(fsdp("cpu_offload")) ? "cpu_offload" : "offload_params"))
                              .value_or(std::ranges::count(options, "offload") > 0);
    recomputes_ = values_.flag(fsdp("activation_checkpointing")).value_or(false);
    if (values_.flag("accelerator_config.gradient_accumulation_kwargs.sync_each_batch") != true && zero_ > 0) {
      run_.other_spellings.push_back({.in_place_of = {"accelerator_config"}});
      if (passes_ > 1)
        values_.doubt_text("sync_each_batch is off, so whole gradients stay on each GPU between micro-batches");
    }

    const auto replicas = values_.count("parallelism_config.dp_replicate_size");
    const auto shards = values_.count("parallelism_config.dp_shard_size");
    if (replicas && shards && framework::preset_framework("trl").rules.hybrid_shards) {
      run_.state(&Layout::shard_degree, *shards, {"parallelism_config.dp_shard_size"});
    } else if (replicas > 1) {
      values_.doubt("parallelism_config.dp_replicate_size");
    }
  }

  void read_deepspeed() {
    engine_ = deepspeed::read_engine(values_, "deepspeed");
    zero_ = engine_->stage;
    offloads_optimizer_ = engine_->offloads_optimizer;
    // The Trainer refuses a config that disagrees with its own arguments.
    for (const char* const key : {"train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"})
      values_.pass_over(dotted("deepspeed", key));
    // The other stages are priced as DDP and FSDP2, which have no such choices.
    if (zero_ != 1) {
      if (values_.flag("deepspeed.zero_optimization.overlap_comm") == false && zero_ > 0)
        values_.doubt("deepspeed.zero_optimization.overlap_comm");
      return;
    }
    run_.state(&Software::overlap, engine_->overlaps, {"deepspeed.zero_optimization.overlap_comm"});
    if (engine_->gradient_precision)
      run_.state(&Software::gradient_precision, engine_->gradient_precision, {"deepspeed.data_types.grad_accum_dtype"});
  }

  void read_sharding() {
    const std::string kind = to_lower(values_.text("distributed_type").value_or("no"));
    if (!is_among(kind, {"deepspeed", "fsdp", "multi_gpu", "no"})) values_.doubt("distributed_type");
    std::vector<std::string> options = values_.list("fsdp");
    if (options.size() == 1 && to_lower(options.front()) == "false") options.clear();
    const bool asks_for_deepspeed = values_.flag("use_deepspeed") == true || kind == "deepspeed";
    if (asks_for_deepspeed && !values_.has("deepspeed") && !values_.has("deepspeed.zero_optimization.stage"))
      values_.set("deepspeed.zero_optimization.stage", {"2", ""});
    if (values_.has_section("parallelize")) {
      zero_ = values_.flag("parallelize.reshard_after_forward").value_or(true) ? 3 : 2;
      run_.state_count(&Layout::ep, values_.count("parallelize.ep").value_or(0), {"parallelize's ep"});
    } else if (values_.has_section("deepspeed")) {
      read_deepspeed();
    } else if (!options.empty() || kind == "fsdp" || values_.flag("use_fsdp") == true) {
      read_fsdp(std::move(options));
    } else {
      values_.pass_over("fsdp_config");
    }
    run_.state(&Layout::zero, zero_, {engine_ ? "deepspeed.zero_optimization.stage" : "fsdp"});
    for (const char* const axis : {"cp_size", "sp_size", "tp_size"}) {
      const std::string name = dotted("parallelism_config", axis);
      if (values_.count(name) > 1) values_.doubt(name);
    }
    // Such a map, in one process, runs the layers on one GPU after another.
    constexpr std::string_view kMap = "model_init_kwargs.device_map";
    const bool is_split =
        values_.is_auto(kMap) || is_among(values_.text(kMap).value_or(""), {"balanced", "sequential"});
    values_.pass_over(kMap);
    if (is_split && gpus_ > 1) values_.doubt(kMap);
  }

  void read_precision() {
    const auto fp16 = values_.flag("fp16");
    const auto bf16 = values_.flag("bf16");
    const std::string launchers = values_.text("mixed_precision").value_or("no");
    if (!is_among(launchers, {"bf16", "fp16", "no"})) values_.doubt("mixed_precision");
    if (bf16 == true && fp16 == true) throw InputError("{} turns on both bf16 and fp16", quote(values_.source()));
    if (values_.is_unknown("bf16") && fp16 != true) return;
    precision_ = fp16 == true                            ? Precision::Fp16
                 : bf16.value_or(job_.has_sft_defaults)  ? Precision::Bf16
                 : is_among(launchers, {"bf16", "fp16"}) ? parse_name<Precision>(launchers, "mixed_precision")
                 : engine_                               ? engine_->precision.value_or(Precision::Fp32)
                                                         : Precision::Fp32;
    run_.state(&Software::precision, precision_, {"bf16 and fp16"});
  }

  void read_memory_savers() {
    const auto by_old_name = values_.flag("gradient_checkpointing");
    const bool recomputes =
        values_.flag("activation_checkpointing").value_or(by_old_name.value_or(job_.has_sft_defaults)) || recomputes_;
    run_.state(&Layout::recompute, recomputes ? layout::Recompute::Full : layout::Recompute::None,
               {"gradient_checkpointing"});
    bool offloads_activations = values_.flag("activation_offloading").value_or(false);
    for (const char* const section : {"activation_checkpointing_kwargs", "gradient_checkpointing_kwargs"}) {
      if (values_.flag(dotted(section, "offload")) == true && recomputes) offloads_activations = true;
      if (values_.count(dotted(section, "every_n_layers")) > 1) values_.doubt(dotted(section, "every_n_layers"));
    }
    using enum layout::Offload;
    run_.state(
        &Layout::offload,
        offloads_activations ? (offloads_optimizer_ ? All : Activations) : (offloads_optimizer_ ? Optimizer : None),
        {"activation_offloading and the offload of the optimizer"});
  }

  void read_kernels() {
    const bool is_eager = values_.text(loading("attn_implementation")) == "eager";
    run_.state(&Software::attention, is_eager ? framework::AttentionKernel::Eager : framework::AttentionKernel::Flash,
               {"attn_implementation"});
    const std::string experts = loading("experts_implementation");
    const std::string kind = values_.text(experts).value_or("grouped_mm");
    if (kind == "eager") run_.state(&Software::grouped_gemm, false, {"experts_implementation"});
    if (!is_among(kind, {"eager", "grouped_mm"})) values_.doubt(experts);
    const bool has_backend = to_lower(values_.text("torch_compile_backend").value_or("no")) != "no";
    const bool has_mode = values_.text("torch_compile_mode").has_value();
    run_.state(&Software::compile, values_.flag("torch_compile") == true || has_backend || has_mode, {"torch_compile"});
    const bool has_liger = values_.flag("use_liger_kernel") == true;
    // Its loss is priced, but not its other kernels.
    if (has_liger) values_.doubt("use_liger_kernel");
    run_.state(&Software::fused_loss, job_.has_fused_loss || has_liger, {"its trainer"});
  }

  void read_optimizer() {
    const std::string name = values_.text("optim").value_or("adamw_torch");
    if (engine_ && engine_->optimizer)
      return run_.state(&Software::optimizer, *engine_->optimizer, {"deepspeed.optimizer.type"});
    if (name == "sgd") {
      run_.state(&Software::optimizer, framework::Optimizer::Sgd, {"optim"});
    } else if (is_among(name, {"adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit", "paged_adamw_8bit"})) {
      run_.state(&Software::state_precision, framework::StatePrecision::Int8, {"optim"});
    } else if (!is_among(name,
                         {"adamw_apex_fused", "adamw_hf", "adamw_torch", "adamw_torch_fused", "paged_adamw_32bit"})) {
      values_.doubt("optim");
    }
  }

  void read_targets() {
    std::vector<std::string> modules = values_.list("lora_target_modules");
    const std::vector<std::string> tensors = values_.list("lora_target_parameters");
    // PEFT's choice for nearly every family.
    if (!values_.has("lora_target_modules") && tensors.empty()) modules = {"q_proj", "v_proj"};
    std::vector<std::string> targets;
    const auto add = [&](std::string_view argument, std::string_view path) {
      const std::vector<std::string> projections = projections_in(path.substr(path.rfind('.') + 1));
      // A number or a pattern picks out some layers.
      const std::string_view parents = path.substr(0, path.rfind('.') + 1);
      if (projections.empty() || parents.find_first_of("0123456789*") != std::string_view::npos)
        values_.doubt(argument);
      std::ranges::copy_if(projections, std::back_inserter(targets),
                           [&](const std::string& name) { return std::ranges::count(targets, name) == 0; });
    };
    const bool is_all = modules == std::vector<std::string>{"all-linear"};
    if (!is_all) {
      for (const std::string& module : modules) add("lora_target_modules", module);
    }
    for (const std::string& tensor : tensors) add("lora_target_parameters", tensor);
    if (is_all || targets.empty()) targets = {"all"};
    run_.state(&Software::lora_targets, targets, {"target_modules"});
  }

  void read_adapters() {
    if (values_.flag("use_peft") != true) {
      for (const char* const name : {"lora_r", "lora_target_modules", "lora_target_parameters"}) {
        if (values_.is_set("use_peft") || job_.is_loaded_by_trl) values_.pass_over(name);
      }
      return run_.state(&Software::method, Method::Full, {"use_peft"});
    }
    const std::string_view in_4_bits = values_.first_of(
        {"model_init_kwargs.quantization_config.load_in_4bit", "model_init_kwargs.load_in_4bit", "load_in_4bit"});
    method_ = values_.flag(in_4_bits) == true ? Method::Qlora : Method::Lora;
    run_.state(&Software::method, method_, {"use_peft and load_in_4bit"});
    const int rank = values_.count("lora_r").value_or(16);
    run_.state(&Software::lora_rank, rank, {"lora_r"});
    // One adapter of twice the rank stands for those of the experts' gate and up projections.
    if (values_.count("lora_rank_pattern.gate_up_proj").value_or(0) != std::int64_t{2} * rank)
      values_.doubt("lora_rank_pattern.gate_up_proj");
    read_targets();
  }

  /// The prediction has trained weights in fp32, and frozen ones in the type of the arithmetic.
  void read_loaded_type() {
    const std::string old_name = loading("torch_dtype");
    const std::string name = values_.has(old_name) ? old_name : loading("dtype");
    const auto type = values_.text(name);
    // DeepSpeed and FSDP set the types themselves.
    if (engine_ || method_ == Method::Qlora || (method_ == Method::Full && zero_ > 0)) return values_.pass_over(name);
    const bool wants_fp32 = method_ == Method::Full || precision_ == Precision::Fp32;
    if (type && (type == "float32") != wants_fp32) values_.doubt(name);
    if (values_.has(name)) return;
    const bool is_checkpoints = !job_.is_loaded_by_trl || values_.is_auto(name) || values_.is_auto(old_name);
    if (wants_fp32 && is_checkpoints)
      values_.doubt_text("the weights keep the checkpoint's dtype, but are priced in fp32");
    if (!wants_fp32 && !is_checkpoints) values_.doubt_text("dtype is left out, so the frozen weights are in fp32");
  }

  const Job& job_;
  NamedValues& values_;
  plan::StatedRun& run_;

  std::optional<int> gpus_;
  int passes_ = 1;
  std::optional<deepspeed::Engine> engine_;
  int zero_ = 0;
  bool offloads_optimizer_ = false;
  /// By FSDP's own switch.
  bool recomputes_ = false;
  Precision precision_ = Precision::Bf16;
  Method method_ = Method::Full;
};

}  // namespace

StatedLaunch stated_launch(Job job, std::optional<int> gpus) {
  StatedLaunch stated{.config = std::move(job.config)};
  Interpreter(job, stated.run).read(gpus);
  stated.unread = job.values.unread(is_harmless);
  return stated;
}

}  // namespace caravan::launch::trl
