#pragma once

#include "base/report/output.h"
#include "cost/goodput/run_needs.h"
#include "data/request.h"
#include "framework/software.h"
#include "framework/trainer_choices.h"
#include "layout/layout.h"
#include "run/ranks_request.h"

// The settings of `train`. The struct that holds one says what becomes of it when the run is resumed.
namespace caravan::run {

inline constexpr int kMaxSteps = 1'000'000'000;

enum class Reaction { Warn, Stop, Rollback };
constexpr auto names(Reaction /*tag*/) { return std::to_array<std::string_view>({"warn", "stop", "rollback"}); }

enum class Balance { Auto, Off };
constexpr auto names(Balance /*tag*/) { return std::to_array<std::string_view>({"auto", "off"}); }

/// Of the weights of a model that is written.
enum class SaveType { Fp32, Bf16, Fp16, Quantised };
constexpr auto names(SaveType /*tag*/) {
  return std::to_array<std::string_view>({"fp32", "bf16", "fp16", "quantised"});
}

/// A number of steps, or else a time.
struct SaveInterval {
  static constexpr std::string_view kTypeName = "SaveInterval";
  static SaveInterval parse(std::string_view text, std::string_view what);
  std::string text() const;

  std::optional<int> steps;
  Seconds time;
};

/// They name the run, give its layout, or hold for one start. No later start inherits them.
struct StartSettings {
  std::string model;
  std::vector<std::string> data;
  std::string out;
  layout::LayoutChoices layout;
  std::optional<std::string> plan;
  std::vector<std::string> reset;
  bool fresh = false;
  std::optional<std::string> trace;
  Output output;
};

/// They say where and how fast a run is made, and leave its result alone, so they may change at any time.
struct MachineSettings : RankSettings {
  std::optional<std::string> cluster;
  std::optional<framework::KernelPath> kernels;
  bool deterministic = false;
  std::optional<framework::Dispatch> dispatch;
  bool overlap = true;
  int restarts = 0;
  int read_ahead = 2;
  Bytes shard_size = data::kDefaultShardSize;
  Balance balance = Balance::Auto;
  std::optional<int> redundant_experts;
};

/// They can end a run at its checkpoint, or decide the model that is written from it.
struct EndSettings {
  std::optional<int> steps;
  std::optional<double> epochs;
  std::optional<std::int64_t> tokens;
  std::optional<double> target_loss;
  Reaction on_worsening = Reaction::Warn;
  int patience = 3;
  int max_rollbacks = 3;
  std::optional<cluster::Precision> precision;
  std::optional<SaveType> save_type;
};

/// They act only on steps that are yet to be made.
struct StepSettings : data::TokenizerSettings {
  std::optional<int> seq;
  std::optional<int> global_batch;
  std::int64_t seed = 0;
  bool from_scratch = false;
  bool mtp = true;
  std::vector<double> blend;
  std::vector<std::string> validation;
  bool shuffle = true;
  std::optional<bool> separate_documents;

  std::optional<double> lr;
  framework::LrSchedule lr_schedule = framework::LrSchedule::Cosine;
  std::optional<int> warmup;
  std::optional<double> weight_decay;
  double clip = 1;
  std::optional<double> min_lr;
  std::optional<int> decay_steps;
  framework::Optimizer optimizer = framework::Optimizer::AdamW;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.95;
  double adam_eps = 1e-8;
  double muon_momentum = 0.95;

  double z_loss = 0;
  double router_z_loss = 0;
  double mtp_loss = 0.1;
  std::optional<std::string> teacher;
  double distill_weight = 0.5;
  double distill_temperature = 1;

  framework::Method method = framework::Method::Full;
  int lora_rank = framework::Software().lora_rank;
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  bool freeze_router = false;

  std::optional<double> aux_loss;
  double bias_rate = 0;
  std::optional<double> capacity_factor;

  std::optional<SaveInterval> checkpoint_every;
  int keep_checkpoints = 3;
  std::optional<int> milestone_every;
  double failure_rate = goodput::kDefaultFailureRate;

  std::optional<int> eval_every;
  Reaction on_spike = Reaction::Warn;
  /// In nats above the smoothed loss.
  double spike_size = 0.5;
};

struct TrainSettings : StartSettings, MachineSettings, EndSettings, StepSettings {};
void list_settings(Settings& settings, TrainSettings& request);

struct TrainRequest : Partial<TrainSettings> {
  std::vector<std::string> command_line;
};
void list_settings(Settings& settings, TrainRequest& request);

/// `evaluate` lists some of them.
struct EvaluateSettings : TrainSettings {};
void list_settings(Settings& settings, EvaluateSettings& request);

}  // namespace caravan::run
