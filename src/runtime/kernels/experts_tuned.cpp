#include "base/math.h"
#include "placement/placement.h"
#include "runtime/kernels/experts.h"
#include "runtime/kernels/transfer.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using simd::Store;
using tuned::input;
using tuned::output;

/// The rows of `view` that one expert reads or adds to.
template <typename View>
View rows_of(View view, const placement::Assignment& assignment, int slot) {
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
void in_waves(const placement::Assignment& assignment, Index width, Prepare prepare, Scatter scatter) {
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

/// Its GEMMs read the rows where they lie and add their results in place, so it never copies them.
class TunedExperts : public ExpertPass {
 public:
  explicit TunedExperts(ExpertInputs inputs)
      : ExpertPass(std::move(inputs)),
        sorted_(placement::assign(download<int>(in_.routes.slots_RW), in_.routes.slots_RW.size(1), in_.routes.slots)) {}

  at::Tensor forward() override;
  Gradients backward(const at::Tensor& dout_RD) override;
  void add_weight_gradients(const ExpertMatrices& sums) const override;

 private:
  const Clamp* clamp() const { return in_.clamp ? &*in_.clamp : nullptr; }

  placement::Assignment sorted_;
};

at::Tensor TunedExperts::forward() {
  const Index hidden = in_.x_RD.size(1);
  const Index width = in_.matrices.down_EDF.size(2);
  at::Tensor out_RD = in_.x_RD.new_zeros(in_.x_RD.sizes());
  gate_up_ = in_.x_RD.new_empty({sorted_.entries(), 2 * width});
  const at::Tensor activated = in_.x_RD.new_empty({sorted_.entries(), width});
  const simd::Output gate_up = output(gate_up_);
  const simd::Output result = output(activated);
  const float* const weights = tuned::values(in_.weights_RW);
  const auto swiglu = simd::rows().swiglu;
  const tuned::Heads bias(in_.matrices.gate_up_bias_E2F);

  const auto prepare = [&](int slot) {
    const Index start = sorted_.offsets[slot];
    tuned::gemm(sorted_.count(slot), 2 * width, hidden, rows_of(input(in_.x_RD), sorted_, slot),
                matrix_of<simd::Input>(in_.matrices.gate_up_E2FD, slot).t(), gate_up.from(start, 0), Store::Overwrite);
    tuned::parallel(sorted_.count(slot), tuned::row_grain(width), [&](Index first, Index end) {
      for (Index i = start + first; i < start + end; ++i) {
        if (bias.data != nullptr) simd::rows().add(gate_up.stored_row(i), bias.at(slot, 0), 2 * width);
        swiglu(gate_up.stored_row(i), weights[sorted_.weights[i]], clamp(), result.stored_row(i), width);
      }
    });
  };
  in_waves(sorted_, hidden, prepare, [&](int slot, Index column, Index columns) {
    simd::gemm(sorted_.count(slot), columns, width, input(activated).from(sorted_.offsets[slot], 0),
               matrix_of<simd::Input>(in_.matrices.down_EDF, slot).t().from(0, column),
               rows_of(output(out_RD), sorted_, slot).from(0, column), Store::Add);
  });
  return out_RD;
}

ExpertPass::Gradients TunedExperts::backward(const at::Tensor& dout_RD) {
  const Index hidden = in_.x_RD.size(1);
  const Index width = in_.matrices.down_EDF.size(2);
  Gradients gradients{dout_RD.new_zeros(dout_RD.sizes()), in_.weights_RW.new_zeros(in_.weights_RW.sizes())};
  dout_RD_ = dout_RD;
  activated_ = dout_RD.new_empty({sorted_.entries(), width});
  const simd::Output gate_up = output(gate_up_);
  const simd::Output activated = output(activated_);
  const float* const weights = tuned::values(in_.weights_RW);
  float* const dweights = tuned::values(gradients.weights_RW);
  const auto swiglu_backward = simd::rows().swiglu_backward;

  const auto prepare = [&](int slot) {
    const Index start = sorted_.offsets[slot];
    tuned::gemm(sorted_.count(slot), width, hidden, rows_of(input(dout_RD_), sorted_, slot),
                matrix_of<simd::Input>(in_.matrices.down_EDF, slot), activated.from(start, 0), Store::Overwrite);
    tuned::parallel(sorted_.count(slot), tuned::row_grain(width), [&](Index first, Index end) {
      for (Index i = start + first; i < start + end; ++i) {
        const Index weight = sorted_.weights[i];
        dweights[weight] =
            swiglu_backward(gate_up.stored_row(i), weights[weight], clamp(), activated.stored_row(i), width);
      }
    });
  };
  in_waves(sorted_, hidden, prepare, [&](int slot, Index column, Index columns) {
    simd::gemm(sorted_.count(slot), columns, 2 * width, input(gate_up_).from(sorted_.offsets[slot], 0),
               matrix_of<simd::Input>(in_.matrices.gate_up_E2FD, slot).from(0, column),
               rows_of(output(gradients.x_RD), sorted_, slot).from(0, column), Store::Add);
  });
  return gradients;
}

void TunedExperts::add_weight_gradients(const ExpertMatrices& sums) const {
  const Index hidden = in_.x_RD.size(1);
  const Index width = in_.matrices.down_EDF.size(2);
  const tuned::Heads bias(sums.gate_up_bias_E2F);
  tuned::parallel(sorted_.slots(), 1, [&](Index first, Index end) {
    for (auto slot = static_cast<int>(first); slot < end; ++slot) {
      const Index start = sorted_.offsets[slot];
      tuned::gemm(2 * width, hidden, sorted_.count(slot), input(gate_up_).from(start, 0).t(),
                  rows_of(input(in_.x_RD), sorted_, slot), matrix_of<simd::Output>(sums.gate_up_E2FD, slot),
                  Store::Add);
      tuned::gemm(hidden, width, sorted_.count(slot), rows_of(input(dout_RD_), sorted_, slot).t(),
                  input(activated_).from(start, 0), matrix_of<simd::Output>(sums.down_EDF, slot), Store::Add);
      for (Index i = start; bias.data != nullptr && i < start + sorted_.count(slot); ++i)
        simd::rows().add(bias.at(slot, 0), input(gate_up_).stored_row(i), 2 * width);
    }
  });
}

}  // namespace

std::shared_ptr<ExpertPass> tuned_experts(ExpertInputs inputs) {
  return std::make_shared<TunedExperts>(std::move(inputs));
}

}  // namespace caravan::kernels
