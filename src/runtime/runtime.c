/* The memory and threads that a session lends to a call. */
#include <math.h>

#include "base/os/clock.h"
#include "runtime/call.h"

static void *refuse_memory(const Call *call, int64_t count, size_t item_size) {
    error_set(call->runtime->error, ONNXRUN_OUT_OF_MEMORY, "out of memory for %" PRId64 " bytes",
              saturating_multiply(count, (int64_t)item_size));
    return NULL;
}

void *call_allocate(const Call *call, int64_t count, size_t item_size) {
    void *memory = region_allocate(call->region, count, item_size);
    return memory ? memory : refuse_memory(call, count, item_size);
}

void *call_temporary(const Call *call, int64_t count, size_t item_size) {
    Runtime *runtime = call->runtime;
    Buffer *buffer =
        buffer_acquire(runtime->buffers, saturating_multiply(count, (int64_t)item_size));
    if (!buffer) {
        return refuse_memory(call, count, item_size);
    }
    buffer->next = runtime->temporaries;
    runtime->temporaries = buffer;
    return buffer->bytes;
}

void runtime_release_temporaries(Runtime *runtime) {
    while (runtime->temporaries) {
        Buffer *buffer = runtime->temporaries;
        runtime->temporaries = buffer->next;
        buffer_release(buffer);
    }
}

void runtime_release_scratch(Runtime *runtime) {
    allocator_release(buffer_pool_allocator(runtime->buffers), runtime->scratch,
                      runtime->scratch_stride * thread_pool_size(runtime->threads));
    runtime->scratch = NULL;
    runtime->scratch_stride = 0;
}

Status runtime_reserve_scratch(Runtime *runtime, size_t size) {
    if (size <= runtime->scratch_stride) {
        return ONNXRUN_OK;
    }
    runtime_release_scratch(runtime);
    if (size <= MAX_TENSOR_BYTES) {
        size = round_up((int64_t)size, MEMORY_ALIGNMENT);
        runtime->scratch = allocator_allocate(buffer_pool_allocator(runtime->buffers),
                                              size * thread_pool_size(runtime->threads));
    }
    if (!runtime->scratch) {
        return error_set(runtime->error, ONNXRUN_OUT_OF_MEMORY,
                         "out of memory for %zu bytes of scratch", size);
    }
    runtime->scratch_stride = size;
    return ONNXRUN_OK;
}

Status call_allocate_output(const Call *call, int index) {
    return tensor_allocate(call->outputs[index], call->runtime->buffers, call->runtime->error);
}

/* A poll may have to wait for a lock of the host's, so a slow one is repeated less often. */
static const double shortest_poll_gap = 0.02, longest_poll_gap = 0.5, gap_per_polling_time = 100;

void runtime_start_polling(Runtime *runtime, Poll poll) {
    if (poll.should_cancel) {
        poll.thread = os_thread_self();
        poll.next_seconds = os_rough_seconds() + shortest_poll_gap;
    }
    runtime->poll = poll;
}

static void poll_host(Runtime *runtime) {
    Poll *poll = &runtime->poll;
    if (!os_thread_is_self(poll->thread) || poll->is_suspended ||
        os_rough_seconds() < poll->next_seconds) {
        return;
    }
    double start = os_seconds();
    if (poll->should_cancel(poll->context)) {
        atomic_store(&runtime->cancelled, true);
        poll->next_seconds = INFINITY;
        return;
    }
    double end = os_seconds();
    poll->next_seconds =
        end + fmin(fmax(gap_per_polling_time * (end - start), shortest_poll_gap), longest_poll_gap);
}

static bool is_cancelled(Runtime *runtime) {
    if (runtime->poll.should_cancel) {
        poll_host(runtime);
    }
    return atomic_load_explicit(&runtime->cancelled, memory_order_relaxed) ||
           (runtime->deadline > 0 && os_rough_seconds() > runtime->deadline);
}

bool call_is_cancelled(const Call *call) { return is_cancelled(call->runtime); }

Status call_check_cancelled(const Call *call) {
    if (is_cancelled(call->runtime)) {
        return error_set(call->runtime->error, ONNXRUN_CANCELLED, "the run was cancelled");
    }
    return ONNXRUN_OK;
}

typedef struct CancellableTask {
    Runtime *runtime;
    ParallelTask *task;
    void *context;
} CancellableTask;

static void run_unless_cancelled(void *context, int64_t begin, int64_t end, int worker) {
    const CancellableTask *wrapped = context;
    if (!is_cancelled(wrapped->runtime)) {
        wrapped->task(wrapped->context, begin, end, worker);
    }
}

/* A worker may be in a long range, which only the caller's poll can end. */
static void keep_polling(void *context) { is_cancelled(((CancellableTask *)context)->runtime); }

void call_parallel(const Call *call, int64_t count, int64_t grain, ParallelTask *task,
                   void *context) {
    CancellableTask wrapped = {call->runtime, task, context};
    parallel_for_with_idle(call->runtime->threads, count, grain, run_unless_cancelled, keep_polling,
                           &wrapped);
}
