#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/machine.h"
#include "base/text.h"
#include "cluster/fit.h"
#include "runtime/kernels/adamw.h"
#include "runtime/kernels/attention.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/linear.h"
#include "runtime/probe/probe.h"
#include "runtime/probe/timing.h"

namespace caravan::probe {
namespace {

using Index = std::int64_t;
constexpr kernels::Path kPath = kernels::Path::Tuned;

at::Tensor filled(at::IntArrayRef shape) { return at::empty(shape).fill_(0.01); }

/// Times the three products of a linear layer. Its weights come from memory, as they do in a model.
cluster::GemmSample time_linear(const comm::Group& world, Index rows, Index in, Index out) {
  const Index copies = std::clamp<Index>((Index{1} << 22) / (in * out), 1, 256);
  const at::Tensor weights = filled({copies, out, in});
  const at::Tensor gradients = filled({copies, out, in});
  const at::Tensor x = filled({rows, in});
  const at::Tensor dy = filled({rows, out});
  Index next = 0;
  const Seconds time = time_local(world, [&] {
    kernels::matmul(kPath, x, weights[next++ % copies].t());
    kernels::matmul(kPath, dy, weights[next++ % copies]);
    kernels::add_matmul(kPath, gradients[next++ % copies], dy.t(), x);
  });
  return {{static_cast<double>(rows), static_cast<double>(out), static_cast<double>(in)}, time / 3};
}

void measure_gemm(const comm::Group& world, cluster::Accelerator& cpu) {
  constexpr Index kShapes[][3] = {{16, 512, 512},  {64, 512, 256},   {64, 128, 128},   {256, 512, 256},
                                  {256, 128, 512}, {1024, 64, 128},  {1024, 128, 256}, {512, 512, 1024},
                                  {1024, 512, 64}, {2048, 256, 256}, {768, 1024, 1024}};
  std::vector<cluster::GemmSample> samples;
  // A shared machine's speed changes from second to second, so each shape is timed at several moments.
  constexpr int kRounds = 3;
  FlopRate best;
  for (int round = 0; round < kRounds; ++round) {
    for (const auto& [rows, in, out] : kShapes) {
      samples.push_back(time_linear(world, rows, in, out));
      best = std::max(best, samples.back().shape.flops() / samples.back().time);
    }
  }
  const cluster::GemmFit fit = cluster::fit_gemm_curve(samples, cpu.launch);
  // A CPU has no published peak that means much, so MFU is counted against the best that its products reach.
  const FlopRate peak = std::max(best, fit.limit);
  cpu.peak[cluster::Precision::Fp32] = peak;
  cpu.gemm = {.efficiency = fit.limit / peak, .edge = fit.edge, .depth = fit.depth};
}

/// Seconds per FLOP of the forward and backward pass, counted as the planner counts them.
double attention_cost(const comm::Group& world, Index seq) {
  constexpr Index kTokens = 1024;
  constexpr Index kHeads = 4;
  constexpr Index kWidth = 64;
  const auto heads = [] { return filled({kTokens, kHeads, kWidth}); };
  const kernels::Qkv inputs{heads(), heads(), heads()};
  const Seconds time = time_local(world, [&] { kernels::attend(kPath, inputs, {seq}).backward(inputs.q); });
  return time.value() / (3.5 * static_cast<double>(2 * seq * kTokens * kHeads * kWidth));
}

void measure_attention(const comm::Group& world, cluster::Accelerator& cpu) {
  // cost = limit x (1 + half_length / seq), through two points.
  constexpr Index kShort = 128;
  constexpr Index kLong = 1024;
  const double at_short = attention_cost(world, kShort);
  const double at_long = attention_cost(world, kLong);
  const double slope = std::clamp((at_short - at_long) / (1.0 / kShort - 1.0 / kLong), 0.0, at_long * kLong / 2);
  const double limit = at_long - slope / kLong;
  cpu.attention.half_length = slope / limit;
  cpu.attention.efficiency = std::clamp(1 / limit / cpu.peak.at(cluster::Precision::Fp32).value(), 1e-3, 1.0);
}

Bandwidth measure_memory(const comm::Group& world) {
  // The optimizer's kernel, which reads and writes four arrays, too large together for a rank's share of the cache.
  const at::Tensor arrays = filled({4, (Index{1} << 22) + 1040});
  const Seconds time = time_local(world, [&] {
    kernels::adamw(kPath, {}, arrays.new_ones({}), {arrays[0], arrays[1], arrays[2], arrays[3]});
  });
  return Bytes(2 * static_cast<double>(arrays.nbytes())) / time;
}

}  // namespace

cluster::Accelerator measure_cpu(const comm::Group& world, const Hosts& hosts, int threads) {
  cluster::Accelerator cpu{.name = cpu_name() + ", " + counted(threads, "thread"), .kind = cluster::DeviceKind::Cpu};
  cpu.memory = std::ranges::min(world.collect(machine_memory() / hosts.ranks_here()));
  cpu.memory_efficiency = 1;
  cpu.backed = true;

  const at::Tensor tiny = filled({4, 16});
  cpu.launch = time_local(world, [&] { tiny.mul(tiny).sum(1); });
  measure_gemm(world, cpu);
  measure_attention(world, cpu);
  cpu.memory_bandwidth = measure_memory(world);
  kernels::release_all_idle_buffers();
  cpu.runtime_overhead = resident_memory();
  return cpu;
}

}  // namespace caravan::probe
