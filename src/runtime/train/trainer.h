#pragma once

#include <map>
#include <optional>
#include <string>

#include "layout/grid.h"
#include "runtime/nn/model_args.h"
#include "runtime/train/balancer.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/data_loader.h"
#include "runtime/train/dispatcher.h"
#include "runtime/train/executor.h"

namespace caravan::train {

class StoredWeights;

/// What a run starts from. Any may be null, and what none of them has is drawn from the seed.
struct Start {
  const StoredWeights* weights = nullptr;
  /// Of another run. It comes before the weights.
  Checkpoint* checkpoint = nullptr;
  /// The optimizer's state is taken from that too, as far as it has it.
  bool with_moments = false;
  const StoredWeights* teacher = nullptr;
};

/// A run, as every one of its ranks sees it.
struct Run {
  model::Model model;
  nn::ModelArgs model_args;
  layout::Job job;
  layout::Layout layout;
  Recipe recipe;
  /// Tokens whose logits exist at a time.
  int loss_chunk = 1;
  bool deduplicate = false;
  /// Communication runs beside computing.
  bool overlap = true;
  Balancer::Options balance;
  /// For copies of experts, on each rank and in each layer.
  int redundant_experts = 0;
  /// Of every rank of the job; empty if all share a node.
  alltoall::Topology topology;
  /// Of the weights that passes use, and of activations. Gradients, master weights and moments are always fp32.
  at::ScalarType type = at::kFloat;
  /// Runs forward on the same ranks before each step. It splits a batch as this run does.
  std::shared_ptr<const Run> teacher;
};

/// The same on every rank, except for a little of the time.
struct StepResult {
  /// Means over the global batch. The balancing loss is before its weight.
  double loss = 0;
  double balance_loss = 0;
  /// Before clipping.
  double gradient_norm = 0;
  /// The slowest rank's.
  Seconds time;
  /// The mean over the ranks.
  schedule::PhaseTimes phases;
  /// The highest rank's.
  Bytes peak_memory;
  /// The busiest expert-parallel rank's rows over the mean, as a mean over the layers.
  double imbalance = 1;
  int experts_moved = 0;
  /// The rank whose own work took longest beyond the median of its pipeline stage, and by how much.
  int slowest_rank = 0;
  Seconds lag{};
  /// Before their weights: the MTP layers' mean cross-entropy, and the divergence from the teacher.
  double mtp_loss = 0;
  double distillation_loss = 0;
};

/// One rank's part of a run. Every rank of the job makes one, and makes the same calls on it.
class Trainer {
 public:
  /// The layout must be legal. Call `initialize` or `restore` next.
  Trainer(Backend& backend, Run run, const data::Dataset& data);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  const nn::Parameters& parameters() const { return parameters_; }

  void initialize(const Start& start = {});

  /// Steps count from 1. The step takes its data from `skipped` global batches further on.
  StepResult step(int step, int skipped = 0);
  /// The last step's weights may still be travelling. They must have arrived before the trainer is destroyed.
  void await_updates() { optimizer_.await_all_weights(); }
  /// The mean cross-entropy of the validation data, the same on every rank; nothing if there is none. It changes no
  /// state.
  std::optional<double> evaluate();

  /// This rank's share of what was trained, by Hugging Face's names, on the host. Over all ranks, each stands once.
  /// They are the master weights, in fp32 unless `convert` says otherwise.
  NamedTensors tensors_to_save(const std::function<at::Tensor(const nn::Piece&, const at::Tensor&)>& convert = nullptr);

  /// Views of this rank's share of the weights and the optimizer's state. Over all ranks, each value stands once.
  std::vector<Fragment> state_to_save();
  /// Where the experts are, and their recent loads. It suits only this layout.
  Json balance_to_save() const;
  /// Without `balance` the experts start in order. A checkpoint has no frozen weights; those come from `start`.
  void restore(Checkpoint& checkpoint, const std::optional<Field>& balance, const Start& start);

  /// The last step, on the first rank of each stage.
  schedule::MeasuredStep last_step() const;
  /// For every layer with experts, each one's rows in a step, as a mean over the last few.
  std::map<int, std::vector<double>> recent_loads() const;

 private:
  std::shared_ptr<ProcessGroup> process_group(cluster::GroupShape group, comm::CommunicatorId communicator);
  std::vector<Rank> holders(nn::Sharing sharing) const;
  /// With `once`, the share to save; otherwise all that this rank holds.
  std::vector<Fragment> fragments(bool once, bool frozen);
  void fill_weights(const Start& start, bool frozen);
  nn::Tally empty_tally() const;
  void take_lessons(std::vector<nn::MicroBatch>& batches);
  /// For a teacher: fills the batches' lessons, whose weights stay whole until `end_lessons`.
  void give_lessons(std::vector<nn::MicroBatch> batches);
  void end_lessons();
  int head_unit() const { return run_.model.layer_count() + 1; }
  Executor::Hooks hooks_for(const std::vector<nn::MicroBatch>& batches);
  nn::Context make_context();
  Executor make_executor();
  Optimizer make_optimizer();

  Backend& backend_;
  Run run_;
  layout::Grid grid_;
  Rank rank_;
  comm::Group world_;
  PhaseClock clock_;
  std::shared_ptr<ProcessGroup> tensor_group_;
  std::shared_ptr<ProcessGroup> context_group_;
  std::shared_ptr<ProcessGroup> expert_group_;
  Dispatcher dispatcher_;
  nn::Parameters parameters_;
  std::deque<nn::ExpertBank> banks_;
  // These have threads that use what stands above.
  Executor executor_;
  Optimizer optimizer_;
  DataLoader loader_;
  Balancer balancer_;
  std::unique_ptr<Trainer> teacher_;
  std::vector<schedule::Span> spans_;
  schedule::MeasuredStep::Ending ending_;
};

}  // namespace caravan::train
