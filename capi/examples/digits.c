// Reads a handwritten digit with one of the models in testdata/digits, and exits with 0 if the model is right.
//
//     cargo build --release -p defrost-capi
//     cc -I capi/include capi/examples/digits.c -L target/release -ldefrost -o digits
//     LD_LIBRARY_PATH=target/release ./digits testdata/digits/onnx/model.onnx

#include <stdio.h>

#include "defrost.h"

enum { SIDE = 8, DRAWN = 7 };

static const char *const DRAWING[SIDE] = {
    "..#####.",
    ".....##.",
    ".....#..",
    "..#####.",
    "....#...",
    "...##...",
    "...#....",
    "..##....",
};

static defrost_error *read_digit(const char *path, int64_t *digit) {
    float pixels[SIDE * SIDE];
    for (int index = 0; index < SIDE * SIDE; index++) {
        pixels[index] = DRAWING[index / SIDE][index % SIDE] == '#' ? 1.0f : 0.0f;
    }
    const int64_t shape[] = {1, SIDE, SIDE, 1};
    const char *input_name = "image";
    const char *output_name = "digit";

    defrost_model *model = NULL;
    defrost_session *session = NULL;
    defrost_tensor *image = NULL;
    defrost_tensor *output = NULL;
    const void *data = NULL;
    size_t count = 0;

    defrost_error *error = defrost_model_load(path, &model);
    if (!error) error = defrost_session_new(model, NULL, &session);
    if (!error) error = defrost_tensor_over(DEFROST_FLOAT32, shape, 4, pixels, sizeof pixels, &image);
    const defrost_tensor *inputs[] = {image};
    if (!error) error = defrost_session_run(session, &input_name, inputs, 1, &output_name, &output, 1);
    if (!error) error = defrost_tensor_data(output, DEFROST_INT64, &data, &count);
    if (!error && count == 1) *digit = *(const int64_t *)data;

    defrost_tensor_free(output);
    defrost_tensor_free(image);
    defrost_session_free(session);
    defrost_model_free(model);
    return error;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: digits MODEL\n");
        return 2;
    }
    int64_t digit = -1;
    defrost_error *error = read_digit(argv[1], &digit);
    if (error) {
        fprintf(stderr, "error: %s\n", defrost_error_message(error));
        defrost_error_free(error);
        return 2;
    }
    printf("%d\n", (int)digit);
    return digit == DRAWN ? 0 : 1;
}
