// run_arrays MODEL.frl reads the model's inputs from standard input, and writes its outputs the same way: for
// each, the dtype, the rank and the sizes as 64-bit numbers, and then the elements.

#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>

static size_t byte_count(const ferrule_tensor* tensor) {
  size_t bytes = ferrule_dtype_size(tensor->dtype);
  for (int axis = 0; axis < tensor->rank; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void* take(size_t bytes) {
  void* block = malloc(bytes + 1);
  if (fread(block, 1, bytes, stdin) != bytes) abort();
  return block;
}

static void require(ferrule_status status) {
  if (status == FERRULE_OK) return;
  fputs(ferrule_last_error(), stderr);
  exit(1);
}

int main(int argc, char** argv) {
  ferrule_model* model = NULL;
  ferrule_results* results = NULL;
  require(ferrule_load(argv[argc - 1], 2, 0, &model));
  ferrule_tensor* inputs = calloc(ferrule_input_count(model), sizeof *inputs);
  for (ferrule_tensor* input = inputs; input < inputs + ferrule_input_count(model); ++input) {
    const int64_t* head = take(16);
    *input = (ferrule_tensor){NULL, (ferrule_dtype)head[0], (int32_t)head[1], take(8 * head[1])};
    input->data = take(byte_count(input));
  }
  require(ferrule_run(model, inputs, ferrule_input_count(model), &results));
  for (size_t i = 0; i < ferrule_output_count(model); ++i) {
    const ferrule_tensor* output = ferrule_result(results, i);
    fwrite((int64_t[]){output->dtype, output->rank}, 8, 2, stdout);
    fwrite(output->shape, 8, output->rank, stdout);
    fwrite(output->data, 1, byte_count(output), stdout);
  }
  return 0;
}
