// The GPU's backend against the CPU's, with ranks as threads. Without a GPU for each, they go through the host.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "base/math.h"
#include "gpu/gpu_under_test.h"
#include "runtime/comm/thread_transport.h"
#include "runtime/kernels/cpu.h"
#include "runtime/probe/device.h"
#include "runtime/train/gpu/device_backend.h"
#include "runtime/train/trainer.h"

namespace caravan::train::gpu {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Index = std::int64_t;
constexpr Seconds kDeadline{60};

/// Some of the GPUs, with an NCCL that counts its communicators and can be made to fail on rank 0.
class SomeGpus : public Driver {
 public:
  static inline std::atomic<int> communicators = 0;
  static inline std::atomic<Nccl::Result> state = Nccl::Success;

  explicit SomeGpus(int count) : count_(std::min(count, all().device_count())), nccl_(*all().nccl()) {
    communicators = 0;
    state = Nccl::Success;
    nccl_.comm_init_rank = [](Nccl::Comm* comm, int size, Nccl::UniqueId id, int rank) {
      ++communicators;
      const Nccl::Result result = all().nccl()->comm_init_rank(comm, size, id, rank);
      if (rank == 0) of_first_rank_ = *comm;
      return result;
    };
    nccl_.comm_get_async_error = [](Nccl::Comm comm, Nccl::Result* result) {
      *result = comm == of_first_rank_ ? state.load() : Nccl::Success;
      return Nccl::Success;
    };
  }

  int device_count() const override { return count_; }
  const Nccl* nccl() const override { return &nccl_; }
  Properties properties(int index) const override { return all().properties(index); }
  at::Device open(int index) override { return all().open(index); }
  std::size_t memory(at::Device device) const override { return all().memory(device); }
  Held held(at::Device device) const override { return all().held(device); }
  void forget_peak(at::Device device) override { all().forget_peak(device); }
  Nccl::Queue native_stream(at::Device device) const override { return all().native_stream(device); }
  bool emulated() const override { return all().emulated(); }
  void launch(const kernels::gpu::KernelCall& call) override { all().launch(call); }
  bool has_grouped_gemm(at::Device device) const override { return all().has_grouped_gemm(device); }

 private:
  static Driver& all() { return load_driver(); }

  static inline std::atomic<Nccl::Comm> of_first_rank_ = nullptr;
  int count_;
  Nccl nccl_;
};

void on_gpus(int ranks, int gpus, const std::function<void(DeviceBackend&)>& body, Seconds timeout = kDeadline) {
  SomeGpus driver(gpus);
  comm::run_on_threads(ranks, kDeadline, [&](comm::Transport& transport) {
    kernels::prepare_cpu(1);
    DeviceBackend backend(transport, driver, timeout);
    EXPECT_EQ(backend.staged(), ranks == 1 || driver.device_count() < ranks);
    body(backend);
  });
}

std::shared_ptr<ProcessGroup> whole(Backend& backend) {
  return backend.process_group(comm::Group::world(backend.transport()).members(), kPassCommunicator);
}

/// On the calling thread's GPU.
at::Tensor numbers(Index count, int rank) {
  return at::arange(count, at::TensorOptions(gpu_under_test().id().type())).to(at::kFloat).add_(100 * rank);
}

/// With a GPU for each of three ranks, and with fewer.
class Gpus : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(OwnAndShared, Gpus, testing::Values(3, 2));

TEST_P(Gpus, CollectivesWithEvenUnevenAndEmptyShards) {
  on_gpus(3, GetParam(), [](DeviceBackend& backend) {
    const auto process_group = whole(backend);
    const int rank = process_group->group().index();
    for (const Index count : {0, 1, 2, 4, 6, 11}) {
      const at::Tensor sum = numbers(count, 1).mul(3);
      const at::Tensor data = numbers(count, rank);
      process_group->reduce_scatter(data);
      const auto [first, size] = process_group->group().own_shard(count);
      EXPECT_TRUE(data.narrow(0, first, size).equal(sum.narrow(0, first, size))) << count;
      process_group->all_gather(data);
      EXPECT_TRUE(data.equal(sum)) << count;
      process_group->all_reduce(data);
      EXPECT_TRUE(data.equal(sum.mul(3))) << count;
    }
  });
}

TEST_P(Gpus, AllToAllWithZeroCountsAndAnExchangeThatSkipsAMember) {
  on_gpus(3, GetParam(), [](DeviceBackend& backend) {
    const auto process_group = whole(backend);
    const int rank = process_group->group().index();
    constexpr Index kCounts[3][3] = {{1, 0, 3}, {0, 0, 0}, {2, 0, 4}};
    const Index received[] = {kCounts[0][rank], kCounts[1][rank], kCounts[2][rank]};
    const at::Tensor rows = numbers(2 * (kCounts[rank][0] + kCounts[rank][2]), rank).unflatten(0, {-1, 2});
    const at::Tensor arrived = rows.new_zeros({received[0] + received[2], 2});
    const at::Tensor expected = arrived.cpu();
    process_group->all_to_all(rows, kCounts[rank], arrived, received);
    ProcessGroup(process_group->group()).all_to_all(rows.cpu(), kCounts[rank], expected, received);
    EXPECT_TRUE(arrived.cpu().equal(expected));

    if (rank == 1) return;
    const int peer = 2 - rank;
    const std::vector<ProcessGroup::P2POp> in{{peer, numbers(3, 9)}, {peer, numbers(5, 9)}};
    process_group->exchange({{peer, numbers(3, rank)}, {peer, numbers(5, rank + 1)}}, in);
    EXPECT_TRUE(in[0].tensor.equal(numbers(3, peer)) && in[1].tensor.equal(numbers(5, peer + 1)));
  });
}

TEST_P(Gpus, PipesKeepOrderAndTheirSuccessorsMakeNoNewCommunicators) {
  on_gpus(3, GetParam(), [](DeviceBackend& backend) {
    const int rank = backend.transport().rank().value();
    if (rank == 1) return;
    for (int rollbacks = 0; rollbacks < 3; ++rollbacks) {
      std::unique_ptr<Pipe> pipes[2];
      for (const int i : {0, 1}) pipes[i] = backend.pipe({Rank(2 - rank), i, i == rank / 2, {7}});
      for (int i = 0; i < 8; ++i)
        i % 2 == rank / 2 ? pipes[i % 2]->send(numbers(7, rank + i / 2)) : pipes[i % 2]->expect();
      for (int i = 0; i < 4; ++i) EXPECT_TRUE(pipes[1 - rank / 2]->receive().equal(numbers(7, 2 - rank + i)));
      pipes[rank / 2]->flush();
    }
    EXPECT_EQ(SomeGpus::communicators, backend.staged() ? 0 : 4);
  });
}

/// Rank 1 stays away from a collective, and rank 0 must learn `why` it failed.
void expect_an_end(Seconds timeout, Nccl::Result state, const std::string& why) {
  if (load_driver().device_count() < 2) GTEST_SKIP() << "it takes two GPUs";
  const auto body = [&](DeviceBackend& backend) {
    const auto process_group = whole(backend);
    if (process_group->group().index() == 0) {
      SomeGpus::state = state;
      const auto reduce = [&] {
        const at::Tensor data = numbers(4, 0);
        process_group->all_reduce(data);
        data.cpu();
        backend.check();
      };
      EXPECT_THAT(reduce, ThrowsMessage<RunError>(HasSubstr(why)));
      EXPECT_THROW(backend.check(), RunError);
    }
    process_group->group().barrier();
  };
  on_gpus(2, 2, body, timeout);
}

TEST(Gpu, ACollectiveThatAPeerNeverJoinsEndsAtItsDeadline) {
  expect_an_end(Seconds(0.1), Nccl::Success, "did not end within");
}

TEST(Gpu, AnErrorInTheBackgroundEndsAWait) { expect_an_end(kDeadline, static_cast<Nccl::Result>(6), "NCCL failed"); }

TEST(Gpu, AJobHoldsWhatItIsGivenUntilItIsWaitedForAndNoLonger) {
  on_gpus(1, 1, [](DeviceBackend& backend) {
    const auto stream = backend.stream();
    const auto held = [&] { return backend.gpu().driver().held(backend.device()).now; };
    at::Tensor sum = numbers(0, 0);
    const std::size_t before = held();
    at::Tensor alone = numbers(1 << 16, 0);
    at::Tensor listed = numbers(1 << 16, 1);
    const Stream::JobId job_id = stream->submit([&] { sum = alone.max().add(at::cat({listed, listed}).min()); });
    alone = listed = at::Tensor();
    numbers(1 << 16, 2);  // would take their memory
    EXPECT_GE(held(), before + (2 << 18));
    stream->wait(job_id);
    EXPECT_LT(held(), before + 4096);
    EXPECT_EQ(sum.item<float>(), 65535 + 100);
    EXPECT_THROW(stream->submit([] { throw RunError("a job failed"); }), RunError);
    EXPECT_EQ(backend.gpu().stream().id(), 0);
  });
}

TEST(Gpu, TheProbeGivesEveryRankOneClusterAndKeepsADataSheetsPeak) {
  on_gpus(2, 2, [](DeviceBackend& backend) {
    constexpr auto kBf16 = cluster::Precision::Bf16;
    const int rank = backend.transport().rank().value();
    const cluster::Cluster found = probe::probe_device(
        backend, {.name = "a GPU", .memory = (2 - rank) * kGiB, .peak = {{kBf16, FlopRate(rank == 0 ? 5e15 : 0)}}},
        kBf16);
    EXPECT_EQ(found.accelerator.memory, kGiB);
    EXPECT_EQ(found.links.size(), 1);
    EXPECT_EQ(found.accelerator.peak.at(kBf16), FlopRate(5e15));
  });
}

/// The loss and the gradient norm of a few steps.
std::vector<double> train(Backend& backend, const layout::Layout& layout, kernels::Path path,
                          const data::Dataset& data) {
  const model::Config config{Field::parse_json(R"({"model_type": "qwen3_moe", "vocab_size": 256, "hidden_size": 24,
      "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "num_experts": 4,
      "num_experts_per_tok": 2, "moe_intermediate_size": 10, "initializer_range": 0.1, "tie_word_embeddings": true})",
                                               "test")};
  const model::Model model = model::read_model(config);
  const layout::Job job{backend.transport().size(), 8, 12};
  Trainer trainer(backend, {model, nn::read_model_args(config, model, 8), job, layout, {.steps = 3, .path = path}, 5},
                  data);
  trainer.initialize();
  for (const nn::Bucket& bucket : trainer.parameters().buckets()) {
    // Equal shards of whole 128 bytes, for NCCL's own reduce-scatter and all-gather.
    const int holders =
        job.gpus / layout.pp / (bucket.sharing == nn::Sharing::Expert ? layout.ep * layout.etp : layout.tp);
    EXPECT_EQ(bucket.values.numel() % (64 * holders), 0);
  }
  std::vector<double> figures;
  for (int step = 1; step <= 3; ++step) {
    const StepResult result = trainer.step(step);
    figures.insert(figures.end(), {result.loss, result.gradient_norm});
  }
  trainer.tensors_to_save();
  return figures;
}

TEST(Gpu, LayoutsTrainAsOneCpuRankDoes) {
  const std::string path = testing::TempDir() + "caravan-gpu-text-" + std::to_string(getpid());
  std::string text;
  for (int i = 0; i < 1000; ++i) text += static_cast<char>(mix(3, i));
  write_text(path, text);
  const data::Dataset data({path, {{path}}, 256}, std::nullopt, {.seq = 8, .global_batch = 12});
  std::vector<double> expected;
  comm::run_on_threads(1, kDeadline, [&](comm::Transport& transport) {
    Backend backend(transport);
    expected = train(backend, {}, kernels::Path::Plain, data);
  });
  const std::pair<int, layout::Layout> layouts[] = {
      {3, {.zero = 1}},
      {4, {.ep = 2, .zero = 3}},
      {4, {.pp = 2, .ep = 2, .zero = 1}},
      {4, {.pp = 2, .vpp = 2, .ep = 2, .schedule = layout::ScheduleKind::DualPipeV}},
      {4, {.tp = 2, .ep = 2, .etp = 2, .recompute = layout::Recompute::Full, .sequence_parallel = true}}};
  for (const auto& each : layouts) {
    for (const int gpus : {1, each.first}) {
      on_gpus(each.first, gpus, [&](DeviceBackend& backend) {
        EXPECT_THAT(train(backend, each.second, kernels::Path::Fused, data),
                    testing::Pointwise(testing::DoubleNear(1e-4), expected));
      });
    }
  }
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace caravan::train::gpu
