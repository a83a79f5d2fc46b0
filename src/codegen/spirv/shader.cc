#include "codegen/spirv/shader.h"

#include "codegen/spirv/glsl.h"
#include "codegen/spirv/glslang.h"
#include "support/spirv.h"

namespace ferrule::codegen {

std::string compile_shader(const loop::Kernel& kernel) {
  auto compile = [&](ByteAccess access) {
    SpirvModule module = SpirvModule::split(compile_glsl(to_glsl(kernel, access))).front();
    module.preserve_special_floats();  // GLSL could ask for that in one width only.
    return module;
  };
  SpirvModule direct = compile(ByteAccess::Direct);
  if (!direct.declares(SpirvModule::Capability::StorageBuffer8BitAccess)) return direct.bytes();
  return direct.bytes() + compile(ByteAccess::ThroughWords).bytes();
}

}  // namespace ferrule::codegen
