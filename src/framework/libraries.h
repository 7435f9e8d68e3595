#pragma once

#include "base/month.h"
#include "base/units.h"

// What frameworks have in common, since they call the same libraries. presets/software/libraries.toml has the figures.
namespace caravan::framework {

/// One way of sending routed tokens.
struct Dispatcher {
  /// The shares of a collective's rate that it reaches, within a node or rack and across the network.
  double direct = 1;
  double network = 1;
  /// The host's time for a dispatch or a combine, in routed operations.
  double operations = 1;
  /// Its passes over the routed tokens, against the plain all-to-all's, which sorts them by rank and again by expert.
  double permutations = 1;
  /// The share of the GPU's multiprocessors that it takes from the compute that hides it.
  double multiprocessors = 0;
};

/// How much slower software is for its age.
struct Ageing {
  /// Of the newest runs in the fit. Later software counts as that.
  Month newest;
  /// What GEMMs and attention take more, as shares, in the month that their chip comes out. It halves every
  /// `halving_years`.
  double new_gemm = 0;
  double new_attention = 0;
  double halving_years = 1;
  /// For each year before the newest release, up to `most_years`, as logarithms: what memory-bound kernels take more;
  /// those around the experts; the host's time for the experts; and GEMMs under ROCm.
  double elementwise = 0;
  double routed = 0;
  double routed_host = 0;
  double rocm_gemm = 0;
  double most_years = 0;
};

struct Libraries {
  Dispatcher alltoall;
  Dispatcher deepep;
  Dispatcher hybridep;
  Ageing ageing;
  /// For each doubling of the ranks, the share of their computing that they lose to waiting for the slowest, if tensor
  /// parallelism's collectives block.
  double tensor_lockstep = 0;
  /// The speed of grouped GEMMs under ROCm, against those under CUDA.
  double rocm_grouped_gemm = 1;
};

Libraries load_libraries();

}  // namespace caravan::framework
