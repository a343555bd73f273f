/* Takes a segment through the stages of planning. */
#include "exec/device/device.h"
#include "exec/passes/passes.h"
#include "exec/plan/edit.h"

/* They run in this order, on logical shapes, before any layout is chosen. */
static Pass *const passes[] = {
    fuse_attention,        fuse_normalizations,     express_batch_norms,

    tabulate_bytes,        fuse_elementwise_chains, fuse_epilogues,
    fuse_norms_with_pools, fuse_convolution_inputs, split_norms,
    gather_line_means,     match_byte_signs,        store_results_as_bfloat16,
};

/* The others make steps that only the CPU can run. */
static Pass *const device_passes[] = {
    fuse_normalizations, express_batch_norms,   fuse_elementwise_chains,
    fuse_epilogues,      fuse_norms_with_pools, drop_biases_before_norms,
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
    bool has_device = plan->runtime->device;
    size_t count = has_device ? COUNT_OF(device_passes) : COUNT_OF(passes);
    for (size_t index = 0; request->optimize && index < count; index++) {
        plan_remove_dead_steps(plan);
        TRY((has_device ? device_passes : passes)[index](plan));
    }
    plan_remove_dead_steps(plan);
    TRY(plan_choose_layouts(plan));
    TRY(request->optimize ? concatenate_in_place(plan) : ONNXRUN_OK);
    TRY(request->optimize && !has_device ? join_convolutions(plan) : ONNXRUN_OK);
    TRY(prepare_steps(plan));
    TRY(plan_memory(plan, request->separate_allocations));
    return has_device ? plan_join_device_steps(plan, request->profile) : ONNXRUN_OK;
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
    plan_forget_values(built, request);
    Device *device = request->runtime->device;
    if (device) {
        built->resources = device->resources;
        device->resources = NULL;
    }
    if (status != ONNXRUN_OK) {
        plan_release(built);
        return status;
    }
    *plan = built;
    return ONNXRUN_OK;
}

void plan_release(Plan *plan) {
    while (plan->resources) {
        Buffer *resource = plan->resources;
        plan->resources = resource->next;
        buffer_release(resource);
    }
    Region region = plan->region; /* the plan itself lies in it */
    region_release(&region);
}
