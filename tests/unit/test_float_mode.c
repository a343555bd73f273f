/* The caller's floating-point settings: flushing reaches every worker, and rounding none. */
#include <unistd.h>

#include "base/float_mode.h"
#include "base/thread_pool.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { THREADS = 3, COUNT = 1 << 20 };

#if defined(__x86_64__)
static const FlushMode flush_modes[] = {0x8000, 0x40, 0x8040, 0}; /* FTZ, DAZ, both */
#else
static const FlushMode flush_modes[] = {1 << 24, 0}; /* FZ */
#endif

typedef struct Survey {
    atomic_int arrived;
    FlushMode modes[THREADS];
    int roundings[THREADS];
} Survey;

static void answer(void *context, int64_t begin, int64_t end, int worker) {
    (void)begin, (void)end;
    Survey *survey = context;
    survey->modes[worker] = float_flush_mode();
    survey->roundings[worker] = fegetround();
    for (survey->arrived++; survey->arrived < THREADS;) {
        usleep(100);
    }
}

static void workers_follow_each_region_not_their_creator(void **state) {
    (void)state;
    Allocator allocator;
    allocator_initialize(&allocator, NULL, 0);
    ThreadPool *pool = NULL;
    fesetround(FE_UPWARD);
    assert_int_equal(thread_pool_create(&allocator, THREADS, &pool, NULL), ONNXRUN_OK);
    for (size_t index = 0; index < sizeof flush_modes / sizeof *flush_modes; index++) {
        float_mode_set(flush_modes[index]);
        Survey survey = {0};
        parallel_for(pool, THREADS, 1, answer, &survey);
        for (int worker = 0; worker < THREADS; worker++) {
            assert_int_equal(survey.modes[worker], flush_modes[index]);
            assert_int_equal(survey.roundings[worker], FE_TONEAREST);
        }
    }
    thread_pool_release(pool);
}

static float inputs[COUNT], expected[COUNT];

/* Runs under the current settings, which must survive. */
static void expect_results(const char *nodes) {
    FlushMode flush = float_flush_mode();
    int rounding = fegetround();
    onnxrun_model *model = tiny_model("x", nodes, "y", NULL);
    onnxrun_session_options options = {.size = sizeof options, .threads = THREADS};
    onnxrun_session *session = NULL;
    assert_int_equal(onnxrun_session_create(model, &options, &session, NULL), ONNXRUN_OK);
    onnxrun_value x = {ONNXRUN_FLOAT32, 1, (int64_t[]){COUNT}, inputs};
    onnxrun_value y;
    assert_int_equal(onnxrun_run(session, &x, 1, &y, 1, NULL), ONNXRUN_OK);
    assert_memory_equal(y.data, expected, sizeof expected);
    assert_int_equal(float_flush_mode(), flush);
    assert_int_equal(fegetround(), rounding);
    onnxrun_session_release(session);
    onnxrun_model_release(model);
}

static void a_run_rounds_to_nearest(void **state) {
    (void)state;
    for (int index = 0; index < COUNT; index++) {
        inputs[index] = (float)random_uniform(-4, 4);
        expected[index] = inputs[index] * inputs[index];
    }
    const int roundings[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST};
    for (int index = 0; index < 4; index++) {
        fesetround(roundings[index]);
        expect_results("Mul x x>y");
        const double thirds[] = {0x1.5555555555555p-2, -0x1.5555555555555p-2};
        float results[2];
        onnxrun_convert(results, ONNXRUN_FLOAT32, thirds, ONNXRUN_FLOAT64, 2, NULL);
        assert_true(results[0] == 0x1.555556p-2F && results[1] == -0x1.555556p-2F);
    }
}

static void a_run_flushes_everywhere_or_nowhere(void **state) {
    (void)state;
    for (size_t mode = 0; mode < sizeof flush_modes / sizeof *flush_modes; mode++) {
        for (int index = 0; index < COUNT; index++) {
            inputs[index] = 0x1p-140F;
            expected[index] = flush_modes[mode] ? 0 : 0x1p-139F;
        }
        float_mode_set(flush_modes[mode]);
        expect_results("Add x x>y");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(workers_follow_each_region_not_their_creator),
        cmocka_unit_test(a_run_rounds_to_nearest),
        cmocka_unit_test(a_run_flushes_everywhere_or_nowhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
