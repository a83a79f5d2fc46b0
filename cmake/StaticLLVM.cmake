# Defines ferrule_llvm: LLVM and LLD as static archives. Their symbols must stay hidden, because TensorFlow
# and Mesa bring their own LLVM into the process.

find_program(LLVM_CONFIG NAMES llvm-config-19 REQUIRED)

function(llvm_config result)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(output)
  set(${result} ${output} PARENT_SCOPE)
endfunction()

llvm_config(llvm_include --includedir)
llvm_config(llvm_lib --libdir)
llvm_config(llvm_archives --link-static --libfiles x86 aarch64 nvptx passes lto option)
list(FILTER llvm_archives EXCLUDE REGEX "Polly")

find_package(ZLIB REQUIRED)
find_library(ZSTD_ARCHIVE NAMES libzstd.a zstd REQUIRED)  # Unlike zlib, it is not on every machine.

add_library(ferrule_llvm INTERFACE)
target_include_directories(ferrule_llvm SYSTEM INTERFACE ${llvm_include})
# By path, as LLD's imported targets would bring in the shared LLVM.
target_link_libraries(ferrule_llvm INTERFACE ${llvm_lib}/liblldELF.a ${llvm_lib}/liblldCommon.a ${llvm_archives}
                      ZLIB::ZLIB ${ZSTD_ARCHIVE})

# The same release's linker takes a second over these archives, where GNU ld takes a minute.
llvm_config(llvm_bin --bindir)
add_link_options(-B${llvm_bin} -fuse-ld=lld)
