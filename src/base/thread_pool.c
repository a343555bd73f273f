/* Workers that spin briefly between parallel regions, and then sleep.
 *
 * A region's ranges are dealt into one share for each thread. A thread starts on its own share, so
 * that consecutive steps find their data in the same core's cache, and then steals what the others
 * have left. The caller waits for ranges, not for threads: a worker that wakes late costs nothing.
 *
 * What one thread does for a region hardly grows with the size of the pool:
 * - Opening it writes one cache line. Ranges are numbered by tickets that go on from region to
 *   region, so the shares' counters need no reset, and a worker that still has an earlier region in
 *   mind finds all of its ranges taken.
 * - Shares form groups. Finished ranges are counted by group first, so few threads contend for any
 *   counter, and thieves pass over a group that one of them has found empty.
 * - Sleepers are woken down a tree, each by its parent. */
#include "base/thread_pool.h"

#include <errno.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/float_mode.h"
#include "base/os/clock.h"
#include "base/os/thread.h"

enum { GROUP_SIZE = 8, WAKE_FAN_OUT = 4, SPINS_PER_YIELD = 256 };

/* Longer than the gaps between the steps of a run, and short enough to leave an idle host alone. */
static const double spin_seconds = 500e-6;

/* Starts a cache line: fields that different threads write must not share one. */
#define OWN_LINE _Alignas(MEMORY_ALIGNMENT)

typedef struct Worker {
    /* The region's first ticket plus the ranges taken from this share. Anything less means none. */
    OWN_LINE _Atomic int64_t taken;
    /* These two are the group's, and are used only in its first worker. */
    OWN_LINE _Atomic int64_t group_finished; /* ranges of the open region */
    OWN_LINE _Atomic int64_t group_emptied;  /* the end ticket of a region with none left here */
    OWN_LINE atomic_bool asleep;
    Semaphore wake;
    Thread thread;
    ThreadPool *pool;
} Worker;

/* Items `first` to `count` of a loop. */
typedef struct Loop {
    ParallelTask *task;
    void *context;
    int64_t first, count, grain;
    FlushMode flush;
} Loop;

struct onnxrun_thread_pool {
    onnxrun_allocator hooks;
    atomic_int references;
    int size;
    int started;         /* workers 1 to `started` have a thread; worker 0 is the caller */
    unsigned generation; /* of the process that those threads are in */
    atomic_bool stopping;

    /* The latest region, with a ticket for each range. `loop` may be read only by a thread that
     * holds an unfinished range, since that keeps the region open. */
    OWN_LINE _Atomic int64_t first_ticket;
    _Atomic int64_t end_ticket;
    Loop loop;

    OWN_LINE _Atomic int64_t finished; /* reaches end_ticket when the region is over */
    /* The generation of the process in which a caller has the workers, or 0. So a fork frees it. */
    OWN_LINE atomic_uint taken_in;
    Worker workers[];
};

/* A thread's own copy of a region's tickets. The region may be long over. */
typedef struct Tickets {
    int64_t first, count;
    int shares;
} Tickets;

static Tickets tickets_of(const ThreadPool *pool, int64_t first, int64_t end) {
    return (Tickets){first, end - first, (int)clamp(end - first, 0, pool->size)};
}

static int64_t share_start(const Tickets *tickets, int share) {
    return tickets->count * minimum(share, tickets->shares) / tickets->shares;
}

/* ---- Doing ranges ---------------------------------------------------------------------------- */

/* Gives a position within the share, or -1. An empty share is only read, never written. */
static int64_t take_range(Worker *owner, int64_t first_ticket, int64_t length) {
    int64_t seen = atomic_load_explicit(&owner->taken, memory_order_relaxed);
    for (int64_t position = 0; (position = maximum(seen - first_ticket, 0)) < length;) {
        if (atomic_compare_exchange_weak(&owner->taken, &seen, first_ticket + position + 1)) {
            return position;
        }
    }
    return -1;
}

static void report_finished(ThreadPool *pool, const Tickets *tickets, int share, int64_t count) {
    if (tickets->shares > GROUP_SIZE) {
        int leader = share - share % GROUP_SIZE;
        int64_t all = share_start(tickets, leader + GROUP_SIZE) - share_start(tickets, leader);
        _Atomic int64_t *finished = &pool->workers[leader].group_finished;
        if (atomic_fetch_add(finished, count) + count < all) {
            return;
        }
        atomic_store_explicit(finished, 0, memory_order_relaxed);
        count = all;
    }
    atomic_fetch_add(&pool->finished, count);
}

static void drain_share(ThreadPool *pool, const Tickets *tickets, int share, int worker) {
    int64_t start = share_start(tickets, share);
    int64_t length = share_start(tickets, share + 1) - start;
    int64_t done = 0;
    for (int64_t position = 0;
         (position = take_range(&pool->workers[share], tickets->first, length)) >= 0; done++) {
        const Loop *loop = &pool->loop;
        if (done == 0 && worker > 0) {
            float_mode_set(loop->flush);
        }
        int64_t begin = loop->first + (start + position) * loop->grain;
        loop->task(loop->context, begin, minimum(begin + loop->grain, loop->count), worker);
    }
    if (done > 0) {
        report_finished(pool, tickets, share, done);
    }
}

/* Returns once every range has been taken by some thread. */
static void drain_region(ThreadPool *pool, const Tickets *tickets, int worker) {
    int groups = (int)divide_up(tickets->shares, GROUP_SIZE);
    int64_t end_ticket = tickets->first + tickets->count;
    for (int visited = 0; visited < groups; visited++) {
        int leader = (worker / GROUP_SIZE + visited) % groups * GROUP_SIZE;
        _Atomic int64_t *emptied = &pool->workers[leader].group_emptied;
        if (visited > 0 && atomic_load_explicit(emptied, memory_order_relaxed) >= end_ticket) {
            continue;
        }
        int members = (int)minimum(tickets->shares - leader, GROUP_SIZE);
        for (int step = 0; step < members; step++) {
            drain_share(pool, tickets, leader + (worker % GROUP_SIZE + step) % members, worker);
        }
        if (groups > 1 && atomic_load_explicit(emptied, memory_order_relaxed) < end_ticket) {
            atomic_store_explicit(emptied, end_ticket, memory_order_relaxed);
        }
    }
}

/* ---- Waiting and waking ---------------------------------------------------------------------- */

/* One turn of a busy wait. Now and then it yields, so that the thread that is being waited for can
 * run on an oversubscribed host, and returns true. */
static bool spin(unsigned turn) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (turn % SPINS_PER_YIELD == 0) {
        os_yield();
    }
    return turn % SPINS_PER_YIELD == 0;
}

static bool has_news(ThreadPool *pool, int64_t seen_ticket) {
    return atomic_load(&pool->end_ticket) != seen_ticket || atomic_load(&pool->stopping);
}

static void await_news(Worker *worker, int64_t seen_ticket) {
    double deadline = os_seconds() + spin_seconds;
    for (unsigned turn = 1; !has_news(worker->pool, seen_ticket); turn++) {
        if (spin(turn) && os_seconds() > deadline) {
            atomic_store(&worker->asleep, true);
            /* Whoever else clears the flag owes one post, which must be consumed. */
            if (!has_news(worker->pool, seen_ticket) || !atomic_exchange(&worker->asleep, false)) {
                os_semaphore_wait(&worker->wake);
            }
        }
    }
}

static void wake(Worker *worker) {
    if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false)) {
        os_semaphore_post(&worker->wake);
    }
}

static void join_region(ThreadPool *pool, const Tickets *tickets, int worker) {
    int first_child = WAKE_FAN_OUT * worker + 1;
    for (int child = first_child; child < minimum(first_child + WAKE_FAN_OUT, tickets->shares);
         child++) {
        wake(&pool->workers[child]);
    }
    drain_region(pool, tickets, worker);
}

static void *work(void *argument) {
    Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    int index = (int)(worker - pool->workers);
    while (!atomic_load(&pool->stopping)) {
        /* If the next region opens between these loads, the pair has no tickets in it. */
        int64_t end_ticket = atomic_load(&pool->end_ticket);
        Tickets tickets = tickets_of(pool, atomic_load(&pool->first_ticket), end_ticket);
        if (index < tickets.shares) {
            join_region(pool, &tickets, index);
        }
        await_news(worker, end_ticket);
    }
    return NULL;
}

/* ---- The pool's life ------------------------------------------------------------------------- */

/* Returns an errno value. After a fork, this also forgets a region that was open. */
static int start_workers(ThreadPool *pool) {
    pool->generation = os_process_generation();
    pool->started = 0;
    pool->first_ticket = pool->end_ticket = pool->finished = 0;
    memset(pool->workers, 0, pool->size * sizeof *pool->workers);
    int failure = 0;
    while (!failure && pool->started + 1 < pool->size) {
        Worker *worker = &pool->workers[pool->started + 1];
        worker->pool = pool;
        os_semaphore_initialize(&worker->wake);
        failure = os_thread_start(&worker->thread, work, worker);
        pool->started += !failure;
    }
    return failure;
}

static size_t pool_bytes(int size) { return sizeof(ThreadPool) + size * sizeof(Worker); }

Status thread_pool_create(const Allocator *allocator, int thread_count, ThreadPool **pool,
                          Error *error) {
    onnxrun_allocator hooks = allocator->hooks;
    ThreadPool *created = hooks.allocate(hooks.context, pool_bytes(thread_count));
    if (!created) {
        return error_out_of_memory(error);
    }
    *created = (ThreadPool){.hooks = hooks, .references = 1, .size = thread_count};
    int failure = os_watch_forks() ? start_workers(created) : ENOMEM;
    if (failure) {
        thread_pool_release(created);
        return error_set(error, ONNXRUN_SYSTEM_ERROR, "cannot start %d threads: %s", thread_count,
                         strerror(failure));
    }
    *pool = created;
    return ONNXRUN_OK;
}

ThreadPool *thread_pool_retain(ThreadPool *pool) {
    atomic_fetch_add(&pool->references, 1);
    return pool;
}

void thread_pool_release(ThreadPool *pool) {
    if (!pool || atomic_fetch_sub(&pool->references, 1) > 1) {
        return;
    }
    int threads = pool->generation == os_process_generation() ? pool->started : 0;
    atomic_store(&pool->stopping, true);
    for (int index = 1; index <= threads; index++) {
        wake(&pool->workers[index]);
    }
    for (int index = 1; index <= threads; index++) {
        os_thread_join(pool->workers[index].thread);
    }
    onnxrun_allocator hooks = pool->hooks;
    hooks.release(hooks.context, pool, pool_bytes(pool->size));
}

int thread_pool_size(const ThreadPool *pool) { return pool ? pool->size : 1; }

/* ---- The caller's side ----------------------------------------------------------------------- */

static bool try_take_workers(ThreadPool *pool) {
    unsigned generation = os_process_generation();
    if (atomic_load_explicit(&pool->taken_in, memory_order_relaxed) == generation ||
        atomic_exchange(&pool->taken_in, generation) == generation) {
        return false;
    }
    if (pool->generation != generation) {
        start_workers(pool); /* the caller does the share of any that cannot be replaced */
    }
    return true;
}

static void run_region(ThreadPool *pool, Loop loop, void (*idle)(void *context)) {
    int64_t first_ticket = atomic_load_explicit(&pool->end_ticket, memory_order_relaxed);
    int64_t end_ticket = first_ticket + divide_up(loop.count - loop.first, loop.grain);
    pool->loop = loop;
    atomic_store_explicit(&pool->first_ticket, first_ticket, memory_order_release);
    atomic_store(&pool->end_ticket, end_ticket);
    Tickets tickets = tickets_of(pool, first_ticket, end_ticket);
    join_region(pool, &tickets, 0);
    for (unsigned turn = 1; atomic_load(&pool->finished) != end_ticket; turn++) {
        if (spin(turn) && idle) {
            idle(loop.context);
        }
    }
}

void parallel_for_with_idle(ThreadPool *pool, int64_t count, int64_t grain, ParallelTask *task,
                            void (*idle)(void *context), void *context) {
    /* While another session has the workers, the caller goes on alone, and asks again after each
     * range. So sessions never wait for each other. */
    for (int64_t begin = 0; begin < count; begin += grain) {
        if (count - begin > grain && thread_pool_size(pool) > 1 && try_take_workers(pool)) {
            run_region(pool, (Loop){task, context, begin, count, grain, float_flush_mode()}, idle);
            atomic_store_explicit(&pool->taken_in, 0, memory_order_release);
            return;
        }
        task(context, begin, minimum(begin + grain, count), 0);
    }
}
