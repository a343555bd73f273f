/* DynamicQuantizeLinear: one pass finds the range, and another quantises. */
#include <math.h>

#include "engines/map/map.h"
#include "kernels/integer/integer.h"
#include "ops/elementwise/formula.h"

enum { RANGE_ELEMENTS = 1 << 17 };

typedef struct Range {
    float low, high;
} Range;

typedef struct RangeJob {
    const Call *call;
    Range ranges[MAX_THREADS]; /* by worker */
} RangeJob;

static Status infer(Call *call) {
    call->outputs[1]->rank = call->outputs[2]->rank = 0;
    call->outputs[0]->type = call->outputs[2]->type = ONNXRUN_UINT8;
    return infer_same_shape(call);
}

static void choose_layouts(Call *call, Layout *wanted) {
    if (tensor_is_compact(call->inputs[0])) {
        wanted[0] = LAYOUT_ANY;
        tensor_order_like(call->outputs[0], call->inputs[0]);
    }
}

static void widen_range(void *context, int64_t begin, int64_t end, int worker) {
    RangeJob *job = context;
    Range range = job->ranges[worker];
    job->call->runtime->kernels->integer->widen_range(tensor_at(job->call->inputs[0], begin),
                                                      end - begin, &range.low, &range.high);
    job->ranges[worker] = range;
}

/* It includes 0. */
static Range find_range(const Call *call) {
    RangeJob job = {call};
    call_parallel(call, tensor_count(call->inputs[0]), RANGE_ELEMENTS, widen_range, &job);
    Range range = {0};
    for (int worker = 0; worker < thread_pool_size(call->runtime->threads); worker++) {
        range.low = fminf(range.low, job.ranges[worker].low);
        range.high = fmaxf(range.high, job.ranges[worker].high);
    }
    return range;
}

static Status run(Call *call) {
    Range range = find_range(call);
    /* All zeros quantise under any scale but the formula's 0. */
    float scale = range.high == range.low ? 1 : (range.high - range.low) / UINT8_MAX;
    float zero_point = fminf(fmaxf(rintf(-range.low / scale), 0), UINT8_MAX);
    *(float *)call->outputs[1]->data = scale;
    *(uint8_t *)call->outputs[2]->data = (uint8_t)zero_point;

    Expression formula;
    formula.count = 0;
    int x = expression_input(&formula, 0, ONNXRUN_FLOAT32);
    int divisor = formula_number(&formula, scale, x);
    int offset = formula_number(&formula, zero_point, x);
    int y = expression_ternary(&formula, MAP_QUANTIZE, x, divisor, offset);
    formula.terms[y].type = ONNXRUN_UINT8;
    return map_tensors(call, &formula, call->outputs[0], (const Tensor *const *)call->inputs);
}

const Operator dynamic_quantize_operators[] = {
    {.name = "DynamicQuantizeLinear",
     .since = 11,
     .signature = "F->T,F,T",
     .types = {TYPE_BIT(UINT8)},
     .infer = infer,
     .layouts = choose_layouts,
     .run = run},
    {0},
};
