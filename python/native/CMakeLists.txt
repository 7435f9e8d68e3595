if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${CARAVAN_PYTHON})
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "${Python_EXECUTABLE} is missing, older than 3.10, or has no headers (Debian's python3-dev). "
                      "Name another Python with -DCARAVAN_PYTHON, or leave caravan.torch's native module out with "
                      "-DCARAVAN_PYTHON_MODULE=OFF.")
endif()
find_package(pybind11 2.9 CONFIG REQUIRED)

# pybind11_add_module would add link-time optimisation, which is slow and whose flags clang-tidy rejects.
Python_add_library(caravan_native MODULE WITH_SOABI module.cpp)
target_link_libraries(caravan_native PRIVATE caravan_discovery caravan_placement pybind11::headers)
# PyTorch brings its own fmt and pybind11 into the process, so ours stay private.
target_link_options(caravan_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(caravan_native PROPERTIES OUTPUT_NAME _native CXX_VISIBILITY_PRESET hidden)
if(NOT SKBUILD)
  # Beside the sources, so that python/ is a whole package and edits need no build.
  set_target_properties(caravan_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/caravan)
endif()
