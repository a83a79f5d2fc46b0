# libferrule and the command.

include(cmake/StaticLLVM.cmake)
include(cmake/StaticGlslang.cmake)

# Makes `file` available to the sources of `layer` as "embedded/NAME.inc".
function(embed layer file)
  cmake_path(GET file FILENAME name)
  set(literal ${PROJECT_BINARY_DIR}/generated/embedded/${name}.inc)
  add_custom_command(OUTPUT ${literal} DEPENDS ${file}
                     COMMAND ${CMAKE_COMMAND} -DFROM=${file} -DTO=${literal} -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  add_custom_target(embed_${name} DEPENDS ${literal})
  add_dependencies(ferrule_embedded embed_${name})
  add_dependencies(ferrule_${layer}_layer embed_${name})
  target_include_directories(ferrule_${layer}_layer PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()

add_library(ferrule SHARED)
add_layers(ferrule arith target loop te ir ops kernels passes codegen import emit driver tools standalone cli)
set_target_properties(ferrule_import_layer PROPERTIES UNITY_BUILD_BATCH_SIZE 8)  # Too large for one file.
target_link_libraries(ferrule_codegen_layer PRIVATE ferrule_llvm ferrule_glslang)
find_library(MINIZIP NAMES libminizip.a minizip REQUIRED)
find_library(SNAPPY NAMES libsnappy.a snappy REQUIRED)
target_link_libraries(ferrule PUBLIC ferrule_runtime PRIVATE ${MINIZIP} ${SNAPPY} ferrule_llvm ferrule_glslang)

add_custom_target(ferrule_embedded)
file(GLOB page_parts CONFIGURE_DEPENDS src/cli/page/*)
foreach(part IN LISTS page_parts)
  embed(cli ${part})
endforeach()

# What `--emit shared` links into a model's library, for each architecture. It needs none of their headers.
find_program(CLANG clang-19 REQUIRED)
foreach(architecture x86_64 aarch64)
  set(object ${PROJECT_BINARY_DIR}/generated/entry_${architecture}.o)
  add_custom_command(OUTPUT ${object} DEPFILE ${object}.d COMMAND_EXPAND_LISTS
                     COMMAND ${CLANG} --target=${architecture}-linux-gnu -std=c17 -O2 -Wall -Wextra -Werror -fPIC
                             -ffreestanding -nostdlibinc $<$<STREQUAL:${architecture},aarch64>:-mno-outline-atomics>
                             -I${PROJECT_SOURCE_DIR}/src -MD -MF ${object}.d
                             -c ${PROJECT_SOURCE_DIR}/src/standalone/entry.c -o ${object})
  embed(standalone ${object})
endforeach()

add_executable(ferrule_cli src/main.cc)
set_target_properties(ferrule_cli PROPERTIES OUTPUT_NAME ferrule INSTALL_RPATH $ORIGIN/../lib)
target_link_libraries(ferrule_cli PRIVATE ferrule)
