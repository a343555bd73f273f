/* A thread computes one output. */
#include "cuda/kernels/convolution.h"

#include "cuda/kernels/window.cuh"

namespace {

/* The input that a tap brings to an output, or -1. */
DEVICE_INLINE int source_of(const SlidingAxis &axis, int output, int tap, bool transposed) {
    int source;
    if (!transposed) {
        source = position_of(axis, output, tap);
    } else {
        int spread = output + axis.pad_begin - tap * axis.dilation;
        source = spread % axis.stride == 0 ? spread / axis.stride : -1;
    }
    return is_inside(axis, source) ? source : -1;
}

template <typename T> __global__ void convolve(JOB(ConvolutionJob) job) {
    uint32_t number = blockIdx.x * BLOCK_THREADS + threadIdx.x;
    if (number >= job.count) {
        return;
    }
    int output = number % job.outputs;
    int group = number / job.outputs % job.groups;
    uint32_t image = number / job.outputs / job.groups;
    int at[SLIDING_AXES];
    int taps = 1;
    UNROLLED
    for (int axis = SLIDING_AXES - 1; axis >= 0; axis--) {
        at[axis] = image % job.axes[axis].output;
        image /= job.axes[axis].output;
        taps *= job.axes[axis].kernel;
    }
    /* The weights are [outputs of all groups][taps][inputs]; transposed, the channels swap. */
    int64_t tap_stride = job.transposed ? job.outputs : job.inputs;
    int64_t input_stride = job.transposed ? taps * tap_stride : 1;
    const T *weights = static_cast<const T *>(job.weights) +
                       int64_t(group) * job.inputs * job.outputs * taps +
                       output * (job.transposed ? 1 : taps * tap_stride);
    float sum = 0;
    for (int tap = 0; tap < taps; tap++) {
        int64_t pixel = image;
        bool inside = true;
        int inner_taps = taps;
        UNROLLED
        for (int axis = 0; axis < SLIDING_AXES; axis++) {
            const SlidingAxis &along = job.axes[axis];
            inner_taps /= along.kernel;
            int source =
                source_of(along, at[axis], tap / inner_taps % along.kernel, job.transposed);
            inside &= source >= 0;
            pixel = pixel * along.input + source;
        }
        int64_t first = (pixel * job.groups + group) * job.inputs;
        for (int input = 0; inside && input < job.inputs; input++) {
            sum = fmaf(widen(static_cast<const T *>(job.from)[first + input]),
                       widen(weights[tap * tap_stride + input * input_stride]), sum);
        }
    }
    static_cast<T *>(job.to)[number] = narrow<T>(sum);
}

} // namespace

cudaError_t launch_convolution(const ConvolutionJob *job, cudaStream_t stream) {
    return with_float_type(job->type, [&](auto like) {
        return launch(convolve<decltype(like)>, blocks_for(job->count, BLOCK_THREADS),
                      BLOCK_THREADS, job, stream);
    });
}
