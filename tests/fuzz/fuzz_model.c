/* Fuzzes a model from its bytes through to a run. An input is an ordinary ONNX file, whose inputs
 * mostly have defaults: those are the data that mutations work on. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "base/arithmetic.h"
#include "fuzzing.h"

enum { MAX_PORTS = 64, MAX_FED_RANK = 8, MAX_FED_ELEMENTS = 4096, RUN_MICROSECONDS = 8000 };

static onnxrun_session *volatile running;

static void cancel_run(int signal_number) {
    (void)signal_number;
    if (running) {
        onnxrun_session_cancel(running);
    }
}

/* A model may ask for any amount of work, so runs are cancelled. libFuzzer's own timeout then finds
 * the ones that do not stop. */
static void watch(onnxrun_session *session) {
    struct timeval interval = {.tv_usec = session ? RUN_MICROSECONDS : 0};
    running = session;
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = cancel_run, .sa_flags = SA_RESTART},
              NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){interval, interval}, NULL);
}

/* Zeros of the declared type and shape, for an input without a default. */
typedef struct Feed {
    int64_t shape[MAX_FED_RANK];
    onnxrun_value items[2];
} Feed;

static onnxrun_value make_input(const onnxrun_port *port, Feed *feed) {
    static const onnxrun_string zeros[MAX_FED_ELEMENTS];
    static const int64_t item_count = COUNT_OF(feed->items);
    if (port->has_default || port->rank > MAX_FED_RANK) {
        return (onnxrun_value){ONNXRUN_UNDEFINED};
    }
    onnxrun_value tensor = {port->type, (int)maximum(port->rank, 0), feed->shape, zeros};
    int64_t count = 1;
    for (int axis = 0; axis < tensor.rank; axis++) {
        feed->shape[axis] = port->shape[axis] < 0 ? 2 : port->shape[axis];
        count = saturating_multiply(count, feed->shape[axis]);
    }
    if (count > MAX_FED_ELEMENTS) {
        return (onnxrun_value){ONNXRUN_UNDEFINED};
    }
    feed->items[0] = feed->items[1] = tensor;
    return port->kind == ONNXRUN_TENSOR
               ? tensor
               : (onnxrun_value){port->type, 1, &item_count, feed->items, port->kind};
}

static void run_twice(onnxrun_model *model, onnxrun_session *session) {
    static Feed feeds[MAX_PORTS];
    onnxrun_value inputs[MAX_PORTS];
    onnxrun_value outputs[MAX_PORTS];
    size_t input_count = onnxrun_model_input_count(model);
    size_t output_count = onnxrun_model_output_count(model);
    if (input_count > MAX_PORTS || output_count > MAX_PORTS) {
        return;
    }
    for (size_t index = 0; index < input_count; index++) {
        inputs[index] = make_input(onnxrun_model_input(model, index), &feeds[index]);
    }
    onnxrun_status status = ONNXRUN_OK;
    for (int round = 0; round < 2 && status != ONNXRUN_CANCELLED; round++) {
        onnxrun_error error = {0};
        watch(session);
        status = onnxrun_run(session, inputs, input_count, outputs, output_count, &error);
        watch(NULL);
        if (status != ONNXRUN_OK && error.message[0] == '\0') {
            abort(); /* a failure must explain itself */
        }
        for (size_t index = 0; status == ONNXRUN_OK && index < output_count; index++) {
            touch_value(&outputs[index]);
        }
    }
}

/* The options follow from the bytes, so that a file alone reproduces a fault. */
static uint32_t checksum(const uint8_t *bytes, size_t size) {
    uint32_t sum = 0;
    for (size_t index = 0; index < size; index++) {
        sum += bytes[index];
    }
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    uint32_t choice = checksum(bytes, size);
    onnxrun_model_options options = {.size = sizeof options,
                                     .no_optimize = choice % 5 == 0,
                                     .describe_only = choice % 61 == 0,
                                     .cann_strict = choice % 31 == 0,
                                     .precision = choice % 11 == 0 ? ONNXRUN_PRECISION_BFLOAT16
                                                                   : ONNXRUN_PRECISION_FLOAT32,
                                     .instruction_set = choice % 3 == 0 ? "generic" : NULL,
                                     .memory_limit = FUZZ_MEMORY_LIMIT};
    onnxrun_session_options session_options = {.size = sizeof session_options,
                                               .threads = choice % 17 == 0 ? 2 : 1,
                                               .profile = choice % 13 == 0,
                                               .separate_allocations = choice % 7 != 0,
                                               .memory_limit = FUZZ_MEMORY_LIMIT};
    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    onnxrun_error error;
    if (onnxrun_model_load_memory(bytes, size, &options, &model, &error) == ONNXRUN_OK &&
        onnxrun_session_create(model, &session_options, &session, &error) == ONNXRUN_OK) {
        run_twice(model, session);
    }
    onnxrun_session_release(session);
    onnxrun_model_release(model);
    return 0;
}
