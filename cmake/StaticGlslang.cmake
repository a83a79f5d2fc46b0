# Defines ferrule_glslang: glslang as static archives. Which archives there are differs between releases.

find_path(GLSLANG_INCLUDE glslang/Include/glslang_c_interface.h REQUIRED)

set(glslang_archives)
foreach(name glslang SPIRV MachineIndependent GenericCodeGen OGLCompiler OSDependent
        glslang-default-resource-limits SPIRV-Tools-opt SPIRV-Tools)
  find_library(GLSLANG_${name} lib${name}.a)
  if(GLSLANG_${name})
    list(APPEND glslang_archives ${GLSLANG_${name}})
  endif()
endforeach()

add_library(ferrule_glslang INTERFACE)
target_include_directories(ferrule_glslang SYSTEM INTERFACE ${GLSLANG_INCLUDE})
target_link_libraries(ferrule_glslang INTERFACE ${glslang_archives})
