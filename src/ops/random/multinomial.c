/* Multinomial: a binary search in each row's cumulative weights. */
#include <math.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "ops/random/stream.h"

typedef struct Multinomial {
    const MapProgram *exponential;
} Multinomial;

typedef struct ClassSampler {
    const Call *call;
    RandomStream stream;
    int64_t *samples;
} ClassSampler;

static Status infer_multinomial(Call *call) {
    TRY(call_expect_rank(call, 0, 2, 2));
    const int64_t *shape = call->inputs[0]->shape;
    if (shape[1] == 0) {
        return call_fail(call, "there are no classes to draw from");
    }
    tensor_set_shape(call->outputs[0], 2,
                     (int64_t[]){shape[0], attribute_int(call->node, "sample_size", 1)});
    return call_type_attribute(call, "dtype", ONNXRUN_INT32, TYPES_INDEX, &call->outputs[0]->type);
}

/* exp(x - largest), in float32, which is ample for a probability. */
static Status prepare_multinomial(Call *call) {
    Expression formula = {0};
    int logit = expression_input(&formula, 0, ONNXRUN_FLOAT64);
    int distance = expression_binary(&formula, MAP_SUBTRACT, logit,
                                     expression_input(&formula, 1, ONNXRUN_FLOAT64));
    int weight =
        expression_unary(&formula, MAP_EXP, expression_cast(&formula, distance, ONNXRUN_FLOAT32));
    expression_cast(&formula, weight, ONNXRUN_FLOAT64);
    call->scratch_size = 2 * call->inputs[0]->shape[1] * sizeof(double);
    return map_compile(call, &formula, &((Multinomial *)call->state)->exponential);
}

/* A NaN has no chance, and infinite largest logits share all of it. */
static double accumulate(const Call *call, int64_t row, double *logits, double *sums) {
    const Tensor *input = call->inputs[0];
    int64_t count = input->shape[1];
    convert_elements(call->runtime->kernels, logits, ONNXRUN_FLOAT64, tensor_at(input, row * count),
                     input->type, count);
    double largest = -INFINITY;
    for (int64_t at = 0; at < count; at++) {
        largest = logits[at] > largest ? logits[at] : largest;
    }
    map_run_planes(((const Multinomial *)call->state)->exponential, (MapPlane){sums, 0, 1},
                   (MapPlane[]){{logits, 0, 1}, {&largest, 0, 0}}, 1, count);
    double total = 0;
    for (int64_t at = 0; at < count; at++) {
        total += isnan(sums[at]) ? logits[at] == largest : sums[at];
        sums[at] = total;
    }
    return total;
}

static void multinomial_task(void *context, int64_t begin, int64_t end, int worker) {
    const ClassSampler *sampler = context;
    int64_t classes = sampler->call->inputs[0]->shape[1];
    int64_t samples = sampler->call->outputs[0]->shape[1];
    double *sums = call_scratch(sampler->call, worker);
    for (int64_t row = begin; row < end; row++) {
        double total = accumulate(sampler->call, row, sums + classes, sums);
        for (int64_t at = row * samples; at < (row + 1) * samples; at++) {
            double target = random_at(sampler->stream, at) * total;
            int64_t first = 0;
            for (int64_t count = classes; count > 1; count -= count / 2) {
                first += sums[first + count / 2 - 1] <= target ? count / 2 : 0;
            }
            sampler->samples[at] = first;
        }
    }
}

static Status run_multinomial(Call *call) {
    const Tensor *output = call->outputs[0];
    ClassSampler sampler = {call, .samples = call_write_as(call, output, ONNXRUN_INT64)};
    if (!sampler.samples) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(random_stream_open(call, 52, &sampler.stream));
    call_parallel(call, output->shape[0],
                  parallel_grain(8 * call->inputs[0]->shape[1] + 32 * output->shape[1]),
                  multinomial_task, &sampler);
    call_write_back(call, output, ONNXRUN_INT64, sampler.samples);
    return ONNXRUN_OK;
}

const Operator multinomial_operators[] = {
    {.name = "Multinomial",
     .since = 7,
     .signature = "T->I",
     .types = {TYPES_FLOAT},
     .attributes = "dtype:int sample_size:int seed:float",
     .flags = OPERATOR_RANDOM,
     .state_size = sizeof(Multinomial),
     .infer = infer_multinomial,
     .prepare = prepare_multinomial,
     .run = run_multinomial},
    {0},
};
