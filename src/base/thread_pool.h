/* The one way in which work is spread over threads. */
#pragma once

#include "base/allocator.h"
#include "base/status.h"

typedef onnxrun_thread_pool ThreadPool;

/* `thread_count` includes the caller, which works too. The pool starts with one reference. It uses
 * the allocator's hooks, but not its limit, and may outlive it. All of this file is thread-safe. */
Status thread_pool_create(const Allocator *allocator, int thread_count, ThreadPool **pool,
                          Error *error);
ThreadPool *thread_pool_retain(ThreadPool *pool);
void thread_pool_release(ThreadPool *pool);

/* A NULL pool, here and below, is the calling thread alone. */
int thread_pool_size(const ThreadPool *pool);

/* `worker` is below the pool's size, and no two running tasks of one loop have the same. */
typedef void ParallelTask(void *context, int64_t begin, int64_t end, int worker);

/* parallel_for, where the caller calls `idle` every few microseconds while it waits for others. */
void parallel_for_with_idle(ThreadPool *pool, int64_t count, int64_t grain, ParallelTask *task,
                            void (*idle)(void *context), void *context);

/* Calls `task` for [0, grain), [grain, 2 * grain), ... up to `count`, and waits. The ranges do not
 * depend on the number of threads, so partial results that are kept by begin / grain and merged in
 * order give the same bits everywhere. Tasks flush subnormals if the caller does. They must not
 * call parallel_for, nor wait for each other: the caller may be running them all. */
static inline void parallel_for(ThreadPool *pool, int64_t count, int64_t grain, ParallelTask *task,
                                void *context) {
    parallel_for_with_idle(pool, count, grain, task, NULL, context);
}

/* A grain that makes a range worth handing over, given the cost of an item in simple operations on
 * single elements (an add, a copy). */
static inline int64_t parallel_grain(int64_t item_cost) {
    const int64_t range_cost = 32768;
    return item_cost >= range_cost ? 1 : range_cost / (item_cost > 0 ? item_cost : 1);
}
