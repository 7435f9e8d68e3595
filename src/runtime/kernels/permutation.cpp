#include "runtime/kernels/permutation.h"

#include "base/math.h"
#include "placement/placement.h"
#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/transfer.h"
#include "runtime/kernels/tuned.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

Permutation sort_on_host(const at::Tensor& keys_RW, int key_count) {
  const placement::Assignment sorted = placement::assign(download<int>(keys_RW), 1, key_count);
  std::vector<int> places(keys_RW.numel(), -1);
  for (int place = 0; place < sorted.entries(); ++place) places[sorted.weights[place]] = place;
  return {upload(places, keys_RW.device()).view(keys_RW.sizes()),
          upload(std::vector<int>(sorted.weights.begin(), sorted.weights.end()), keys_RW.device()),
          upload(std::vector<int>(sorted.offsets.begin() + 1, sorted.offsets.end()), keys_RW.device())};
}

Permutation sort_on_gpu(const at::Tensor& keys_RW, int key_count, Index copies) {
  Permutation sorted{keys_RW.new_empty(keys_RW.sizes()), keys_RW.new_empty({copies}), keys_RW.new_empty({key_count})};
  const Index tiles = std::max<Index>(gpu::a_thread_each(keys_RW.numel()).x, 1);
  const at::Tensor counts = keys_RW.new_empty({tiles, key_count});
  const at::Tensor totals = keys_RW.new_empty({key_count});
  gpu::Launch launch(keys_RW);
  const gpu::Sort sort{.keys = launch.values<int>(keys_RW, Read),
                       .places = launch.values<int>(sorted.places_RW, Update),
                       .sources = launch.values<int>(sorted.sources, Write),
                       .counts = launch.values<int>(counts, Update),
                       .totals = launch.values<int>(totals, Update),
                       .ends = launch.values<int>(sorted.ends, Write),
                       .size = c10::checked_convert<int>(keys_RW.numel(), "a count of routes"),
                       .key_count = key_count,
                       .tiles = static_cast<int>(tiles)};
  launch(gpu::SortCount{sort}, {tiles});
  launch(gpu::SortScan{sort}, gpu::a_warp_each(key_count));
  launch(gpu::SortPlace{sort}, {tiles});
  return sorted;
}

/// The row that each copy is of.
at::Tensor rows_of(const Permutation& permutation) {
  return permutation.sources.to(at::kLong).div_(permutation.places_RW.size(1), "trunc");
}

template <typename Kernel>
void move_on_gpu(const at::Tensor& x_RD, const at::Tensor& copies, const Permutation& permutation) {
  constexpr bool kCombines = std::is_same_v<Kernel, gpu::Combine>;
  gpu::Launch launch(x_RD);
  const gpu::Permute arguments{.rows = launch.matrix(x_RD, kCombines ? Write : Read),
                               .copies = launch.matrix(copies, kCombines ? Read : Write),
                               .places = launch.values<int>(permutation.places_RW, Read),
                               .row_count = x_RD.size(0),
                               .width = static_cast<int>(x_RD.size(1)),
                               .places_each = static_cast<int>(permutation.places_RW.size(1))};
  launch(Kernel{arguments}, gpu::a_warp_each(x_RD.size(0)));
}

void add_rows_on_gpu(const at::Tensor& sum, const at::Tensor& index, const at::Tensor& rows) {
  const auto [sorted, order] = index.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  gpu::Launch launch(rows);
  const gpu::AddSortedRows arguments{.rows = launch.matrix(rows, Read),
                                     .sums = launch.matrix(sum, Update),
                                     .sorted = launch.values<gpu::Index>(sorted, Read),
                                     .order = launch.values<gpu::Index>(order, Read),
                                     .row_count = rows.size(0),
                                     .width = static_cast<int>(rows.size(1))};
  launch(arguments, {gpu::a_warp_each(rows.size(0)).x, ceil_div<gpu::Index>(launch.packs(rows.size(1)), gpu::kLanes)});
}

}  // namespace

Permutation sort_by_key(Path path, const at::Tensor& keys_RW, int key_count, std::optional<Index> copies) {
  if (!gpu::runs(path, keys_RW)) return sort_on_host(keys_RW, key_count);
  return sort_on_gpu(keys_RW, key_count, copies.value_or(keys_RW.numel()));
}

at::Tensor permute(Path path, const at::Tensor& x_RD, const Permutation& permutation) {
  if (!gpu::runs(path, x_RD)) return x_RD.index_select(0, rows_of(permutation));
  at::Tensor copies = x_RD.new_empty({permutation.size(), x_RD.size(1)});
  move_on_gpu<gpu::Permute>(x_RD, copies, permutation);
  return copies;
}

at::Tensor combine(Path path, const at::Tensor& copies, const Permutation& permutation) {
  const std::array shape{permutation.places_RW.size(0), copies.size(1)};
  if (!gpu::runs(path, copies)) {
    const at::Tensor sums = copies.new_zeros(shape, at::kFloat);
    add_rows(path, sums, rows_of(permutation), copies);
    return sums.to(copies.scalar_type());
  }
  at::Tensor x_RD = copies.new_empty(shape);
  move_on_gpu<gpu::Combine>(x_RD, copies, permutation);
  return x_RD;
}

void add_rows(Path path, const at::Tensor& sum, const at::Tensor& index, const at::Tensor& rows) {
  if (gpu::runs(path, sum)) return add_rows_on_gpu(sum, index, rows);
  if (path != Path::Tuned) {
    sum.index_add_(0, index, rows.to(at::kFloat));
    return;
  }
  simd::Output target = tuned::output(sum);
  target.index = index.data_ptr<Index>();
  const simd::Input source = tuned::input(rows);
  const auto add = simd::rows().add;
  // Rows may repeat, so threads divide the columns.
  tuned::parallel(rows.size(1), 256, [&](Index first, Index end) {
    for (Index i = 0; i < rows.size(0); ++i)
      add(target.stored_row(i) + first, source.stored_row(i) + first, end - first);
  });
}

}  // namespace caravan::kernels
