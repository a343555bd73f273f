/* The promises of the public header about state, and about buffers that overlap inputs. */
#include "support/counting_allocator.h"
#include "support/testing.h"
#include "support/tiny_model.h"

static CountingAllocator counts;

static onnxrun_session *open_session(const char *inputs, const char *nodes, const char *outputs) {
    onnxrun_model_options model_options = {.size = sizeof model_options,
                                           .allocator = counting_allocator(&counts)};
    onnxrun_model *model = tiny_model(inputs, nodes, outputs, &model_options);
    onnxrun_session_options options = {.size = sizeof options, .threads = 1};
    onnxrun_session *session = NULL;
    assert_int_equal(onnxrun_session_create(model, &options, &session, NULL), ONNXRUN_OK);
    onnxrun_model_release(model);
    return session;
}

static void close_session(onnxrun_session *session) {
    onnxrun_session_release(session);
    assert_int_equal(counts.live_bytes, 0);
}

enum { HEADS = 2, STEPS = 500 };

#ifdef ONNXRUN_SANITIZE
enum { REGIONS_KEEP_ROOM = false }; /* each of their allocations is one of the heap's */
#else
enum { REGIONS_KEEP_ROOM = true };
#endif

/* An Attention of two heads with one feature. Its inputs are x, and the past keys and values. */
static onnxrun_session *open_attention(void) {
    onnxrun_session *session =
        open_session("x k v", "Attention x x x x k v>y keys values", "y keys values");
    onnxrun_value empty = {ONNXRUN_FLOAT32, 4, (int64_t[]){1, HEADS, 0, 1}};
    for (size_t side = 1; side <= 2; side++) {
        assert_int_equal(onnxrun_session_keep_state(session, side, side, 2, &empty, NULL), 0);
    }
    return session;
}

static onnxrun_status attend(onnxrun_session *session, int position) {
    float x[HEADS] = {(float)position, (float)-position};
    onnxrun_value input = {ONNXRUN_FLOAT32, 4, (int64_t[]){1, HEADS, 1, 1}, x};
    onnxrun_value outputs[3];
    return onnxrun_run(session, &input, 1, outputs, 3, NULL);
}

static void expect_positions(onnxrun_session *session, int count) {
    for (size_t side = 1; side <= 2; side++) {
        onnxrun_value cache;
        assert_int_equal(onnxrun_session_read_state(session, side, &cache, NULL), ONNXRUN_OK);
        assert_int_equal(cache.shape[2], count);
        const float *numbers = cache.data;
        for (int position = 0; position < count; position++) {
            assert_true(numbers[position] == position && numbers[count + position] == -position);
        }
    }
}

static void a_cache_grows_without_an_allocation_for_each_token(void **state) {
    (void)state;
    onnxrun_session *session = open_attention();
    assert_int_equal(attend(session, 0), ONNXRUN_OK);
    long calls = counts.calls;
    for (int position = 1; position < STEPS; position++) {
        assert_int_equal(attend(session, position), ONNXRUN_OK);
    }
    assert_true(!REGIONS_KEEP_ROOM || counts.calls - calls < STEPS / 10);
    assert_int_equal(onnxrun_session_rewind(session, 7, NULL), ONNXRUN_OK);
    expect_positions(session, 7);
    assert_int_equal(attend(session, 7), ONNXRUN_OK);
    expect_positions(session, 8);
    close_session(session);
}

static void running_out_of_memory_leaves_the_state_as_it_was(void **state) {
    (void)state;
    int failures = 0;
    for (long failing = 1; failing < 20; failing++) {
        onnxrun_session *session = open_attention();
        assert_int_equal(attend(session, 0), ONNXRUN_OK);
        onnxrun_session_trim(session);
        expect_positions(session, 1);
        counts.failing_call = counts.calls + failing;
        onnxrun_status status = attend(session, 1);
        counts.failing_call = 0;
        failures += status != ONNXRUN_OK;
        expect_positions(session, status == ONNXRUN_OK ? 2 : 1);
        close_session(session);
    }
    assert_true(failures > 0);
}

static void buffers_may_be_the_inputs(void **state) {
    (void)state;
    onnxrun_session *session = open_session("a b", "Neg b>c; Identity a>d; Add a b>e", "c d e");
    float a[] = {1, 2};
    float b[] = {10, 20};
    const int64_t shape[] = {2};
    onnxrun_value inputs[] = {{ONNXRUN_FLOAT32, 1, shape, a}, {ONNXRUN_FLOAT32, 1, shape, b}};
    onnxrun_buffer buffers[] = {{a, sizeof a}, {b, sizeof b}, {0}};
    onnxrun_value outputs[3];
    assert_int_equal(onnxrun_run_into(session, inputs, 2, buffers, outputs, 3, NULL), ONNXRUN_OK);
    assert_memory_equal(a, ((float[]){-10, -20}), sizeof a);
    assert_memory_equal(b, ((float[]){1, 2}), sizeof b);
    assert_memory_equal(outputs[2].data, ((float[]){11, 22}), sizeof a);
    close_session(session);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_grows_without_an_allocation_for_each_token),
        cmocka_unit_test(running_out_of_memory_leaves_the_state_as_it_was),
        cmocka_unit_test(buffers_may_be_the_inputs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
