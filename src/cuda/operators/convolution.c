/* Conv and ConvTranspose, channels-last. The bias and a fused chain are one more pass, which also
 * brings the result to its place if that is a slice of a Concat. */
#include "cuda/kernels/convolution.h"
#include "cuda/operators/cudnn_plan.h"
#include "cuda/operators/operators.h"
#include "cuda/operators/program.h"
#include "cuda/operators/window.h"

enum { INPUT, WEIGHTS, BIAS };

typedef struct Convolver {
    Window window;
    bool transposed;
    const CudnnPlan *plan; /* NULL if the plain kernel has to do */
    Program chain;
} Convolver;

static bool accepts(const Call *call, void *own) {
    Convolver *state = own;
    const Tensor *input = call->inputs[INPUT];
    const Tensor *weights = call->inputs[WEIGHTS];
    state->transposed = call_is(call, "ConvTranspose");
    return holds_floats(input) && holds_floats(weights) &&
           (state->transposed ? window_read_transposed
                              : window_read)(call, input, weights, &state->window) == ONNXRUN_OK &&
           window_fits(&state->window, state->transposed) &&
           chain_compile(&state->chain, call, call->inputs[BIAS]);
}

static void choose_layouts(Call *call, Layout *wanted) {
    wanted[INPUT] = wanted[WEIGHTS] = LAYOUT_CHANNELS_LAST;
    chain_layouts(call, wanted);
    tensor_set_layout(call->outputs[0], LAYOUT_CHANNELS_LAST);
}

/* cuDNN knows a transposed window only as the reverse of one that leads back to the input's size.
 */
static bool is_reversible(const Window *window) {
    for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++) {
        int64_t slack = axis->output + axis->pad_begin + axis->pad_end - window_extent(axis);
        if (slack < 0 || slack / axis->stride + 1 != axis->input) {
            return false;
        }
    }
    return true;
}

static Status prepare(Call *call) {
    Convolver *state = call->state;
    const Tensor *weights = call->inputs[WEIGHTS];
    const Tensor *swept = state->transposed ? call->inputs[INPUT] : call->outputs[0];
    call->flops =
        2 * (double)tensor_count(swept) * (double)tensor_count_between(weights, 1, weights->rank);
    if (!state->transposed || is_reversible(&state->window)) {
        TRY(cudnn_prepare(call, &state->window, state->transposed, &state->plan));
    }
    call->kernel = state->plan ? call->kernel : "cuda plain convolution";
    return ONNXRUN_OK;
}

static Status convolve_plainly(const Call *call, const Tensor *result) {
    const Convolver *state = call->state;
    const Tensor *input = call->inputs[INPUT];
    int64_t groups =
        (state->transposed ? result : input)->shape[1] / call->inputs[WEIGHTS]->shape[1];
    ConvolutionJob job = {.to = result->data,
                          .from = input->data,
                          .weights = call->inputs[WEIGHTS]->data,
                          .type = input->type,
                          .transposed = state->transposed,
                          .count = tensor_count(result),
                          .groups = groups,
                          .inputs = input->shape[1] / groups,
                          .outputs = result->shape[1] / groups};
    window_describe(job.axes, &state->window, input, result);
    return check_launch(call, launch_convolution(&job, stream_of(call)));
}

/* A slice, or the caller's memory, may start anywhere. */
static Status align_input(const Call *call, int index, Scratch scratch, void **data) {
    Tensor aligned = *call->inputs[index];
    if ((uintptr_t)aligned.data % CUDNN_ALIGNMENT) {
        TRY(call_device_scratch(call, scratch, tensor_bytes(&aligned), &aligned.data));
        TRY(assign_on_device(call, &aligned, call->inputs[index]));
    }
    *data = aligned.data;
    return ONNXRUN_OK;
}

static Status convolve_with_cudnn(const Call *call, const Tensor *result) {
    void *input = NULL;
    void *weights = NULL;
    TRY(align_input(call, INPUT, SCRATCH_INPUT, &input));
    TRY(align_input(call, WEIGHTS, SCRATCH_WEIGHTS, &weights));
    return cudnn_run(call, ((const Convolver *)call->state)->plan, input, weights, result->data);
}

static Status run(Call *call) {
    const Convolver *state = call->state;
    Tensor result = *call->outputs[0];
    if (!tensor_has_layout(&result, LAYOUT_CHANNELS_LAST) ||
        (uintptr_t)result.data % CUDNN_ALIGNMENT) {
        tensor_set_layout(&result, LAYOUT_CHANNELS_LAST);
        TRY(call_device_scratch(call, SCRATCH_RESULT, tensor_bytes(&result), &result.data));
    }
    TRY(state->plan ? convolve_with_cudnn(call, &result) : convolve_plainly(call, &result));
    Tensor bias = call->inputs[BIAS] ? *call->inputs[BIAS] : (Tensor){0};
    for (; bias.rank > 0 && bias.rank < result.rank - 1; bias.rank++) {
        bias.shape[bias.rank] = 1;
    }
    return chain_run(call, &state->chain, &result, &bias);
}

const Implementation cuda_convolution = {
    .names = NAMES("Conv", "ConvTranspose"),
    .kernel = "cuda cuDNN",
    .flags = OPERATOR_WRITES_SLICES,
    .takes_chain = true,
    .state_size = sizeof(Convolver),
    .accepts = accepts,
    .layouts = choose_layouts,
    .prepare = prepare,
    .run = run,
};
