/* The public functions of a session: its life, and the outline of a run. */
#include "exec/run/session.h"

#include "base/os/clock.h"
#include "exec/device/device.h"
#include "exec/run/state.h"

/* Smaller outputs are not worth the search of the inputs that releasing them early takes. */
enum { EARLY_RELEASE_BYTES = 64 << 10 };

static bool open_frame(Session *session, Frame *frame, const Graph *graph) {
    Region *region = &session->region;
    *frame = (Frame){.graph = graph,
                     .slots = region_allocate(region, graph->value_count, sizeof(Tensor)),
                     .operands = region_allocate(region, graph->value_count, sizeof(Operand *)),
                     .plans = region_allocate(region, graph->node_count, sizeof(Plan *)),
                     .region = {.allocator = region->allocator}};
    return frame->slots && frame->operands && frame->plans;
}

static bool open_frames(Session *session) {
    const Model *model = session->model;
    for (int number = 0; number < model->store.graph_count; number++) {
        if (model->graphs[number] &&
            !open_frame(session, &session->frames[number], model->graphs[number])) {
            return false;
        }
    }
    const Graph *graph = model->parsed.graph;
    session->main_frame = &session->frames[graph->index];
    session->main_frame->destinations =
        region_allocate(&session->region, graph->value_count, sizeof(onnxrun_buffer *));
    return session->main_frame->destinations && session_find_caches(session, false);
}

/* Gives a session that is whole enough to be released, or NULL. */
static Session *allocate_session(Model *model, const onnxrun_session_options *options) {
    const onnxrun_allocator *hooks =
        options->allocator.allocate ? &options->allocator : &model->store.region.allocator->hooks;
    BufferPool *buffers = buffer_pool_create(hooks, options->memory_limit, true);
    if (!buffers) {
        return NULL;
    }
    Region region = {.allocator = buffer_pool_allocator(buffers)};
    size_t weights = atomic_load(&model->store.region.allocator->used);
    if (!options->memory_limit && weights < region.allocator->limit) {
        region.allocator->limit -= weights;
    }
    size_t output_count = onnxrun_model_output_count(model);
    Session *session = region_allocate(&region, 1, sizeof *session);
    Frame *frames = region_allocate(&region, model->store.graph_count, sizeof *frames);
    Tensor *outputs = region_allocate(&region, 2 * output_count, sizeof *outputs);
    if (!session || !frames || !outputs) {
        region_release(&region);
        buffer_pool_close(buffers);
        return NULL;
    }
    atomic_fetch_add(&model->references, 1);
    *session = (Session){
        .runtime = {.kernels = model->kernels,
                    .buffers = buffers,
                    .store = &model->store,
                    .precision = model->precision,
                    .optimize = model->optimize,
                    .tally = options->profile ? &session->profile.tally : NULL,
                    .runs_once = options->runs_once,
                    .seed = options->seed,
                    .strings = &session->run_region,
                    .lasting = &session->region,
                    .run_graph = run_subgraph},
        .model = model,
        .region = region,
        .run_region = {.allocator = region.allocator},
        .frames = frames,
        .separate_allocations = options->separate_allocations,
        .device_outputs = options->device_outputs && model->backend,
        .outputs = outputs,
        .old_outputs = outputs + output_count,
        .profile = {.enabled = options->profile, .region = {.allocator = region.allocator}}};
    return session;
}

Status onnxrun_session_create(Model *model, const onnxrun_session_options *given, Session **result,
                              Error *error) {
    if (!model || !result || model->description) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "a session needs a model that was not loaded with describe_only");
    }
    *result = NULL;
    onnxrun_session_options options;
    TRY(options_copy(&options, sizeof options, given, error));
    Session *session = allocate_session(model, &options);
    Status status = session && open_frames(session) ? ONNXRUN_OK : error_out_of_memory(error);
    status = status == ONNXRUN_OK ? session_find_threads(session, &options, error) : status;
    if (status == ONNXRUN_OK && model->backend) {
        session->runtime.error = error;
        status = model->backend->open(model->device_model, &session->runtime);
    }
    if (status != ONNXRUN_OK) {
        onnxrun_session_release(session);
        return status;
    }
    *result = session;
    return ONNXRUN_OK;
}

static void release_outputs(const Session *session, Tensor *outputs) {
    for (int index = 0; index < session->model->parsed.graph->output_count; index++) {
        tensor_release(&outputs[index]);
    }
}

void onnxrun_session_trim(Session *session) {
    release_outputs(session, session->outputs);
    session_release_plans(session);
    Device *device = session->runtime.device;
    if (device) {
        tensor_release(&device->arena);
        device->backend->trim(device);
    }
    runtime_release_scratch(&session->runtime);
    region_release(&session->run_region);
    region_release(&session->profile.region);
    session->profile.result = (onnxrun_profile){0};
    buffer_pool_trim(session->runtime.buffers);
}

void onnxrun_session_release(Session *session) {
    if (!session) {
        return;
    }
    states_release(session);
    onnxrun_session_trim(session);
    if (session->runtime.device) {
        session->model->backend->close(session->runtime.device);
    }
    thread_pool_release(session->runtime.threads);
    onnxrun_model_release(session->model);
    BufferPool *buffers = session->runtime.buffers;
    Region region = session->region;
    region_release(&region);
    buffer_pool_close(buffers);
}

void onnxrun_session_cancel(Session *session) { atomic_store(&session->runtime.cancelled, true); }

void onnxrun_session_limit_time(Session *session, double seconds) { session->time_limit = seconds; }

void onnxrun_session_poll(Session *session, bool (*should_cancel)(void *context), void *context) {
    session->poll = (Poll){should_cancel, context};
}

static bool may_be_fed_back(const Buffer *buffer, const onnxrun_value *inputs, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (inputs[index].kind != ONNXRUN_TENSOR || inputs[index].type == ONNXRUN_STRING ||
            (uintptr_t)inputs[index].data - (uintptr_t)buffer->bytes < buffer->capacity) {
            return true;
        }
    }
    return false;
}

/* The last run's outputs live until this one ends, but the large ones that are not among its inputs
 * can already make room for their successors. */
static void retire_outputs(Session *session, const onnxrun_value *inputs, size_t input_count) {
    Tensor *old = session->outputs;
    session->outputs = session->old_outputs;
    session->old_outputs = old;
    for (int index = 0; index < session->main_frame->graph->output_count; index++) {
        const Buffer *buffer = old[index].buffer;
        if (buffer && buffer->capacity >= EARLY_RELEASE_BYTES &&
            old[index].kind == ONNXRUN_TENSOR && !may_be_fed_back(buffer, inputs, input_count)) {
            tensor_release(&old[index]);
        }
    }
}

static Status check_buffers(Session *session, const onnxrun_buffer *buffers) {
    const Graph *graph = session->main_frame->graph;
    for (int index = 0; index < graph->output_count; index++) {
        if (buffers[index].data && buffers[index].device) {
            Status status =
                runtime_check_device(&session->runtime, buffers[index].device, buffers[index].data);
            TRY(error_prefix(session->runtime.error, status, "the buffer of output '%.200s'",
                             graph->outputs[index]->name));
        }
    }
    return ONNXRUN_OK;
}

static Status run(Session *session, const onnxrun_value *inputs, size_t input_count,
                  const onnxrun_buffer *buffers, onnxrun_value *outputs) {
    TRY(buffers ? check_buffers(session, buffers) : ONNXRUN_OK);
    TRY(session_bind_inputs(session, inputs, input_count));
    /* Only now: the inputs may have been described there, as outputs of the last run. */
    region_reset(&session->run_region);
    frame_set_destinations(session->main_frame, buffers);
    TRY(frame_run(session, session->main_frame, session->outputs));
    TRY(states_stage(session));
    return session_deliver_outputs(session, buffers, outputs);
}

Status session_check_call(const Session *session, const onnxrun_value *inputs, size_t input_count,
                          const onnxrun_value *outputs, size_t output_count, Error *error) {
    if (!session || (input_count && !inputs) || (output_count && !outputs)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "a required argument is NULL");
    }
    const Graph *graph = session->main_frame->graph;
    if (input_count > (size_t)graph->input_count || output_count != (size_t)graph->output_count) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "the model has %d inputs and %d outputs, but the call has %zu and %zu",
                         graph->input_count, graph->output_count, input_count, output_count);
    }
    return ONNXRUN_OK;
}

void session_start_clock(Session *session, Error *error) {
    session->runtime.error = error;
    atomic_store_explicit(&session->runtime.cancelled, false, memory_order_relaxed);
    session->runtime.deadline =
        session->time_limit > 0 ? os_rough_seconds() + session->time_limit : 0;
    runtime_start_polling(&session->runtime, session->poll);
}

void session_stop_clock(Session *session) {
    session->runtime.deadline = 0;
    session->runtime.poll.should_cancel = NULL;
}

Status session_run(Session *session, const onnxrun_value *inputs, size_t input_count,
                   const onnxrun_buffer *buffers, onnxrun_value *outputs) {
    TRY(session_begin(session));
    profile_begin(&session->profile);
    retire_outputs(session, inputs, input_count);
    Status status = session_end(session, run(session, inputs, input_count, buffers, outputs));
    states_finish(session, status == ONNXRUN_OK);
    release_outputs(session, session->old_outputs);
    if (status != ONNXRUN_OK) {
        release_outputs(session, session->outputs);
    }
    buffer_pool_end_round(session->runtime.buffers);
    return status;
}

Status onnxrun_run_into(Session *session, const onnxrun_value *inputs, size_t input_count,
                        const onnxrun_buffer *buffers, onnxrun_value *outputs, size_t output_count,
                        Error *error) {
    TRY(session_check_call(session, inputs, input_count, outputs, output_count, error));
    session_start_clock(session, error);
    Status status = session_run(session, inputs, input_count, buffers, outputs);
    session_stop_clock(session);
    return status;
}

Status onnxrun_run(Session *session, const onnxrun_value *inputs, size_t input_count,
                   onnxrun_value *outputs, size_t output_count, Error *error) {
    return onnxrun_run_into(session, inputs, input_count, NULL, outputs, output_count, error);
}
