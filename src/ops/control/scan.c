/* Scan. Its inputs are the states and then the tensors to scan; its outputs, the states and then
 * the stacked results, each of which is allocated once and written in place. */
#include "ops/control/body.h"
#include "ops/control/stack.h"

typedef struct Scan {
    int state_count, scanned_count, stacked_count;
    int64_t length;
    Attribute input_axes, input_directions, output_axes, output_directions;
} Scan;

static int64_t entry(Attribute list, int index) { return list.count ? list.ints[index] : 0; }

static Status read_list(const Call *call, const char *name, int count, Attribute *list) {
    *list = attribute_get(call->node, name, ATTRIBUTE_INTS);
    if (list->count != 0 && list->count != count) {
        return call_fail(call, "'%s' has %" PRId64 " entries, but needs %d", name, list->count,
                         count);
    }
    return ONNXRUN_OK;
}

static Status read_directions(const Call *call, const char *name, int count, Attribute *list) {
    TRY(read_list(call, name, count, list));
    for (int index = 0; index < count; index++) {
        if (entry(*list, index) != 0 && entry(*list, index) != 1) {
            return call_fail(call, "'%s' may hold only 0 and 1", name);
        }
    }
    return ONNXRUN_OK;
}

static Status read_scan(const Call *call, Scan *scan) {
    int input_count = call_own_input_count(call);
    int64_t scanned_count = attribute_int(call->node, "num_scan_inputs", 0);
    if (scanned_count < 1 || scanned_count > input_count ||
        input_count - scanned_count > call->node->output_count) {
        return call_fail(call, "num_scan_inputs is %" PRId64 ", with %d inputs and %d outputs",
                         scanned_count, input_count, call->node->output_count);
    }
    scan->scanned_count = (int)scanned_count;
    scan->state_count = input_count - scan->scanned_count;
    scan->stacked_count = call->node->output_count - scan->state_count;
    TRY(read_list(call, "scan_input_axes", scan->scanned_count, &scan->input_axes));
    TRY(read_list(call, "scan_output_axes", scan->stacked_count, &scan->output_axes));
    TRY(read_directions(call, "scan_input_directions", scan->scanned_count,
                        &scan->input_directions));
    return read_directions(call, "scan_output_directions", scan->stacked_count,
                           &scan->output_directions);
}

static Status measure_inputs(const Call *call, Scan *scan) {
    for (int index = 0; index < scan->scanned_count; index++) {
        const Tensor *input = call->inputs[scan->state_count + index];
        if (input->kind != ONNXRUN_TENSOR) {
            return call_fail(call, "only tensors can be scanned");
        }
        int axis = 0;
        TRY(call_axis(call, entry(scan->input_axes, index), input->rank, &axis));
        if (index > 0 && input->shape[axis] != scan->length) {
            return call_fail(call, "the scanned inputs have lengths %" PRId64 " and %" PRId64,
                             scan->length, input->shape[axis]);
        }
        scan->length = input->shape[axis];
    }
    return ONNXRUN_OK;
}

static int64_t position_at(const Scan *scan, Attribute directions, int index, int64_t step) {
    return entry(directions, index) ? scan->length - 1 - step : step;
}

static Status feed_item(Body *body, const Scan *scan, int index, int64_t step) {
    const Call *call = body->call;
    const Tensor *input = call->inputs[scan->state_count + index];
    int axis = 0;
    TRY(call_axis(call, entry(scan->input_axes, index), input->rank, &axis));
    Tensor item = tensor_item(input, axis, position_at(scan, scan->input_directions, index, step));
    Tensor *fed = &body->inputs[scan->state_count + index];
    tensor_release(fed);
    return tensor_share_or_copy(call, fed, &item);
}

static Status keep_item(const Call *call, const Scan *scan, int index, const Tensor *item,
                        int64_t step) {
    Tensor *stack = call->outputs[scan->state_count + index];
    if (!stack) {
        return ONNXRUN_OK;
    }
    int axis = 0;
    TRY(call_axis(call, entry(scan->output_axes, index), step ? stack->rank : item->rank + 1,
                  &axis));
    TRY(step == 0 ? stack_allocate(call, stack, item, axis, scan->length) : ONNXRUN_OK);
    int64_t position = position_at(scan, scan->output_directions, index, step);
    return scan->length > 0 ? stack_store(call, stack, item, axis, position) : ONNXRUN_OK;
}

static Status run_step(Body *body, const Scan *scan, int64_t step) {
    for (int index = 0; index < scan->scanned_count; index++) {
        TRY(feed_item(body, scan, index, step));
    }
    TRY(body_run(body, scan->state_count));
    for (int index = 0; index < scan->state_count; index++) {
        tensor_replace(&body->inputs[index], &body->outputs[index]);
    }
    for (int index = 0; index < scan->stacked_count; index++) {
        TRY(keep_item(body->call, scan, index, &body->outputs[scan->state_count + index], step));
    }
    return ONNXRUN_OK;
}

static Status run_steps(Body *body) {
    const Call *call = body->call;
    Scan scan = {0};
    TRY(read_scan(call, &scan));
    TRY(measure_inputs(call, &scan));
    for (int index = 0; index < scan.state_count; index++) {
        tensor_share(&body->inputs[index], call->inputs[index]);
    }
    for (int64_t step = 0; step < scan.length; step++) {
        TRY(run_step(body, &scan, step));
    }
    for (int index = 0; scan.length == 0 && index < scan.stacked_count; index++) {
        Tensor item = body_declared_output(body, scan.state_count + index);
        TRY(keep_item(call, &scan, index, &item, 0));
    }
    for (int index = 0; index < scan.state_count; index++) {
        tensor_replace(call->outputs[index], &body->inputs[index]);
    }
    return ONNXRUN_OK;
}

static Status run_scan(Call *call) {
    TRY(call_expect_present(call, 0));
    return body_use(call, "body", call_own_input_count(call), call->node->output_count, run_steps);
}

const Operator scan_operators[] = {
    {.name = "Scan",
     .since = 8,
     .signature = "A*->A*",
     .attributes = "body:graph! num_scan_inputs:int! scan_input_axes:ints "
                   "scan_input_directions:ints scan_output_axes:ints scan_output_directions:ints",
     .output_type = body_output_type,
     .run = run_scan},
    {0},
};
