/* Takes a segment through the stages of planning. */
#include "exec/passes/passes.h"
#include "exec/plan/edit.h"

/* They run in this order, on logical shapes, before any layout is chosen. */
static Pass *const passes[] = {
    fuse_attention,
    fuse_normalizations,
    express_batch_norms,
    fuse_gelus,
    fuse_elementwise_chains,
    fuse_epilogues,
    fuse_norms_with_pools,
    fuse_convolution_inputs,
    split_norms,
};

static Status prepare_steps(Plan *plan) {
    for (Step *step = plan->first_step; step; step = step->next) {
        Call *call = &step->call;
        if (step->is_view) {
            plan_remove_step(plan, step);
        } else if (call->op->prepare) {
            TRY(node_blame(call->node, call->op->prepare(call), plan->runtime->error));
        }
        plan->scratch_size =
            call->scratch_size > plan->scratch_size ? call->scratch_size : plan->scratch_size;
    }
    runtime_release_temporaries(plan->runtime);
    return ONNXRUN_OK;
}

static Status build(Plan *plan, const PlanRequest *request) {
    TRY(plan_trace(plan, request));
    for (size_t index = 0; request->optimize && index < COUNT_OF(passes); index++) {
        plan_remove_dead_steps(plan);
        TRY(passes[index](plan));
    }
    plan_remove_dead_steps(plan);
    TRY(plan_arrange(plan));
    TRY(request->optimize ? concatenate_in_place(plan) : ONNXRUN_OK);
    TRY(prepare_steps(plan));
    return plan_place(plan, request->separate_allocations);
}

Status plan_build(const PlanRequest *request, Plan **plan) {
    Region region = {.allocator = buffer_pool_allocator(request->runtime->buffers)};
    Plan *built = region_allocate(&region, 1, sizeof *built);
    if (!built) {
        return error_out_of_memory(request->runtime->error);
    }
    built->region = region;
    built->runtime = request->runtime;
    Status status = build(built, request);
    if (status != ONNXRUN_OK) {
        plan_release(built);
        return status;
    }
    *plan = built;
    return ONNXRUN_OK;
}

void plan_release(Plan *plan) {
    Region region = plan->region; /* the plan itself lies in it */
    region_release(&region);
}
