/* The sort engine: its keys on every instruction set, its stability, and its selection. */
#include <math.h>

#include "engines/sort.h"
#include "kernels/reduce/order.h"
#include "support/testing.h"

enum { TRIALS = 200, MAX_ITEMS = 700 };

static bool comes_before(float a, float b) { return isnan(b) ? !isnan(a) : a < b; }

static void check_keys(const Kernels *kernels) {
    int64_t count = random_between(1, 40);
    bool descending = random_between(0, 1);
    float values[40];
    for (int64_t index = 0; index < count; index++) {
        values[index] = random_hostile_float();
    }
    int64_t *keys = guarded_allocate(count * sizeof *keys);
    sort_keys(kernels, keys, values, ONNXRUN_FLOAT32, count, descending);
    for (int64_t a = 0; a < count; a++) {
        int64_t first = count;
        for (int64_t b = count - 1; b >= 0; b--) {
            assert_int_equal(descending ? keys[b] < keys[a] : keys[a] < keys[b],
                             comes_before(values[a], values[b]));
            first = keys[b] < keys[a] ? b : first;
        }
        assert_int_equal(kernels->order->first_below(keys, count, keys[a]), first);
    }
    guarded_release(keys, count * sizeof *keys);
}

static void test_keys_keep_the_order(void **state) {
    (void)state;
    for (int table = 0; kernels_at(table); table++) {
        for (int trial = 0; trial < TRIALS; trial++) {
            check_keys(kernels_at(table));
        }
    }
}

/* The keys differ in a random stretch of bits, so that ties and both ends of the range occur. */
static int64_t random_items(SortItem *items, int64_t *keys) {
    int64_t count = random_between(1, MAX_ITEMS);
    uint64_t mask = UINT64_MAX >> random_between(0, 63);
    mask <<= random_between(0, 1) ? random_between(0, 63) : 0;
    uint64_t base = random_bits();
    for (int64_t index = 0; index < count; index++) {
        keys[index] = (int64_t)(base + (random_bits() & mask));
        items[index] = (SortItem){keys[index], index};
    }
    return count;
}

static void test_sorting_is_stable_and_selection_agrees(void **state) {
    (void)state;
    static SortItem items[MAX_ITEMS];
    static SortItem kept[MAX_ITEMS];
    static SortItem spare[MAX_ITEMS];
    static int64_t keys[MAX_ITEMS];
    for (int trial = 0; trial < TRIALS; trial++) {
        int64_t count = random_items(items, keys);
        for (int64_t at = 0; at < count; at++) {
            kept[at] = items[at];
        }
        sort_items(items, spare, count, NULL);
        for (int64_t at = 0; at < count; at++) {
            assert_true(items[at].key == keys[items[at].index]);
            assert_true(
                at == 0 || items[at - 1].key < items[at].key ||
                (items[at - 1].key == items[at].key && items[at - 1].index < items[at].index));
        }
        int64_t wanted = random_between(1, count);
        int64_t highest = 0;
        int64_t found = keep_lowest(kept, count, wanted, &highest);
        assert_in_range(found, wanted, count);
        assert_true(highest == items[found - 1].key);
        sort_items(kept, spare, found, NULL);
        assert_memory_equal(kept, items, found * sizeof *items);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keys_keep_the_order),
        cmocka_unit_test(test_sorting_is_stable_and_selection_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
