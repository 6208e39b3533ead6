/* classify MODEL.strop [INPUT.bin]
 *
 * Runs a compiled classifier and prints its best class. INPUT.bin holds the input's f32 elements and nothing
 * else, as NumPy's `tofile` writes them; without it the input is all zeros. A free dimension takes its least
 * size.
 */
#include <stdio.h>
#include <stdlib.h>
#include <strop/runtime.h>

enum { most_dimensions = 8 };

static void fail(const char* message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(strop_status status) {
  if (status != STROP_OK) fail(strop_last_error());
}

static size_t element_count(const strop_tensor* tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

static strop_tensor zeros(size_t rank, const int64_t* shape) {
  strop_tensor tensor = {.dtype = STROP_F32, .rank = rank, .shape = shape};
  if (element_count(&tensor) == 0) fail("this example needs tensors that are not empty");
  tensor.data = calloc(element_count(&tensor), sizeof(float));
  if (tensor.data == NULL) fail("out of memory");
  return tensor;
}

static void read_elements(const char* path, const strop_tensor* tensor) {
  const size_t count = element_count(tensor);
  FILE* file = fopen(path, "rb");
  if (file == NULL || fread(tensor->data, sizeof(float), count, file) != count || fgetc(file) != EOF) {
    fprintf(stderr, "error: %s must be a file of exactly %zu f32 elements\n", path, count);
    exit(1);
  }
  fclose(file);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: %s MODEL.strop [INPUT.bin]\n", argv[0]);
    return 2;
  }

  strop_model* model = NULL;
  check(strop_load(argv[1], NULL, &model));
  const strop_port* image = strop_model_input(model, 0);
  const strop_port* classes = strop_model_output(model, 0);
  if (image == NULL || classes == NULL || classes->rank > most_dimensions) fail("the model is no classifier");

  const strop_tensor input = zeros(image->rank, image->min_shape);
  if (argc == 3) read_elements(argv[2], &input);
  int64_t output_shape[most_dimensions];
  check(strop_output_shape(model, &input, 1, 0, output_shape));
  const strop_tensor output = zeros(classes->rank, output_shape);

  strop_context* context = NULL;
  check(strop_context_create(model, &context));
  check(strop_run(context, &input, 1, &output, 1));

  const float* scores = output.data;
  size_t best = 0;
  for (size_t i = 1; i < element_count(&output); ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("class %zu, score %g\n", best, scores[best]);

  strop_context_free(context);
  strop_model_free(model);
  free(input.data);
  free(output.data);
  return 0;
}
