// Runs a classifier from C. It reads one example as raw floats, and prints the best class and its score.
//
// Usage: classify MODEL.frl < EXAMPLE
// The model takes one array of floats, and gives scores. Any size that it leaves open is taken as 1.

#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>

static void stop_unless(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void require(ferrule_status status) { stop_unless(status == FERRULE_OK, ferrule_last_error()); }

static size_t element_count(const ferrule_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

int main(int argc, char** argv) {
  stop_unless(argc == 2, "usage: classify MODEL.frl < EXAMPLE");
  ferrule_model* model = NULL;
  require(ferrule_load(argv[1], /*threads=*/0, /*flags=*/0, &model));
  const ferrule_port* port = ferrule_input(model, 0);
  stop_unless(port != NULL && port->rank >= 0 && port->rank <= 8, "the model takes no array");

  int64_t shape[8];
  for (int axis = 0; axis < port->rank; ++axis) shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
  ferrule_tensor input = {NULL, FERRULE_F32, port->rank, shape};
  size_t count = element_count(&input);
  input.data = malloc(count * sizeof(float));
  stop_unless(input.data != NULL && fread(input.data, sizeof(float), count, stdin) == count,
              "the example is too short");

  ferrule_results* results = NULL;
  require(ferrule_run(model, &input, 1, &results));
  const ferrule_tensor* output = ferrule_result(results, 0);
  stop_unless(output != NULL && output->dtype == FERRULE_F32 && element_count(output) > 0,
              "the model gives no scores");
  const float* scores = output->data;
  size_t best = 0;
  for (size_t i = 1; i < element_count(output); ++i) best = scores[i] > scores[best] ? i : best;
  printf("class %zu, score %g\n", best, scores[best]);

  ferrule_results_free(results);
  free(input.data);
  ferrule_model_free(model);
  return 0;
}
