# Finds the C++ libraries. With CARAVAN_FETCH, one that is missing is downloaded in the version that Debian 12 has.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

find_package(Threads REQUIRED)
find_package(CLI11 2.1 CONFIG QUIET)
find_package(fmt 9 CONFIG QUIET)
if(fmt_FOUND AND fmt_VERSION VERSION_GREATER_EQUAL 12)
  # Without it, fmt/core.h of 12.2 and later leaves out fmt::format.
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(nlohmann_json 3.11 CONFIG QUIET)
find_package(tomlplusplus 3 CONFIG QUIET)
find_package(pugixml 1.11 CONFIG QUIET)
if(CARAVAN_RUNTIME)
  find_package(hwy 1 CONFIG QUIET)
endif()
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(XXHASH_INCLUDE_DIR)
  add_library(xxHash::headers INTERFACE IMPORTED)
  target_include_directories(xxHash::headers INTERFACE ${XXHASH_INCLUDE_DIR})
endif()

# caravan_need(TARGET DEBIAN package CONDA package FROM repository tag sha256 HEADERS folder [SOURCES file...])
# A download's own CMake files are not run: they bring tests and install rules, and CMake 4 refuses the oldest.
function(caravan_need target)
  cmake_parse_arguments(ARG "" "DEBIAN;CONDA;HEADERS" "FROM;SOURCES" ${ARGN})
  if(TARGET ${target})
    return()
  endif()
  string(REGEX REPLACE "::.*" "" name ${target})
  string(TOLOWER ${name} name)
  set(missing "The C++ library ${name} is missing or too old (Debian's ${ARG_DEBIAN}, conda-forge's ${ARG_CONDA}).")
  if(NOT CARAVAN_FETCH)
    set_property(GLOBAL APPEND_STRING PROPERTY caravan_missing "${missing}\n")
    return()
  endif()

  message(NOTICE "${missing} Downloading it; if that fails, install it.")
  list(POP_FRONT ARG_FROM repository tag sha256)
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
                       URL_HASH SHA256=${sha256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  set(root ${${name}_SOURCE_DIR})
  if(ARG_SOURCES)
    list(TRANSFORM ARG_SOURCES PREPEND ${root}/)
    add_library(fetched_${name} STATIC ${ARG_SOURCES})
    target_compile_options(fetched_${name} PRIVATE -w)
    target_include_directories(fetched_${name} PRIVATE ${root}/${ARG_HEADERS})
  else()
    add_library(fetched_${name} INTERFACE)
  endif()
  target_include_directories(fetched_${name} SYSTEM INTERFACE ${root}/${ARG_HEADERS})
  add_library(${target} ALIAS fetched_${name})
endfunction()

caravan_need(CLI11::CLI11 DEBIAN libcli11-dev CONDA cli11 HEADERS include
             FROM CLIUtils/CLI11 v2.1.2 26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb)
caravan_need(fmt::fmt DEBIAN libfmt-dev CONDA fmt HEADERS include SOURCES src/format.cc
             FROM fmtlib/fmt 9.1.0 5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)
caravan_need(nlohmann_json::nlohmann_json DEBIAN nlohmann-json3-dev CONDA nlohmann_json HEADERS include
             FROM nlohmann/json v3.11.2 d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)
caravan_need(tomlplusplus::tomlplusplus DEBIAN libtomlplusplus-dev CONDA tomlplusplus HEADERS include
             FROM marzer/tomlplusplus v3.3.0 fc1a5eb410f3c67e90e5ad1264a1386d020067cfb01b633cc8c0441789aa6cf2)
caravan_need(pugixml::pugixml DEBIAN libpugixml-dev CONDA pugixml HEADERS src SOURCES src/pugixml.cpp
             FROM zeux/pugixml v1.13 5c5ad5d7caeb791420408042a7d88c2c6180781bf218feca259fd9d840a888e1)
caravan_need(xxHash::headers DEBIAN libxxhash-dev CONDA xxhash HEADERS .
             FROM Cyan4973/xxHash v0.8.1 3bb6b7d6f30c591dd65aaaff1c8b7a5b94d81687998ca9400082c739a690436c)
if(CARAVAN_RUNTIME)
  caravan_need(hwy::hwy DEBIAN libhwy-dev CONDA libhwy HEADERS .
               SOURCES hwy/aligned_allocator.cc hwy/per_target.cc hwy/targets.cc
               FROM google/highway 1.0.3 566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
endif()

get_property(missing GLOBAL PROPERTY caravan_missing)
if(missing)
  message(FATAL_ERROR "${missing}Install what is missing, name its prefix in CMAKE_PREFIX_PATH, or have it downloaded "
                      "with -DCARAVAN_FETCH=ON.")
endif()
