/* The promises of the public header about ownership, memory and failures. */
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "base/arithmetic.h"
#include "support/counting_allocator.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { LARGE = 100000 };

/* The linker sends the library's calls here. */
static int threads_before_failure = -1;
int start_real_thread(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                      void *argument) __asm__("__real_pthread_create");
int start_thread(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                 void *argument) __asm__("__wrap_pthread_create");

int start_thread(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                 void *argument) {
    if (threads_before_failure-- == 0) {
        return EAGAIN;
    }
    return start_real_thread(thread, attributes, start, argument);
}

static CountingAllocator counts;
static float ramp[LARGE];

static onnxrun_session *open_session(const char *nodes, const char *outputs, size_t memory_limit) {
    onnxrun_model_options model_options = {.size = sizeof model_options,
                                           .allocator = counting_allocator(&counts)};
    onnxrun_model *model = tiny_model("x", nodes, outputs, &model_options);
    onnxrun_session_options options = {
        .size = sizeof options, .threads = 2, .memory_limit = memory_limit};
    onnxrun_session *session = NULL;
    assert_int_equal(onnxrun_session_create(model, &options, &session, NULL), ONNXRUN_OK);
    onnxrun_model_release(model);
    return session;
}

static void close_session(onnxrun_session *session) {
    onnxrun_session_release(session);
    assert_int_equal(counts.live_bytes, 0);
}

static onnxrun_value floats(const float *data, const int64_t *length) {
    return (onnxrun_value){.type = ONNXRUN_FLOAT32, .rank = 1, .shape = length, .data = data};
}

static const float *run_on_ramp(onnxrun_session *session, int64_t length) {
    onnxrun_value input = floats(ramp, &length);
    onnxrun_value output;
    assert_int_equal(onnxrun_run(session, &input, 1, &output, 1, NULL), ONNXRUN_OK);
    return output.data;
}

static void a_repeated_run_allocates_nothing(void **state) {
    (void)state;
    const char *const graphs[] = {"Relu x>y", "Relu x>t; Transpose t>u; Add t u>y",
                                  "Relu x>t; NonZero t>i; Gather x i>y"};
    for (size_t index = 0; index < COUNT_OF(graphs); index++) {
        onnxrun_session *session = open_session(graphs[index], "y", 0);
        run_on_ramp(session, LARGE);
        run_on_ramp(session, LARGE);
        long calls = counts.calls;
        run_on_ramp(session, LARGE);
        run_on_ramp(session, LARGE);
#ifdef ONNXRUN_SANITIZE
        calls = index == 2 ? counts.calls : calls; /* regions then keep no spare room for NonZero */
#endif
        assert_int_equal(counts.calls, calls);
        close_session(session);
    }
}

static void memory_stays_flat_while_shapes_change(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Relu x>t; NonZero t>i; Gather x i>y", "y", 0);
    long early_peak = 0;
    for (int round = 0; round < 1000; round++) {
        run_on_ramp(session, random_between(1, LARGE / 10));
        early_peak = round < 200 ? maximum(early_peak, counts.live_bytes) : early_peak;
        assert_true(counts.live_bytes < early_peak * 3 / 2);
    }
    onnxrun_session_trim(session);
    assert_true(counts.live_bytes < early_peak / 4);
    assert_true(run_on_ramp(session, 3)[1] == 2);
    close_session(session);
}

static void shapes_that_keep_coming_back_are_not_planned_again(void **state) {
    (void)state;
    enum { SHAPES = 30, ROUNDS = 4 };
    onnxrun_session *session = open_session("Relu x>t; Add t x>y", "y", 0);
    long calls = 0;
    for (int run = 0; run < ROUNDS * SHAPES; run++) {
        calls = run % SHAPES ? calls : counts.calls;
        run_on_ramp(session, 1000 + run % SHAPES);
    }
    assert_int_equal(counts.calls, calls);
    close_session(session);
}

static void outputs_can_be_fed_back(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Add x x>y", "y", 0);
    onnxrun_value value = floats(ramp, &(int64_t){LARGE});
    for (int round = 0; round < 4; round++) {
        assert_int_equal(onnxrun_run(session, &value, 1, &value, 1, NULL), ONNXRUN_OK);
    }
    assert_int_equal(value.shape[0], LARGE);
    assert_true(((const float *)value.data)[LARGE - 1] == 16 * ramp[LARGE - 1]);
    close_session(session);
}

static void each_output_has_memory_of_its_own(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y; Identity y>z", "x y y z", 0);
    onnxrun_value input = floats(ramp, &(int64_t){5});
    onnxrun_value outputs[4];
    assert_int_equal(onnxrun_run(session, &input, 1, outputs, 4, NULL), ONNXRUN_OK);
    for (int index = 0; index < 4; index++) {
        assert_true(((const float *)outputs[index].data)[4] == (index ? -4 : 4));
        assert_ptr_not_equal(outputs[index].data, ramp);
        assert_ptr_not_equal(outputs[index].data, outputs[(index + 1) % 4].data);
    }
    close_session(session);
}

static void a_kept_output_outlives_its_session(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y", "y", 0);
    const float *first = run_on_ramp(session, LARGE);
    onnxrun_kept *kept = onnxrun_output_keep(session, 0);
    assert_non_null(kept);
    assert_ptr_not_equal(run_on_ramp(session, LARGE), first);
    onnxrun_session_release(session);
    assert_true(first[7] == -7);
    onnxrun_kept_release(kept);
    assert_int_equal(counts.live_bytes, 0);
}

static void outputs_go_to_the_callers_buffers(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y", "y y x", 0);
    float results[3][4] = {0};
    onnxrun_buffer buffers[3];
    for (int index = 0; index < 3; index++) {
        buffers[index] = (onnxrun_buffer){results[index], sizeof results[index]};
    }
    onnxrun_value input = floats(ramp, &(int64_t){4});
    onnxrun_value outputs[3];
    onnxrun_error error;
    assert_int_equal(onnxrun_run_into(session, &input, 1, buffers, outputs, 3, &error), ONNXRUN_OK);
    assert_true(results[0][3] == -3 && results[1][3] == -3 && results[2][3] == 3);
    assert_ptr_equal(outputs[1].data, results[1]);

    input = floats(ramp, &(int64_t){5});
    assert_int_equal(onnxrun_run_into(session, &input, 1, buffers, outputs, 3, &error),
                     ONNXRUN_INVALID_ARGUMENT);
    assert_string_equal(error.message,
                        "output 'y': float32 [5] needs 20 bytes, but its buffer has 16");
    close_session(session);
}

static void a_run_past_the_memory_limit_is_refused(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y", "y", LARGE * sizeof(float) / 2);
    onnxrun_value input = floats(ramp, &(int64_t){LARGE});
    onnxrun_value output;
    assert_int_equal(onnxrun_run(session, &input, 1, &output, 1, NULL), ONNXRUN_OUT_OF_MEMORY);
    assert_true(run_on_ramp(session, 10)[9] == -9);
    close_session(session);
}

static void unused_buffers_make_room_under_the_limit(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y", "y", LARGE * sizeof(float) * 3 / 2);
    assert_true(run_on_ramp(session, LARGE * 3 / 4)[9] == -9);
    assert_true(run_on_ramp(session, LARGE)[9] == -9);
    close_session(session);
}

static void wrong_arguments_are_named(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y", "y", 0);
    const int64_t shape[17] = {1};
    const struct {
        onnxrun_value input;
        const char *message;
    } cases[] = {
        {{ONNXRUN_INT32, 1, shape, ramp}, "input 'x': it is int32, but the model expects float32"},
        {{ONNXRUN_UNDEFINED}, "no value was given"},
        {{(onnxrun_type)99, 1, shape, ramp}, "unknown element type 99"},
        {{ONNXRUN_FLOAT32, 17, shape, ramp}, "past the limit of 16"},
        {{ONNXRUN_FLOAT32, 1, (int64_t[]){-1}, ramp}, "negative dimension"},
        {{ONNXRUN_FLOAT32, 2, (int64_t[]){INT64_MAX, 4}, ramp}, "past the limit"},
        {{ONNXRUN_FLOAT32, 1, shape, (char *)ramp + 1}, "not aligned"},
        {{ONNXRUN_FLOAT32, 1, shape, NULL}, "NULL"},
        {{.kind = ONNXRUN_NONE}, "it is an empty optional, but the model expects a tensor"},
    };
    onnxrun_value output;
    onnxrun_error error;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        assert_int_not_equal(onnxrun_run(session, &cases[index].input, 1, &output, 1, &error), 0);
        assert_non_null(strstr(error.message, cases[index].message));
    }
    assert_int_equal(onnxrun_run(session, NULL, 0, &output, 2, &error), ONNXRUN_INVALID_ARGUMENT);
    close_session(session);
}

static void cancelling_an_idle_session_changes_nothing(void **state) {
    (void)state;
    onnxrun_session *session = open_session("Neg x>y", "y", 0);
    onnxrun_session_cancel(session);
    assert_true(run_on_ramp(session, LARGE)[LARGE - 1] == -ramp[LARGE - 1]);
    close_session(session);
}

static void a_thread_that_cannot_start_is_an_error(void **state) {
    (void)state;
    onnxrun_model *model = tiny_model("x", "Neg x>y", "y", NULL);
    onnxrun_session_options options = {
        .size = sizeof options, .threads = 4, .allocator = counting_allocator(&counts)};
    for (int started = 0; started < 3; started++) {
        threads_before_failure = started;
        onnxrun_session *session = NULL;
        onnxrun_error error;
        assert_int_equal(onnxrun_session_create(model, &options, &session, &error),
                         ONNXRUN_SYSTEM_ERROR);
        assert_non_null(strstr(error.message, "cannot start 4 threads"));
        assert_int_equal(counts.live_bytes, 0);
    }
    onnxrun_model_release(model);
}

static void memory_comes_back_once_runs_are_small_again(void **state) {
    (void)state;
    const int64_t length = 8 << 20;
    float *zeros = guarded_allocate(length * sizeof *zeros);
    onnxrun_session *session = open_session("Neg x>t; Softmax t>u; Softmax u>y", "y", 0);
    onnxrun_value input = floats(zeros, &length);
    onnxrun_value output;
    for (int patience = 3; patience <= 6; patience *= 2) {
        run_on_ramp(session, 10); /* so that the small runs below find their buffers ready */
        assert_int_equal(onnxrun_run(session, &input, 1, &output, 1, NULL), ONNXRUN_OK);
        assert_true(((const float *)output.data)[length - 1] == 1.0F / (float)length);
        for (int run = 0; run < patience; run++) {
            assert_true(run > 1 || counts.live_bytes > 32 << 20);
            assert_true(run_on_ramp(session, 1)[0] == 1);
        }
        assert_true(run_on_ramp(session, 1)[0] == 1);
        assert_true(counts.live_bytes < 1 << 20);
    }
    close_session(session);
    guarded_release(zeros, length * sizeof *zeros);
}

static void sessions_keep_a_shared_pool_alive(void **state) {
    (void)state;
    onnxrun_thread_pool_options pool_options = {
        .size = sizeof pool_options, .threads = 3, .allocator = counting_allocator(&counts)};
    onnxrun_session_options options = {.size = sizeof options, .threads = 2};
    assert_int_equal(onnxrun_thread_pool_create(&pool_options, &options.thread_pool, NULL),
                     ONNXRUN_OK);
    assert_int_equal(onnxrun_thread_pool_size(options.thread_pool), 3);
    onnxrun_model *model = tiny_model("x", "Neg x>y", "y", NULL);
    onnxrun_session *sessions[2] = {0};
    assert_int_equal(onnxrun_session_create(model, &options, sessions, NULL),
                     ONNXRUN_INVALID_ARGUMENT);
    options.threads = 0;
    threads_before_failure = 0;
    for (int index = 0; index < 2; index++) {
        assert_int_equal(onnxrun_session_create(model, &options, &sessions[index], NULL),
                         ONNXRUN_OK);
    }
    threads_before_failure = -1;
    onnxrun_thread_pool_release(options.thread_pool);
    onnxrun_model_release(model);
    onnxrun_session_release(sessions[0]);
    assert_true(run_on_ramp(sessions[1], LARGE)[LARGE - 1] == -ramp[LARGE - 1]);
    close_session(sessions[1]);
}

int main(void) {
    for (int index = 0; index < LARGE; index++) {
        ramp[index] = (float)index;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeated_run_allocates_nothing),
        cmocka_unit_test(memory_stays_flat_while_shapes_change),
        cmocka_unit_test(shapes_that_keep_coming_back_are_not_planned_again),
        cmocka_unit_test(outputs_can_be_fed_back),
        cmocka_unit_test(each_output_has_memory_of_its_own),
        cmocka_unit_test(a_kept_output_outlives_its_session),
        cmocka_unit_test(outputs_go_to_the_callers_buffers),
        cmocka_unit_test(a_run_past_the_memory_limit_is_refused),
        cmocka_unit_test(unused_buffers_make_room_under_the_limit),
        cmocka_unit_test(wrong_arguments_are_named),
        cmocka_unit_test(cancelling_an_idle_session_changes_nothing),
        cmocka_unit_test(memory_comes_back_once_runs_are_small_again),
        cmocka_unit_test(sessions_keep_a_shared_pool_alive),
        cmocka_unit_test(a_thread_that_cannot_start_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
