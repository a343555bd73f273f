/* Lets a convolution's staging do the work of the Pad and the nearest-neighbour Resize before it,
 * and its weights that of a gate on its channels, so that none takes a pass over memory. */
#include "engines/convolution/convolution.h"
#include "engines/map/map.h"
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

static Status absorb_pad(Plan *plan, Step *step) {
    Step *pad = private_producer(step);
    const PadAmounts *amounts = step_is(pad, "Pad") ? pad_amounts(&pad->call) : NULL;
    if (!amounts || tensor_count(pad->call.inputs[0]) == 0 ||
        (amounts->mode == PAD_CONSTANT && step_input(pad, 2) &&
         !operand_is_number(plan, step_input(pad, 2), 0))) {
        return ONNXRUN_OK;
    }
    const Fusion fusion = {FUSE_PAD, amounts->mode, amounts->before, amounts->after};
    return convolution_fuse(&step->call, &fusion) ? bypass(plan, step, pad) : ONNXRUN_OK;
}

static Status absorb_resize(Plan *plan, Step *step) {
    Step *resize = private_producer(step);
    int64_t factors[MAX_RANK];
    const bool fuses =
        resize && resize_repeats(&resize->call, factors) &&
        convolution_fuse(&step->call, &(Fusion){FUSE_UPSAMPLING, .factors = factors});
    return fuses ? bypass(plan, step, resize) : ONNXRUN_OK;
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

static Status absorb_gate(Plan *plan, Step *step) {
    Step *product = private_producer(step);
    int gate = product ? find_gate(product) : -1;
    if (gate < 0 || !convolution_fuse(&step->call, &(Fusion){FUSE_GATE})) {
        return ONNXRUN_OK;
    }
    TRY(step_make_room(plan, step, CONVOLUTION_INPUT_COUNT));
    TRY(step_set_input(plan, step, INPUT_GATE, step_input(product, gate)));
    TRY(step_set_input(plan, step, INPUT_X, step_input(product, 1 - gate)));
    plan_absorb_step(plan, step, product);
    return ONNXRUN_OK;
}

Status fuse_convolution_inputs(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (convolution_parameters(&step->call)) {
            TRY(absorb_pad(plan, step));
            TRY(absorb_resize(plan, step));
            TRY(absorb_gate(plan, step));
        }
    }
    return ONNXRUN_OK;
}
