# cmake -S examples/deploy -B build/deploy -DCMAKE_PREFIX_PATH="$(ferrule --prefix)"
cmake_minimum_required(VERSION 3.25)
project(classify LANGUAGES C CXX)

find_package(Ferrule 0.1 REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE Ferrule::runtime)

add_executable(classify_cpp classify.cc)
target_compile_features(classify_cpp PRIVATE cxx_std_17)
target_link_libraries(classify_cpp PRIVATE Ferrule::runtime)
