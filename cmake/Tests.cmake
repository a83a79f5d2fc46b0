find_package(GTest REQUIRED)

# These need only the runtime, so that it can be tested alone under ThreadSanitizer.
file(GLOB runtime_test_sources CONFIGURE_DEPENDS tests/runtime/*.cc)
add_executable(ferrule_runtime_tests ${runtime_test_sources})
target_compile_options(ferrule_runtime_tests PRIVATE -O0)
target_link_libraries(ferrule_runtime_tests PRIVATE ferrule_runtime GTest::gtest_main)

if(NOT FERRULE_COMPILER)
  return()
endif()

# A CUDA driver that interprets PTX. It has a folder of its own, so that only a process that asks for it finds it.
file(GLOB_RECURSE emulator_sources CONFIGURE_DEPENDS tests/cuda_emulator/*.cc)
add_library(ferrule_cuda_emulator SHARED ${emulator_sources})
set_target_properties(ferrule_cuda_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/emulator)
target_include_directories(ferrule_cuda_emulator PRIVATE tests/cuda_emulator)
target_link_libraries(ferrule_cuda_emulator PRIVATE ferrule_common)
# Its arithmetic must round and wrap as PTX says, and its loops over lanes must be vectorised, with a real FMA.
target_compile_options(ferrule_cuda_emulator PRIVATE -O2 -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(ferrule_cuda_emulator PRIVATE -march=x86-64-v3)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cc)
add_executable(ferrule_tests ${test_sources})
target_compile_options(ferrule_tests PRIVATE -O0)
target_link_libraries(ferrule_tests PRIVATE ferrule GTest::gtest_main)
if(FERRULE_SANITIZE MATCHES address)
  target_compile_definitions(ferrule_tests PRIVATE FERRULE_SANITIZE_ADDRESS)
endif()

add_executable(ferrule_fuzz EXCLUDE_FROM_ALL tests/fuzz/readers.cc)
# By path: -fsanitize=fuzzer would put libstdc++ before ASan's library, which must be first.
target_link_libraries(ferrule_fuzz PRIVATE ferrule ${sanitizer_libraries}/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)

# The examples are built on their own. This is never built, and only shows them to the linter.
add_library(examples OBJECT EXCLUDE_FROM_ALL examples/plugin/histogram.cc examples/deploy/classify.cc)
target_include_directories(examples PRIVATE include)
set_target_properties(examples PROPERTIES UNITY_BUILD OFF)
