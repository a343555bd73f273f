/* Describes a convolution to cuDNN, and takes the first engine of its heuristics that is exact.
 * Nothing is timed or compiled, so the first result comes soon and the choice is always the same.
 */
#include "cuda/operators/cudnn_plan.h"

#include "cuda/context.h"

enum { INPUT, WEIGHTS, RESULT, TENSOR_COUNT };
enum { MAX_SPATIAL = 3, MAX_CANDIDATES = 64, MAX_DESCRIPTORS = MAX_CANDIDATES + 16 };

typedef cudnnBackendDescriptor_t Descriptor;

/* Descriptors that end together. After a failure, further calls do nothing. */
typedef struct Builder {
    cudnnStatus_t status;
    int count;
    Descriptor descriptors[MAX_DESCRIPTORS];
} Builder;

struct CudnnPlan {
    Builder parts;        /* kept, since cuDNN does not say which of them a plan still refers to */
    Descriptor execution; /* NULL until an engine is found */
    int64_t workspace_size;
};

static const int64_t identifiers[TENSOR_COUNT] = {'x', 'w', 'y'};

static Descriptor create(Builder *builder, cudnnBackendDescriptorType_t type) {
    Descriptor descriptor = NULL;
    if (builder->status == CUDNN_STATUS_SUCCESS) {
        builder->status = cudnnBackendCreateDescriptor(type, &descriptor);
    }
    if (builder->status == CUDNN_STATUS_SUCCESS) {
        builder->descriptors[builder->count++] = descriptor;
    }
    return descriptor;
}

/* These two act on the descriptor that was created last. */
static void set(Builder *builder, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (builder->status == CUDNN_STATUS_SUCCESS) {
        builder->status = cudnnBackendSetAttribute(builder->descriptors[builder->count - 1], name,
                                                   type, count, values);
    }
}

static void finalize(Builder *builder) {
    if (builder->status == CUDNN_STATUS_SUCCESS) {
        builder->status = cudnnBackendFinalize(builder->descriptors[builder->count - 1]);
    }
}

static void set_descriptor(Builder *builder, cudnnBackendAttributeName_t name, Descriptor value) {
    set(builder, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &value);
}

/* Returns how many values there are, up to `capacity`. */
static int64_t get(Builder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t capacity, void *values) {
    int64_t count = 0;
    if (builder->status == CUDNN_STATUS_SUCCESS) {
        builder->status =
            cudnnBackendGetAttribute(descriptor, name, type, capacity, &count, values);
    }
    return builder->status == CUDNN_STATUS_SUCCESS ? minimum(count, capacity) : 0;
}

static void destroy_from(Builder *builder, int first) {
    while (builder->count > first) {
        cudnnBackendDestroyDescriptor(builder->descriptors[--builder->count]);
    }
}

static Status check_cudnn(const Call *call, cudnnStatus_t status, const char *action) {
    if (status == CUDNN_STATUS_SUCCESS) {
        return ONNXRUN_OK;
    }
    char details[512] = "";
    cudnnGetLastErrorString(details, sizeof details);
    bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return error_set(call->runtime->error,
                     lacks_memory ? ONNXRUN_OUT_OF_MEMORY : ONNXRUN_SYSTEM_ERROR,
                     "cuDNN could not %s: %s%s%s", action, cudnnGetErrorString(status),
                     *details ? ": " : "", details);
}

/* ---- The operation --------------------------------------------------------------------------- */

/* cuDNN has no 1-D convolutions, so those get a height of 1. */
static Descriptor describe_tensor(Builder *builder, const Tensor *tensor, int role) {
    Tensor wide = *tensor;
    if (wide.rank == 3) {
        tensor_set_shape(&wide, 4, (int64_t[]){wide.shape[0], wide.shape[1], 1, wide.shape[2]});
    }
    tensor_set_layout(&wide, LAYOUT_CHANNELS_LAST);
    cudnnDataType_t type = wide.type == ONNXRUN_FLOAT32   ? CUDNN_DATA_FLOAT
                           : wide.type == ONNXRUN_FLOAT16 ? CUDNN_DATA_HALF
                                                          : CUDNN_DATA_BFLOAT16;
    Descriptor descriptor = create(builder, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(builder, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(builder, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, wide.rank, wide.shape);
    set(builder, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, wide.rank, wide.strides);
    set(builder, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &identifiers[role]);
    set(builder, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
        &(int64_t){CUDNN_ALIGNMENT});
    finalize(builder);
    return descriptor;
}

static Descriptor describe_window(Builder *builder, const Window *window) {
    Window wide = window_widen(window, 2);
    int64_t rank = wide.rank;
    int64_t strides[MAX_SPATIAL];
    int64_t dilations[MAX_SPATIAL];
    int64_t pads[2][MAX_SPATIAL];
    for (int axis = 0; axis < rank; axis++) {
        strides[axis] = wide.axes[axis].stride;
        dilations[axis] = wide.axes[axis].dilation;
        pads[0][axis] = wide.axes[axis].pad_begin;
        pads[1][axis] = wide.axes[axis].pad_end;
    }
    Descriptor descriptor = create(builder, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(builder, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    set(builder, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set(builder, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &rank);
    set(builder, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, pads[0]);
    set(builder, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, pads[1]);
    set(builder, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, dilations);
    set(builder, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, strides);
    finalize(builder);
    return descriptor;
}

/* A transposed convolution is the gradient of the one that leads from its result to its input. The
 * groups follow from the shapes. */
static Descriptor describe_graph(Builder *builder, const Call *call, const Window *window,
                                 bool transposed) {
    static const struct {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t window, alpha, beta, tensors[TENSOR_COUNT];
    } forms[] = {
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX}}};
    Descriptor tensors[TENSOR_COUNT];
    for (int role = 0; role < TENSOR_COUNT; role++) {
        tensors[role] =
            describe_tensor(builder, role == RESULT ? call->outputs[0] : call->inputs[role], role);
    }
    Descriptor geometry = describe_window(builder, window);
    Descriptor operation = create(builder, forms[transposed].type);
    for (int role = 0; role < TENSOR_COUNT; role++) {
        set_descriptor(builder, forms[transposed].tensors[role], tensors[role]);
    }
    set_descriptor(builder, forms[transposed].window, geometry);
    set(builder, forms[transposed].alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
    set(builder, forms[transposed].beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    finalize(builder);
    Descriptor graph = create(builder, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set_descriptor(builder, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    set(builder, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
        &context_of(call->runtime)->cudnn);
    finalize(builder);
    return graph;
}

/* ---- The engine ------------------------------------------------------------------------------ */

/* Transforms would spread a NaN over a tile, and tensor cores take float32 only as TF32. */
static bool is_acceptable(Builder *builder, const Call *call, Descriptor configuration) {
    uint32_t refused = 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
                       1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION |
                       1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC |
                       1U << CUDNN_NUMERICAL_NOTE_FFT | 1U << CUDNN_NUMERICAL_NOTE_WINOGRAD;
    if (call->inputs[INPUT]->type == ONNXRUN_FLOAT32 &&
        call->runtime->precision == ONNXRUN_PRECISION_FLOAT32) {
        refused |= 1U << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    }
    Descriptor engine = create(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(builder, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
        &engine);
    bool acceptable = true;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    for (int64_t left = get(builder, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                            CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), notes);
         left > 0; left--) {
        acceptable &= !(refused >> notes[left - 1] & 1);
    }
    cudnnBackendBehaviorNote_t habits[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    for (int64_t left = get(builder, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                            CUDNN_TYPE_BEHAVIOR_NOTE, COUNT_OF(habits), habits);
         left > 0; left--) {
        acceptable &= habits[left - 1] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    }
    return acceptable;
}

/* Some engines would unfold the whole input, which for a volume is many times its size. */
static int64_t workspace_limit(const Call *call) {
    const int64_t always_allowed = 256 << 20;
    int64_t operands = tensor_bytes(call->inputs[INPUT]) + tensor_bytes(call->inputs[WEIGHTS]) +
                       tensor_bytes(call->outputs[0]);
    return always_allowed + 4 * operands;
}

static void try_engine(CudnnPlan *plan, const Call *call, Descriptor configuration) {
    Builder *builder = &plan->parts;
    int before = builder->count;
    if (is_acceptable(builder, call, configuration)) {
        Descriptor candidate = create(builder, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        set(builder, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
            &context_of(call->runtime)->cudnn);
        set_descriptor(builder, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
        finalize(builder);
        get(builder, candidate, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
            &plan->workspace_size);
        if (builder->status == CUDNN_STATUS_SUCCESS &&
            plan->workspace_size <= workspace_limit(call)) {
            plan->execution = candidate;
            return;
        }
    }
    /* The heuristics also name engines that turn out not to fit. */
    destroy_from(builder, before);
    builder->status = CUDNN_STATUS_SUCCESS;
}

static void search(CudnnPlan *plan, const Call *call, Descriptor graph,
                   cudnnBackendHeurMode_t mode) {
    Builder *builder = &plan->parts;
    int before = builder->count;
    Descriptor heuristics = create(builder, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    set_descriptor(builder, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(builder, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finalize(builder);
    Descriptor configurations[MAX_CANDIDATES];
    for (int index = 0; index < MAX_CANDIDATES; index++) {
        configurations[index] = create(builder, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    }
    int64_t count = get(builder, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                        CUDNN_TYPE_BACKEND_DESCRIPTOR, MAX_CANDIDATES, configurations);
    for (int index = 0; index < count && !plan->execution; index++) {
        try_engine(plan, call, configurations[index]);
    }
    if (!plan->execution) {
        destroy_from(builder, before);
    }
}

static void release_plan(void *plan) { destroy_from(&((CudnnPlan *)plan)->parts, 0); }

/* Whether cuDNN only said that it cannot do this, which is then forgotten. */
static bool was_refused(Builder *builder) {
    int category = CUDNN_STATUS_CATEGORY(builder->status);
    bool refused = category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
    builder->status = refused ? CUDNN_STATUS_SUCCESS : builder->status;
    return refused;
}

Status cudnn_prepare(const Call *call, const Window *window, bool transposed,
                     const CudnnPlan **result) {
    static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    Context *context = context_of(call->runtime);
    if (!context->cudnn) {
        cudnnHandle_t handle = NULL;
        TRY(check_cudnn(call, cudnnCreate(&handle), "start"));
        context->cudnn = handle;
    }
    TRY(check_cudnn(call, cudnnSetStream(context->cudnn, context->stream), "start"));
    CudnnPlan *plan = call_keep(call, sizeof *plan, release_plan);
    if (!plan) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    Descriptor graph = describe_graph(&plan->parts, call, window, transposed);
    bool described = !was_refused(&plan->parts);
    for (size_t index = 0; described && !plan->execution && index < COUNT_OF(modes); index++) {
        search(plan, call, graph, modes[index]);
        was_refused(&plan->parts);
    }
    *result = plan->execution ? plan : NULL;
    return check_cudnn(call, plan->parts.status, "plan the convolution");
}

Status cudnn_run(const Call *call, const CudnnPlan *plan, void *input, void *weights,
                 void *result) {
    void *addresses[TENSOR_COUNT] = {input, weights, result};
    void *workspace = NULL;
    TRY(call_device_scratch(call, SCRATCH_WORK, plan->workspace_size, &workspace));
    Builder builder = {0};
    Descriptor pack = create(&builder, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&builder, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, TENSOR_COUNT, identifiers);
    set(&builder, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, TENSOR_COUNT,
        addresses);
    set(&builder, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalize(&builder);
    if (builder.status == CUDNN_STATUS_SUCCESS) {
        builder.status =
            cudnnBackendExecute(context_of(call->runtime)->cudnn, plan->execution, pack);
    }
    Status status = check_cudnn(call, builder.status, "run the convolution");
    destroy_from(&builder, 0);
    return status;
}
