/* State that stays in the session. A run never writes over what a state holds: it either makes a
 * new tensor, or adds positions behind the old ones. So a run that fails has nothing to undo. */
#include "exec/run/state.h"

#include <string.h>

#include "engines/copy/copy.h"
#include "exec/device/device.h"

/* Storage grows by a quarter, one state at a time, so memory never jumps. */
enum { GROWTH_DIVISOR = 4, LEAST_GROWTH = 64 };

static void release_contents(Session *session, State *state) {
    tensor_release(&state->tensor);
    allocator_release_for_good(session->region.allocator, state->storage, state->storage_size);
    state->storage = NULL;
    state->storage_size = 0;
}

void states_release(Session *session) {
    for (State *state = session->states; state; state = state->link) {
        release_contents(session, state);
    }
}

static void copy_any(const Session *session, const Tensor *to, const Tensor *from) {
    if (tensor_count(from) > 0) {
        copy_tensor(session->runtime.kernels, session->runtime.threads, to, from);
    }
}

/* The old storage goes straight back to the allocator: a pool would keep it for nobody. */
static Status move_to_storage(Session *session, State *state, int64_t capacity) {
    Tensor moved = tensor_of(state->tensor.type, state->tensor.rank, state->tensor.shape, NULL);
    moved.shape[state->axis] = capacity;
    TRY(tensor_check_shape(&moved, session->runtime.error));
    tensor_set_layout(&moved, LAYOUT_DENSE);
    size_t size = maximum(tensor_bytes(&moved), 1);
    moved.data = buffer_pool_allocate(session->runtime.buffers, size);
    if (!moved.data) {
        return error_set(session->runtime.error, ONNXRUN_OUT_OF_MEMORY,
                         "out of memory for %zu bytes of state", size);
    }
    moved.shape[state->axis] = state->tensor.shape[state->axis];
    copy_any(session, &moved, &state->tensor);
    release_contents(session, state);
    state->tensor = moved;
    state->storage = moved.data;
    state->storage_size = size;
    state->capacity = capacity;
    return ONNXRUN_OK;
}

Status state_reserve(Session *session, State *state, int64_t length) {
    if (state->storage && length <= state->capacity) {
        return ONNXRUN_OK;
    }
    int64_t spare = maximum(length / GROWTH_DIVISOR, LEAST_GROWTH);
    Status status = move_to_storage(session, state, length + spare);
    return status == ONNXRUN_OK ? status : move_to_storage(session, state, length);
}

/* The slot only borrows, like a caller's input, so no step takes its memory over. */
void state_bind(State *state, Tensor *slot) {
    *slot = state->tensor;
    slot->buffer = NULL;
}

static Status stage(Session *session, State *state) {
    Tensor *output = &session->outputs[state->output];
    const Tensor *old = &state->tensor;
    bool fits = output->kind == ONNXRUN_TENSOR && output->type == old->type;
    if (fits && state->axis != ONNXRUN_NO_AXIS) {
        Tensor expected = *old;
        expected.shape[state->axis] = output->shape[state->axis];
        fits = tensor_same_shape(output, &expected);
    } else if (fits) {
        fits = tensor_same_shape(output, old);
    }
    if (!fits) {
        return error_set(session->runtime.error, ONNXRUN_INVALID_INPUT,
                         "%s %s cannot take the place of the state, which is %s %s",
                         type_name(output->type), shape_text(output).text, type_name(old->type),
                         shape_text(old).text);
    }
    TRY(state->grew_in_place ? ONNXRUN_OK : session_own_tensor(session, output, false));
    state->next = *output;
    if (!state->grew_in_place) {
        tensor_set_layout(&state->next, LAYOUT_DENSE);
    }
    *output = (Tensor){.kind = ONNXRUN_NONE};
    return ONNXRUN_OK;
}

Status states_stage(Session *session) {
    for (State *state = session->states; state; state = state->link) {
        TRY(error_prefix(session->runtime.error, stage(session, state), "output '%.200s'",
                         session->main_frame->graph->outputs[state->output]->name));
    }
    return ONNXRUN_OK;
}

void states_finish(Session *session, bool commit) {
    for (State *state = session->states; state; state = state->link) {
        if (!commit) {
            tensor_release(&state->next);
        } else {
            if (state->grew_in_place) {
                state->next.buffer = state->tensor.buffer;
            } else {
                release_contents(session, state);
            }
            state->tensor = state->next;
        }
        state->next = (Tensor){0};
        state->grew_in_place = false;
    }
}

/* ---- The public functions -------------------------------------------------------------------- */

/* Checks the value as an input's, and copies it. */
static Status copy_initial(Session *session, int input, int output, const onnxrun_value *initial,
                           Tensor *copy) {
    static _Alignas(MEMORY_ALIGNMENT) const char zero[sizeof(double[2])];
    onnxrun_value value = *initial;
    value.data = initial->data ? initial->data : zero;
    Frame *frame = session->main_frame;
    const Value *past = frame->graph->inputs[input];
    Tensor *slot = &frame->slots[past->index];
    const bool narrows = initial->type == ONNXRUN_FLOAT16 && past->type == ONNXRUN_FLOAT32;
    if (narrows && !cache_may_be_float16(frame, past, frame->graph->outputs[output])) {
        return error_set(session->runtime.error, ONNXRUN_INVALID_INPUT,
                         "it is float32, and only GroupQueryAttention's plain caches can be kept "
                         "in float16 instead");
    }
    if (narrows) { /* its shape is checked as that of float32 zeros */
        value = (onnxrun_value){ONNXRUN_FLOAT32, initial->rank, initial->shape, zero};
    }
    TRY(session_bind_input(session, input, &value));
    if (narrows) {
        slot->type = initial->type;
        slot->data = (void *)initial->data;
    }
    *copy = tensor_of(slot->type, slot->rank, slot->shape, NULL);
    TRY(tensor_allocate(copy, session->runtime.buffers, session->runtime.error));
    if (initial->data) {
        copy_any(session, copy, slot);
    } else {
        memset(copy->data, 0, tensor_bytes(copy));
    }
    return ONNXRUN_OK;
}

static Status keep(Session *session, int input, int output, int axis,
                   const onnxrun_value *initial) {
    Error *error = session->runtime.error;
    Frame *frame = session->main_frame;
    TRY(frame->cache_values || session_find_caches(session, true) ? ONNXRUN_OK
                                                                  : error_out_of_memory(error));
    CacheValue *before = &frame->cache_values[frame->graph->inputs[input]->index];
    CacheValue *after = &frame->cache_values[frame->graph->outputs[output]->index];
    State *state = before->state;
    if (state ? state->input != input || state->output != output || state->axis != axis
              : after->state != NULL) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "it or its output is already kept, with another partner or axis");
    }
    state = state ? state : region_allocate(&session->region, 1, sizeof *state);
    Tensor copy = {0};
    TRY(state ? copy_initial(session, input, output, initial, &copy) : error_out_of_memory(error));
    release_contents(session, state);
    state->tensor = copy;
    if (!before->state) {
        *state = (State){input, output, axis, copy, .link = session->states};
        session->states = before->state = after->state = state;
        session_find_caches(session, true);
        session_release_plans(session);
        frame->wanted = NULL;
        frame->last_uses = NULL;
    }
    return ONNXRUN_OK;
}

Status onnxrun_session_keep_state(Session *session, size_t input, size_t output, int axis,
                                  const onnxrun_value *initial, Error *error) {
    if (!session || !initial || input >= onnxrun_model_input_count(session->model) ||
        output >= onnxrun_model_output_count(session->model)) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "state needs a session, one of its inputs and outputs, and a first value");
    }
    if (initial->kind != ONNXRUN_TENSOR || initial->device || initial->type == ONNXRUN_STRING ||
        initial->type == ONNXRUN_UNDEFINED || axis < ONNXRUN_NO_AXIS || axis >= initial->rank) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "state must be a tensor of numbers on the CPU, and have its axis");
    }
    session->runtime.error = error;
    TRY(session_begin(session));
    Status status = session_end(session, keep(session, (int)input, (int)output, axis, initial));
    const Value *value = session->main_frame->graph->inputs[input];
    tensor_release(&session->main_frame->slots[value->index]);
    return error_prefix(error, status, "input '%.200s'", value->name);
}

/* Closes the gaps that a shorter axis leaves. Every run moves towards the start. */
static void make_dense(State *state, int64_t old_length) {
    Tensor *tensor = &state->tensor;
    int64_t step = tensor_count_between(tensor, state->axis + 1, tensor->rank);
    int64_t run = tensor->shape[state->axis] * step;
    for (int64_t index = 1; run && index < tensor_count_between(tensor, 0, state->axis); index++) {
        memmove(tensor_at(tensor, index * run), tensor_at(tensor, index * old_length * step),
                run * type_size(tensor->type));
    }
    tensor_set_layout(tensor, LAYOUT_DENSE);
}

Status onnxrun_session_rewind(Session *session, int64_t length, Error *error) {
    if (!session || !session->states || length < 0) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "rewinding takes a session with state, and a length that is not negative");
    }
    for (const State *state = session->states; state; state = state->link) {
        const char *name = session->main_frame->graph->inputs[state->input]->name;
        if (state->axis == ONNXRUN_NO_AXIS) {
            return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                             "'%.200s' has no axis to rewind along; give it a value instead", name);
        }
        if (state->tensor.shape[state->axis] < length) {
            return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                             "'%.200s' has %" PRId64 " positions, so %" PRId64 " cannot be kept",
                             name, state->tensor.shape[state->axis], length);
        }
    }
    for (State *state = session->states; state; state = state->link) {
        int64_t old_length = state->tensor.shape[state->axis];
        state->tensor.shape[state->axis] = length;
        if (!state->storage) {
            make_dense(state, old_length);
        }
    }
    return ONNXRUN_OK;
}

Status onnxrun_session_read_state(Session *session, size_t input, onnxrun_value *value,
                                  Error *error) {
    State *state = NULL;
    if (session && value && input < onnxrun_model_input_count(session->model)) {
        state = frame_state(session->main_frame, session->main_frame->graph->inputs[input]);
    }
    if (!state || (size_t)state->input != input) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT, "the session keeps no such state");
    }
    const Tensor *tensor = &state->tensor;
    if (state->storage) {
        make_dense(state, state->capacity);
        state->capacity = tensor->shape[state->axis];
    }
    *value = (onnxrun_value){tensor->type, tensor->rank, tensor->shape, tensor->data};
    return ONNXRUN_OK;
}
