/* Copies tensors: a loop nest over the copying kernel. */
#include "engines/copy/copy.h"

#include "engines/copy/nest.h"
#include "kernels/copy/copy.h"

/* Shorter rows would leave many cache lines half written. */
enum { STREAMED_ROW_BYTES = 2048 };

typedef struct CopyPlan {
    const CopyKernels *kernels;
    int64_t element_size;
    bool streams, spreads;
    Nest nest;
} CopyPlan;

static void plan_copy(CopyPlan *plan, NestAxis *axes, const Kernels *kernels, const Tensor *to,
                      const Tensor *from) {
    plan->kernels = kernels->copy;
    nest_plan(&plan->nest, axes, (const Tensor *[]){to, from}, 2, NEST_ONLY_MOVES);
    plan->element_size = plan->nest.element_sizes[0];
    plan->streams = nest_streams(&plan->nest, to) && axes[0].strides[1] == 1 &&
                    axes[0].tile * plan->element_size >= STREAMED_ROW_BYTES;
}

static void copy_tile(const void *context, const MapPlane *planes, int64_t rows, int64_t columns) {
    const CopyPlan *plan = context;
    int64_t size = plan->element_size;
    if (!plan->streams) {
        plan->kernels->plane(&planes[0], &planes[1], rows, columns, size);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        plan->kernels->stream(plane_from(planes[0], row, 0, size).data,
                              plane_from(planes[1], row, 0, size).data, columns * size);
    }
    plan->kernels->end_streaming();
}

void copy_tensor(const Kernels *kernels, ThreadPool *threads, const Tensor *to,
                 const Tensor *from) {
    CopyPlan plan;
    NestAxis axes[MAX_RANK];
    plan_copy(&plan, axes, kernels, to, from);
    nest_run(&plan.nest, threads, (void *[]){to->data, from->data}, copy_tile, &plan);
}

void fill_tensor(const Kernels *kernels, ThreadPool *threads, const Tensor *to,
                 const void *element) {
    Tensor scalar = {.type = to->type, .data = (void *)element};
    copy_tensor(kernels, threads, to, &scalar);
}

Status spread_input(const Call *call, int index, Tensor *spread) {
    nest_spreads(call->outputs[0], call->inputs[index], spread);
    spread->data = call_temporary(call, tensor_bytes(spread), 1);
    if (!spread->data) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    copy_tensor(call->runtime->kernels, NULL, spread, call->inputs[index]);
    return ONNXRUN_OK;
}

static void copy_layouts(Call *call, Layout *wanted) {
    (void)call;
    wanted[0] = LAYOUT_ANY;
}

static Status prepare_copy(Call *call) {
    NestAxis *axes = call_allocate(call, nest_axis_count(call->outputs[0]), sizeof *axes);
    if (!axes) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    CopyPlan *plan = call->state;
    Tensor spread;
    plan->spreads = nest_spreads(call->outputs[0], call->inputs[0], &spread);
    plan_copy(plan, axes, call->runtime->kernels, call->outputs[0],
              plan->spreads ? &spread : call->inputs[0]);
    call->kernel = "copy";
    return ONNXRUN_OK;
}

static Status run_copy(Call *call) {
    const CopyPlan *plan = call->state;
    Tensor spread;
    TRY(plan->spreads ? spread_input(call, 0, &spread) : ONNXRUN_OK);
    const Tensor *from = plan->spreads ? &spread : call->inputs[0];
    nest_run(&plan->nest, call->runtime->threads, (void *[]){call->outputs[0]->data, from->data},
             copy_tile, plan);
    return ONNXRUN_OK;
}

const Operator copy_operator = {
    .name = "Copy",
    .signature = "T->T",
    .types = {TYPES_ALL},
    .flags = OPERATOR_INTERNAL | OPERATOR_WRITES_SLICES,
    .state_size = sizeof(CopyPlan),
    .infer = infer_same_shape,
    .layouts = copy_layouts,
    .prepare = prepare_copy,
    .run = run_copy,
};
