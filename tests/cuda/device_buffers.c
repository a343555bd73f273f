/* The C interface to memory on the GPU, on models/clip_both.onnx. Kept outputs serve as that
 * memory, so this needs neither CUDA's headers nor a test framework. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "onnxrun.h"

enum { COUNT = 8, BYTES = COUNT * sizeof(float) };

static const int64_t shape[] = {2, 4};
static const float given[COUNT] = {-3, -1, 0, 0.5F, 5.5F, 6, 7, 100};
static const float clipped[COUNT] = {0, 0, 0, 0.5F, 5.5F, 6, 6, 6};
static const float zeros[COUNT];
static onnxrun_error error;

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(bool holds, const char *condition, int line) {
    if (!holds) {
        printf("line %d: %s does not hold (last error: %s)\n", line, condition, error.message);
        exit(1);
    }
}

static onnxrun_value tensor(const void *data, onnxrun_device device) {
    return (onnxrun_value){ONNXRUN_FLOAT32, 2, shape, data, .device = device};
}

static onnxrun_status run_into(onnxrun_session *session, onnxrun_value input,
                               onnxrun_buffer buffer) {
    onnxrun_value output;
    onnxrun_status status = onnxrun_run_into(session, &input, 1, &buffer, &output, 1, &error);
    EXPECT(status != ONNXRUN_OK || (output.data == buffer.data && output.device == buffer.device));
    return status;
}

static void check_buffers(onnxrun_session *session, void *on_gpu) {
    float on_cpu[COUNT];
    onnxrun_buffer there = {on_gpu, BYTES, ONNXRUN_DEVICE_CUDA};
    EXPECT(run_into(session, tensor(given, ONNXRUN_DEVICE_CPU), there) == ONNXRUN_OK);
    EXPECT(onnxrun_session_profile(session).step_count == 2); /* a transfer, and the kernel */
    EXPECT(run_into(session, tensor(on_gpu, ONNXRUN_DEVICE_CUDA),
                    (onnxrun_buffer){on_cpu, BYTES}) == ONNXRUN_OK);
    for (int index = 0; index < COUNT; index++) {
        EXPECT(on_cpu[index] == clipped[index]);
    }

    there.size--;
    EXPECT(run_into(session, tensor(given, ONNXRUN_DEVICE_CPU), there) == ONNXRUN_INVALID_ARGUMENT);
    EXPECT(strstr(error.message, "needs 32 bytes"));
    there = (onnxrun_buffer){on_cpu, BYTES, ONNXRUN_DEVICE_CUDA};
    EXPECT(run_into(session, tensor(given, ONNXRUN_DEVICE_CPU), there) == ONNXRUN_INVALID_ARGUMENT);
    EXPECT(strstr(error.message, "its address is not"));

    onnxrun_value input = tensor(on_gpu, ONNXRUN_DEVICE_CUDA);
    onnxrun_plan plan;
    EXPECT(onnxrun_session_plan(session, &input, 1, &plan, &error) == ONNXRUN_OK && plan.complete);
}

int main(int count, char **arguments) {
    onnxrun_model_options model_options = {sizeof model_options, .device = ONNXRUN_DEVICE_CUDA};
    onnxrun_session_options options = {sizeof options, .profile = true, .device_outputs = true};
    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    EXPECT(count == 2 &&
           onnxrun_model_load(arguments[1], &model_options, &model, &error) == ONNXRUN_OK);
    EXPECT(onnxrun_session_create(model, &options, &session, &error) == ONNXRUN_OK);
    onnxrun_value input = tensor(zeros, ONNXRUN_DEVICE_CPU);
    onnxrun_value output;
    EXPECT(onnxrun_run(session, &input, 1, &output, 1, &error) == ONNXRUN_OK);
    EXPECT(output.device == ONNXRUN_DEVICE_CUDA);
    onnxrun_kept *kept = onnxrun_output_keep(session, 0);
    check_buffers(session, (void *)output.data);
    onnxrun_session_release(session);
    onnxrun_model_release(model);
    onnxrun_kept_release(kept);
    return 0;
}
