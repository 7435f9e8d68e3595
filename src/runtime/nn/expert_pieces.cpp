#include "runtime/nn/expert_pieces.h"

namespace caravan::nn {
namespace {

using model::ExpertStorage;

/// One of an expert's three matrices, within the stack that transformers keeps it in.
struct Matrix {
  Matrix(const ExpertPieces& layer, int its_expert, int projection)
      : expert(its_expert),
        is_down(projection == 2),
        rows(is_down ? layer.hidden : layer.block.width),
        columns(is_down ? layer.block.width : layer.hidden),
        all_rows(is_down ? rows : 2 * rows),
        row_step(layer.names.experts == ExpertStorage::Interleaved && !is_down ? 2 : 1),
        first_row(projection != 1 ? 0
                  : row_step == 2 ? 1
                                  : rows),
        name(fmt::format("{}{}.experts.{}.{}", layer.prefix, layer.names.moe_block, expert,
                         layer.names.expert.at(projection))),
        module(fmt::format("{}{}.experts", layer.prefix, layer.names.loaded_block)),
        stack(module + (is_down ? ".down_proj" : ".gate_up_proj")) {}

  std::int64_t expert;
  bool is_down;
  std::int64_t rows;
  std::int64_t columns;
  // Its rows among those of the expert's entry.
  std::int64_t all_rows;
  std::int64_t row_step;
  std::int64_t first_row;
  std::string name;
  std::string module;
  std::string stack;
};

std::vector<Place> places_of(const ExpertPieces& layer, const Matrix& m) {
  const std::int64_t entry = m.expert * m.all_rows * m.columns;
  Place by_rows{m.stack, {layer.block.experts, m.all_rows, m.columns}, entry + m.first_row * m.columns};
  switch (layer.names.experts) {
    case ExpertStorage::Apart: break;
    case ExpertStorage::Stacked: {
      const std::string name =
          fmt::format("{}{}.{}_linear.weight", layer.prefix, layer.names.moe_block, m.is_down ? "output" : "input");
      return {{name, by_rows.shape, by_rows.offset}, by_rows};
    }
    case ExpertStorage::Interleaved:
      // MXFP4 has them the other way round, so that its blocks lie along a GEMM's sums.
      return {{m.stack, {layer.block.experts, m.columns, m.all_rows}, entry + m.first_row, {m.row_step, m.all_rows}},
              {m.stack + "_blocks", by_rows.shape, by_rows.offset, {m.row_step * m.columns, 1}}};
  }
  return {by_rows};
}

Piece weight_of(const ExpertPieces& layer, const Matrix& m) {
  return {.name = m.name + ".weight",
          .shape = {m.rows, m.columns},
          .share = layer.slice,
          .cut_dimension = m.is_down ? 1 : 0,
          .places = places_of(layer, m),
          .is_saved_in_place = layer.names.experts != ExpertStorage::Apart,
          .is_projection = true};
}

Piece in_place(std::string name, Shape shape, Init init, Place place) {
  return {.name = std::move(name),
          .shape = std::move(shape),
          .init = init,
          .places = {std::move(place)},
          .is_saved_in_place = true};
}

Piece bias_of(const ExpertPieces& layer, const Matrix& m) {
  return in_place(
      m.name + ".bias", {m.rows}, Init::Zeros,
      {m.stack + "_bias", {layer.block.experts, m.all_rows}, m.expert * m.all_rows + m.first_row, {m.row_step}});
}

/// PEFT wraps the module once for each stack, the first one innermost.
std::string adapter_name(const Matrix& m, char matrix) {
  return fmt::format("{}{}.lora_{}.weight", m.module, m.is_down ? "" : ".base_layer", matrix);
}

/// Gate and up projection share one. The experts' lie below each other.
Piece lora_a_of(const ExpertPieces& layer, const Matrix& m) {
  const std::int64_t rank = layer.lora_rank;
  return as_adapter(
      in_place(m.name + ".lora_A.weight", {rank, m.columns}, Init::Uniform,
               {adapter_name(m, 'A'), {layer.block.experts * rank, m.columns}, m.expert * rank * m.columns}));
}

/// The experts' columns come in turn.
Piece lora_b_of(const ExpertPieces& layer, const Matrix& m) {
  const std::int64_t width = layer.block.experts * layer.lora_rank;
  return as_adapter(in_place(m.name + ".lora_B.weight", {m.rows, layer.lora_rank}, Init::Zeros,
                             {adapter_name(m, 'B'),
                              {m.all_rows, width},
                              m.first_row * width + m.expert,
                              {m.row_step * width, layer.block.experts}}));
}

}  // namespace

std::vector<Stack> ExpertPieces::stacks() const {
  std::vector<Stack> all{Stack::GateUp, Stack::Down};
  if (block.bias) all.insert(all.end(), {Stack::GateUpBias, Stack::DownBias});
  if (lora_rank > 0)
    all.insert(all.end(), {Stack::GateUpLoraA, Stack::GateUpLoraB, Stack::DownLoraA, Stack::DownLoraB});
  return all;
}

std::vector<Piece> ExpertPieces::of(Stack stack, int expert) const {
  const auto made = [&](auto piece_of, std::initializer_list<int> projections) {
    std::vector<Piece> pieces;
    for (const int projection : projections) pieces.push_back(piece_of(*this, Matrix(*this, expert, projection)));
    return pieces;
  };
  switch (stack) {
    case Stack::GateUp: return made(weight_of, {0, 1});
    case Stack::Down: return made(weight_of, {2});
    case Stack::GateUpBias: return made(bias_of, {0, 1});
    case Stack::DownBias: return made(bias_of, {2});
    case Stack::GateUpLoraA: return made(lora_a_of, {0});
    case Stack::GateUpLoraB: return made(lora_b_of, {0, 1});
    case Stack::DownLoraA: return made(lora_a_of, {2});
    case Stack::DownLoraB: return made(lora_b_of, {2});
  }
  return {};
}

}  // namespace caravan::nn
