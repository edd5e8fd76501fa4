// Holds the library to its header. `run` builds this, and runs it under valgrind from the repository's root.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "defrost.h"

#define CHECK(condition) check(condition, #condition, __LINE__)
#define FAILS(kind, call) ends(kind, call, __LINE__)
#define OK(call) FAILS(DEFROST_OK, call)

static const char GRAPH[] =
    "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
    "node { name: 'same' op: 'Identity' input: 'x' }"
    "node { name: 'negated' op: 'Neg' input: 'x' }"
    "node { name: 'text' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }"
    "node { name: 'twice' op: 'StringJoin' input: ['text', 'text'] attr { key: 'N' value { i: 2 } } }";
static const int64_t PAIR[] = {2};

static void check(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "api.c:%d: %s\n", line, what);
        exit(1);
    }
}

static void ends(defrost_error_kind_t kind, defrost_error *error, int line) {
    check(defrost_error_kind(error) == kind, error ? defrost_error_message(error) : "no error", line);
    check((kind == DEFROST_OK) == (*defrost_error_message(error) == '\0'), "only an error has a message", line);
    defrost_error_free(error);
}

static defrost_error *run(defrost_session *session, const char *from, const defrost_tensor *input, const char *to,
                          defrost_tensor **output) {
    return defrost_session_run(session, &from, &input, 1, &to, output, 1);
}

static float first(const defrost_tensor *tensor) {
    const void *data;
    size_t count;
    OK(defrost_tensor_data(tensor, DEFROST_FLOAT32, &data, &count));
    CHECK(count == 2);
    return *(const float *)data;
}

// The model is freed first, which the session must survive.
static defrost_session *session_with(const defrost_session_options *options) {
    defrost_model *model;
    defrost_session *session;
    OK(defrost_model_from_bytes(GRAPH, strlen(GRAPH), &model));
    OK(defrost_session_new(model, options, &session));
    defrost_model_free(model);
    return session;
}

static void ports_are_listed(void) {
    defrost_model *model, *other;
    const defrost_port *ports;
    size_t count;
    OK(defrost_model_load("testdata/digits/onnx/model.onnx", &model));
    OK(defrost_model_inputs(model, &ports, &count));
    CHECK(count == 1 && strcmp(ports->name, "image") == 0 && ports->dtype == DEFROST_FLOAT32 && !ports->has_default);
    CHECK(ports->rank == 4 && ports->shape[0] == -1 && ports->shape[1] == 8);
    OK(defrost_model_outputs(model, &ports, &count));
    CHECK(count == 2 && strcmp(ports[1].name, "digit") == 0 && ports[1].dtype == DEFROST_INT64);
    FAILS(DEFROST_ERROR_INPUT, defrost_model_signature(model, "serving_default", &other));
    defrost_model_free(model);

    OK(defrost_model_load("testdata/tensorflow/vocabulary", &model));
    OK(defrost_model_signature(model, "serving_default", &other));
    defrost_model_free(model);
    OK(defrost_model_inputs(other, &ports, &count));
    CHECK(count > 0);
    defrost_model_free(other);
}

static void each_run_reads_the_caller_s_memory_and_no_result_refers_to_it(void) {
    defrost_session *session = session_with(NULL);
    defrost_tensor *x, *same, *negated;
    float *values = (float *)calloc(2, sizeof(float));
    OK(defrost_session_prepare(session));
    OK(defrost_tensor_over(DEFROST_FLOAT32, PAIR, 1, values, 2 * sizeof(float), &x));
    values[0] = 1;
    OK(run(session, "x", x, "same", &same));
    values[0] = 2;
    OK(run(session, "x", x, "negated", &negated));
    CHECK(values[0] == 2);
    defrost_tensor_free(x);
    free(values);
    defrost_session_free(session);
    CHECK(first(same) == 1 && first(negated) == -2);
    defrost_tensor_free(same);
    defrost_tensor_free(negated);
}

static void strings_keep_all_their_bytes(void) {
    defrost_session *session = session_with(NULL);
    const char *strings[] = {"a\0b", NULL}, *string;
    const size_t lengths[] = {3, 0};
    const int64_t *shape;
    const void *data;
    size_t length, rank;
    defrost_dtype dtype;
    defrost_tensor *text, *twice;
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_from_strings(PAIR, 1, strings, NULL, 2, &text));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_from_strings(PAIR, 1, strings, NULL, 1, &text));
    OK(defrost_tensor_from_strings(PAIR, 1, strings, lengths, 2, &text));
    OK(run(session, "text", text, "twice", &twice));
    OK(defrost_tensor_type(twice, &dtype, &shape, &rank));
    CHECK(dtype == DEFROST_STRING && rank == 1 && shape[0] == 2);
    OK(defrost_tensor_string(twice, 0, &string, &length));
    CHECK(length == 6 && memcmp(string, "a\0ba\0b", 7) == 0);
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_string(twice, 2, &string, &length));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_data(twice, DEFROST_STRING, &data, &length));
    defrost_tensor_free(twice);
    FAILS(DEFROST_ERROR_INPUT, run(session, "x", text, "negated", &twice));
    CHECK(twice == NULL);
    defrost_tensor_free(text);
    defrost_session_free(session);
}

static void nulls_and_wrong_types_are_errors(void) {
    defrost_session *session = session_with(NULL), *no_session;
    defrost_model *model;
    defrost_tensor *x, *y;
    const defrost_port *ports;
    const float values[] = {1, 2};
    const int64_t negative[] = {-1}, vast[] = {INT64_MAX, INT64_MAX};
    const void *data;
    const char *string;
    size_t count;
    FAILS(DEFROST_ERROR_IO, defrost_model_load("missing.onnx", &model));
    CHECK(model == NULL);
    FAILS(DEFROST_ERROR_INVALID, defrost_model_from_bytes("\xff\xff", 2, &model));
    FAILS(DEFROST_ERROR_INPUT, defrost_model_from_bytes(NULL, 2, &model));
    FAILS(DEFROST_ERROR_INPUT, defrost_model_load(NULL, &model));
    FAILS(DEFROST_ERROR_INPUT, defrost_model_load("\xff", &model));
    FAILS(DEFROST_ERROR_INPUT, defrost_model_load("testdata/digits/onnx/model.onnx", NULL));
    FAILS(DEFROST_ERROR_INPUT, defrost_model_inputs(NULL, &ports, &count));
    FAILS(DEFROST_ERROR_INPUT, defrost_session_new(NULL, NULL, &no_session));
    FAILS(DEFROST_ERROR_INPUT, defrost_session_prepare(NULL));
    FAILS(DEFROST_ERROR_INPUT, defrost_cancellation_set(NULL, true));

    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_over(99, PAIR, 1, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_over(DEFROST_STRING, PAIR, 1, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_over(DEFROST_FLOAT64, PAIR, 1, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_over(DEFROST_FLOAT32, negative, 1, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_LIMIT, defrost_tensor_over(DEFROST_FLOAT32, vast, 2, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_over(DEFROST_FLOAT32, NULL, 1, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_over(DEFROST_FLOAT32, PAIR, 1, NULL, sizeof values, &x));
    OK(defrost_tensor_over(DEFROST_FLOAT32, PAIR, 1, values, sizeof values, &x));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_data(x, DEFROST_INT32, &data, &count));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_data(x, DEFROST_FLOAT32, NULL, &count));
    FAILS(DEFROST_ERROR_INPUT, defrost_tensor_string(x, 0, &string, &count));

    FAILS(DEFROST_ERROR_INPUT, run(NULL, "x", x, "same", &y));
    FAILS(DEFROST_ERROR_INPUT, run(session, NULL, x, "same", &y));
    FAILS(DEFROST_ERROR_INPUT, run(session, "x", NULL, "same", &y));
    FAILS(DEFROST_ERROR_INPUT, run(session, "x", x, NULL, &y));
    FAILS(DEFROST_ERROR_INPUT, run(session, "x", x, "absent", &y));
    FAILS(DEFROST_ERROR_INPUT, run(session, "x", x, "same", NULL));
    FAILS(DEFROST_ERROR_INPUT, defrost_session_run(session, NULL, NULL, 0, NULL, NULL, 0));
    defrost_tensor_free(x);
    defrost_session_free(session);
    defrost_model_free(NULL);
    defrost_session_free(NULL);
    defrost_tensor_free(NULL);
    defrost_cancellation_free(NULL);
}

static void *cancel(void *cancellation) {
    OK(defrost_cancellation_set((defrost_cancellation *)cancellation, true));
    return NULL;
}

static void another_thread_stops_a_session_s_runs(void) {
    defrost_cancellation *cancellation;
    OK(defrost_cancellation_new(&cancellation));
    const defrost_session_options options = {1, 0, 0, cancellation};
    defrost_session *session = session_with(&options);
    defrost_tensor *x, *y = NULL;
    const float values[] = {1, 2};
    OK(defrost_tensor_over(DEFROST_FLOAT32, PAIR, 1, values, sizeof values, &x));

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, cancel, cancellation) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    FAILS(DEFROST_ERROR_CANCELLED, run(session, "x", x, "negated", &y));
    OK(defrost_cancellation_set(cancellation, false));
    defrost_cancellation_free(cancellation);
    OK(run(session, "x", x, "negated", &y));
    CHECK(first(y) == -1);
    defrost_tensor_free(x);
    defrost_tensor_free(y);
    defrost_session_free(session);
}

int main(void) {
    ports_are_listed();
    each_run_reads_the_caller_s_memory_and_no_result_refers_to_it();
    strings_keep_all_their_bytes();
    nulls_and_wrong_types_are_errors();
    another_thread_stops_a_session_s_runs();
    printf("libdefrost %s keeps to its header\n", defrost_version());
    return 0;
}
