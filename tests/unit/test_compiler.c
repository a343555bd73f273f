/* A fault of GCC 12 at -O2, reduced from the depthwise kernel. This is compiled with the option
 * that keeps it out of the kernels; without that, `outer` has no instructions at all.
 *
 * The inliner sees that a member of a struct argument is a constant. So it takes
 * __builtin_constant_p of it to be true, and makes the call on the other branch unreachable. No
 * later pass finds that constant behind the loop and the copy, so the value-range pass answers
 * false, and takes that branch. */
#include <stdbool.h>

#include "support/testing.h"

#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

typedef int Lanes __attribute__((vector_size(32)));

typedef struct Columns {
    long column, channel;
    int count, channels;
    Lanes picks;
} Columns;

static const Columns *volatile seen;

OPAQUE static int slowly(int count) {
    seen = NULL;
    return count;
}

OPAQUE static void use(const Columns *columns) { seen = columns; }

static inline Lanes lane_numbers(void) {
    Lanes numbers = {0};
    for (int lane = 0; lane < 8; lane++) {
        numbers[lane] = lane;
    }
    return numbers;
}

static inline int inner(Columns columns) {
    int count = columns.count;
    bool whole = __builtin_constant_p(count) && count == 8;
    count = whole ? 8 : slowly(count);
    for (int turn = 0; turn < count; turn++) {
        Columns turned = columns;
        use(&turned);
        use(&turned);
        use(&turned);
    }
    return count;
}

int outer(void);

OPAQUE int outer(void) {
    Columns columns = {1, 2, 8, 8, lane_numbers()};
    return inner(columns);
}

static void test_a_constant_in_a_struct_leaves_both_branches(void **state) {
    (void)state;
    assert_int_equal(outer(), 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_constant_in_a_struct_leaves_both_branches)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
