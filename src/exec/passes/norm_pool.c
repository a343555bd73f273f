/* Joins an instance normalisation, the clamp behind it and a max-pool into one step, which reads
 * its input once and never stores anything of the input's size. */
#include <math.h>

#include "engines/map/map.h"
#include "exec/passes/passes.h"
#include "ops/norm/instance_norm.h"

/* Whether the term never falls as an operand rises, and passes on NaN. */
static bool keeps_order(const Call *call, const Term *term) {
    switch (term->function) {
    case MAP_INPUT:
        return term->input == 0 ||
               tensor_count(call->inputs[call->first_operand + term->input - 1]) == 1;
    case MAP_CAST:
        return type_in(term->type, TYPES_FLOAT);
    case MAP_LEAKY_RELU: {
        const Term *slope = &call->expression->terms[term->operands[1]];
        return slope->function == MAP_CONSTANT && slope->constant > 0 && isfinite(slope->constant);
    }
    case MAP_CONSTANT:
    case MAP_MINIMUM:
    case MAP_MAXIMUM:
    case MAP_CLIP:
    case MAP_RELU:
        return true;
    default:
        return false;
    }
}

/* Such an epilogue may as well come after the pool. */
static bool epilogue_keeps_order(const Call *call) {
    for (int index = 0; call->expression && index < call->expression->count; index++) {
        if (!keeps_order(call, &call->expression->terms[index])) {
            return false;
        }
    }
    return true;
}

Status fuse_norms_with_pools(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Step *pool = step->call.op->flags & OPERATOR_STANDARDIZES
                         ? operand_sole_consumer(step_output(step, 0))
                         : NULL;
        if (pool && epilogue_keeps_order(&step->call) &&
            instance_norm_fuse_pool(&step->call, &pool->call)) {
            TRY(step_set_output(plan, step, 0, step_output(pool, 0)));
            plan_absorb_step(plan, step, pool);
        }
    }
    return ONNXRUN_OK;
}
