// One layer of a model, each kind of its blocks, and its loss, forward and backward on one GPU, beside what the planner
// predicts. It prints JSON for gpu_budget.py and gpu_speed.py.
//
//   gpu-layer MODEL SEQ SEQUENCES PRECISION CLUSTER
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <iostream>

#include "base/json_writer.h"
#include "base/names.h"
#include "base/overloaded.h"
#include "cluster/cluster_file.h"
#include "estimate/layer.h"
#include "runtime/nn/chunk.h"
#include "runtime/nn/expert_bank.h"
#include "runtime/train/gpu/device.h"
#include "runtime/train/passes.h"

namespace caravan {
namespace {

using train::Timer;

/// While it lives, it stamps the end of every operation that is not inside another.
class Profile {
 public:
  explicit Profile(Timer& timer) : timer_(timer) {
    current = this;
    observer_ = at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::FUNCTION}));
    timer.restart();
  }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile() { at::removeCallback(observer_); }

  /// In their order, without those that launch nothing.
  Json operations() const {
    constexpr Seconds kStamping{5e-6};
    Json list = Json::list();
    Seconds before;
    for (const auto& [name, stamp] : ends_) {
      const Seconds time = timer_.read(stamp) - before;
      if (time > kStamping) list.push(Json::object({{"name", name}, {"time_s", time}}));
      before += time;
    }
    return list;
  }

 private:
  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& /*operation*/) {
    ++current->depth_;
    return nullptr;
  }
  static void end(const at::RecordFunction& operation, at::ObserverContext* /*context*/) {
    if (--current->depth_ == 0) current->ends_.emplace_back(operation.name(), current->timer_.stamp());
  }

  static inline Profile* current = nullptr;
  Timer& timer_;
  at::CallbackHandle observer_ = 0;
  int depth_ = 0;
  std::vector<std::pair<std::string, Timer::Stamp>> ends_;
};

/// Some blocks as a chunk of their own, or without any the head, with random weights and inputs.
class Part {
 public:
  Part(const train::gpu::Device& gpu, estimate::Problem problem, const nn::ModelArgs& model_args,
       const model::Layer& blocks)
      : gpu_(gpu), problem_(std::move(problem)), is_head_(blocks.empty()) {
    const auto& [model, cluster, job, software, limits, lessons] = problem_;
    if (!is_head_) problem_.model.layers = {blocks};
    problem_.model.mtp_layers.clear();
    chunk_ = nn::build_chunk({.model = model,
                              .model_args = model_args,
                              .parameters = parameters_,
                              .banks = banks_,
                              .path = kernels::Path::Fused,
                              .device = gpu.id(),
                              .seq = job.seq,
                              .global_batch = job.global_batch,
                              .loss_chunk = software.framework.design.gpu_loss_chunk_tokens},
                             {false, {0, is_head_ ? 0 : 1}, is_head_}, layout::Recompute::None, 0);
    const at::ScalarType type = software.precision == cluster::Precision::Bf16 ? at::kBFloat16 : at::kFloat;
    parameters_.allocate(gpu.id(), type, [](nn::Sharing) { return 1; });
    for (const nn::Bucket& bucket : parameters_.buckets()) {
      nn::occupy(bucket.values);
      if (bucket.gradients.defined()) nn::occupy(bucket.gradients);
    }
    parameters_.for_each_piece([](const nn::Piece& piece, const nn::Parameter&, const at::Tensor& values) {
      if (piece.init != nn::Init::Zeros) values.normal_(piece.init == nn::Init::Ones ? 1 : 0, 0.02);
    });
    const std::int64_t tokens = std::int64_t{job.seq} * job.global_batch;
    input_ = at::empty({tokens, model.hidden}, at::TensorOptions(gpu.id()).dtype(type)).normal_();
    const at::Tensor targets = input_.new_empty({tokens}, at::kLong).random_(model.vocabulary);
    tally_ = {input_.new_zeros({}, at::kDouble), input_.new_zeros({}, at::kDouble)};
    batch_ = {
        .tokens_T = targets, .targets_T = targets, .token_weight = 1 / static_cast<double>(tokens), .tally = &tally_};
  }

  Json measure(const std::string& name) {
    run();  // so that the pass that counts is like any but a step's first
    double saved = 0;
    {
      RECORD_USER_SCOPE(name);
      saved = run();
    }
    const estimate::Cost cost = predict();
    Json result = Json::object({{"name", name},
                                {"saved_bytes", saved},
                                {"predicted_saved_bytes", cost.saved},
                                {"predicted_time_s", cost.work()}});
    train::gpu::DeviceTimer timer(gpu_);
    const int repeats = gpu_.driver().emulated() ? 1 : 10;
    for (int i = 0; i < repeats; ++i) run();
    result.set("time_s", timer.read(timer.stamp()) / repeats);
    const Profile profile(timer);
    run();
    return result.set("operations", profile.operations());
  }

 private:
  /// Returns what is held between the passes: the input or the output, and all that was saved.
  double run() {
    const train::UnitHooks hooks{[](int, bool) {}, [](int, bool) {}};
    const auto visit = std::make_shared<train::Visit>(train::Visit{batch_, {input_}});
    const std::size_t before = gpu_.driver().held(gpu_.id()).now;
    for (const train::Step& step : forward_steps(chunk_, visit, hooks)) step.work();
    const std::size_t saved = gpu_.driver().held(gpu_.id()).now - before;
    visit->flow = {input_};
    for (const train::Step& step : backward_steps(chunk_, visit, hooks)) {
      step.work();
      visit->later.run();
    }
    return static_cast<double>(saved);
  }

  estimate::Cost predict() const {
    const model::Model& model = problem_.model;
    const estimate::OperationEstimator estimator(problem_, {.micro_batch = problem_.job.global_batch});
    return estimate_operations(problem_, estimator,
                               is_head_ ? head_operations(model) : layer_operations(model, model.layers.front()),
                               estimate::RecomputeScope::Nothing);
  }

  const train::gpu::Device& gpu_;
  estimate::Problem problem_;
  bool is_head_;
  nn::Parameters parameters_;
  std::deque<nn::ExpertBank> banks_;
  nn::Chunk chunk_;
  at::Tensor input_;
  nn::Tally tally_;
  nn::MicroBatch batch_;
};

std::string kind_of(const model::Block& block) {
  return std::visit(
      Overloaded{[](const model::LatentAttention&) { return "latent attention"; },
                 [](const model::Mlp&) { return "mlp"; }, [](const model::Moe&) { return "moe"; },
                 [](const model::DeltaNet&) { return "linear attention"; }, [](const auto&) { return "attention"; }},
      block);
}

Json measure_all(const std::vector<std::string>& words) {
  const train::gpu::Device gpu(train::gpu::load_driver(), 0);
  const model::Config config = model::find_config(words[0]);
  const estimate::Problem problem{model::read_model(config),
                                  cluster::load_cluster(words[4]),
                                  {1, std::stoi(words[1]), std::stoi(words[2])},
                                  {.framework = framework::preset_framework("caravan"),
                                   .precision = parse_name<cluster::Precision>(words[3], "PRECISION")}};
  const nn::ModelArgs model_args = nn::read_model_args(config, problem.model, problem.job.seq);
  std::map<std::string, model::Layer> parts{{"layer", problem.model.layers.back()}, {"loss", {}}};
  for (const model::Layer& layer : problem.model.layers) {
    for (const model::Block& block : layer) parts[kind_of(block)] = {block};
  }
  Json results = Json::object();
  for (const auto& [name, blocks] : parts) results.set(name, Part(gpu, problem, model_args, blocks).measure(name));
  return Json::object({{"gpu", gpu.properties().name}, {"parts", results}});
}

}  // namespace
}  // namespace caravan

int main(int argc, char** argv) try {
  if (argc != 6) throw caravan::InputError("usage: gpu-layer MODEL SEQ SEQUENCES PRECISION CLUSTER");
  std::cout << caravan::measure_all({argv + 1, argv + argc}).indented() << '\n';
} catch (const std::exception& error) {
  std::cerr << "gpu-layer: " << error.what() << '\n';
  return 1;
}
