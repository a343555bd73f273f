/* Sessions, their options and their runs. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "pairs.h"

struct OrtEnv {
    onnxrun_thread_pool *pool; /* NULL unless it was made with threading options */
};

struct OrtSessionOptions {
    int threads;
    bool uses_environment_threads;
    OrtKeyValuePairs configuration;
    onnxrun_dimension *dimensions; /* it owns their names */
    size_t dimension_count;
};

/* What one run at a time works with. Its arrays follow the model's inputs or outputs. */
typedef struct Runner {
    onnxrun_session *session;
    onnxrun_value *inputs, *outputs;
    onnxrun_buffer *buffers;
    bool *wanted;
    struct Runner *next; /* among the session's idle ones, or those that run under some options */
} Runner;

/* A port's name and position, for binary search. */
typedef struct Named {
    const char *name;
    size_t index;
} Named;

/* Any number of threads may run it at once, while an onnxrun_session serves one. So it keeps as
 * many runners as it has needed at a time, all on one copy of the weights and one pool. */
struct OrtSession {
    atomic_int references; /* the program's, and those of bindings and asynchronous runs */
    onnxrun_model *model;
    onnxrun_session_options options;
    onnxrun_thread_pool *own_pool; /* NULL if the runners share the environment's */
    size_t input_count, required_count, output_count;
    Named *inputs, *outputs; /* sorted */
    pthread_mutex_t lock;
    Runner *idle;
};

/* environment.c: a count below 1 means the default. */
OrtStatus *create_pool(int threads, onnxrun_thread_pool **pool);

/* session.c */
OrtSession *session_retain(OrtSession *session);
void session_release(OrtSession *session);
OrtStatus *session_find_input(const OrtSession *session, const char *name, size_t *index);
OrtStatus *session_find_output(const OrtSession *session, const char *name, size_t *index);
OrtStatus *session_take_runner(OrtSession *session, Runner **runner);
void session_return_runner(OrtSession *session, Runner *runner);

/* run.c: fills those of `outputs` that are NULL, and writes into the others. */
OrtStatus *session_run(OrtSession *session, const OrtRunOptions *options,
                       const char *const *input_names, const OrtValue *const *inputs,
                       size_t input_count, const char *const *output_names, size_t output_count,
                       OrtValue **outputs);

/* run_options.c: between these calls, the options can end the runner's run. They may be NULL. */
OrtStatus *run_options_enter(const OrtRunOptions *options, Runner *runner);
void run_options_leave(const OrtRunOptions *options, Runner *runner);
