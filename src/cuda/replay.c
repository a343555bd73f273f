/* Runs a stretch of steps as one CUDA graph.
 *
 * A graph holds addresses, and those of inputs and outputs can change from run to run. So a stretch
 * is launched step by step when it meets a set of addresses, recorded when it meets them again, and
 * replayed from then on. The first run also lets libraries load what they need, which they must not
 * do while they are recorded. */
#include <string.h>

#include "cuda/context.h"

enum { MAX_RECORDINGS = 4 };

typedef struct Recording {
    void **addresses;
    cudaGraphExec_t graph; /* NULL after the first run */
    uint64_t last_use;     /* 0 for none */
} Recording;

typedef struct Stretch {
    Call *calls;
    int count;
    bool waits, records;
    size_t address_count;
    void **addresses; /* of this run */
    uint64_t uses;
    Recording recordings[MAX_RECORDINGS];
} Stretch;

static void forget(Recording *recording) {
    if (recording->graph) {
        cudaGraphExecDestroy(recording->graph);
    }
    recording->graph = NULL;
}

static void release_stretch(void *contents) {
    Stretch *stretch = contents;
    for (int index = 0; index < MAX_RECORDINGS; index++) {
        forget(&stretch->recordings[index]);
    }
}

static void **list_data(void **addresses, Tensor *const *tensors, int count) {
    for (int index = 0; index < count; index++) {
        *addresses++ = tensors[index] && tensors[index]->on_device ? tensors[index]->data : NULL;
    }
    return addresses;
}

static void list_addresses(const Stretch *stretch, const Context *context, void **addresses) {
    for (const Call *call = stretch->calls; call < stretch->calls + stretch->count; call++) {
        addresses = list_data(addresses, call->inputs, call->input_count);
        addresses = list_data(addresses, call->outputs, call->output_count);
    }
    for (int which = 0; which < SCRATCH_COUNT; which++) {
        *addresses++ = context->scratch[which].data;
    }
}

/* The runner blames the first node. */
static Status launch_each(const Stretch *stretch) {
    for (Call *call = stretch->calls; call < stretch->calls + stretch->count; call++) {
        Status status = call->op->run(call);
        TRY(call->node == stretch->calls->node
                ? status
                : error_prefix(call->runtime->error,
                               node_blame(call->node, status, call->runtime->error), "later"));
    }
    return ONNXRUN_OK;
}

/* Recording can fail for reasons that launching does not have, such as another thread's waiting for
 * the whole GPU. That costs only speed. */
static cudaGraphExec_t record(const Stretch *stretch, cudaStream_t stream) {
    if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) != cudaSuccess) {
        return NULL;
    }
    Status status = launch_each(stretch);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    if (cudaStreamEndCapture(stream, &graph) != cudaSuccess || status != ONNXRUN_OK ||
        cudaGraphInstantiate(&executable, graph, 0) != cudaSuccess) {
        executable = NULL;
    }
    if (graph) {
        cudaGraphDestroy(graph);
    }
    return executable;
}

static Status replay(const Call *leader, Stretch *stretch) {
    const Context *context = context_of(leader->runtime);
    list_addresses(stretch, context, stretch->addresses);
    Recording *oldest = stretch->recordings;
    for (Recording *known = oldest; known < stretch->recordings + MAX_RECORDINGS; known++) {
        if (known->last_use && memcmp(known->addresses, stretch->addresses,
                                      stretch->address_count * sizeof(void *)) == 0) {
            known->last_use = ++stretch->uses;
            known->graph = known->graph ? known->graph : record(stretch, context->stream);
            stretch->records = known->graph != NULL;
            return known->graph
                       ? check_launch(leader, cudaGraphLaunch(known->graph, context->stream))
                       : launch_each(stretch);
        }
        oldest = known->last_use < oldest->last_use ? known : oldest;
    }
    TRY(launch_each(stretch));
    forget(oldest);
    /* Only now, since the scratch may have grown. */
    list_addresses(stretch, context, oldest->addresses);
    oldest->last_use = ++stretch->uses;
    return ONNXRUN_OK;
}

static Status run_stretch(Call *leader) {
    Stretch *stretch = leader->state;
    TRY(stretch->records ? replay(leader, stretch) : launch_each(stretch));
    return stretch->waits ? check_cuda(leader->runtime->error,
                                       cudaStreamSynchronize(stream_of(leader)), "finish its work")
                          : ONNXRUN_OK;
}

static const Operator stretch_operator = {
    .name = "Stretch", .signature = "A*->A*", .flags = OPERATOR_INTERNAL, .run = run_stretch};

Status replay_join(Call *const *calls, int count, bool waits) {
    Call *leader = calls[0];
    Stretch *stretch = call_keep(leader, sizeof *stretch, release_stretch);
    Call *copies = call_allocate(leader, count, sizeof *copies);
    if (!stretch || !copies) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *stretch =
        (Stretch){copies, count, waits, .records = count > 1, .address_count = SCRATCH_COUNT};
    for (int index = 0; index < count; index++) {
        copies[index] = *calls[index];
        stretch->address_count += copies[index].input_count + copies[index].output_count;
    }
    stretch->addresses =
        call_allocate(leader, MAX_RECORDINGS + 1, stretch->address_count * sizeof(void *));
    if (!stretch->addresses) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int index = 0; index < MAX_RECORDINGS; index++) {
        stretch->recordings[index].addresses =
            stretch->addresses + (index + 1) * stretch->address_count;
    }
    leader->op = &stretch_operator;
    leader->state = stretch;
    return ONNXRUN_OK;
}
