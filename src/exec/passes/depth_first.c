/* Joins neighbouring convolutions into one step that runs them a band of rows at a time. */
#include "engines/convolution/depth_first.h"
#include "exec/passes/passes.h"

/* Whether the step's result goes only to the next one, as its X. Choosing layouts has settled which
 * operands leave the segment. */
static bool only_feeds_next(const Step *step) {
    const Operand *result = step_output(step, OUTPUT_Y);
    return step->next && step_input(step->next, INPUT_X) == result && !result->uses->next &&
           !result->exported_as && !result->base && !step_output(step, OUTPUT_LINE_MEANS) &&
           tensor_has_layout(&result->tensor, LAYOUT_CHANNELS_LAST);
}

/* The chain from `first` on that saves the most. It has no stages if none saves anything. */
static Bands best_chain(Step *first) {
    Bands trial = {0};
    Bands best = {0};
    double most = 0;
    for (Step *step = first; bands_append(&trial, &step->call); step = step->next) {
        double saving = trial.count > 1 ? bands_saving(&trial) : 0;
        if (saving > most) {
            most = saving;
            best = trial;
        }
        if (!only_feeds_next(step)) {
            break;
        }
    }
    return best;
}

static Status join(Plan *plan, Step *stage, const Bands *bands, Step **joined) {
    TRY(plan_add_step(plan, stage, &bands_operator, stage->call.node, joined));
    bands_start(&(*joined)->call, bands);
    (*joined)->nodes = NULL;
    for (int index = 0; index < bands->count; index++, stage = stage->next) {
        for (int input = index > 0; input < stage->call.input_count; input++) {
            TRY(step_set_input(plan, *joined, (*joined)->call.input_count,
                               step_input(stage, input)));
        }
        for (int output = 0; index == bands->count - 1 && output < stage->call.output_count;
             output++) {
            TRY(step_set_output(plan, *joined, output, step_output(stage, output)));
        }
        plan_absorb_step(plan, *joined, stage);
    }
    return ONNXRUN_OK;
}

Status join_convolutions(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        if (convolution_parameters(&step->call) ||
            (step->next && convolution_parameters(&step->next->call))) {
            Bands bands = best_chain(step);
            TRY(bands.count > 0 ? join(plan, step, &bands, &step) : ONNXRUN_OK);
        }
    }
    return ONNXRUN_OK;
}
