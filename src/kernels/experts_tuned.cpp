#include "base/math.h"
#include "kernels/experts.h"
#include "kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using simd::Store;
using tuned::input;
using tuned::output;

/// The rows of `view` that one expert reads or adds to.
template <typename View>
View rows_of(View view, const routing::Assignment& assignment, int slot) {
  view.index = assignment.rows.data() + assignment.offsets[slot];
  return view;
}

/// One expert's matrix out of the stack.
template <typename View>
View matrix_of(const at::Tensor& stack, int slot) {
  return {tuned::values(stack) + slot * stack.stride(0), stack.stride(1)};
}

/// Runs the experts in waves of one for each thread, so that what `prepare(slot)` leaves is still in the cache for
/// `scatter(slot, first_column, columns)`. Two experts may add to one row, so for that step threads divide the columns.
template <typename Prepare, typename Scatter>
void in_waves(const routing::Assignment& assignment, Index width, Prepare prepare, Scatter scatter) {
  constexpr Index kColumns = 64;
  const int threads = tuned::thread_count();
  for (int wave = 0; wave < assignment.slots(); wave += threads) {
    const int size = std::min(threads, assignment.slots() - wave);
    tuned::parallel(size, 1, [&](Index first, Index end) {
      for (Index i = first; i < end; ++i) prepare(wave + static_cast<int>(i));
    });
    tuned::parallel(ceil_div(width, kColumns), 1, [&](Index first, Index end) {
      const Index columns = std::min(width, end * kColumns) - first * kColumns;
      for (int slot = wave; slot < wave + size; ++slot) scatter(slot, first * kColumns, columns);
    });
  }
}

}  // namespace

void ExpertPass::tuned_forward(const at::Tensor& out_TD) {
  const routing::Assignment& assignment = *assignment_;
  const Index hidden = x_TD_.size(1);
  const Index width = matrices_.down_EDF.size(2);
  const at::Tensor activated = x_TD_.new_empty({assignment.entries(), width});
  const simd::Output gate_up = output(gate_up_);
  const simd::Output result = output(activated);
  const float* const weights = tuned::values(weights_);
  const auto swiglu = simd::rows().swiglu;

  const auto prepare = [&](int slot) {
    const Index start = assignment.offsets[slot];
    tuned::gemm(assignment.count(slot), 2 * width, hidden, rows_of(input(x_TD_), assignment, slot),
                matrix_of<simd::Input>(matrices_.gate_up_E2FD, slot).t(), gate_up.from(start, 0), Store::Overwrite);
    tuned::parallel(assignment.count(slot), tuned::row_grain(width), [&](Index first, Index end) {
      for (Index i = start + first; i < start + end; ++i) {
        swiglu(gate_up.stored_row(i), weights[assignment.weights[i]], result.stored_row(i), width);
      }
    });
  };
  in_waves(assignment, hidden, prepare, [&](int slot, Index column, Index columns) {
    simd::gemm(assignment.count(slot), columns, width, input(activated).from(assignment.offsets[slot], 0),
               matrix_of<simd::Input>(matrices_.down_EDF, slot).t().from(0, column),
               rows_of(output(out_TD), assignment, slot).from(0, column), Store::Add);
  });
}

void ExpertPass::tuned_backward(const Gradients& gradients) {
  const routing::Assignment& assignment = *assignment_;
  const Index hidden = x_TD_.size(1);
  const Index width = matrices_.down_EDF.size(2);
  const simd::Output gate_up = output(gate_up_);
  const simd::Output activated = output(activated_);
  const float* const weights = tuned::values(weights_);
  float* const dweights = tuned::values(gradients.weights);
  const auto swiglu_backward = simd::rows().swiglu_backward;

  const auto prepare = [&](int slot) {
    const Index start = assignment.offsets[slot];
    tuned::gemm(assignment.count(slot), width, hidden, rows_of(input(dout_TD_), assignment, slot),
                matrix_of<simd::Input>(matrices_.down_EDF, slot), activated.from(start, 0), Store::Overwrite);
    tuned::parallel(assignment.count(slot), tuned::row_grain(width), [&](Index first, Index end) {
      for (Index i = start + first; i < start + end; ++i) {
        const Index weight = assignment.weights[i];
        dweights[weight] = swiglu_backward(gate_up.stored_row(i), weights[weight], activated.stored_row(i), width);
      }
    });
  };
  in_waves(assignment, hidden, prepare, [&](int slot, Index column, Index columns) {
    simd::gemm(assignment.count(slot), columns, 2 * width, input(gate_up_).from(assignment.offsets[slot], 0),
               matrix_of<simd::Input>(matrices_.gate_up_E2FD, slot).from(0, column),
               rows_of(output(gradients.x_TD), assignment, slot).from(0, column), Store::Add);
  });
}

void ExpertPass::tuned_add_weight_gradients(const ExpertMatrices& sums) const {
  const routing::Assignment& assignment = *assignment_;
  const Index hidden = x_TD_.size(1);
  const Index width = matrices_.down_EDF.size(2);
  tuned::parallel(assignment.slots(), 1, [&](Index first, Index end) {
    for (auto slot = static_cast<int>(first); slot < end; ++slot) {
      const Index start = assignment.offsets[slot];
      tuned::gemm(2 * width, hidden, assignment.count(slot), input(gate_up_).from(start, 0).t(),
                  rows_of(input(x_TD_), assignment, slot), matrix_of<simd::Output>(sums.gate_up_E2FD, slot),
                  Store::Add);
      tuned::gemm(hidden, width, assignment.count(slot), rows_of(input(dout_TD_), assignment, slot).t(),
                  input(activated_).from(start, 0), matrix_of<simd::Output>(sums.down_EDF, slot), Store::Add);
    }
  });
}

}  // namespace caravan::kernels
