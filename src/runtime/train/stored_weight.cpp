#include "runtime/train/stored_weight.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/constant_pad_nd.h>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "runtime/kernels/transfer.h"

namespace caravan::train {
namespace {

constexpr std::int64_t kMxBlock = 32;
constexpr int kExponentBias = 127;
constexpr double kLargestFp8 = 448;
/// Of FP4, by their codes. The fourth bit is the sign.
constexpr std::array<float, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};

at::Tensor unpacked(const at::Tensor& bytes) {
  const auto value = [](unsigned code) { return kMagnitudes.at(code & 7U) * ((code & 8U) != 0 ? -1.0F : 1.0F); };
  std::vector<float> pairs;
  for (unsigned byte = 0; byte < 256; ++byte) pairs.insert(pairs.end(), {value(byte), value(byte >> 4U)});
  return kernels::upload(pairs, at::kCPU).view({-1, 2}).index_select(0, bytes.to(at::kInt));
}

at::Tensor packed(const at::Tensor& values) {
  std::vector<float> between;
  for (std::size_t i = 1; i < kMagnitudes.size(); ++i)
    between.push_back((kMagnitudes.at(i - 1) + kMagnitudes.at(i)) / 2);
  const at::Tensor codes = at::bucketize(values.abs(), kernels::upload(between, at::kCPU), /*out_int32=*/true)
                               .add_(values.signbit(), 8)
                               .view({-1, 2});
  return codes.select(1, 0).add(codes.select(1, 1), 16).to(at::kByte);
}

}  // namespace

StoredWeight StoredWeight::in_fp8(const std::string& name, const StoredTensor& values, const StoredTensor& scales,
                                  BlockShape block) {
  StoredWeight weight(values);
  weight.scales_ = &scales;
  const nn::Shape& shape = weight.shape_;
  if (shape.size() >= 2 && scales.scalar_type()) {
    const BlockShape matrix{shape.end()[-2], shape.back()};
    const std::int64_t matrices = nn::element_count({shape.begin(), shape.end() - 2});
    // Without blocks, a matrix has one scale.
    for (const BlockShape& tried : {block, matrix}) {
      weight.block_ = {std::max<std::int64_t>(tried[0], 1), std::max<std::int64_t>(tried[1], 1)};
      if (nn::element_count(scales.shape) == matrices * weight.blocks_along(0) * weight.blocks_along(1)) return weight;
    }
  }
  throw InputError("the scales of {} in {} are not one for each block of {} x {}, the config's weight_block_size",
                   quote(name), values.file->path(), block[0], block[1]);
}

StoredWeight StoredWeight::in_mxfp4(const std::string& name, const StoredTensor& blocks, const StoredTensor& scales) {
  nn::Shape expected = scales.shape;
  expected.push_back(kMxBlock / 2);
  if (blocks.shape != expected || expected.size() < 3 || blocks.type != "U8" || scales.scalar_type() != at::kByte)
    throw InputError("{} in {} is not in MXFP4's blocks of 16 bytes, with a byte for each", quote(name),
                     blocks.file->path());
  StoredWeight weight(blocks);
  weight.scales_ = &scales;
  weight.shape_ = scales.shape;
  weight.shape_.back() *= kMxBlock;
  weight.block_ = {1, kMxBlock};
  return weight;
}

std::int64_t StoredWeight::blocks_along(std::size_t dimension) const {
  return ceil_div(shape_[shape_.size() - 2 + dimension], block_.at(dimension));
}

at::Tensor StoredWeight::read(std::int64_t offset, std::int64_t count) const {
  if (!is_quantised()) return values_->read(offset, count);
  const std::int64_t width = shape_.back();
  const std::int64_t height = shape_.end()[-2];
  const std::int64_t first = offset / width;
  const std::int64_t rows = ceil_div(offset + count, width) - first;
  const at::Tensor values = is_packed() ? unpacked(values_->read(first * width / 2, rows * width / 2))
                                        : values_->read(first * width, rows * width).to(at::kFloat);
  std::vector<std::int64_t> scale_rows;
  for (std::int64_t row = first; row < first + rows; ++row)
    scale_rows.push_back(row / height * blocks_along(0) + row % height / block_[0]);
  const std::int64_t across = blocks_along(1);
  const at::Tensor raw =
      scales_->read(scale_rows.front() * across, (scale_rows.back() + 1 - scale_rows.front()) * across);
  const at::Tensor scales =
      raw.scalar_type() == at::kByte ? raw.to(at::kFloat).sub_(kExponentBias).exp2_() : raw.to(at::kFloat);
  return values.view({rows, width})
      .mul_(scales.view({-1, across})
                .index_select(0, kernels::upload(scale_rows, at::kCPU).sub(scale_rows.front()))
                .index_select(1, at::arange(width).div_(block_[1], "floor")))
      .view(-1)
      .narrow(0, offset - first * width, count);
}

NamedTensors StoredWeight::quantise(const std::string& name, const at::Tensor& values) const {
  const std::int64_t height = shape_.end()[-2];
  const std::int64_t width = shape_.back();
  const at::Tensor blocks =
      at::constant_pad_nd(values.to(at::kFloat).view({-1, height, width}),
                          {0, blocks_along(1) * block_[1] - width, 0, blocks_along(0) * block_[0] - height})
          .view({-1, blocks_along(0), block_[0], blocks_along(1), block_[1]});
  at::Tensor scales =
      blocks.abs().amax({2, 4}, true).div_(is_packed() ? kMagnitudes.back() : kLargestFp8).clamp_min_(0x1p-126);
  if (scales_->scalar_type() == at::kByte) scales = scales.log2_().ceil_().exp2_();
  const at::Tensor scaled =
      blocks.div(scales).flatten(3).flatten(1, 2).narrow(1, 0, height).narrow(2, 0, width).contiguous();
  scales = scales.view(scales_->shape);
  if (!is_packed()) {
    return {{name, scaled.clamp_(-kLargestFp8, kLargestFp8).to(at::kFloat8_e4m3fn).view(shape_)},
            {name + std::string(kFp8Scales), scales}};
  }
  return {{name, packed(scaled).view(values_->shape)},
          {name.substr(0, name.size() - kMxfp4Blocks.size()) + std::string(kMxfp4Scales),
           scales.log2_().round_().add_(kExponentBias).to(at::kByte)}};
}

}  // namespace caravan::train
