/* parallel_for covers each range once, for several callers at once, lets its workers sleep, and
 * survives a fork. An argument is a pattern of tests to skip. */
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/thread_pool.h"
#include "support/testing.h"

/* The large pool has several groups, the last of them incomplete, and three levels to wake. */
enum { FEW_THREADS = 3, THREADS = 27, ITEMS = 500, CALLERS = 3 };

typedef struct Coverage {
    int64_t grain;
    int visits[ITEMS];
    atomic_int users[THREADS];
    atomic_bool misused;
} Coverage;

static void visit(void *context, int64_t begin, int64_t end, int worker) {
    Coverage *coverage = context;
    if (coverage->users[worker]++ != 0 || begin % coverage->grain ||
        end > begin + coverage->grain) {
        coverage->misused = true;
    }
    for (int64_t index = begin; index < end; index++) {
        coverage->visits[index]++;
    }
    coverage->users[worker]--;
}

static bool covers(ThreadPool *pool, int64_t count, int64_t grain) {
    Coverage coverage = {.grain = grain};
    parallel_for(pool, count, coverage.grain, visit, &coverage);
    bool once = !coverage.misused;
    for (int index = 0; index < ITEMS; index++) {
        once &= coverage.visits[index] == (index < count);
    }
    return once;
}

static bool covers_once(ThreadPool *pool) {
    return covers(pool, random_between(0, ITEMS), random_between(1, 1 << random_between(0, 7)));
}

static int open_pool(void **state, int threads) {
    static Allocator allocator;
    allocator_initialize(&allocator, NULL, 0);
    return thread_pool_create(&allocator, threads, (ThreadPool **)state, NULL);
}

static int open_small_pool(void **state) { return open_pool(state, FEW_THREADS); }

static int open_large_pool(void **state) { return open_pool(state, THREADS); }

static int close_pool(void **state) {
    thread_pool_release(*state);
    return 0;
}

static void each_item_is_visited_once(void **state) {
    for (int round = 0; round < 2000; round++) {
        assert_true(covers_once(round % 10 ? *state : NULL));
        if (round % 100 == 0) {
            usleep(random_between(0, 1500));
        }
    }
}

typedef struct Meeting {
    int size;
    atomic_int arrived;
    atomic_bool may_leave;
} Meeting;

static void meet(void *context, int64_t begin, int64_t end, int worker) {
    (void)begin, (void)end, (void)worker;
    Meeting *meeting = context;
    meeting->arrived++;
    while (meeting->arrived < meeting->size || !meeting->may_leave) {
        usleep(100);
    }
}

/* Returns only if every thread of the pool takes part. */
static void gather_all(ThreadPool *pool) {
    Meeting meeting = {thread_pool_size(pool), .may_leave = true};
    parallel_for(pool, meeting.size, 1, meet, &meeting);
}

static void every_sleeper_is_woken(void **state) {
    for (int round = 0; round < 20; round++) {
        usleep(random_between(0, 5000));
        gather_all(*state);
    }
}

static void *call_repeatedly(void *pool) {
    bool good = true;
    for (int round = 0; round < 1000; round++) {
        good &= covers(pool, round * 37 % ITEMS, 1 + round % 11);
    }
    return good ? pool : NULL;
}

static void callers_may_overlap(void **state) {
    pthread_t callers[CALLERS];
    for (int index = 0; index < CALLERS; index++) {
        assert_int_equal(pthread_create(&callers[index], NULL, call_repeatedly, *state), 0);
    }
    for (int index = 0; index < CALLERS; index++) {
        void *result = NULL;
        pthread_join(callers[index], &result);
        assert_non_null(result);
    }
}

typedef struct Occupier {
    ThreadPool *pool;
    Meeting meeting;
    pthread_t thread;
} Occupier;

static void *hold_meeting(void *argument) {
    Occupier *occupier = argument;
    parallel_for(occupier->pool, occupier->meeting.size, 1, meet, &occupier->meeting);
    return NULL;
}

/* Keeps all workers in another thread's region, until `vacate`. */
static void occupy(Occupier *occupier, ThreadPool *pool) {
    *occupier = (Occupier){pool, {thread_pool_size(pool)}};
    assert_int_equal(pthread_create(&occupier->thread, NULL, hold_meeting, occupier), 0);
    while (occupier->meeting.arrived < occupier->meeting.size) {
        usleep(100);
    }
}

static void vacate(Occupier *occupier) {
    occupier->meeting.may_leave = true;
    pthread_join(occupier->thread, NULL);
}

typedef struct Latecomer {
    Occupier occupier;
    Meeting meeting;
} Latecomer;

static void vacate_then_meet(void *context, int64_t begin, int64_t end, int worker) {
    Latecomer *latecomer = context;
    if (begin == 0) {
        vacate(&latecomer->occupier);
    } else {
        meet(&latecomer->meeting, begin, end, worker);
    }
}

static void a_caller_goes_on_alone_until_the_workers_are_free(void **state) {
    Latecomer latecomer = {.meeting = {thread_pool_size(*state), .may_leave = true}};
    occupy(&latecomer.occupier, *state);
    assert_true(covers(*state, ITEMS, 7));
    parallel_for(*state, 1 + latecomer.meeting.size, 1, vacate_then_meet, &latecomer);
    assert_int_equal(latecomer.meeting.arrived, latecomer.meeting.size);
}

static void idle_workers_sleep(void **state) {
    assert_true(covers_once(*state));
    usleep(100000);
    clock_t before = clock();
    usleep(100000);
    assert_true(clock() - before < CLOCKS_PER_SEC / 100);
}

static void a_forked_child_can_use_the_pool(void **state) {
    Occupier occupier;
    occupy(&occupier, *state);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        gather_all(*state);
        bool good = true;
        for (int round = 0; round < 20; round++) {
            good &= covers_once(*state);
        }
        thread_pool_release(*state);
        _exit(!good);
    }
    vacate(&occupier);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(int count, char **arguments) {
    alarm(300); /* a worker that is never woken would hang a test */
    if (count > 1) {
        cmocka_set_skip_filter(arguments[1]);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_is_visited_once),
        cmocka_unit_test(every_sleeper_is_woken),
        cmocka_unit_test(callers_may_overlap),
        cmocka_unit_test(a_caller_goes_on_alone_until_the_workers_are_free),
        cmocka_unit_test(idle_workers_sleep),
        cmocka_unit_test(a_forked_child_can_use_the_pool),
    };
    return cmocka_run_group_tests(tests, open_small_pool, close_pool) +
           cmocka_run_group_tests(tests, open_large_pool, close_pool);
}
