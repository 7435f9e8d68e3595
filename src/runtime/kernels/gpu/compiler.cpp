#include "runtime/kernels/gpu/compiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>

#include "base/checksum.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/version.h"

// The two libraries have the same interface. Their headers belong to the toolkits.
#ifdef CARAVAN_HIP
#define RTC(name) hiprtc##name
#define RTC_IMAGE(suffix) hiprtcGetCode##suffix
#else
#define RTC(name) nvrtc##name
#define RTC_IMAGE(suffix) nvrtcGetCUBIN##suffix
#endif
extern "C" {
const char* RTC(GetErrorString)(int);
int RTC(Version)(int*, int*);
int RTC(CreateProgram)(void**, const char*, const char*, int, const char* const*, const char* const*);
int RTC(DestroyProgram)(void**);
int RTC(AddNameExpression)(void*, const char*);
int RTC(CompileProgram)(void*, int, const char* const*);
int RTC(GetLoweredName)(void*, const char*, const char**);
int RTC(GetProgramLogSize)(void*, std::size_t*);
int RTC(GetProgramLog)(void*, char*);
int RTC_IMAGE(Size)(void*, std::size_t*);
int RTC_IMAGE()(void*, char*);
}

namespace caravan::kernels::gpu {
namespace {

struct SourceFile {
  const char* name;
  const char* text;
};
constexpr SourceFile kSources[] = {
#include "gpu_sources.inc"
};

void require(int result, std::string_view log = "") {
  if (result != 0) throw RunError("the GPU kernels do not compile: {}\n{}", RTC(GetErrorString)(result), log);
}

std::string read(void* program, int (*size_of)(void*, std::size_t*), int (*get)(void*, char*)) {
  std::size_t size = 0;
  require(size_of(program, &size));
  std::string bytes(size, '\0');
  if (size > 0) require(get(program, bytes.data()));
  return bytes;
}

std::string instance(const char* kernel, Variant variant) {
  return fmt::format("{0}kernel<{0}{1}, {2}, {3}>", "caravan::kernels::gpu::", kernel,
                     variant.bf16 ? "caravan::kernels::gpu::Bf16" : "float", variant.wide ? kWide : 1);
}

/// Of all that decides a binary.
std::string key_of(Variant variant, int sm, const std::string& gpu) {
  int major = 0;
  int minor = 0;
  require(RTC(Version)(&major, &minor));
  std::string all = fmt::format("{} {} {} {}.{} {}", gpu, sm, variant.index(), major, minor, version());
  for (const auto& [name, text] : kSources) all += text;
  return checksum(all);
}

// A kept binary has a line for each symbol, one for the checksum of those and the image, and then the image.

std::string checksum_of(const Binary& binary) {
  return checksum(fmt::format("{}{}", fmt::join(binary.symbols, "\n"), binary.image));
}

std::optional<Binary> read_kept(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  Binary binary{.symbols = std::vector<std::string>(kKernelNames.size())};
  for (std::string& symbol : binary.symbols) std::getline(file, symbol);
  std::string expected;
  std::getline(file, expected);
  binary.image.assign(std::istreambuf_iterator<char>(file), {});
  return checksum_of(binary) == expected ? std::optional(binary) : std::nullopt;
}

}  // namespace

Binary compile_once(Variant variant, int sm, const std::string& gpu) {
  if (cache_folder().empty()) return compile(variant, sm);
  const std::filesystem::path path = std::filesystem::path(cache_folder()) / "kernels" / key_of(variant, sm, gpu);
  if (const std::optional<Binary> kept = read_kept(path)) return *kept;
  Binary binary = compile(variant, sm);
  try {
    create_directories(path.parent_path());
    write_text(path, fmt::format("{}\n{}\n{}", fmt::join(binary.symbols, "\n"), checksum_of(binary), binary.image));
  } catch (const std::exception&) {
    // Without a cache that can be written, every run compiles.
  }
  return binary;
}

Binary compile(Variant variant, [[maybe_unused]] int sm) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : kSources) names.push_back(name), texts.push_back(text);
  void* program = nullptr;
  require(RTC(CreateProgram)(&program, "#include \"runtime/kernels/gpu/kernels.cuh\"\n", "caravan.cu",
                             static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, RTC(DestroyProgram));
  for (const char* const kernel : kKernelNames)
    require(RTC(AddNameExpression)(program, instance(kernel, variant).c_str()));

#ifdef CARAVAN_HIP
  const std::array options{"-std=c++17", "-O3"};
#else
  const std::string target = fmt::format("--gpu-architecture=sm_{}", sm);
  const std::array options{"-std=c++17", target.c_str(), "-lineinfo", "--ptxas-options=-v"};
#endif
  const int result = RTC(CompileProgram)(program, static_cast<int>(options.size()), options.data());
  Binary binary{.log = read(program, RTC(GetProgramLogSize), RTC(GetProgramLog))};
  require(result, binary.log.c_str());
  binary.image = read(program, RTC_IMAGE(Size), RTC_IMAGE());
  for (const char* const kernel : kKernelNames) {
    const char* symbol = nullptr;
    require(RTC(GetLoweredName)(program, instance(kernel, variant).c_str(), &symbol));
    binary.symbols.emplace_back(symbol);
  }
  return binary;
}

}  // namespace caravan::kernels::gpu
