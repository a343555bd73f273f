/* Finds, builds and runs the plan of one segment. A repeated run allocates nothing here. */
#include <string.h>

#include "base/hash.h"
#include "base/os/clock.h"
#include "exec/device/device.h"

enum {
    MAX_RECURRING_PLANS = 128,
    MAX_RECURRING_PLAN_BYTES = 32 << 20,
    /* Planning a node takes about 3% as long as running this many operations. */
    FLOPS_THAT_DWARF_PLANNING = 2000000,
    /* So many new plans in a row must have been made before, since one alone may be by chance. */
    LEAST_RECURRENCES = 4,
};

static bool strides_fit(const Frame *frame, const Guard *guard, const Tensor *actual) {
    return !frame->strided || !frame->strided[guard->value->index] ||
           memcmp(actual->strides, guard->expected->strides, actual->rank * sizeof(int64_t)) == 0;
}

static bool plan_fits(const Plan *plan, const Frame *frame) {
    for (int index = 0; index < plan->guard_count; index++) {
        const Guard *guard = &plan->guards[index];
        const Tensor *actual = &frame->slots[guard->value->index];
        if (actual->kind != ONNXRUN_TENSOR || actual->type != guard->expected->type ||
            actual->on_device != guard->expected->on_device ||
            !tensor_same_shape(actual, guard->expected) || !strides_fit(frame, guard, actual) ||
            (guard->contents && memcmp(actual->data, guard->contents, tensor_bytes(actual)) != 0)) {
            return false;
        }
    }
    return true;
}

Plan *segment_find_plan(const Session *session, Frame *frame, int begin) {
    for (Plan **link = &frame->plans[begin]; *link; link = &(*link)->next) {
        Plan *plan = *link;
        if (plan->last_uses == frame->last_uses && plan_fits(plan, frame)) {
            *link = plan->next;
            plan->next = frame->plans[begin];
            frame->plans[begin] = plan;
            plan->last_run = session->run_count;
            return plan;
        }
    }
    return NULL;
}

static void drop_plan(Session *session, Plan **link) {
    Plan *plan = *link;
    *link = plan->next;
    session->table_bytes -= plan->table_bytes;
    plan_release(plan);
}

/* Keeps the `recent` first plans, and then those that recur, within the limits. */
static void release_plans(Session *session, Plan **link, int recent, int most) {
    size_t bytes = 0;
    for (int kept = 0; *link;) {
        Plan *plan = *link;
        bytes += plan->recurs ? plan->bytes : 0;
        if (kept < recent || (kept < most && plan->recurs && bytes <= MAX_RECURRING_PLAN_BYTES)) {
            link = &plan->next;
            kept++;
        } else {
            drop_plan(session, link);
        }
    }
}

/* Notes the shapes of a new plan, and tells whether shapes have been coming back. Only then is a
 * plan worth keeping for long: a decoder's shapes never come back. */
static bool note_shapes(Session *session, const Plan *plan) {
    uint64_t hash = plan->begin;
    for (int index = 0; index < plan->guard_count; index++) {
        const Guard *guard = &plan->guards[index];
        const Tensor *tensor = guard->expected;
        hash = hash_bytes(hash, tensor->shape, tensor->rank * sizeof *tensor->shape);
        if (guard->contents) {
            hash = hash_bytes(hash, guard->contents, tensor_bytes(tensor));
        }
    }
    uint8_t *seen = &session->seen_shapes[(hash >> 32) % sizeof session->seen_shapes];
    const uint8_t tag = hash >> 56 | 1;
    const int recurrences = session->recurrences;
    session->recurrences =
        *seen == tag ? (int)minimum(recurrences + 1, 4 * LEAST_RECURRENCES) : recurrences / 2;
    *seen = tag;
    return session->recurrences >= LEAST_RECURRENCES;
}

static bool is_short_to_run(const Plan *plan) {
    double flops = 0;
    for (const Step *step = plan->first_step; step; step = step->next) {
        flops += step->call.flops;
    }
    return flops < (double)(plan->end - plan->begin) * FLOPS_THAT_DWARF_PLANNING;
}

Status segment_add_plan(Session *session, Frame *frame, int begin, Plan **plan) {
    release_plans(session, &frame->plans[begin], MAX_CACHED_PLANS - 1, MAX_RECURRING_PLANS - 1);
    PlanRequest request = {.runtime = &session->runtime,
                           .graph = frame->graph,
                           .begin = begin,
                           .slots = frame->slots,
                           .operands = frame->operands,
                           .last_uses = frame->last_uses,
                           .unplanned = frame->unplanned,
                           .strided = frame->strided,
                           .optimize = session->model->optimize,
                           .separate_allocations = session->separate_allocations,
                           .profile = session->profile.enabled};
    const Allocator *allocator = buffer_pool_allocator(session->runtime.buffers);
    const size_t before = allocator->used;
    TRY(plan_build(&request, plan));
    (*plan)->bytes = maximum((int64_t)(allocator->used - before), 0);
    (*plan)->table_bytes = region_large_bytes(&(*plan)->region);
    session->table_bytes += (*plan)->table_bytes;
    (*plan)->last_run = session->run_count;
    (*plan)->recurs =
        !session->runtime.device && is_short_to_run(*plan) && note_shapes(session, *plan);
    (*plan)->next = frame->plans[begin];
    frame->plans[begin] = *plan;
    return ONNXRUN_OK;
}

static void release_arena(Session *session) {
    allocator_release(session->region.allocator, session->arena, session->arena_size);
    session->arena = NULL;
    session->arena_size = 0;
}

void session_release_plans(Session *session) {
    for (int number = 0; number < session->model->store.graph_count; number++) {
        Frame *frame = &session->frames[number];
        for (int index = 0; frame->plans && index < frame->graph->node_count; index++) {
            release_plans(session, &frame->plans[index], 0, 0);
        }
        region_release(&frame->region);
    }
    release_arena(session);
}

void session_shrink(Session *session) {
    for (int number = 0; number < session->model->store.graph_count; number++) {
        const Frame *frame = &session->frames[number];
        for (int index = 0; frame->plans && index < frame->graph->node_count; index++) {
            for (Plan **link = &frame->plans[index]; *link;) {
                if ((*link)->table_bytes && (*link)->last_run != session->run_count) {
                    drop_plan(session, link);
                } else {
                    link = &(*link)->next;
                }
            }
        }
    }
    release_arena(session);
}

/* Only one segment runs at a time, so all plans share the arena. */
static Status reserve_arena(Session *session, size_t size) {
    if (size <= session->arena_size) {
        return ONNXRUN_OK;
    }
    /* An arena that has had to grow once, as a decoder's does for each token, will grow again. */
    size_t capacity = session->arena ? size + size / 8 : size;
    release_arena(session);
    session->arena = buffer_pool_allocate(session->runtime.buffers, capacity);
    if (!session->arena) {
        return error_set(session->runtime.error, ONNXRUN_OUT_OF_MEMORY,
                         "out of memory for %zu bytes of intermediate values", capacity);
    }
    session->arena_size = capacity;
    return ONNXRUN_OK;
}

static Status give_memory(Runtime *runtime, const Frame *frame, Operand *root) {
    Tensor *tensor = &root->tensor;
    size_t bytes = tensor_bytes(tensor);
    const onnxrun_buffer *destination =
        frame->destinations ? frame->destinations[root->exported_as->index] : NULL;
    if (destination && destination->size >= bytes &&
        (destination->device != ONNXRUN_DEVICE_CPU) == tensor->on_device &&
        (uintptr_t)destination->data % type_size(tensor->type) == 0) {
        tensor->data = destination->data;
        return ONNXRUN_OK;
    }
    if (tensor->on_device) {
        return runtime->device->backend->allocate(runtime, tensor);
    }
    /* A caller's input has no buffer, and a weight's belongs to the model. */
    const Tensor *donor = root->donor ? &frame->slots[root->donor->value->index] : NULL;
    if (donor && donor->buffer && donor->buffer->pool == runtime->buffers &&
        donor->buffer->references == 1) {
        tensor->buffer = buffer_retain(donor->buffer);
        tensor->data = donor->data;
        return ONNXRUN_OK;
    }
    tensor->buffer = buffer_acquire(runtime->buffers, bytes);
    if (!tensor->buffer) {
        return error_set(runtime->error, ONNXRUN_OUT_OF_MEMORY,
                         "out of memory for the %zu bytes of '%.200s'", bytes,
                         root->exported_as->name);
    }
    tensor->data = tensor->buffer->bytes;
    return ONNXRUN_OK;
}

static Status point_externals(Runtime *runtime, const Frame *frame, const Plan *plan) {
    for (int index = 0; index < plan->external_count; index++) {
        Operand *operand = plan->externals[index];
        if (operand->base) {
            operand->tensor.data = (char *)operand->base->tensor.data + operand->offset;
        } else if (operand->kind == OPERAND_INCOMING) {
            operand->tensor.data = frame->slots[operand->value->index].data;
        } else {
            TRY(give_memory(runtime, frame, operand));
        }
    }
    return ONNXRUN_OK;
}

static Status run_steps(Session *session, const Plan *plan) {
    Runtime *runtime = &session->runtime;
    Profile *profile = &session->profile;
    for (Step *step = plan->first_step; step; step = step->next) {
        double start = profile->enabled ? os_seconds() : 0;
        Status status = step->call.op->run(&step->call);
        if (runtime->temporaries) {
            runtime_release_temporaries(runtime);
        }
        /* Cancellation comes first: whatever else went wrong may be due to the skipped work. */
        TRY(call_check_cancelled(&step->call));
        if (status != ONNXRUN_OK) {
            return node_blame(step->call.node, status, runtime->error);
        }
        TRY(profile->enabled ? profile_record(profile, &step->call, step->nodes, start)
                             : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

static void hand_over(Frame *frame, const Plan *plan) {
    for (int index = 0; index < plan->export_count; index++) {
        const Operand *operand = plan->exports[index].operand;
        const Operand *root = operand->base ? operand->base : operand;
        const Tensor *owner =
            root->kind == OPERAND_INCOMING ? &frame->slots[root->value->index] : &root->tensor;
        Tensor *slot = &frame->slots[plan->exports[index].value->index];
        slot->kind = ONNXRUN_TENSOR;
        slot->type = operand->tensor.type;
        slot->on_device = operand->tensor.on_device;
        slot->data = operand->tensor.data;
        slot->buffer = buffer_retain(owner->buffer);
        tensor_copy_shape(slot, &operand->tensor);
        tensor_set_layout(slot, LAYOUT_DENSE);
    }
    for (int index = 0; index < plan->guard_count; index++) {
        const Value *value = plan->guards[index].value;
        if (value_last_use(value, frame->last_uses) < plan->end) {
            tensor_release(&frame->slots[value->index]);
        }
    }
}

Status segment_run(Session *session, Frame *frame, Plan *plan) {
    Runtime *runtime = &session->runtime;
    TRY(reserve_arena(session, plan->arena_size));
    TRY(runtime_reserve_scratch(runtime, plan->scratch_size));
    session->needed_table_bytes += plan->table_bytes;
    session_note_scratch(session, plan->scratch_size);
    if (plan->arena != session->arena && plan->arena_size > 0) {
        plan_point_into(plan, session->arena, false);
    }
    TRY(plan->device_arena_size > 0 ? plan_reserve_device_arena(plan) : ONNXRUN_OK);
    if (plan->arena_size + plan->device_arena_size > session->profile.result.arena_bytes) {
        session->profile.result.arena_bytes = plan->arena_size + plan->device_arena_size;
    }
    Status status = point_externals(runtime, frame, plan);
    status = status == ONNXRUN_OK ? run_steps(session, plan) : status;
    if (status == ONNXRUN_OK) {
        hand_over(frame, plan);
    }
    for (int index = 0; index < plan->external_count; index++) {
        tensor_release(&plan->externals[index]->tensor);
    }
    return status;
}
