/* The one way in which work is spread over threads. */
#pragma once

#include "base/allocator.h"
#include "base/status.h"

typedef struct ThreadPool ThreadPool;

/* `thread_count` includes the caller, which works too. */
Status thread_pool_create(Allocator *allocator, int thread_count, ThreadPool **pool, Error *error);
void thread_pool_destroy(ThreadPool *pool);

/* A NULL pool, here and below, is the calling thread alone. */
int thread_pool_size(const ThreadPool *pool);

/* `worker` is below the pool's size, and no two tasks that run at once have the same. */
typedef void ParallelTask(void *context, int64_t begin, int64_t end, int worker);

/* Calls `task` for [0, grain), [grain, 2 * grain), ... up to `count`, and waits. The ranges do not
 * depend on the number of threads, so partial results that are kept by begin / grain and merged in
 * order give the same bits everywhere. One range runs inline. Tasks must not call parallel_for. */
void parallel_for(ThreadPool *pool, int64_t count, int64_t grain, ParallelTask *task,
                  void *context);

/* A grain that makes a range worth handing over, given the cost of an item in simple operations on
 * single elements (an add, a copy). */
static inline int64_t parallel_grain(int64_t item_cost) {
    const int64_t range_cost = 32768;
    return item_cost >= range_cost ? 1 : range_cost / (item_cost > 0 ? item_cost : 1);
}
