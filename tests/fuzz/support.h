#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace caravan::fuzz {

/// Each target defines this. It may return, or throw InputError. Anything else is a finding.
void consume(std::string_view input);

/// Writes `input` to a private file of that name, for a reader that takes a path, and returns the path.
std::string as_file(std::string_view input, const std::string& name);

/// Runs one of several readers of an input. Its refusal does not keep the next from running.
void may_refuse(const std::function<void()>& read);

/// For what must hold of every input that is accepted.
void require(bool holds, std::string_view law);

}  // namespace caravan::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
