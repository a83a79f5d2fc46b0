#include "codegen/spirv/glslang.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>

#include <memory>

#include "support/error.h"

namespace ferrule::codegen {

std::string compile_glsl(const std::string& source) {
  [[maybe_unused]] static const int initialized = glslang_initialize_process();
  glslang_resource_t limits = *glslang_default_resource();
  limits.max_compute_work_group_size_x = INT32_MAX;  // The device's limits are checked when it is known.
  constexpr auto rules =
      static_cast<glslang_messages_t>(GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT);
  const glslang_input_t input{.language = GLSLANG_SOURCE_GLSL,
                              .stage = GLSLANG_STAGE_COMPUTE,
                              .client = GLSLANG_CLIENT_VULKAN,
                              .client_version = GLSLANG_TARGET_VULKAN_1_2,
                              .target_language = GLSLANG_TARGET_SPV,
                              .target_language_version = GLSLANG_TARGET_SPV_1_5,
                              .code = source.c_str(),
                              .default_version = 460,
                              .default_profile = GLSLANG_NO_PROFILE,
                              .messages = rules,
                              .resource = &limits};
  auto refusal = [](const char* log) {
    return Error(ErrorKind::Internal, "internal error: glslang refused a kernel: {}", log);
  };

  std::shared_ptr<glslang_shader_t> shader(glslang_shader_create(&input), glslang_shader_delete);
  if (glslang_shader_preprocess(shader.get(), &input) == 0 || glslang_shader_parse(shader.get(), &input) == 0)
    throw refusal(glslang_shader_get_info_log(shader.get()));
  std::shared_ptr<glslang_program_t> program(glslang_program_create(), glslang_program_delete);
  glslang_program_add_shader(program.get(), shader.get());
  if (glslang_program_link(program.get(), rules) == 0)
    throw refusal(glslang_program_get_info_log(program.get()));
  glslang_program_SPIRV_generate(program.get(), GLSLANG_STAGE_COMPUTE);
  return {reinterpret_cast<const char*>(glslang_program_SPIRV_get_ptr(program.get())),
          glslang_program_SPIRV_get_size(program.get()) * sizeof(uint32_t)};
}

}  // namespace ferrule::codegen
