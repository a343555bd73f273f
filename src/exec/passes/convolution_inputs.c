/* Lets a convolution's staging do the work of the Pad and the nearest-neighbour Resize before it,
 * and its weights that of a gate on its channels, so that none takes a pass over memory. */
#include "engines/convolution/convolution.h"
#include "exec/passes/match.h"
#include "exec/passes/passes.h"
#include "ops/image/resize_geometry.h"
#include "ops/shape/pad.h"

/* The step that makes the convolution's input, if nothing else reads that. */
static Step *private_producer(const Step *step) {
    const Operand *x = step_input(step, INPUT_X);
    return x->uses->next || x->escapes ? NULL : x->producer;
}

static Status bypass(Plan *plan, Step *step, Step *producer) {
    TRY(step_set_input(plan, step, INPUT_X, step_input(producer, 0)));
    plan_absorb_step(plan, step, producer);
    return ONNXRUN_OK;
}

static bool can_pad(const Plan *plan, const Convolution *convolution, const Step *pad) {
    const PadAmounts *amounts = pad_amounts(&pad->call);
    if (!amounts || tensor_count(pad->call.inputs[0]) == 0) {
        return false;
    }
    bool zeros = amounts->mode == PAD_CONSTANT;
    bool possible = !zeros || !step_input(pad, 2) || operand_is_number(plan, step_input(pad, 2), 0);
    for (int axis = 0; axis < pad->call.inputs[0]->rank; axis++) {
        int64_t most = axis < 2 ? 0 : MAX_WINDOW_SIZE;
        const WindowAxis *own = &convolution->axes[convolution_axis(convolution, axis)];
        possible = possible && amounts->before[axis] >= 0 && amounts->after[axis] >= 0 &&
                   amounts->before[axis] <= most - own->pad_begin &&
                   amounts->after[axis] <= most - own->pad_end &&
                   (zeros || (own->pad_begin == 0 && own->pad_end == 0));
    }
    return possible;
}

static Status absorb_pad(Plan *plan, Step *step, Convolution *convolution) {
    Step *pad = private_producer(step);
    if (!pad || !can_pad(plan, convolution, pad)) {
        return ONNXRUN_OK;
    }
    const PadAmounts *amounts = pad_amounts(&pad->call);
    convolution->border = amounts->mode;
    for (int axis = 2; axis < pad->call.inputs[0]->rank; axis++) {
        WindowAxis *own = &convolution->axes[convolution_axis(convolution, axis)];
        own->input = pad->call.inputs[0]->shape[axis];
        own->pad_begin += amounts->before[axis];
        own->pad_end += amounts->after[axis];
    }
    return bypass(plan, step, pad);
}

static Status absorb_resize(Plan *plan, Step *step, Convolution *convolution) {
    Step *resize = private_producer(step);
    int64_t factors[MAX_RANK];
    /* A pointwise convolution reads a resized input in place, which beats staging it. */
    if (!resize || convolution->filter.taps == 1 || !resize_repeats(&resize->call, factors) ||
        factors[0] != 1 || factors[1] != 1) {
        return ONNXRUN_OK;
    }
    for (int axis = 2; axis < resize->call.inputs[0]->rank; axis++) {
        convolution->repeats[convolution_axis(convolution, axis)] = factors[axis];
    }
    return bypass(plan, step, resize);
}

/* If the step only multiplies float32 by [N, C, 1...], which of its inputs that is; otherwise -1.
 */
static int find_gate(const Step *step) {
    const Expression *formula = step->call.expression;
    if (step->call.op != &map_operator || step->call.input_count != 2 || formula->count != 3) {
        return -1;
    }
    const Term *terms = formula->terms;
    if (terms[0].function != MAP_INPUT || terms[1].function != MAP_INPUT ||
        terms[0].input == terms[1].input || terms[2].function != MAP_MULTIPLY ||
        terms[2].type != ONNXRUN_FLOAT32 || terms[2].operands[0] == terms[2].operands[1]) {
        return -1;
    }
    const Tensor *result = step->call.outputs[0];
    for (int index = 0; index < 2; index++) {
        const Tensor *gate = step->call.inputs[index];
        if (gate->rank == result->rank && gate->shape[0] == result->shape[0] &&
            gate->shape[1] == result->shape[1] && tensor_count_between(gate, 2, gate->rank) == 1 &&
            tensor_same_shape(step->call.inputs[1 - index], result)) {
            return index;
        }
    }
    return -1;
}

static Status absorb_gate(Plan *plan, Step *step, Convolution *convolution) {
    Step *product = private_producer(step);
    int gate = product && gate_suits(&step->call) ? find_gate(product) : -1;
    if (gate < 0) {
        return ONNXRUN_OK;
    }
    convolution->gated = true;
    TRY(step_make_room(plan, step, 1));
    TRY(step_set_input(plan, step, INPUT_GATE, step_input(product, gate)));
    TRY(step_set_input(plan, step, INPUT_X, step_input(product, 1 - gate)));
    plan_absorb_step(plan, step, product);
    return ONNXRUN_OK;
}

Status fuse_convolution_inputs(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Convolution *convolution = as_convolution(&step->call);
        if (convolution && !convolution->filter.transposed) {
            TRY(absorb_pad(plan, step, convolution));
            TRY(absorb_resize(plan, step, convolution));
            TRY(absorb_gate(plan, step, convolution));
        }
    }
    return ONNXRUN_OK;
}
