# A build folder, `cmake --install` and a wheel share one layout, so the programs find their files from their own place:
#
#   bin/                     caravan, caravan-worker
#   lib/                     libcaravan_mpi.so, libcaravan_gpu.so
#   lib/caravan/libcaravan_http.so  the server of `monitor --listen`
#   lib/caravan/python/      the package, for the programs' child processes
#   lib/caravan/interpreter  names the Python for those; not in a wheel
#   lib/caravan/trainer.txt  what the worker was built against
#   lib/caravan/source/      what `caravan install-trainer` builds; not in a build folder
#   lib/cmake/Caravan/       for find_package
include(CMakePackageConfigHelpers)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/caravan)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/lib/caravan/python SYMBOLIC)
file(WRITE ${PROJECT_BINARY_DIR}/lib/caravan/interpreter "${CARAVAN_PYTHON}\n")

# Installs targets that go on finding the libraries that they were linked with.
function(caravan_install_linked component folder)
  # CMake leaves out folders within the project, and .venv is one.
  set(folders "")
  if(component STREQUAL "trainer")
    foreach(library ${torch_cpu} ${gpu_runtime} ${gpu_collectives} ${gpu_compiler})
      cmake_path(GET library PARENT_PATH parent)
      cmake_path(NORMAL_PATH parent)
      list(APPEND folders ${parent})
    endforeach()
  endif()
  foreach(target ${ARGN})
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
      if(NOT target STREQUAL "caravan_mpi")
        set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${folders})
      endif()
      install(TARGETS ${target} DESTINATION ${folder} COMPONENT ${component})
    endif()
  endforeach()
endfunction()

# Installs a target of a wheel with copies of the small libraries, which the machine that it goes to may lack.
function(caravan_install_bundled target folder libraries_folder from_target_to_libraries)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${from_target_to_libraries}")
  install(TARGETS ${target} DESTINATION ${folder} COMPONENT planner)
  install(CODE "
    file(GET_RUNTIME_DEPENDENCIES MODULES \"$<TARGET_FILE:${target}>\" RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES \"^lib(fmt|tomlplusplus|pugixml|csv|cpp-httplib)\" PRE_EXCLUDE_REGEXES .)
    file(MAKE_DIRECTORY \"${libraries_folder}\")
    foreach(library \${libraries})
      get_filename_component(name \"\${library}\" NAME)
      file(COPY_FILE \"\${library}\" \"${libraries_folder}/\${name}\")
    endforeach()" COMPONENT planner)
endfunction()

if(SKBUILD)
  set(lib ${SKBUILD_DATA_DIR}/lib)
  caravan_install_bundled(caravan ${SKBUILD_SCRIPTS_DIR} ${lib}/caravan/bundled ../lib/caravan/bundled)
  if(TARGET caravan_http)
    caravan_install_bundled(caravan_http ${lib}/caravan ${lib}/caravan/bundled bundled)
  endif()
  if(TARGET caravan_native)
    caravan_install_bundled(caravan_native caravan ${SKBUILD_PLATLIB_DIR}/caravan/.bundled .bundled)
  endif()
else()
  set(lib lib)
  caravan_install_linked(planner bin caravan)
  caravan_install_linked(planner lib/caravan caravan_http)
  caravan_install_linked(python lib/caravan/python/caravan caravan_native)
  if(CARAVAN_RUNTIME OR CARAVAN_PYTHON_MODULE OR EXISTS ${CARAVAN_PYTHON})
    install(FILES ${PROJECT_BINARY_DIR}/lib/caravan/interpreter DESTINATION lib/caravan COMPONENT planner)
  endif()
endif()

install(DIRECTORY python/caravan DESTINATION ${lib}/caravan/python COMPONENT planner
        FILES_MATCHING PATTERN *.py PATTERN *.pyi PATTERN py.typed PATTERN __pycache__ EXCLUDE)
install(DIRECTORY cmake presets src DESTINATION ${lib}/caravan/source COMPONENT planner)
install(FILES CMakeLists.txt pyproject.toml LICENSE NOTICE DESTINATION ${lib}/caravan/source COMPONENT planner)

write_basic_package_version_file(CaravanConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/CaravanConfig.cmake ${PROJECT_BINARY_DIR}/CaravanConfigVersion.cmake
        DESTINATION ${lib}/cmake/Caravan COMPONENT planner)

if(CARAVAN_RUNTIME)
  caravan_install_linked(trainer bin caravan-worker)
  caravan_install_linked(trainer lib caravan_gpu caravan_mpi)
  install(FILES ${PROJECT_BINARY_DIR}/lib/caravan/trainer.txt DESTINATION lib/caravan COMPONENT trainer)
endif()
