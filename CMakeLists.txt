cmake_minimum_required(VERSION 3.25)
project(ferrule VERSION 0.1.0 LANGUAGES CXX)

option(FERRULE_TESTS "Build the C++ tests" OFF)
option(FERRULE_PYTHON "Build the Python extension" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH $ORIGIN)

include(cmake/StaticLLVM.cmake)
include(cmake/StaticGlslang.cmake)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_library(ferrule_common INTERFACE)
target_include_directories(ferrule_common INTERFACE include src)
target_link_libraries(ferrule_common INTERFACE fmt::fmt Threads::Threads)
target_compile_options(ferrule_common INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       -fno-semantic-interposition -ffunction-sections)

# Each layer is an object library, so that no operator's registration is dropped by the linker.
function(add_layers library)
  foreach(layer ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${layer}/*.cc)
    add_library(ferrule_${layer}_layer OBJECT ${sources})
    target_link_libraries(ferrule_${layer}_layer PUBLIC ferrule_common)
    target_link_libraries(${library} PRIVATE ferrule_${layer}_layer)
  endforeach()
  target_link_libraries(${library} PUBLIC ferrule_common)
  # Pool threads may still be spinning in the library when its user closes it, so it is never unloaded.
  target_link_options(${library} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
                      LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--build-id LINKER:-z,defs
                      LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
endfunction()

add_library(ferrule_runtime SHARED)
add_layers(ferrule_runtime support runtime)
target_link_libraries(ferrule_runtime PRIVATE ${CMAKE_DL_LIBS})

add_library(ferrule SHARED)
add_layers(ferrule arith target loop te ir ops kernels passes codegen import driver)
set_target_properties(ferrule_import_layer PROPERTIES UNITY_BUILD_BATCH_SIZE 8)  # Too large for one file.
target_link_libraries(ferrule_codegen_layer PRIVATE ferrule_llvm ferrule_glslang)
target_link_libraries(ferrule PUBLIC ferrule_runtime PRIVATE ferrule_llvm ferrule_glslang)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(ferrule_cli ${cli_sources})
set_target_properties(ferrule_cli PROPERTIES OUTPUT_NAME ferrule)
target_compile_definitions(ferrule_cli PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferrule_cli PRIVATE ferrule ZLIB::ZLIB)

if(FERRULE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cc)
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${binding_sources})
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)
  target_compile_definitions(_core PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(_core PRIVATE ferrule Python::NumPy)
  # Beside the package's sources, so that the checkout is importable as it stands.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/ferrule)
endif()

if(FERRULE_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cc)
  add_executable(ferrule_tests ${test_sources})
  target_compile_options(ferrule_tests PRIVATE -O0)
  target_link_libraries(ferrule_tests PRIVATE ferrule GTest::gtest_main)

  # The plugin is built on its own. This is never built, and only shows it to the linter.
  add_library(plugin_example OBJECT EXCLUDE_FROM_ALL examples/plugin/histogram.cc)
  target_include_directories(plugin_example PRIVATE include)
endif()
