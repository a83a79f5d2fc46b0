# cmake -S examples/plugin -B build/plugin -DCMAKE_PREFIX_PATH="$(ferrule --prefix)"
cmake_minimum_required(VERSION 3.25)
project(histogram LANGUAGES CXX)

find_package(Ferrule REQUIRED)

add_library(histogram MODULE histogram.cc)
target_compile_features(histogram PRIVATE cxx_std_20)
target_link_libraries(histogram PRIVATE Ferrule::runtime)
