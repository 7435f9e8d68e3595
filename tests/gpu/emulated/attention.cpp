// cuDNN's, flash and memory-efficient attention: their layouts and their demands, around one computation in fp32.
// They are boxed, and take their arguments by name, because their signatures grow with PyTorch's versions.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <cmath>

#include "gpu/emulated/settings.h"
#include "gpu/emulated/work.h"

namespace caravan::emulated {
namespace {

using Index = std::int64_t;

enum class Library { Cudnn, Flash, Efficient };

class Call {
 public:
  Call(Library library, const c10::OperatorHandle& op, torch::jit::Stack& stack, int launches)
      : library_(library),
        schema_(op.schema()),
        arguments_(torch::jit::pop(stack, schema_.arguments().size())),
        work_((*this)["query"].toTensor().device(), "attention", schema_.name(), launches),
        q_(input("query")),
        k_(input("key")),
        v_(input("value")) {
    const Index width = q_.size(2);
    require(library == Library::Efficient ? (*this)["custom_mask_type"].toInt() == 1 : (*this)["is_causal"].toBool(),
            "only causal attention is emulated");
    require(width % 8 == 0 && v_.size(2) % 8 == 0, schema_.name(), " needs heads of a multiple of 8");
    require(library == Library::Efficient || (q_.element_size() == 2 && sm() >= 80), schema_.name(), " needs 16 bits");
    require(library != Library::Efficient || q_.size(1) == k_.size(1), schema_.name(), " needs keys for every head");
    require(library != Library::Flash || (width == v_.size(2) && width <= 256), "flash attention needs equal heads");
    find_sequences();
  }

  const c10::IValue& operator[](std::string_view name) const {
    return arguments_.at(schema_.argumentIndexWithName(name).value());
  }

  /// The output, and the log-sum-exp of each head and token.
  std::pair<at::Tensor, at::Tensor> forward() {
    const auto [out, out_THK] = result_like("query", v_.size(2));
    const auto [log_sums, host_sums] = work_.result(log_sums_shape(), at::kFloat);
    if (!dry()) host_sums.fill_(INFINITY);
    for (Index i = 0; const auto& [first, count] : sequences_) {
      const at::Tensor scores = scores_of(first, count);
      log_sums_of(host_sums, i++).copy_(scores.logsumexp(2));
      out_THK.narrow(0, first, count).copy_(scores.softmax(2).bmm(by_head(v_, first, count)).transpose(0, 1));
    }
    work_.end();
    return {out, log_sums};
  }

  std::vector<at::Tensor> backward() {
    const at::Tensor dout = input(schema_.arguments().front().name());
    const at::Tensor out = input("out");
    const at::Tensor log_sums = work_.alias((*this)["logsumexp"].toTensor(), Access::Read);
    const std::array results{result_like("query", q_.size(2)), result_like("key", k_.size(2)),
                             result_like("value", v_.size(2))};
    for (Index sequence = 0; const auto& [first, count] : sequences_) {
      const auto part = [&, first = first, count = count](const at::Tensor& x) { return by_head(x, first, count); };
      const at::Tensor weights = scores_of(first, count).sub_(log_sums_of(log_sums, sequence++).unsqueeze(2)).exp_();
      const at::Tensor dscores =
          part(dout).bmm(part(v_).mT()).sub_(part(dout).mul(part(out)).sum(2, true)).mul_(weights).mul_(scale());
      const std::array gradients{dscores.bmm(part(k_)), dscores.mT().bmm(part(q_)), weights.mT().bmm(part(dout))};
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        const at::Tensor target = results.at(i).second.narrow(0, first, count);
        target.copy_(gradients.at(i).unflatten(0, {target.size(1), -1}).sum(1).transpose(0, 1));
      }
    }
    work_.end();
    return {results[0].first, results[1].first, results[2].first};
  }

 private:
  at::Tensor tensor(std::string_view name) const {
    return (*this)[name].isTensor() ? (*this)[name].toTensor() : at::Tensor();
  }
  double scale() const { return (*this)["scale"].toDouble(); }

  at::Tensor as_tokens(const at::Tensor& x) const {
    return (library_ == Library::Cudnn ? x.transpose(1, 2) : x).flatten(0, -3);
  }

  at::Tensor input(std::string_view name) {
    const at::Tensor x = tensor(name);
    bool aligned = x.stride(-1) == 1 && reinterpret_cast<std::uintptr_t>(x.const_data_ptr()) % 16 == 0;
    for (Index i = 0; i + 1 < x.dim(); ++i) aligned = aligned && x.stride(i) * x.element_size() % 16 == 0;
    require(aligned, schema_.name(), " needs its ", name, " aligned to 16 bytes");
    return as_tokens(work_.alias(x, Access::Read));
  }

  /// On the device in the library's layout, and on the host as THK.
  std::pair<at::Tensor, at::Tensor> result_like(std::string_view name, Index width) {
    const bool swapped = library_ == Library::Cudnn;
    std::vector<Index> sizes = tensor(name).sizes().vec();
    sizes.back() = width;
    if (swapped) std::swap(sizes[1], sizes[2]);
    const auto [result, alias] = work_.result(sizes, q_.scalar_type());
    return {swapped ? result.transpose(1, 2) : result, alias.flatten(0, -3)};
  }

  at::Tensor document_starts() const {
    return library_ == Library::Cudnn ? at::Tensor()
                                      : tensor(library_ == Library::Flash ? "cum_seq_q" : "cu_seqlens_q");
  }

  /// As each library has them on CUDA.
  std::vector<Index> log_sums_shape() const {
    const at::Tensor starts = document_starts();
    const Index heads = q_.size(1);
    const Index batch = starts.defined() ? starts.numel() - 1 : tensor("query").size(0);
    if (library_ == Library::Cudnn) return {batch, heads, q_.size(0) / batch, 1};
    if (library_ == Library::Efficient) return {batch, heads, ((*this)["max_seqlen_q"].toInt() + 31) / 32 * 32};
    return starts.defined() ? std::vector{heads, q_.size(0)} : std::vector{batch, heads, q_.size(0) / batch};
  }

  /// Those of one sequence, by head and token.
  at::Tensor log_sums_of(const at::Tensor& all, Index sequence) const {
    const auto [first, count] = sequences_[sequence];
    return all.dim() == 2 ? all.narrow(1, first, count) : all[sequence].flatten(1).narrow(1, 0, count);
  }

  void find_sequences() {
    const at::Tensor query = tensor("query");
    const at::Tensor starts = document_starts();
    require(starts.defined() && library_ == Library::Flash
                ? query.dim() == 3
                : query.dim() == 4 && (!starts.defined() || query.size(0) == 1),
            schema_.name(), " was given another layout");
    if (dry()) return;
    if (!starts.defined()) {
      const Index seq = q_.size(0) / query.size(0);
      for (Index first = 0; first < q_.size(0); first += seq) sequences_.emplace_back(first, seq);
      return;
    }
    const at::Tensor bounds = work_.alias(starts, Access::Read);
    const Index longest = (*this)[library_ == Library::Flash ? "max_q" : "max_seqlen_q"].toInt();
    for (const int* start = bounds.const_data_ptr<int>(); std::ssize(sequences_) + 1 < bounds.numel(); ++start) {
      require(start[1] - start[0] <= longest, schema_.name(), " was given a sequence beyond the longest");
      sequences_.emplace_back(start[0], start[1] - start[0]);
    }
  }

  /// How many keys a query sees, its own included; 0 for all before it.
  Index window() const {
    if (library_ == Library::Cudnn) return 0;
    if (library_ == Library::Efficient) return (*this)["window_size"].toOptional<Index>().value_or(0);
    return (*this)["window_size_left"].toOptional<Index>().value_or(-1) + 1;
  }

  at::Tensor by_head(const at::Tensor& x_THK, Index first, Index count) const {
    return x_THK.narrow(0, first, count)
        .to(at::kFloat)
        .transpose(0, 1)
        .repeat_interleave(q_.size(1) / x_THK.size(1), 0);
  }

  at::Tensor scores_of(Index first, Index count) const {
    const at::Tensor visible = q_.new_ones({count, count}, at::kBool).tril_();
    if (window() > 0) visible.triu_(1 - window());
    return by_head(q_, first, count)
        .bmm(by_head(k_, first, count).mT())
        .mul_(scale())
        .masked_fill_(visible.logical_not(), -INFINITY);
  }

  Library library_;
  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> arguments_;
  Work work_;
  at::Tensor q_;
  at::Tensor k_;
  at::Tensor v_;
  /// Each one's first token, and its length.
  std::vector<std::pair<Index, Index>> sequences_;
};

/// Returns that are not given get nothing of any use.
void push_results(const c10::OperatorHandle& op, torch::jit::Stack& stack, const std::vector<at::Tensor>& results) {
  for (std::size_t i = 0; i < op.schema().returns().size(); ++i) {
    const bool is_tensor = op.schema().returns()[i].type()->kind() == c10::TypeKind::TensorType;
    stack.push_back(i < results.size() ? results[i] : is_tensor ? c10::IValue(at::Tensor()) : c10::IValue(0));
  }
}

template <Library kLibrary>
void forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto [out, log_sums] = Call(kLibrary, op, *stack, 1).forward();
  push_results(op, *stack, {out, log_sums});
}

template <Library kLibrary>
void backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // Flash attention has three kernels, and two more that sum the gradients of shared keys and values. The others are
  // taken to have as many.
  push_results(op, *stack, Call(kLibrary, op, *stack, 5).backward());
}

Index choose(const at::Tensor& q, const at::Tensor& /*k*/, const at::Tensor& v,
             const std::optional<at::Tensor>& /*mask*/, double /*dropout*/, bool /*causal*/,
             std::optional<double> /*scale*/, bool /*gqa*/) {
  const bool heads_suit = q.size(3) % 8 == 0 && v.size(3) % 8 == 0 && q.size(3) <= 192 && v.size(3) <= 128;
  const bool cudnn = sm() >= 90 && heads_suit && !at::globalContext().deterministicAlgorithms();
  return static_cast<Index>(cudnn ? at::SDPBackend::cudnn_attention : at::SDPBackend::flash_attention);
}

template <c10::BoxedKernel::BoxedKernelFunction* kFunction>
torch::CppFunction boxed() {
  return torch::CppFunction::makeFromBoxedFunction<kFunction>();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_fused_sdp_choice", choose);
  library.impl("_scaled_dot_product_cudnn_attention", boxed<forward<Library::Cudnn>>());
  library.impl("_scaled_dot_product_cudnn_attention_backward", boxed<backward<Library::Cudnn>>());
  library.impl("_flash_attention_forward", boxed<forward<Library::Flash>>());
  library.impl("_flash_attention_backward", boxed<backward<Library::Flash>>());
  library.impl("_efficient_attention_forward", boxed<forward<Library::Efficient>>());
  library.impl("_efficient_attention_backward", boxed<backward<Library::Efficient>>());
}

}  // namespace caravan::emulated
