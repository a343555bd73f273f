/* Changes of layout, and Concat. The planner relies on Copy, so it takes any tensor at all. */
#include "cuda/kernels/copy.h"
#include "cuda/operators/operators.h"
#include "cuda/operators/walks.h"

/* With less along either side, most of a tile would be empty. */
enum { MIN_TRANSPOSED = 8 };

static CopyAxes pair_axes(const Tensor *space, AxisSet axes, const Tensor *to, const Tensor *from) {
    Walk walk = walk_over(space, axes, to);
    return (CopyAxes){walk_count(&walk), walk, walk_over(space, axes, from)};
}

/* The innermost axes of the tensor, as far as the first that is in `stops`. */
static AxisSet axes_inside(const Tensor *tensor, AxisSet stops) {
    int order[MAX_RANK];
    int count = axes_outward(tensor, order);
    AxisSet axes = 0;
    for (int index = 0; index < count && !(stops >> order[index] & 1); index++) {
        axes |= 1U << order[index];
    }
    return axes;
}

static bool plan_transposition(TransposeJob *job, const Tensor *to, const Tensor *from) {
    int order[MAX_RANK];
    if (axes_outward(from, order) == 0 || from->strides[order[0]] != 1) {
        return false;
    }
    AxisSet written = axes_inside(to, 1U << order[0]);
    AxisSet read = axes_inside(from, written);
    *job = (TransposeJob){to->data,
                          from->data,
                          (int)type_size(to->type),
                          pair_axes(to, written, to, from),
                          pair_axes(from, read, to, from),
                          pair_axes(to, ~(written | read), to, from)};
    return job->written.count >= MIN_TRANSPOSED && job->read.count >= MIN_TRANSPOSED;
}

static Status copy_on_device(const Call *call, const Tensor *to, const Tensor *from);

static Status copy_in_halves(const Call *call, Tensor to, Tensor from) {
    int order[MAX_RANK];
    int axis = order[axes_outward(&to, order) - 1];
    int64_t size = to.shape[axis];
    to.shape[axis] = from.shape[axis] = size / 2;
    TRY(copy_on_device(call, &to, &from));
    to.data = tensor_at(&to, size / 2 * to.strides[axis]);
    from.data = tensor_at(&from, size / 2 * from.strides[axis]);
    to.shape[axis] = from.shape[axis] = size - size / 2;
    return copy_on_device(call, &to, &from);
}

/* The two have one shape. */
static Status copy_on_device(const Call *call, const Tensor *to, const Tensor *from) {
    if (!walk_fits(to)) {
        return copy_in_halves(call, *to, *from);
    }
    union {
        TransposeJob transposition;
        CopyJob copy;
    } jobs;
    if (plan_transposition(&jobs.transposition, to, from)) {
        return check_launch(call, launch_transpose(&jobs.transposition, stream_of(call)));
    }
    CopyJob *job = &jobs.copy;
    *job = (CopyJob){to->data, from->data, (int)type_size(to->type), full_packet(to->type),
                     pair_axes(to, ALL_AXES, to, from)};
    while (job->packet > 1 &&
           (job->axes.count % job->packet || !walk_is_packed(&job->axes.to, to, job->packet) ||
            !walk_is_packed(&job->axes.from, from, job->packet))) {
        job->packet /= 2;
    }
    return check_launch(call, launch_copy(job, stream_of(call)));
}

static bool accepts_copy(const Call *call, void *state) {
    (void)state;
    return call->inputs[0]->on_device;
}

static Status run_copy(Call *call) {
    return copy_on_device(call, call->outputs[0], call->inputs[0]);
}

const Implementation cuda_copy = {
    .names = NAMES("Copy"),
    .kernel = "cuda copy",
    .flags = OPERATOR_WRITES_SLICES,
    .takes_any_size = true,
    .accepts = accepts_copy,
    .run = run_copy,
};

/* The state is the axis. */
static bool accepts_concat(const Call *call, void *state) {
    int64_t axis = attribute_int(call->node, "axis", 0);
    *(int *)state = (int)(axis < 0 ? axis + call->outputs[0]->rank : axis);
    return is_worth_moving(call);
}

/* The planner may have had an input's producer write straight into the output. */
static Status run_concat(Call *call) {
    int axis = *(const int *)call->state;
    Tensor slice = *call->outputs[0];
    for (int index = 0; index < call->input_count; index++) {
        const Tensor *input = call->inputs[index];
        slice.shape[axis] = tensor_count(input) ? input->shape[axis] : 0;
        if (slice.shape[axis] > 0 && input->data != slice.data) {
            TRY(copy_on_device(call, &slice, input));
        }
        slice.data = tensor_at(&slice, slice.shape[axis] * slice.strides[axis]);
    }
    return ONNXRUN_OK;
}

const Implementation cuda_concat = {
    .names = NAMES("Concat"),
    .kernel = "cuda concat",
    .flags = OPERATOR_WRITES_SLICES,
    .takes_any_size = true,
    .has_cpu_layouts = true,
    .state_size = sizeof(int),
    .accepts = accepts_concat,
    .run = run_concat,
};
