/* Records what each step of a run was, and how long it took. */
#include <string.h>

#include "base/os/clock.h"
#include "exec/run/session.h"

void profile_begin(Profile *profile) {
    profile->result = (onnxrun_profile){0};
    if (profile->enabled) {
        region_reset(&profile->region);
        profile->start_seconds = os_seconds();
    }
}

/* Joins the names, or the operators, of the ONNX nodes. One that was lowered into several appears
 * once. */
static char *join_origins(Region *region, const NodeList *nodes, bool types) {
    static const char separator[] = " + ";
    size_t size = 1;
    for (const NodeList *item = nodes; item; item = item->next) {
        size += strlen(types ? item->node->origin.type : item->node->origin.name);
        size += strlen(separator);
    }
    char *text = region_allocate(region, size, 1);
    char *end = text;
    const char *previous = NULL;
    for (const NodeList *item = nodes; text && item; item = item->next) {
        const Origin *origin = &item->node->origin;
        if (origin->name != previous) {
            end =
                stpcpy(stpcpy(end, previous ? separator : ""), types ? origin->type : origin->name);
        }
        previous = origin->name;
    }
    return text;
}

static double total_bytes(Tensor *const *tensors, int count) {
    double bytes = 0;
    for (int index = 0; index < count; index++) {
        if (tensors[index] && tensors[index]->kind == ONNXRUN_TENSOR) {
            bytes += (double)tensor_bytes(tensors[index]);
        }
    }
    return bytes;
}

/* With the share of its rows or tiles that a fast path left to plain arithmetic. */
static char *name_kernel(Profile *profile, const Call *call) {
    const char *name = call->kernel ? call->kernel : call->op->name;
    const long long offered = atomic_exchange(&profile->tally.offered, 0);
    const long long declined = atomic_exchange(&profile->tally.declined, 0);
    return offered ? region_format(&profile->region, "%s (%lld of %lld plainly)", name, declined,
                                   offered)
                   : region_text(&profile->region, name);
}

Status profile_record(Profile *profile, const Call *call, const NodeList *nodes,
                      double start_seconds) {
    double seconds = os_seconds() - start_seconds;
    Region *region = &profile->region;
    onnxrun_step step = {.nodes = join_origins(region, nodes, false),
                         .op = join_origins(region, nodes, true),
                         .kernel = name_kernel(profile, call),
                         .start_seconds = start_seconds - profile->start_seconds,
                         .seconds = seconds,
                         .flops = call->flops,
                         .bytes = total_bytes(call->inputs, call->input_count) +
                                  total_bytes(call->outputs, call->output_count)};
    onnxrun_profile *result = &profile->result;
    onnxrun_step *steps =
        region_grow(region, (void *)result->steps, result->step_count, sizeof *steps);
    if (!steps || !step.nodes || !step.op || !step.kernel) {
        return error_out_of_memory(call->runtime->error);
    }
    steps[result->step_count++] = step;
    result->steps = steps;
    return ONNXRUN_OK;
}

onnxrun_profile onnxrun_session_profile(const Session *session) { return session->profile.result; }
