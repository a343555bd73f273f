/* Reductions; and Softmax and the layer norms, each of which is two reductions and a formula. */
#include <stdlib.h>

#include "cuda/kernels/reduce.h"
#include "cuda/operators/operators.h"
#include "cuda/operators/program.h"
#include "cuda/operators/walks.h"
#include "engines/reduce/lines.h"
#include "ops/reduce/reductions.h"

/* Threads share a result only as long as each has this many elements. */
enum { MIN_SHARE = 16 };

typedef struct Folding {
    Fold fold;
    Outcome outcome;
    AxisSet axes;
    float epsilon;
    const float *centres; /* dense, like the result */
} Folding;

static void share_work(ReduceJob *job) {
    job->along =
        job->results == 1 || llabs(job->folded.strides[0]) < llabs(job->from_walk.strides[0]);
    int64_t side = job->along ? 1 : minimum(power_of_two_from(job->results), WARP_THREADS);
    int64_t wanted = job->along ? BLOCK_THREADS : ENOUGH_BLOCKS * BLOCK_THREADS / job->results;
    job->lanes =
        minimum(power_of_two_from(minimum(job->length / MIN_SHARE, wanted)), BLOCK_THREADS / side);
    int64_t blocks = divide_up(job->results, BLOCK_THREADS / job->lanes);
    int64_t parts = minimum(ENOUGH_BLOCKS / blocks, job->length / (job->lanes * MIN_SHARE));
    job->part_length = divide_up(job->length, maximum(parts, 1));
    job->parts = divide_up(job->length, job->part_length);
}

/* A dense tensor with the input's shape, but 1 along the axes. */
static Tensor result_of(const Tensor *input, AxisSet axes, DataType type, void *data) {
    Tensor result = tensor_of(type, input->rank, input->shape, data);
    for (int axis = 0; axis < input->rank; axis++) {
        result.shape[axis] = axes >> axis & 1 ? 1 : input->shape[axis];
    }
    tensor_set_layout(&result, LAYOUT_DENSE);
    return result;
}

/* Folds input 0. */
static Status fold_into(const Call *call, const Folding *how, const Tensor *result) {
    const Tensor *input = call->inputs[0];
    ReduceJob job = {.to = result->data,
                     .from = input->data,
                     .to_type = result->type,
                     .from_type = input->type,
                     .fold = how->fold,
                     .outcome = how->outcome,
                     .epsilon = how->epsilon,
                     .centres = how->centres,
                     .results = tensor_count(result),
                     .length = tensor_count(input) / tensor_count(result),
                     .to_walk = walk_over(input, ~how->axes, result),
                     .from_walk = walk_over(input, ~how->axes, input),
                     .folded = walk_over(input, how->axes, input)};
    share_work(&job);
    if (job.parts > 1) {
        TRY(call_device_scratch(call, SCRATCH_WORK, sizeof(Partial) * job.results * job.parts,
                                (void **)&job.partials));
    }
    return check_launch(call, launch_reduce(&job, stream_of(call)));
}

static bool accepts_reduction(const Call *call, void *state) {
    static const Outcome outcomes[] = {[FINISH_NOTHING] = OUTCOME_TOTAL,
                                       [FINISH_MEAN] = OUTCOME_MEAN,
                                       [FINISH_ROOT] = OUTCOME_ROOT,
                                       [FINISH_LOGARITHM] = OUTCOME_LOGARITHM};
    const Reduction *reduction = reduction_parameters(call);
    Folding *how = state;
    *how = (Folding){reduction->fold, outcomes[reduction->finish], reduction->axes};
    if (how->fold == FOLD_FIRST_MATCH || how->fold == FOLD_LAST_MATCH) {
        how->outcome =
            how->fold == FOLD_LAST_MATCH ? OUTCOME_LAST_POSITION : OUTCOME_FIRST_POSITION;
        how->fold = call_is(call, "ArgMax") ? FOLD_MAXIMUM : FOLD_MINIMUM;
    }
    return holds_floats(call->inputs[0]) && how->fold != FOLD_POWERS;
}

static void reduction_layouts(Call *call, Layout *wanted) {
    (void)call;
    wanted[0] = LAYOUT_ANY;
}

static Status run_reduction(Call *call) {
    const Folding *how = call->state;
    const Tensor *output = call->outputs[0];
    Tensor result = result_of(call->inputs[0], how->axes, output->type, output->data);
    return fold_into(call, how, &result);
}

const Implementation cuda_reduction = {
    .names = NAMES("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1",
                   "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ArgMax", "ArgMin",
                   "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"),
    .kernel = "cuda reduction",
    .flags = OPERATOR_READS_SLICES,
    .state_size = sizeof(Folding),
    .accepts = accepts_reduction,
    .layouts = reduction_layouts,
    .run = run_reduction,
};

/* ---- Lines that are centred and scaled by statistics of their own ---------------------------- */

/* The formula's inputs. The first three are the call's. */
enum { INPUT, SCALE, BIAS, CENTRE, SPREAD, LINE_INPUTS };

typedef struct LineFormula {
    bool centred;
    Folding centre, spread;
    Program program;
} LineFormula;

static int as_float(Expression *formula, const Call *call, int input) {
    DataType type = input < CENTRE ? call->inputs[input]->type : ONNXRUN_FLOAT32;
    return expression_cast(formula, expression_input(formula, input, type), ONNXRUN_FLOAT32);
}

static int apply_input(Expression *formula, const Call *call, MapFunction function, int term,
                       int input) {
    return expression_binary(formula, function, term, as_float(formula, call, input));
}

static bool finish_formula(LineFormula *state, const Call *call, Expression *formula, int result) {
    expression_cast(formula, result, call->outputs[0]->type);
    return holds_floats(call->inputs[INPUT]) && program_compile(&state->program, formula);
}

static Status run_lines(Call *call) {
    const LineFormula *state = call->state;
    Tensor centres = result_of(call->inputs[INPUT], state->spread.axes, ONNXRUN_FLOAT32, NULL);
    int64_t size = round_up(tensor_bytes(&centres), PACKET_BYTES);
    TRY(call_device_scratch(call, SCRATCH_STATISTICS, 2 * size, &centres.data));
    Tensor spreads = centres;
    spreads.data = (char *)centres.data + size;
    Folding spread = state->spread;
    if (state->centred) {
        TRY(fold_into(call, &state->centre, &centres));
        spread.centres = centres.data;
    }
    TRY(fold_into(call, &spread, &spreads));
    const Tensor *inputs[LINE_INPUTS] = {[CENTRE] = &centres, [SPREAD] = &spreads};
    for (int index = 0; index < minimum(call->input_count, CENTRE); index++) {
        inputs[index] = call->inputs[index];
    }
    return program_run(call, &state->program, call->outputs[0], inputs);
}

static bool accepts_softmax(const Call *call, void *own) {
    LineFormula *state = own;
    bool logarithm = call_is(call, "LogSoftmax");
    state->centred = true;
    state->centre = (Folding){FOLD_MAXIMUM, OUTCOME_TOTAL, lines_axes(call)};
    state->spread = (Folding){FOLD_EXPONENTIALS, logarithm ? OUTCOME_LOGARITHM : OUTCOME_TOTAL,
                              lines_axes(call)};
    Expression formula = {0};
    int y = apply_input(&formula, call, MAP_SUBTRACT, as_float(&formula, call, INPUT), CENTRE);
    y = logarithm ? y : expression_unary(&formula, MAP_EXP, y);
    y = apply_input(&formula, call, logarithm ? MAP_SUBTRACT : MAP_DIVIDE, y, SPREAD);
    return finish_formula(state, call, &formula, y);
}

static bool accepts_layer_norm(const Call *call, void *own) {
    LineFormula *state = own;
    for (int index = 1; index < call->output_count; index++) {
        if (call->outputs[index]) {
            return false;
        }
    }
    state->centred = call_is(call, "LayerNormalization");
    state->centre = (Folding){FOLD_SUM, OUTCOME_MEAN, lines_axes(call)};
    state->spread = (Folding){FOLD_SQUARES, OUTCOME_INVERSE_DEVIATION, lines_axes(call),
                              attribute_float(call->node, "epsilon", 1e-5F)};
    Expression formula = {0};
    int y = as_float(&formula, call, INPUT);
    y = state->centred ? apply_input(&formula, call, MAP_SUBTRACT, y, CENTRE) : y;
    y = apply_input(&formula, call, MAP_MULTIPLY, y, SPREAD);
    for (int input = SCALE; input <= BIAS && input < call->input_count; input++) {
        MapFunction function = input == SCALE ? MAP_MULTIPLY : MAP_ADD;
        y = call->inputs[input] ? apply_input(&formula, call, function, y, input) : y;
    }
    return call->input_count <= CENTRE && finish_formula(state, call, &formula, y);
}

#define LINES(accepting, name)                                                                     \
    .kernel = (name), .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,                     \
    .state_size = sizeof(LineFormula), .accepts = (accepting), .layouts = layouts_like_input,      \
    .run = run_lines

const Implementation cuda_softmax = {.names = NAMES("Softmax", "LogSoftmax"),
                                     LINES(accepts_softmax, "cuda softmax")};
const Implementation cuda_layer_norm = {.names = NAMES("LayerNormalization", "RMSNormalization"),
                                        LINES(accepts_layer_norm, "cuda layer norm")};
