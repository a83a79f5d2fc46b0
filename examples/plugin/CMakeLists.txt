# cmake -S examples/plugin -B build/plugin && cmake --build build/plugin
cmake_minimum_required(VERSION 3.25)
project(histogram LANGUAGES CXX)

set(FERRULE_ROOT ${PROJECT_SOURCE_DIR}/../.. CACHE PATH "A checkout of Ferrule that has been built")
find_library(ferrule_runtime ferrule_runtime PATHS ${FERRULE_ROOT}/build/lib REQUIRED)

add_library(histogram MODULE histogram.cc)
target_compile_features(histogram PRIVATE cxx_std_20)
target_include_directories(histogram PRIVATE ${FERRULE_ROOT}/include)
target_link_libraries(histogram PRIVATE ${ferrule_runtime})
