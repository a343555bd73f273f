/* An environment. Of all that it configures, only its thread pool matters here. */
#include "session.h"

struct OrtThreadingOptions {
    int threads;
};

static OrtStatus *create_threading(OrtThreadingOptions **options) {
    return check_allocated(*options = calloc(1, sizeof **options));
}

static void release_threading(OrtThreadingOptions *options) { free(options); }

static OrtStatus *set_threads(OrtThreadingOptions *options, int threads) {
    options->threads = threads;
    return NULL;
}

OrtStatus *create_pool(int threads, onnxrun_thread_pool **pool) {
    onnxrun_thread_pool_options options = {sizeof options, threads > 0 ? threads : 0};
    onnxrun_error error;
    return onnxrun_thread_pool_create(&options, pool, &error) ? fail_with(&error) : NULL;
}

static OrtStatus *create_with_threads(unsigned severity, const char *id,
                                      const OrtThreadingOptions *options, OrtEnv **environment) {
    (void)severity, (void)id;
    TRY(check_allocated(*environment = calloc(1, sizeof **environment)));
    OrtStatus *status = options ? create_pool(options->threads, &(*environment)->pool) : NULL;
    if (status) {
        free(*environment);
        *environment = NULL;
    }
    return status;
}

static OrtStatus *create(unsigned severity, const char *id, OrtEnv **environment) {
    return create_with_threads(severity, id, NULL, environment);
}

static OrtStatus *create_with_both(OrtLoggingFunction log, void *context, unsigned severity,
                                   const char *id, const OrtThreadingOptions *options,
                                   OrtEnv **environment) {
    (void)log, (void)context;
    return create_with_threads(severity, id, options, environment);
}

static OrtStatus *create_with_logger(OrtLoggingFunction log, void *context, unsigned severity,
                                     const char *id, OrtEnv **environment) {
    return create_with_both(log, context, severity, id, NULL, environment);
}

static OrtStatus *create_with_options(const OrtEnvCreationOptions *options, OrtEnv **environment) {
    return create_with_threads(0, NULL, options->threading_options, environment);
}

static void release(OrtEnv *environment) {
    if (environment) {
        onnxrun_thread_pool_release(environment->pool);
        free(environment);
    }
}

const Row environment_rows[] = {
    ROW(CreateThreadingOptions, create_threading),
    ROW(ReleaseThreadingOptions, release_threading),
    ROW(SetGlobalIntraOpNumThreads, set_threads),
    ROW(CreateEnv, create),
    ROW(CreateEnvWithCustomLogger, create_with_logger),
    ROW(CreateEnvWithGlobalThreadPools, create_with_threads),
    ROW(CreateEnvWithCustomLoggerAndGlobalThreadPools, create_with_both),
    ROW(CreateEnvWithOptions, create_with_options),
    ROW(ReleaseEnv, release),
    {0},
};
