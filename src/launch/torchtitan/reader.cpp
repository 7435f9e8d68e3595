#include "launch/torchtitan/reader.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/math.h"
#include "base/spelling.h"
#include "launch/torchtitan/arguments.h"
#include "launch/torchtitan/config_module.h"
#include "launch/torchtitan/job_file.h"
#include "launch/torchtitan/read_model.h"

namespace caravan::launch::torchtitan {
namespace {

using cluster::Precision;
using framework::Software;
using layout::Layout;
using layout::Recompute;
using layout::ScheduleKind;
using plan::ProblemRequest;
using Kind = PythonValue::Kind;

/// The layers that a chunk's modules come to; nothing if one is not known.
std::optional<int> layers_in(const PythonValue& chunk) {
  double layers = 0;
  for (const PythonValue& module : chunk.items) {
    if (module.kind == Kind::Text) {
      layers += module.text.starts_with("layers.") ? 1 : 0;
    } else if (module.text == "layer_names" && module.items.size() == 2 && module.items[0].kind == Kind::Number &&
               module.items[1].kind == Kind::Number) {
      layers += std::max(0.0, module.items[1].number - module.items[0].number);
    } else {
      return std::nullopt;
    }
  }
  return chunk.kind == Kind::List ? std::optional(plan::StatedRun::to_int(layers)) : std::nullopt;
}

bool mentions(const std::vector<std::string>& names, std::string_view word) {
  return std::ranges::any_of(names, [&](const std::string& name) { return name.find(word) != std::string::npos; });
}

/// The text that an expression falls back on, as in `os.environ.get(NAME, TEXT)`.
std::string last_text(const PythonValue& value) {
  return value.kind == Kind::Text ? value.text : value.items.empty() ? "" : last_text(value.items.back());
}

class Reader {
 public:
  Reader(const LaunchText& launch, Options options, bool is_job_file)
      : launch_(launch), options_(std::move(options)), is_job_file_(is_job_file) {}

  StatedLaunch read() && {
    read_sections();
    model_ = read_model(launch_.path, options_, stated_);
    read_degrees();
    read_sharding();
    read_pipeline();
    read_batch();
    read_recomputation();
    read_precision();
    read_compilation();
    read_communication();
    read_optimizer();
    read_adapters();
    read_loss();
    read_weights();
    stated_.unread = options_.unread();
    return std::move(stated_);
  }

 private:
  template <typename Value, typename Owner>
  void state(Value Owner::*member, std::type_identity_t<Value> value, std::string_view source) {
    stated_.run.state(member, std::move(value), {std::string(source)});
  }

  void read_sections() {
    const PythonValue* const whole = options_.find({kWholeConfig});
    has_defaults_ = is_job_file_ || options_.object(kWholeConfig, {"Trainer", "TrainerConfig"});
    is_older_ = is_job_file_ || options_.find({"model_spec", "compile"}) != nullptr ||
                whole->text.find(".config_registry.") != std::string::npos;
    const bool has_training = options_.object("training", {"TrainingConfig"});
    has_defaults_ = has_defaults_ && (has_training || options_.find({"training"}) == nullptr);
    options_.object("parallelism", {"ParallelismConfig"});
    options_.object("debug", {"DebugConfig"});
    options_.object("compile", {"CompileConfig"});
    for (const std::string_view list : {"transforms", "model.converters", "model_spec.converters"}) {
      if (const PythonValue* const value = options_.find({list}); value != nullptr && value->kind == Kind::List)
        options_.accept({list});
    }
    options_.pass({"job",
                   "dump_folder",
                   "hf_assets_path",
                   "tokenizer",
                   "dataloader",
                   "metrics",
                   "profiler",
                   "profiling",
                   "checkpoint",
                   "checkpointer",
                   "validator",
                   "validation",
                   "lr_scheduler",
                   "comm",
                   "garbage_collector",
                   "model.hf_assets_path",
                   "model.tokenizer_path",
                   "model.norm_type",
                   "model.print_after_conversion",
                   "training.steps",
                   "training.dataset",
                   "training.dataset_path",
                   "training.dataloader",
                   "training.max_norm",
                   "training.warmup_steps",
                   "training.seed",
                   "training.gc_freq",
                   "training.gc_debug",
                   "parallelism.save_parallelism_folder",
                   "debug.seed",
                   "debug.distinct_seed_mesh_axes",
                   "debug.print_config",
                   "debug.save_config_file",
                   "debug.enable_structured_logging"});
    for (const std::string_view path : {"sdc_replayer", "dist_moe_runtime", "model.converters", "model_spec.converters",
                                        "optim.ema", "parallelism.fsdp_symm_mem_scope"})
      options_.is_none({path});
    // What is priced is a run without each of these.
    for (const std::string_view path :
         {"debug.deterministic", "debug.detect_anomaly", "training.deterministic", "parallelism.disable_loss_parallel",
          "parallelism.fsdp_defer_gradient_reduction", "parallelism.enable_compiled_autograd",
          "optimizer.early_step_in_backward", "optim.enable_cuda_graph", "fault_tolerance.enable"}) {
      if (options_.flag({path}) == true) options_.doubt({path});
    }
    if (options_.flag({"training.disable_cuda_graphs"}) == false) options_.doubt({"training.disable_cuda_graphs"});
    if (options_.flag({"debug.moe_force_load_balance", "training.debug_moe_force_load_balance"}) == true)
      state(&Software::routing, framework::Routing::Balanced, "moe_force_load_balance");
  }

  // The first job files had their degrees in [training] and [experimental].
  std::optional<int> degree(std::string_view key, int least = 1) {
    return options_.count(
        {fmt::format("parallelism.{}", key), fmt::format("training.{}", key), fmt::format("experimental.{}", key)},
        least);
  }

  void read_degrees() {
    layout_.tp = degree("tensor_parallel_degree").value_or(1);
    layout_.cp = degree("context_parallel_degree").value_or(1);
    layout_.pp = degree("pipeline_parallel_degree").value_or(1);
    layout_.ep = degree("expert_parallel_degree").value_or(1);
    if (model_ && model_->experts() == 0) layout_.ep = 1;
    // Older releases split each expert over the ranks of TP. Spreading them there is the nearest that has a price.
    if (is_older_ && model_ && model_->experts() > 0 && layout_.ep < layout_.tp) {
      layout_.ep = layout_.tp;
      options_.doubt({"parallelism.tensor_parallel_degree"});
    }
    state(&Layout::tp, layout_.tp, "tensor_parallel_degree");
    state(&Layout::cp, layout_.cp, "context_parallel_degree");
    state(&Layout::pp, layout_.pp, "pipeline_parallel_degree");
    state(&Layout::ep, layout_.ep, "expert_parallel_degree");
    if (degree("expert_tensor_parallel_degree") > 1) options_.doubt({"parallelism.expert_tensor_parallel_degree"});
    if (options_.flag({"parallelism.enable_sequence_parallel"}) == false && layout_.tp > 1)
      state(&Layout::sequence_parallel, false, "enable_sequence_parallel");
  }

  void read_sharding() {
    const int replicas = degree("data_parallel_replicate_degree").value_or(1);
    const int shards =
        degree("data_parallel_shard_degree", -1).value_or(degree("data_parallel_degree", -1).value_or(-1));
    const double one_replica = 1.0 * layout_.tp * layout_.cp * layout_.pp;
    if (shards > 0)
      stated_.run.state_count(&ProblemRequest::gpus, one_replica * replicas * shards, {"the product of the degrees"});
    if (launch_.gpus || shards > 0)
      dp_ = launch_.gpus ? std::floor(*launch_.gpus / one_replica) : 1.0 * replicas * shards;

    constexpr std::string_view kPolicy = "parallelism.fsdp_reshard_after_forward";
    const auto policy = options_.text({kPolicy, "training.fsdp_reshard_after_forward"}, {"default", "never", "always"});
    // In a pipeline, the price is of one gathering a step.
    if (policy == "always" && layout_.pp > 1) options_.doubt({kPolicy});
    const bool unsharded = shards == 1 && layout_.cp == 1 && (policy == "never" || replicas > 1);
    state(&Layout::zero, unsharded ? 0 : policy == "never" ? 2 : 3, kPolicy);
    if (!unsharded && replicas > 1 && (shards > 0 || dp_))
      stated_.run.state_count(&Layout::shard_degree, shards > 0 ? shards : *dp_ / replicas,
                              {"data_parallel_shard_degree"});
    const bool offloads = options_.flag({"training.enable_cpu_offload"}).value_or(false);
    state(&Layout::offload, offloads ? layout::Offload::Optimizer : layout::Offload::None, "enable_cpu_offload");
  }

  void read_pipeline() {
    const Options::Paths named{"parallelism.pipeline_parallel_schedule", "experimental.pipeline_parallel_schedule"};
    const Options::Paths listed{"parallelism.pipeline_parallel_module_fqns_per_model_part",
                                "parallelism.module_fqns_per_model_part"};
    const std::string name = options_.text(named).value_or("1f1b");
    options_.is_none({"parallelism.pipeline_parallel_layers_per_stage"});
    const std::optional<int> per_chunk = degree("pipeline_parallel_layers_per_stage");
    const int first_less = degree("pipeline_parallel_first_stage_less_layers", 0).value_or(1);
    const int last_less = degree("pipeline_parallel_last_stage_less_layers", 0).value_or(1);
    options_.text({"parallelism.pipeline_parallel_schedule_csv"}, {""});
    if (options_.is_none(listed) || layout_.pp == 1) options_.accept(listed);
    if (layout_.pp == 1) return;

    const auto* const known = std::ranges::find(kSchedules, name, to_lower);
    // Those that Caravan lacks all give a rank several chunks.
    const bool is_known = known != kSchedules.end() && !name.empty();
    const ScheduleKind schedule =
        is_known ? static_cast<ScheduleKind>(known - kSchedules.begin()) : ScheduleKind::Interleaved;
    if (!is_known) options_.doubt(named);
    state(&Layout::schedule, schedule, "pipeline_parallel_schedule");

    std::vector<int> layers;
    if (const PythonValue* const chunks = options_.find(listed); chunks != nullptr && chunks->kind == Kind::List) {
      for (const PythonValue& chunk : chunks->items) layers.push_back(layers_in(chunk).value_or(-1));
      if (std::ranges::count(layers, -1) > 0) layers.clear();
      if (!layers.empty()) options_.accept(listed);
    }
    // The embedding and the head count as so many layers, and the first chunks take what is left over.
    const std::int64_t places = model_ ? std::int64_t{first_less} + model_->layer_count() + last_less : 0;
    std::int64_t chunks = std::int64_t{layout_.pp} * (schedule >= ScheduleKind::Interleaved ? 2 : 1);
    if (per_chunk && model_) chunks = ceil_div<std::int64_t>(places, *per_chunk);
    if (per_chunk && !model_) options_.doubt({"parallelism.pipeline_parallel_layers_per_stage"});
    if (layers.empty() && chunks <= model::kMaxLayers && places / chunks >= std::max({first_less, last_less, 1})) {
      for (std::int64_t i = 0; i < chunks; ++i) {
        layers.push_back(static_cast<int>(places / chunks + (i < places % chunks ? 1 : 0) - (i == 0 ? first_less : 0) -
                                          (i == chunks - 1 ? last_less : 0)));
      }
    }
    if (!layers.empty()) chunks = std::ssize(layers);
    stated_.run.state_count(&Layout::vpp, std::floor(static_cast<double>(chunks) / layout_.pp),
                            {"the pipeline's chunks"});
    if (!layers.empty()) state(&Layout::layers_per_chunk, layers, "the pipeline's chunks");
  }

  /// What is left out takes a default; what is there and cannot be read stays unknown.
  std::optional<double> size(Options::Paths paths, double by_default) {
    if (options_.find(paths) != nullptr) return options_.number(paths);
    return has_defaults_ ? std::optional(by_default) : std::nullopt;
  }

  void read_batch() {
    const std::optional<double> seq = size({"training.max_context_length", "training.seq_len"}, 2048);
    if (seq) stated_.run.state_count(&ProblemRequest::seq, *seq, {"the length of a sequence"});
    const Options::Paths local{"training.local_batch_size", "training.batch_size"};
    const Options::Paths tokens{"training.num_tokens_per_microbatch_per_dp_rank"};
    const Options::Paths step_tokens{"training.num_tokens_per_train_step"};
    const Options::Paths in_flight{"parallelism.num_pp_microbatches"};
    // In sequences: a micro-batch, what a rank takes between two flushes of the pipeline, and a step.
    std::optional<double> micro;
    std::optional<double> flushed;
    std::optional<double> step;
    if (is_job_file_ || options_.find({"training.seq_len", "training.local_batch_size"}) != nullptr) {
      flushed = size(local, 8);
      const int size_in_pipeline = degree("pipeline_parallel_microbatch_size").value_or(1);
      micro = layout_.pp > 1 ? size_in_pipeline : flushed;
      step = size({"training.global_batch_size"}, -1);
    } else if (seq >= 1) {
      const auto in_sequences = [&](Options::Paths paths, double by_default) {
        std::optional<double> value = size(paths, by_default);
        if (value > 0 && std::fmod(*value, *seq) != 0) options_.doubt(paths);
        return value > 0 ? std::max(1.0, std::round(*value / *seq)) : value;
      };
      micro = in_sequences(tokens, 16384);
      step = in_sequences(step_tokens, -1);
      const int count = options_.count(in_flight).value_or(1);
      if (micro) flushed = *micro * (layout_.pp > 1 ? count : 1);
    }
    if (micro) stated_.run.state_count(&Layout::micro_batch, *micro, {"the size of a micro-batch"});
    // Left out, the step would change with the degrees.
    if (step && *step < 0)
      stated_.run.other_spellings.push_back(
          {.in_place_of = {"training.global_batch_size", "training.num_tokens_per_train_step"}});
    if (step && *step < 0 && flushed && dp_) step = *flushed * *dp_;
    if (step) stated_.run.state_count(&ProblemRequest::global_batch, *step, {"the size of a step"});
    // The price is of a pipeline that fills and drains once a step.
    if (layout_.pp > 1 && step && flushed && dp_ && *step != *flushed * *dp_) {
      options_.doubt(options_.find(in_flight) != nullptr ? in_flight : step_tokens);
      options_.doubt({"training.global_batch_size"});
    }
  }

  void read_recomputation() {
    Recompute recompute = Recompute::Selective;
    for (const std::string_view path : {"activation_remat", "activation_checkpoint"}) {
      if (options_.is_none({path})) recompute = Recompute::None;
      if (options_.object(path, {"FullActivationRematConfig", "FullAC"})) recompute = Recompute::Full;
      options_.object(path, {"DefaultActivationRematConfig", "SelectiveAC", "ActivationCheckpointConfig"});
      for (const std::string_view key : {"preserve_rng_state", "determinism_check", "early_stop", "debug"})
        options_.pass({fmt::format("{}.{}", path, key)});
    }
    if (const auto mode = options_.text({"activation_checkpoint.mode"}, {"none", "selective", "full"}))
      recompute = parse_name<Recompute>(*mode, "mode");
    // A number there asks for every so many whole layers.
    const Options::Paths option{"activation_checkpoint.selective_ac_option"};
    if (recompute != Recompute::Selective) options_.accept(option);
    if (recompute == Recompute::Selective && options_.text(option, {"op", "1"}) == "1") recompute = Recompute::Full;
    state(&Layout::recompute, recompute, "the policy of recomputation");
  }

  /// Whether the model has a converter of this class. Which projections it takes is passed over.
  bool has_converter(std::string_view name) {
    const std::string path = fmt::format("model.converters.{}", name);
    const std::string older = fmt::format("model_spec.converters.{}", name);
    options_.pass({path, older});
    if (options_.find({path, older}) == nullptr) return false;
    options_.doubt({older + ".recipe_name"});
    options_.text({older + ".recipe_name"}, {"tensorwise", "mxfp8_rceil", "mxfp8_cublas"});
    return true;
  }

  void read_precision() {
    std::vector<std::string> listed;
    if (is_job_file_) listed = options_.texts({"model.converters"}).value_or(listed);
    const auto is_quantizer = [](const std::string& name) {
      return mentions({name}, "float8") || mentions({name}, "mx");
    };
    if (!std::ranges::all_of(listed, is_quantizer)) options_.doubt({"model.converters"});
    options_.pass({"float8", "mx", "quantize"});
    const bool float8 = has_converter("Float8LinearConverter") || mentions(listed, "float8") ||
                        options_.flag({"float8.enable_float8_linear", "training.enable_float8_linear"}) == true;
    const bool mx = has_converter("MXFP8LinearConverter") || mentions(listed, "mx");
    const bool nvfp4 = has_converter("NVFP4LinearConverter");
    if (float8) options_.text({"float8.recipe_name", "quantize.linear.float8.recipe_name"}, {"tensorwise"});
    // One precision is priced, in all the layers' projections and experts.
    const bool in_experts = has_converter(nvfp4 ? "NVFP4GroupedLinearConverter"
                                          : mx  ? "MXFP8GroupedLinearConverter"
                                                : "Float8GroupedExpertsConverter") ||
                            mentions(listed, "grouped_mm");
    const bool is_quantized = float8 || mx || nvfp4;
    if ((nvfp4 && mx) || (model_ && model_->experts() > 0 && is_quantized != in_experts))
      options_.doubt({"model.converters", "model_spec.converters"});

    const bool fp32 = options_.text({"training.mixed_precision_param"}, {"bfloat16", "float32"}) == "float32";
    state(&Software::precision,
          nvfp4          ? Precision::Nvfp4
          : is_quantized ? Precision::Fp8
          : fp32         ? Precision::Fp32
                         : Precision::Bf16,
          "mixed_precision_param and the converters");
    if (is_quantized && !nvfp4)
      state(&Software::fp8_recipe, mx ? framework::Fp8Recipe::Mxfp8 : framework::Fp8Recipe::Tensorwise,
            "the converters");
    options_.text({"training.mixed_precision_reduce"}, {"float32"});
    options_.text({"training.dtype"}, {"float32"});
  }

  void read_compilation() {
    bool compiles = !is_older_;
    if (const auto regions = options_.texts({"model.local_compile_regions"}))
      compiles = mentions(*regions, "fused_binary_activation");
    const auto parts = options_.texts({"compile.components"});
    if (const auto enabled = options_.flag({"compile.enable", "training.compile"}))
      compiles = *enabled && (!parts || mentions(*parts, "model"));
    options_.text({"compile.backend"}, {"inductor"});
    state(&Software::compile, compiles, "what is compiled");
  }

  void read_communication() {
    const bool async = options_.object("transforms.AsyncTensorParallelTransform", {"AsyncTensorParallelTransform"});
    options_.pass({"transforms.AsyncTensorParallelTransform"});
    const auto flagged =
        options_.flag({"parallelism.enable_async_tensor_parallel", "compile.enable_async_tensor_parallel",
                       "experimental.enable_async_tensor_parallel"});
    state(&Software::tp_overlap, async || flagged == true, "async tensor parallelism");

    using framework::ContextComm;
    ContextComm context = ContextComm::AllGather;
    if (options_.text({"parallelism.context_parallel_rotate_method"}, {"allgather", "alltoall"}) == "alltoall")
      context = ContextComm::Ring;
    const PythonValue* const kernels = options_.find({"transforms.ContextParallelTransform.inner_attention_map"});
    if (kernels != nullptr && !kernels->keywords.empty()) {
      if (mentions({kernels->keywords.front().text}, "Ulysses")) context = ContextComm::AllToAll;
      options_.pass({"transforms.ContextParallelTransform"});
    }
    options_.pass({"parallelism.context_parallel_load_balancer"});
    state(&Software::cp_comm, context, "the kind of context parallelism");

    const Options::Paths backend{"parallelism.expert_parallel_comm_backend", "model_spec.moe_comm_backend"};
    std::string dispatcher = options_.text(backend, {"standard", "deepep", "hybridep"}).value_or("");
    const std::string transform = "transforms.TokenDispatcherTransform";
    if (const PythonValue* const named = options_.find({transform + ".dispatcher"})) {
      dispatcher = to_lower(named->last_name());
      if (is_among(dispatcher, {"deepeptokendispatcher", "hybrideptokendispatcher", "alltoalltokendispatcher"}))
        options_.pass({transform});
      // With a capacity, tokens are dropped.
      const PythonValue* const more = options_.find({transform + ".kwargs"});
      if (more != nullptr && more->keyword("non_blocking_capacity_factor") != nullptr)
        options_.doubt({transform + ".kwargs"});
    }
    state(&Software::dispatch,
          dispatcher.starts_with("deepep")     ? framework::Dispatch::DeepEp
          : dispatcher.starts_with("hybridep") ? framework::Dispatch::HybridEp
                                               : framework::Dispatch::AllToAll,
          "the token dispatcher");
  }

  void read_optimizer() {
    options_.object("optim", {"Optim"});
    options_.object("optim.optimizer", {"OptimizersContainer"});
    options_.object("optimizer", {"OptimizersContainer", "default_adamw"});
    options_.pass({"optim.lr_scheduler", "optim.max_norm"});
    options_.text({"optimizer.name"}, {"adam", "adamw"});
    bool short_moments =
        options_.text({"optimizer.implementation"}, {"fused", "fused_opt_states_bf16"}) == "fused_opt_states_bf16";
    const std::string list = "optim.optimizer.optimizers";
    if (const PythonValue* const value = options_.find({list}); value != nullptr && value->kind == Kind::List)
      options_.accept({list});
    for (const std::string& path : {list + ".AdamW", list + ".Adam", std::string("optimizer")}) {
      options_.object(path, {"AdamW", "Adam"});
      short_moments |= options_.text({path + ".moment_dtype"}, {"parameter", "bfloat16"}) == "bfloat16";
      for (const std::string_view key :
           {"pattern", "lr", "betas", "beta1", "beta2", "eps", "weight_decay", "fused", "foreach"})
        options_.pass({fmt::format("{}.{}", path, key)});
    }
    if (short_moments) state(&Software::state_precision, framework::StatePrecision::Bf16, "moment_dtype");
    if (options_.object(list + ".DistMuon", {"DistMuon"}))
      state(&Software::optimizer, framework::Optimizer::Muon, "DistMuon");
    options_.pass({list + ".DistMuon"});
  }

  void read_adapters() {
    const std::string path = "transforms.LoRATransform";
    if (!options_.object(path, {"LoRATransform"})) return;
    state(&Software::method, framework::Method::Lora, "LoRATransform");
    state(&Software::lora_rank, options_.count({path + ".rank"}).value_or(8), "LoRATransform");
    options_.pass({path + ".alpha"});
    options_.is_none({path + ".target_modules"});
    const std::vector<std::string> modules =
        options_.texts({path + ".target_modules"}).value_or(std::vector<std::string>());
    std::vector<std::string> targets;
    std::size_t known = 0;
    for (const auto& [name, projections] : fused_modules()) {
      if (std::ranges::count(modules, name) == 0) continue;
      ++known;
      targets.insert(targets.end(), projections.begin(), projections.end());
    }
    if (known < modules.size()) options_.doubt({path + ".target_modules"});
    if (known == 0 || known == fused_modules().size()) targets = {"all"};
    state(&Software::lora_targets, targets, "target_modules");
  }

  void read_loss() {
    const Options::Paths whole{"CrossEntropyLoss", "MTPLoss"};
    int chunks = 1;
    if (options_.object("loss", {"ChunkedLossWrapper", "ChunkedCELoss"}))
      chunks = options_.count({"loss.num_chunks"}).value_or(8);
    options_.object("loss", whole);
    options_.object("loss.loss_fn", whole);
    options_.pass({"loss.global_vocab_size", "loss.loss_fn.global_vocab_size"});
    if (chunks != framework::preset_framework("torchtitan").design.loss_chunks)
      state(&Software::loss_chunks, chunks, "the loss");
  }

  /// So that a plan that is made from a fine-tune starts from the same weights.
  void read_weights() {
    const PythonValue* const assets = options_.find({"hf_assets_path"});
    if (!stated_.config || assets == nullptr || options_.flag({"checkpointer.initial_load_in_hf"}) != true) return;
    std::error_code ignored;
    if (std::filesystem::is_directory(last_text(*assets), ignored)) stated_.config->folder = last_text(*assets);
  }

  const LaunchText& launch_;
  Options options_;
  bool is_job_file_;
  /// Of a release that compiled nothing until it was told to.
  bool is_older_ = false;
  /// Off for a config that starts from one that is not known.
  bool has_defaults_ = false;
  StatedLaunch stated_;
  std::optional<model::Model> model_;
  /// Only its degrees.
  Layout layout_;
  std::optional<double> dp_;
};

}  // namespace

std::optional<StatedLaunch> read(const LaunchText& launch) {
  if (auto options = read_config_module(launch.path, launch.text))
    return Reader(launch, std::move(*options), false).read();
  auto options = read_job_file(launch.path, launch.text);
  if (!options) return std::nullopt;
  StatedLaunch stated = Reader(launch, std::move(*options), true).read();
  stated.arguments = job_file_arguments;
  return stated;
}

}  // namespace caravan::launch::torchtitan
