#include "runtime/kernels/rope.h"

#include <bit>

#include "base/math.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

void plain_rotate(const Rope& rope, const at::Tensor& x_THK, float direction) {
  const std::vector<at::Tensor> halves = x_THK.unflatten(0, {-1, rope.cos.size(0)}).chunk(2, -1);
  const at::Tensor cos = rope.cos.unsqueeze(1);
  const at::Tensor sin = rope.sin.unsqueeze(1).mul(direction);
  const at::Tensor turned = halves[0].mul(cos).sub(halves[1].mul(sin));
  halves[1].copy_(halves[1].mul(cos).add(halves[0].mul(sin)));
  halves[0].copy_(turned);
}

void tuned_rotate(const Rope& rope, const at::Tensor& x_THK, float direction) {
  const Index seq = rope.cos.size(0);
  const Index pairs = rope.cos.size(1);
  const Index heads = x_THK.size(1);
  const tuned::Heads x(x_THK);
  const simd::Input cos = tuned::input(rope.cos);
  const simd::Input sin = tuned::input(rope.sin);
  const auto kernel = simd::rows().rotate;
  tuned::parallel(x_THK.size(0), tuned::row_grain(heads * pairs), [&](Index first, Index end) {
    for (Index t = first; t < end; ++t) {
      for (Index h = 0; h < heads; ++h)
        kernel(x.at(t, h), cos.stored_row(t % seq), sin.stored_row(t % seq), direction, pairs);
    }
  });
}

/// One of the parts that a call of the GPU's kernel takes.
struct Part {
  at::Tensor in_THK;
  at::Tensor out_THK;
  const RmsNorm* norm = nullptr;
  /// The norm's input, in the backward pass.
  at::Tensor x_THK;
  bool turns = true;
};

template <typename Kernel>
void on_gpu(const Rope& rope, const std::vector<Part>& parts, float direction) {
  const at::Tensor& first = parts.front().in_THK;
  TORCH_CHECK(first.size(0) * first.size(1) < Index{1} << 30U, "a micro-batch has too many tokens and heads");
  const Index blocks = std::min<Index>(gpu::a_warp_each(first.size(0) * first.size(1)).x, kMostPartialSums);
  gpu::Launch launch(first);
  gpu::QkNormRope arguments{.cos = launch.matrix(rope.cos, Read),
                            .sin = launch.matrix(rope.sin, Read),
                            .parts = static_cast<int>(parts.size()),
                            .tokens = static_cast<int>(first.size(0)),
                            .seq = static_cast<int>(rope.cos.size(0)),
                            .pairs = static_cast<int>(first.size(2) / 2),
                            .turned = static_cast<int>(rope.cos.size(1)),
                            .interleaved = rope.interleaved,
                            .direction = direction};
  std::vector<std::pair<at::Tensor, at::Tensor>> sums;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Part& part = parts[i];
    gpu::HeadPart& named = *std::array{&arguments.q, &arguments.k, &arguments.v}.at(i);
    named = {.in = launch.heads(part.in_THK, Read),
             .out = launch.heads(part.out_THK, Write),
             .heads = static_cast<int>(part.in_THK.size(1)),
             .turns = part.turns};
    if (part.norm == nullptr) continue;
    arguments.epsilon = part.norm->epsilon;
    arguments.offset = part.norm->offset;
    named.weight = launch.matrix(part.norm->weight, Read);
    named.x = launch.heads(part.x_THK, Read);
    if (!part.x_THK.defined() || !part.norm->dweight.defined()) continue;
    sums.emplace_back(part.norm->dweight, first.new_empty({blocks, first.size(2)}, at::kFloat));
    named.partials = launch.matrix(sums.back().second, Write);
  }
  launch.keep_within(arguments.pairs);
  const gpu::Index packs = launch.packs(arguments.pairs);
  arguments.lanes = std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(packs))), gpu::kLanes);
  launch(Kernel{arguments}, {blocks, arguments.parts * ceil_div<gpu::Index>(packs, arguments.lanes)});
  for (const auto& [sum, partials] : sums) add_partial_sums(sum, partials);
}

}  // namespace

void Rope::rotate(const at::Tensor& x_THK, float direction) const {
  if (gpu::runs(path, x_THK)) return on_gpu<gpu::QkNormRope>(*this, {{x_THK, x_THK}}, direction);
  const auto by_halves = path == Path::Tuned ? tuned_rotate : plain_rotate;
  const at::Tensor turning = x_THK.narrow(2, 0, 2 * cos.size(1));
  if (!interleaved) return by_halves(*this, turning, direction);
  const at::Tensor pairs = turning.unflatten(2, {-1, 2}).transpose(2, 3);
  const at::Tensor halves = x_THK.new_empty(pairs.sizes()).copy_(pairs);
  by_halves(*this, halves.flatten(2), direction);
  pairs.copy_(halves);
}

Qkv QkNormRope::forward(const Qkv& raw) const {
  if (gpu::runs(rope.path, raw.q)) {
    Qkv out = norms ? Qkv{raw.q.new_empty(raw.q.sizes()), raw.k.new_empty(raw.k.sizes()), raw.v} : raw;
    on_gpu<gpu::QkNormRope>(
        rope, {{raw.q, out.q, norms ? &norms->front() : nullptr}, {raw.k, out.k, norms ? &norms->back() : nullptr}}, 1);
    return out;
  }
  Qkv out = norms ? Qkv{norms->front().forward(raw.q), norms->back().forward(raw.k), raw.v} : raw;
  rope.rotate(out.q, 1);
  rope.rotate(out.k, 1);
  return out;
}

void QkNormRope::backward(const Qkv& d, const Qkv& raw, const Qkv& draw) const {
  const std::vector<Part> parts{{d.q, draw.q, norms ? &norms->front() : nullptr, raw.q},
                                {d.k, draw.k, norms ? &norms->back() : nullptr, raw.k},
                                {.in_THK = d.v, .out_THK = draw.v, .turns = false}};
  if (gpu::runs(rope.path, d.q)) return on_gpu<gpu::QkNormRopeBackward>(rope, parts, -1);
  for (const Part& part : parts) {
    if (part.turns) rope.rotate(part.in_THK, -1);
    if (part.norm != nullptr) {
      part.norm->backward(part.in_THK, part.x_THK, {}, part.out_THK);
    } else {
      part.out_THK.copy_(part.in_THK);
    }
  }
}

}  // namespace caravan::kernels
