/* The calls to the library that every action makes. */
#include "command/runner.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "command/print.h"

static void release_model(void *model) { onnxrun_model_release(model); }

static void release_session(void *session) { onnxrun_session_release(session); }

bool runner_check(Scope *scope, const Runner *runner, onnxrun_status status) {
    if (status == ONNXRUN_OK) {
        return true;
    }
    bool names_path = strncmp(scope->error.message, runner->path, strlen(runner->path)) == 0;
    return !names_path && scope_blame(scope, "%s", runner->path);
}

bool runner_load(Scope *scope, const char *path, const onnxrun_model_options *options,
                 Runner *runner) {
    *runner = (Runner){.path = path};
    REQUIRE(runner_check(scope, runner,
                         onnxrun_model_load(path, options, &runner->model, &scope->error)));
    scope_adopt(scope, runner->model, release_model);
    const char *problem = onnxrun_model_cache_problem(runner->model);
    if (problem) {
        print_notice(scope, "%s: not cached in %s: %s", path, options->cache_folder, problem);
    }
    runner->input_count = onnxrun_model_input_count(runner->model);
    runner->output_count = onnxrun_model_output_count(runner->model);
    for (size_t index = 0; index < runner->input_count; index++) {
        runner->required_count += !onnxrun_model_input(runner->model, index)->has_default;
    }
    runner->inputs = scope_allocate(scope, runner->input_count, sizeof(onnxrun_value));
    runner->outputs = scope_allocate(scope, runner->output_count, sizeof(onnxrun_value));
    return true;
}

bool runner_describe(Scope *scope, const Options *options, Runner *runner) {
    onnxrun_model_options model_options = options->model;
    model_options.describe_only = true;
    return runner_load(scope, options->model_path, &model_options, runner);
}

bool runner_start(Scope *scope, const onnxrun_session_options *options, Runner *runner) {
    REQUIRE(runner_check(
        scope, runner,
        onnxrun_session_create(runner->model, options, &runner->session, &scope->error)));
    scope_adopt(scope, runner->session, release_session);
    return true;
}

bool runner_run(Scope *scope, const Runner *runner) {
    return runner_check(scope, runner,
                        onnxrun_run(runner->session, runner->inputs, runner->input_count,
                                    runner->outputs, runner->output_count, &scope->error));
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare_numbers(const void *first, const void *second) {
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a > b) - (a < b);
}

double sort_for_median(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, compare_numbers);
    return (numbers[(count - 1) / 2] + numbers[count / 2]) / 2;
}
