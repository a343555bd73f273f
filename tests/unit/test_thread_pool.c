/* parallel_for covers each range once, lets its workers sleep, and survives a fork. */
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/thread_pool.h"
#include "support/testing.h"

enum { THREADS = 3, ITEMS = 500 };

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

static bool covers_once(ThreadPool *pool) {
    int64_t count = random_between(0, ITEMS);
    Coverage coverage = {.grain = random_between(1, 100)};
    parallel_for(pool, count, coverage.grain, visit, &coverage);
    bool once = !coverage.misused;
    for (int index = 0; index < ITEMS; index++) {
        once &= coverage.visits[index] == (index < count);
    }
    return once;
}

static int open_pool(void **state) {
    static Allocator allocator;
    allocator_initialize(&allocator, NULL, 0);
    return thread_pool_create(&allocator, THREADS, (ThreadPool **)state, NULL);
}

static int close_pool(void **state) {
    thread_pool_destroy(*state);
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

static void idle_workers_sleep(void **state) {
    assert_true(covers_once(*state));
    usleep(100000);
    clock_t before = clock();
    usleep(100000);
    assert_true(clock() - before < CLOCKS_PER_SEC / 100);
}

static void a_forked_child_can_use_the_pool(void **state) {
    pid_t child = fork();
    if (child == 0) {
        bool good = true;
        for (int round = 0; round < 20; round++) {
            good &= covers_once(*state);
        }
        thread_pool_destroy(*state);
        _exit(!good);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_is_visited_once),
        cmocka_unit_test(idle_workers_sleep),
        cmocka_unit_test(a_forked_child_can_use_the_pool),
    };
    return cmocka_run_group_tests(tests, open_pool, close_pool);
}
