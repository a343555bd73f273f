/* The public functions of a thread pool, and how a session comes by its threads. */
#include "base/machine.h"
#include "exec/run/session.h"

Status count_threads(int asked, int *count, Error *error) {
    if (asked < 0 || asked > MAX_THREADS) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "%d threads were asked for; the range is 1 to %d", asked, MAX_THREADS);
    }
    *count = asked ? asked : machine_thread_count();
    return ONNXRUN_OK;
}

Status onnxrun_thread_pool_create(const onnxrun_thread_pool_options *given, ThreadPool **pool,
                                  Error *error) {
    if (!pool) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a required argument is NULL");
    }
    *pool = NULL;
    onnxrun_thread_pool_options options;
    TRY(options_copy(&options, sizeof options, given, error));
    int count = 0;
    TRY(count_threads(options.threads, &count, error));
    Allocator allocator;
    allocator_initialize(&allocator, &options.allocator, SIZE_MAX);
    return thread_pool_create(&allocator, count, pool, error);
}

void onnxrun_thread_pool_release(ThreadPool *pool) { thread_pool_release(pool); }

int onnxrun_thread_pool_size(const ThreadPool *pool) { return thread_pool_size(pool); }

Status session_find_threads(Session *session, const onnxrun_session_options *options,
                            Error *error) {
    if (options->thread_pool && options->threads) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "a session takes a number of threads or a thread pool, not both");
    }
    if (options->thread_pool) {
        session->runtime.threads = thread_pool_retain(options->thread_pool);
        return ONNXRUN_OK;
    }
    int count = 0;
    TRY(count_threads(options->threads, &count, error));
    return count == 1 ? ONNXRUN_OK
                      : thread_pool_create(session->region.allocator, count,
                                           &session->runtime.threads, error);
}
