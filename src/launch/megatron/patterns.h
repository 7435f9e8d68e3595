#pragma once

#include <optional>
#include <string_view>
#include <vector>

// The two small languages in Megatron-LM's arguments. Each gives nothing for a text that is not in it, or is too long.
namespace caravan::launch::megatron {

/// A Python list of ones and zeros, perhaps of parts that are added and repeated: "([0]*3+[1]*58)".
std::optional<std::vector<int>> read_marks(std::string_view expression);

/// The layers in each chunk of a pipeline's layout: "Et*3|(tt|)*29,mL".
std::optional<std::vector<int>> read_chunks(std::string_view layout);

}  // namespace caravan::launch::megatron
