/* Workers that spin briefly between jobs and then sleep.
 *
 * Each thread starts on its own share of the ranges, so that consecutive steps find their data in
 * the same core's cache, and then takes what the others have left. The caller waits only for
 * workers that have joined the job: one that wakes late costs nothing. */
#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/os/clock.h"

enum { WORKER_STACK_BYTES = 1 << 20, SPINS_PER_YIELD = 256 };

/* Longer than the gaps between the steps of a run, and short enough to leave an idle host alone. */
static const double spin_seconds = 500e-6;

typedef struct Worker {
    _Alignas(MEMORY_ALIGNMENT) _Atomic int64_t next_range;
    int64_t end_range;
    atomic_bool asleep;
    sem_t wake;
    pthread_t thread;
    ThreadPool *pool;
} Worker;

struct ThreadPool {
    Allocator *allocator;
    int size;
    int started; /* workers 1 to `started` have a thread; worker 0 is the caller */
    pid_t process;
    ParallelTask *task;
    void *context;
    int64_t count, grain;
    atomic_bool stopping;
    atomic_uint job;    /* odd while a job is open */
    atomic_int working; /* workers that may be reading the job */
    Worker workers[];
};

/* Yielding now and then lets the thread that is being waited for run on an oversubscribed host. */
static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) {
        sched_yield();
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void take_ranges(ThreadPool *pool, int worker) {
    for (int offset = 0; offset < pool->size; offset++) {
        Worker *owner = &pool->workers[(worker + offset) % pool->size];
        int64_t range = 0;
        while ((range = atomic_fetch_add(&owner->next_range, 1)) < owner->end_range) {
            int64_t begin = range * pool->grain;
            pool->task(pool->context, begin, minimum(begin + pool->grain, pool->count), worker);
        }
    }
}

static bool has_news(ThreadPool *pool, unsigned seen) {
    return atomic_load(&pool->job) != seen || atomic_load(&pool->stopping);
}

static void await_news(Worker *worker, unsigned seen) {
    double deadline = os_seconds() + spin_seconds;
    for (unsigned spins = 1; !has_news(worker->pool, seen); spins++) {
        relax(spins);
        if (spins % SPINS_PER_YIELD == 0 && os_seconds() > deadline) {
            atomic_store(&worker->asleep, true);
            /* Whoever clears the flag owes one post, which must be consumed. */
            if (!has_news(worker->pool, seen) || !atomic_exchange(&worker->asleep, false)) {
                while (sem_wait(&worker->wake) != 0) {
                }
            }
        }
    }
}

static void *work(void *argument) {
    Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    while (!atomic_load(&pool->stopping)) {
        unsigned job = atomic_load(&pool->job);
        if (job % 2 == 1) {
            atomic_fetch_add(&pool->working, 1);
            if (atomic_load(&pool->job) == job) {
                take_ranges(pool, (int)(worker - pool->workers));
            }
            atomic_fetch_sub(&pool->working, 1);
        }
        await_news(worker, job);
    }
    return NULL;
}

static void wake_workers(ThreadPool *pool, int64_t count) {
    for (int index = 1; index <= minimum(count, pool->started); index++) {
        Worker *worker = &pool->workers[index];
        if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false)) {
            sem_post(&worker->wake);
        }
    }
}

/* Returns an errno value. Signals are the host's business, so workers block them all. */
static int start_workers(ThreadPool *pool) {
    pool->process = getpid();
    pool->started = 0;
    atomic_store(&pool->working, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = 0;
    while (!failure && pool->started + 1 < pool->size) {
        Worker *worker = &pool->workers[pool->started + 1];
        worker->pool = pool;
        atomic_store(&worker->asleep, false);
        sem_init(&worker->wake, 0, 0);
        failure = pthread_create(&worker->thread, &attributes, work, worker);
        pool->started += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

static size_t pool_bytes(int size) { return sizeof(ThreadPool) + size * sizeof(Worker); }

Status thread_pool_create(Allocator *allocator, int thread_count, ThreadPool **pool, Error *error) {
    ThreadPool *created = allocator_allocate(allocator, pool_bytes(thread_count));
    if (!created) {
        return error_out_of_memory(error);
    }
    memset(created, 0, pool_bytes(thread_count));
    created->allocator = allocator;
    created->size = thread_count;
    int failure = start_workers(created);
    if (failure) {
        thread_pool_destroy(created);
        return error_set(error, ONNXRUN_SYSTEM_ERROR, "cannot start %d threads: %s", thread_count,
                         strerror(failure));
    }
    *pool = created;
    return ONNXRUN_OK;
}

void thread_pool_destroy(ThreadPool *pool) {
    if (!pool) {
        return;
    }
    if (pool->process == getpid()) {
        atomic_store(&pool->stopping, true);
        wake_workers(pool, pool->size);
        for (int index = 1; index <= pool->started; index++) {
            pthread_join(pool->workers[index].thread, NULL);
            sem_destroy(&pool->workers[index].wake);
        }
    }
    allocator_release(pool->allocator, pool, pool_bytes(pool->size));
}

int thread_pool_size(const ThreadPool *pool) { return pool ? pool->size : 1; }

static void run_on_all_threads(ThreadPool *pool) {
    if (pool->process != getpid()) {
        /* Threads do not survive a fork. If they cannot be replaced, the caller does their share.
         */
        start_workers(pool);
    }
    int64_t ranges = divide_up(pool->count, pool->grain);
    int64_t sharers = minimum(ranges, pool->size);
    for (int index = 0; index < pool->size; index++) {
        Worker *worker = &pool->workers[index];
        atomic_store_explicit(&worker->next_range, ranges * index / sharers, memory_order_relaxed);
        worker->end_range = minimum(ranges * (index + 1) / sharers, ranges);
    }
    atomic_fetch_add(&pool->job, 1);
    wake_workers(pool, sharers - 1);
    take_ranges(pool, 0);
    atomic_fetch_add(&pool->job, 1);
    for (unsigned spins = 1; atomic_load(&pool->working) > 0; spins++) {
        relax(spins);
    }
}

void parallel_for(ThreadPool *pool, int64_t count, int64_t grain, ParallelTask *task,
                  void *context) {
    if (count <= grain || thread_pool_size(pool) == 1) {
        for (int64_t begin = 0; begin < count; begin += grain) {
            task(context, begin, minimum(begin + grain, count), 0);
        }
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    pool->grain = grain;
    run_on_all_threads(pool);
}
