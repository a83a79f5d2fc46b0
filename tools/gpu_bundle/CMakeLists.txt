# The Python extension alone, for another Python than the checkout's. It links the libraries that are built already.

cmake_minimum_required(VERSION 3.25)
project(ferrule_extension CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_INSTALL_RPATH $ORIGIN/lib)

find_package(fmt REQUIRED)
find_package(Python 3.12 EXACT REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${root}/src/bindings/*.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(_core PROPERTIES UNITY_BUILD ON)
target_include_directories(_core PRIVATE ${root}/include ${root}/src ${NUMPY_INCLUDE})
target_link_libraries(_core PRIVATE fmt::fmt ${root}/build/lib/libferrule.so ${root}/build/lib/libferrule_runtime.so)
install(TARGETS _core DESTINATION .)
