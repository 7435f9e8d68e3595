#include "runtime/probe/survey.h"

#include "runtime/kernels/adamw.h"
#include "runtime/kernels/attention.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/linear.h"
#include "runtime/probe/storage.h"
#include "runtime/probe/survey_context.h"
#include "runtime/probe/timing.h"

namespace caravan::probe {
namespace {

using cluster::Survey;

/// Times the trainer's kernels on all ranks at once.
class Kernels {
 public:
  explicit Kernels(const SurveyContext& context)
      : context_(context),
        type_(context.options.precision == cluster::Precision::Bf16 ? at::kBFloat16 : at::kFloat),
        path_(context.backend.device().is_cpu() && type_ == at::kFloat ? kernels::Path::Tuned : kernels::Path::Fused) {}

  Survey::Gemm gemm(Index m, Index n, Index k, Seconds spell) const {
    const at::Tensor x = random_operand({m, k}, context_.backend.device(), type_);
    const at::Tensor weight = random_operand({n, k}, context_.backend.device(), type_);
    const cluster::GemmShape shape{static_cast<double>(m), static_cast<double>(n), static_cast<double>(k)};
    return {shape, shape.flops() / quickest(spell, [&] { kernels::matmul(path_, x, weight.t()); })};
  }

  FlopRate attention(Index seq, Seconds spell) const {
    const at::Tensor heads = random_operand({context_.side, context_.on_cpu() ? 4 : 32, context_.on_cpu() ? 64 : 128},
                                            context_.backend.device(), type_);
    const auto both_passes = [&] { kernels::attention(path_, {heads, heads, heads}, {seq}).backward(heads); };
    return Flops(3.5 * static_cast<double>(2 * seq * heads.numel())) / quickest(spell, both_passes);
  }

  Bandwidth memory(Seconds spell) const {
    // On a CPU the parts take turns: each is short enough to run undisturbed, and has left the cache by its next turn.
    const Index parts = context_.on_cpu() ? 32 : 1;
    const at::Tensor arrays = context_.filled({parts, 4, context_.most_values() / 2 / parts + 1040});
    const at::Tensor one = arrays.new_ones({});
    Index next = 0;
    return Bytes(2 * static_cast<double>(arrays[0].nbytes())) / quickest(spell, [&] {
             const at::Tensor part = arrays[next++ % parts];
             kernels::adamw(path_, {}, one, {part[0], part[1], part[2], part[3]});
           });
  }

 private:
  /// This rank's quickest call.
  Seconds quickest(Seconds spell, const std::function<void()>& work) const {
    const int calls = context_.on_cpu() ? 1 : 8;  // waiting for a GPU takes as long as a small kernel
    const auto once = [&] {
      const Stopwatch stopwatch;
      for (int i = 0; i < calls; ++i) work();
      context_.finish();
      return stopwatch.elapsed() / calls;
    };
    Seconds best = once();
    context_.world.barrier();
    const Stopwatch all;
    for (int tries = 0; tries < 2 || all.elapsed() < spell; ++tries) best = std::min(best, once());
    return best;
  }

  const SurveyContext& context_;
  at::ScalarType type_;
  kernels::Path path_;
};

std::vector<Survey::Member> measure_members(const SurveyContext& context) {
  const Kernels kernels(context);
  // A CPU's GEMM is short enough to fit between two turns of another process.
  const Index side = context.on_cpu() ? context.side * 3 / 8 : context.side;
  Survey::Member own;
  for (int moment = 0; moment < 3; ++moment) {
    own.gemm = std::max(own.gemm, kernels.gemm(side, side, side, context.options.spell).rate);
    own.memory = std::max(own.memory, kernels.memory(context.options.spell / 2));
  }
  while (std::ranges::count(context.nodes[own.node], context.world.index()) == 0) ++own.node;
  return context.world.all_gather_value(own);
}

void measure_shapes(const SurveyContext& context, Survey& found) {
  const Kernels kernels(context);
  const Seconds spell = context.options.spell / 2;
  // Squares; the few rows that one expert gets; a narrow layer, and the way back from it.
  constexpr Index kDivisors[][3] = {{1, 1, 1},  {2, 2, 2}, {8, 8, 8}, {64, 1, 1},
                                    {16, 1, 1}, {4, 1, 1}, {1, 8, 1}, {1, 1, 8}};
  for (const auto& [m, n, k] : kDivisors) {
    Survey::Gemm& gemm =
        found.gemms.emplace_back(kernels.gemm(context.side / m, context.side / n, context.side / k, spell));
    gemm.rate = median(context.world.all_gather_value(gemm.rate));
  }
  for (const Index sequences : {8, 4, 2, 1}) {
    const Index seq = context.side / sequences;
    found.attention.push_back(
        {static_cast<int>(seq), median(context.world.all_gather_value(kernels.attention(seq, spell)))});
  }
}

}  // namespace

SurveyContext::SurveyContext(train::Backend& its_backend, const SurveyOptions& its_options)
    : backend(its_backend),
      options(its_options),
      world(comm::Group::world(backend.transport())),
      side(options.side.value_or(largest_side(backend))) {
  const std::vector<std::string> names = world.all_gather_text(backend.transport().host());
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto node = static_cast<std::size_t>(std::ranges::find(hosts, names[rank]) - hosts.begin());
    if (node == hosts.size()) {
      hosts.push_back(names[rank]);
      nodes.emplace_back();
    }
    nodes[node].push_back(rank);
  }
}

at::Tensor SurveyContext::filled(at::IntArrayRef shape) const { return random_values(shape, backend.device()); }

void SurveyContext::finish() const {
  if (!backend.device().is_cpu()) filled({}).item();
  backend.check();
}

Survey survey(train::Backend& backend, const SurveyOptions& options) {
  const SurveyContext context(backend, options);
  Survey found{.hosts = context.hosts};
  if (options.members) found.members = measure_members(context);
  if (options.shapes) measure_shapes(context, found);
  if (options.pairs && context.nodes.size() > 1) found.pairs = measure_pairs(context);
  if (options.oversubscription && context.nodes.size() >= 4) found.oversubscription = measure_oversubscription(context);
  if (options.collectives) found.collectives = measure_collectives(context);
  kernels::release_all_idle_buffers();
  if (options.storage) found.storage = measure_storage(context.world, *options.storage, 5 * options.spell);
  return found;
}

}  // namespace caravan::probe
