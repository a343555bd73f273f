/* Takes a segment through the stages of planning. */
#include "exec/device/device.h"
#include "exec/passes/passes.h"
#include "exec/plan/edit.h"

#if !defined(NDEBUG) || defined(ONNXRUN_SANITIZE)
enum { VERIFIES = true };
#else
enum { VERIFIES = false };
#endif

enum { CPU = 1, DEVICE = 2, ALWAYS = 4 };

#define PASS(function, when)                                                                       \
    { function, #function, when }

/* They run in this order. Those that make steps which only the CPU can run are left out on a
 * device, and all but one without optimisation. */
static const struct {
    Pass *run;
    const char *name;
    int when;
} passes[] = {
    /* While each step is still one node. */
    PASS(fuse_attention, CPU),
    PASS(fuse_normalizations, CPU | DEVICE),
    PASS(compute_only_read_rows, CPU),
    PASS(express_batch_norms, CPU | DEVICE),
    PASS(tabulate_bytes, CPU),
    PASS(fuse_elementwise_chains, CPU | DEVICE),
    PASS(fuse_epilogues, CPU | DEVICE),
    PASS(fuse_norms_with_pools, CPU | DEVICE),
    PASS(drop_biases_before_norms, DEVICE),
    PASS(fuse_convolution_inputs, CPU),
    PASS(split_norms, CPU),
    PASS(gather_line_means, CPU),
    PASS(match_byte_signs, CPU),
    PASS(store_results_as_bfloat16, CPU),
    /* Until here strides mean nothing. */
    PASS(plan_choose_layouts, ALWAYS),
    PASS(concatenate_in_place, CPU | DEVICE),
    PASS(join_convolutions, CPU),
};

static Status run_passes(Plan *plan, bool optimize) {
    int when = ALWAYS | (!optimize ? 0 : plan->runtime->device ? DEVICE : CPU);
    bool has_layouts = false;
    for (size_t index = 0; index < COUNT_OF(passes); index++) {
        if (!(passes[index].when & when)) {
            continue;
        }
        if (!has_layouts) {
            plan_remove_dead_steps(plan);
        }
        TRY(passes[index].run(plan));
        TRY(VERIFIES ? plan_verify(plan, passes[index].name) : ONNXRUN_OK);
        has_layouts |= passes[index].run == plan_choose_layouts;
    }
    return ONNXRUN_OK;
}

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
    Status status = plan_trace(plan, request);
    status = status == ONNXRUN_OK ? run_passes(plan, request->optimize) : status;
    plan_forget_values(plan, request);
    TRY(status);
    TRY(prepare_steps(plan));
    TRY(plan_memory(plan, request->separate_allocations));
    return plan->runtime->device ? plan_join_device_steps(plan, request->profile) : ONNXRUN_OK;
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
