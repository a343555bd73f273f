/* Applies a program to whole tensors: a loop nest whose planes it evaluates. */
#include "engines/copy/copy.h"
#include "engines/copy/nest.h"
#include "engines/map/program.h"

typedef struct MapPlan {
    const MapProgram *program;
    bool streams;
    uint32_t spread_inputs; /* a bit for each: see nest_spreads */
    Nest nest;
} MapPlan;

static void plan_nest(MapPlan *plan, NestAxis *axes, const Tensor *output,
                      const Tensor *const *inputs) {
    const MapProgram *program = plan->program;
    /* Inputs that the formula does not read may be absent, or not broadcast. */
    static const Tensor unread;
    const Tensor *operands[MAX_NEST_OPERANDS] = {output};
    for (int index = 0; index < program->input_count; index++) {
        operands[index + 1] = &unread;
    }
    for (const MapStep *step = program->steps; step < program->steps + program->step_count;
         step++) {
        if (step->function == MAP_INPUT) {
            operands[step->input + 1] = inputs[step->input];
        }
    }
    nest_plan(&plan->nest, axes, operands, program->input_count + 1, program->cost);
    plan->streams = nest_streams(&plan->nest, output);
}

static void map_tile(const void *context, const MapPlane *planes, int64_t rows, int64_t columns) {
    const MapPlan *plan = context;
    map_evaluate(plan->program, planes, planes + 1, rows, columns, false);
}

/* A long row that does not start on a cache line is split where the first one does. */
static void stream_tile(const void *context, const MapPlane *planes, int64_t rows,
                        int64_t columns) {
    const MapPlan *plan = context;
    const uint8_t *sizes = plan->nest.element_sizes;
    int64_t misaligned = (int64_t)(-(uintptr_t)planes[0].data % CACHE_LINE_BYTES) / sizes[0];
    int64_t head = rows == 1 ? minimum(misaligned, columns) : 0;
    MapPlane rest[MAX_NEST_OPERANDS];
    for (int index = 0; index < plan->nest.operand_count; index++) {
        rest[index] = head ? plane_from(planes[index], 0, head, sizes[index]) : planes[index];
    }
    map_tile(plan, planes, rows, head);
    map_evaluate(plan->program, rest, rest + 1, rows, columns - head, true);
    plan->program->copy->end_streaming();
}

static void run_nest(const MapPlan *plan, ThreadPool *threads, const Tensor *output,
                     const Tensor *const *inputs) {
    void *data[MAX_NEST_OPERANDS];
    data[0] = output->data;
    /* Lines that have just been read are in cache, so there is no gain in writing past it. */
    bool streams = plan->streams;
    for (int index = 0; index < plan->program->input_count; index++) {
        data[index + 1] = inputs[index] ? inputs[index]->data : NULL;
        streams &= data[index + 1] != data[0];
    }
    nest_run(&plan->nest, threads, data, streams ? stream_tile : map_tile, plan);
}

Status map_tensors(const Call *call, const Expression *expression, const Tensor *output,
                   const Tensor *const *inputs) {
    Expression simplified;
    map_simplify(call->runtime->kernels, expression, &simplified);
    MapStep steps[MAX_TERMS];
    MapProgram program;
    TRY(map_assemble(call, &simplified, steps, &program));
    NestAxis axes[MAX_RANK];
    MapPlan plan = {.program = &program};
    plan_nest(&plan, axes, output, inputs);
    run_nest(&plan, call->runtime->threads, output, inputs);
    return ONNXRUN_OK;
}

/* The output follows the largest input, which then need not be transposed. */
static void map_layouts(Call *call, Layout *wanted) {
    Tensor *output = call->outputs[0];
    const Tensor *model = NULL;
    for (int index = 0; index < call->input_count; index++) {
        const Tensor *input = call->inputs[index];
        wanted[index] = LAYOUT_ANY;
        if (input && input->rank == output->rank &&
            (!model || tensor_count(input) > tensor_count(model))) {
            model = input;
        }
    }
    if (model) {
        tensor_order_like(output, model);
    }
}

static Status prepare_map(Call *call) {
    MapPlan *plan = call->state;
    TRY(map_compile(call, call->expression, &plan->program));
    NestAxis *axes = call_allocate(call, nest_axis_count(call->outputs[0]), sizeof *axes);
    if (!axes) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const MapProgram *program = plan->program;
    Tensor spreads[MAX_EXPRESSION_INPUTS];
    const Tensor *inputs[MAX_EXPRESSION_INPUTS];
    plan->spread_inputs = 0;
    for (const MapStep *step = program->steps; step < program->steps + program->step_count;
         step++) {
        if (step->function == MAP_INPUT) {
            const int index = step->input;
            const bool chosen =
                nest_spreads(call->outputs[0], call->inputs[index], &spreads[index]);
            inputs[index] = chosen ? &spreads[index] : call->inputs[index];
            plan->spread_inputs |= (uint32_t)chosen << index;
        }
    }
    plan_nest(plan, axes, call->outputs[0], inputs);
    call->kernel = "map";
    return ONNXRUN_OK;
}

static __attribute__((noinline)) Status run_spreading(const Call *call) {
    const MapPlan *plan = call->state;
    Tensor spreads[MAX_EXPRESSION_INPUTS];
    const Tensor *inputs[MAX_EXPRESSION_INPUTS];
    for (int index = 0; index < plan->program->input_count; index++) {
        const bool chosen = plan->spread_inputs >> index & 1;
        TRY(chosen ? spread_input(call, index, &spreads[index]) : ONNXRUN_OK);
        inputs[index] = chosen ? &spreads[index] : call->inputs[index];
    }
    run_nest(plan, call->runtime->threads, call->outputs[0], inputs);
    return ONNXRUN_OK;
}

static Status run_map(Call *call) {
    const MapPlan *plan = call->state;
    if (plan->spread_inputs) {
        return run_spreading(call);
    }
    run_nest(plan, call->runtime->threads, call->outputs[0], (const Tensor *const *)call->inputs);
    return ONNXRUN_OK;
}

const Operator map_operator = {
    .name = "Map",
    .signature = "A*->N",
    .in_place_inputs = UINT32_MAX,
    .flags = OPERATOR_INTERNAL | OPERATOR_WRITES_SLICES,
    .state_size = sizeof(MapPlan),
    .layouts = map_layouts,
    .prepare = prepare_map,
    .run = run_map,
};
