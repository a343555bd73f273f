/* A loaded model with a session and its values, all owned by a scope. */
#pragma once

#include "command/options.h"

typedef struct Runner {
    const char *path;
    onnxrun_model *model;
    onnxrun_session *session;
    size_t input_count, output_count;
    size_t required_count; /* the inputs without a default, which come first */
    onnxrun_value *inputs; /* each starts as a tensor of undefined type: not given */
    onnxrun_value *outputs;
    const onnxrun_window_options *windows; /* NULL outside the action that has --window */
    const struct Scan *scan;               /* the geometry of the first NIfTI input, or NULL */
} Runner;

/* Failures name the model's path. */
bool runner_load(Scope *scope, const char *path, const onnxrun_model_options *options,
                 Runner *runner);

/* Loads the model only as far as its lowered graph. */
bool runner_describe(Scope *scope, const Options *options, Runner *runner);

/* Gives the runner a new session. */
bool runner_start(Scope *scope, const onnxrun_session_options *options, Runner *runner);
bool runner_run(Scope *scope, const Runner *runner);

/* Names the model's path in a failure of the library's. */
bool runner_check(Scope *scope, const Runner *runner, onnxrun_status status);

static inline bool is_given(const onnxrun_value *value) {
    return value->kind != ONNXRUN_TENSOR || value->type != ONNXRUN_UNDEFINED;
}

/* A monotonic clock. */
double clock_seconds(void);

/* Sorts the numbers, of which there is at least one. */
double sort_for_median(double *numbers, size_t count);
