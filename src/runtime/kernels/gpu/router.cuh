#pragma once

#include "runtime/kernels/gpu/prelude.cuh"

namespace caravan::kernels::gpu {

/// Keeps a sum of sigmoids above zero.
constexpr float kTiny = 1e-20F;

/// Of two with the same merit, the lower index is the better. No two are equal, so each choice is the best of those
/// that are worse than the one before, and nothing has to remember what was taken.
struct Candidate {
  float merit;
  int index;

  __device__ bool beats(Candidate other) const {
    return merit > other.merit || (merit == other.merit && index < other.index);
  }
};

/// The best of `count` that `last` beats. A merit that is not a number counts as the worst, so the index is valid.
template <typename Merit>
__device__ Candidate next_best(Candidate last, int count, Merit merit_of) {
  Candidate best{minus_infinity(), count};
  for (int index = lane(); index < count; index += kLanes) {
    const Candidate candidate{fmaxf(merit_of(index), minus_infinity()), index};
    if (last.beats(candidate) && candidate.beats(best)) best = candidate;
  }
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    const Candidate other{shuffle(best.merit, mask), shuffle(best.index, mask)};
    if (other.beats(best)) best = other;
  }
  return best;
}

__device__ inline Candidate above_all() { return {-minus_infinity(), -1}; }

__device__ inline void to_scores(const Route& a, float* scores) {
  if (a.sigmoid) {
    for (int e = lane(); e < a.experts; e += kLanes) scores[e] = 1 / (1 + expf(-scores[e]));
    return;
  }
  float most = minus_infinity();
  for (int e = lane(); e < a.experts; e += kLanes) most = fmaxf(most, scores[e]);
  most = warp_max(most);
  float total = 0;
  for (int e = lane(); e < a.experts; e += kLanes) total += expf(scores[e] - most);
  total = warp_sum(total);
  for (int e = lane(); e < a.experts; e += kLanes) scores[e] = expf(scores[e] - most) / total;
}

__device__ inline float* counts_of(const Route& a, Index token) {
  return a.counts + (a.first_token + token) / a.seq * a.experts;
}

template <typename T, int V>
__device__ void run(const Route& a) {
  const Index token = warp_in_grid();
  const bool live = token < a.tokens;
  float* const scores = a.scores + (live ? token : 0) * a.experts;
  const auto merit_of = [&](int e) { return scores[e] + (a.bias != nullptr ? a.bias[e] : 0); };
  if (live) to_scores(a, scores);
  __syncthreads();

  const bool grouped = a.group_scores != nullptr;
  const int group_size = a.experts / a.groups;
  for (int group = lane(); grouped && live && group < a.groups; group += kLanes) {
    float best = minus_infinity();
    float second = best;
    for (int e = group * group_size; e < (group + 1) * group_size; ++e) {
      second = fmaxf(second, fminf(best, merit_of(e)));
      best = fmaxf(best, merit_of(e));
    }
    a.group_scores[token * a.groups + group] = a.groups_by_best ? best : best + second;
  }
  __syncthreads();
  if (!live) return;

  const auto score_of_group = [&](int group) { return a.group_scores[token * a.groups + group]; };
  Candidate worst_open = above_all();
  for (int i = 0; grouped && i < a.open_groups; ++i) worst_open = next_best(worst_open, a.groups, score_of_group);
  int* const choices = a.choices + token * a.top_k;
  Candidate chosen = above_all();
  float total = 0;
  for (int j = 0; j < a.top_k; ++j) {
    chosen = next_best(chosen, a.experts, [&](int e) {
      const bool closed = grouped && worst_open.beats({score_of_group(e / group_size), e / group_size});
      return closed ? minus_infinity() : merit_of(e);
    });
    total += scores[chosen.index];
    if (lane() == j % kLanes) choices[j] = chosen.index;
  }
  for (int j = lane(); j < a.top_k; j += kLanes) {
    a.weights[token * a.top_k + j] = scores[choices[j]] / (a.normalize ? total + kTiny : 1) * a.scale;
    atomicAdd(counts_of(a, token) + choices[j], 1.0F);  // whole numbers, whose order does not matter
  }
}

template <typename T, int V>
__device__ void run(const RouteBackward& a) {
  const Index token = warp_in_grid();
  if (token >= a.tokens) return;
  const float* const scores = a.scores + token * a.experts;
  const float* const counts = counts_of(a, token);
  const int* const choices = a.choices + token * a.top_k;
  const float* const dweights = a.weights + token * a.top_k;

  // The balancing loss takes sigmoids as shares of their sum.
  float all = 0;
  float balance = 0;
  for (int e = lane(); e < a.experts; e += kLanes) all += scores[e], balance += counts[e] * a.slope * scores[e];
  all = a.sigmoid ? warp_sum(all) + kTiny : 1;
  balance = warp_sum(balance) / all;
  if (lane() == 0) a.balance[token] = balance;

  float total = kTiny;
  float dot = 0;
  for (int j = 0; j < a.top_k; ++j) total += scores[choices[j]], dot += dweights[j] * scores[choices[j]];
  const float mean = a.normalize ? dot / total : 0;
  const float per_weight = a.normalize ? a.scale / total : a.scale;
  const float per_count = a.balance_weight / all;
  for (int e = lane(); e < a.experts; e += kLanes) {
    float dscore = per_count * (counts[e] * a.slope - balance);
    for (int j = 0; j < a.top_k; ++j) dscore += choices[j] == e ? per_weight * (dweights[j] - mean) : 0;
    // A softmax takes the scores' mean gradient off each. Whatever was divided by its sum has none.
    if (!a.sigmoid && !a.normalize) dscore -= a.scale * dot;
    store<T, 1>(a.dlogits, token, e, {dscore * scores[e] * (a.sigmoid ? 1 - scores[e] : 1)});
  }
}

/// An expert's choices are in the order of their tokens, so a stretch's rivals lie on both sides of each.
template <typename T, int V>
__device__ void run(const DropOverCapacity& a) {
  if (thread_in_grid() >= a.size) return;
  const int place = static_cast<int>(thread_in_grid());
  const int own = a.sources[place];
  const int expert = a.choices[own];
  const int first = expert > 0 ? a.ends[expert - 1] : 0;
  const int start = own - own % a.stretch;
  const float weight = a.weights[own];
  int ahead = 0;
  for (int i = place - 1; i >= first && ahead < a.capacity && a.sources[i] >= start; --i)
    ahead += a.weights[a.sources[i]] >= weight ? 1 : 0;
  for (int i = place + 1; i < a.ends[expert] && ahead < a.capacity && a.sources[i] < start + a.stretch; ++i)
    ahead += a.weights[a.sources[i]] > weight ? 1 : 0;
  a.kept[own] = ahead < a.capacity ? expert : -1;
}

}  // namespace caravan::kernels::gpu
