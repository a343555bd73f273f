/* Element-wise steps, and the chains that follow other operators. */
#include <string.h>

#include "cuda/operators/operators.h"
#include "cuda/operators/program.h"
#include "cuda/operators/walks.h"

/* A chain's bias comes after the inputs of call->expression. */
enum { CHAIN_BIAS = MAX_EXPRESSION_INPUTS + 1, TERMS_OF_BIAS = 6 };

static MapOperand describe(const Tensor *output, const Tensor *tensor, int packet) {
    MapOperand operand = {tensor->data, tensor->type, ACCESS_SCATTERED,
                          walk_over(output, ALL_AXES, tensor)};
    const Walk *walk = &operand.walk;
    if (walk_is_packed(walk, tensor, packet)) {
        operand.access = ACCESS_ADJACENT;
    } else if (walk->strides[0] == 0 && (walk->rank == 1 || walk->sizes[0].value % packet == 0)) {
        operand.access = ACCESS_REPEATED;
    }
    return operand;
}

Status program_run(const Call *call, const Program *program, const Tensor *output,
                   const Tensor *const *inputs) {
    /* The widest of the tensors that have to come from memory fills a packet. */
    bool wide = output->type == ONNXRUN_FLOAT32;
    for (int index = 0; index < program->input_count; index++) {
        const Tensor *input = inputs[program->inputs[index]];
        wide |= input->type == ONNXRUN_FLOAT32 && tensor_count(input) == tensor_count(output);
    }
    MapJob job = {.count = tensor_count(output),
                  .packet = full_packet(wide ? ONNXRUN_FLOAT32 : ONNXRUN_FLOAT16),
                  .instruction_count = program->count};
    memcpy(job.instructions, program->instructions, program->count * sizeof(Instruction));
    job.output = describe(output, output, job.packet);
    for (int index = 0; index < program->input_count; index++) {
        job.inputs[index] = describe(output, inputs[program->inputs[index]], job.packet);
    }
    return check_launch(call, launch_map(&job, stream_of(call)));
}

Status assign_on_device(const Call *call, const Tensor *to, const Tensor *from) {
    static const Program identity = {1, {{MAP_TAKE, SOURCE_INPUT}}, 1};
    return program_run(call, &identity, to, &from);
}

static int add_bias(Expression *formula, int result, const Tensor *bias) {
    DataType type = formula->terms[result].type;
    int addend = expression_input(formula, CHAIN_BIAS, bias->type);
    addend = expression_cast(formula, addend, ONNXRUN_FLOAT32);
    result = expression_cast(formula, result, ONNXRUN_FLOAT32);
    return expression_cast(formula, expression_binary(formula, MAP_ADD, result, addend), type);
}

static int operand_count(const Call *call) {
    return call->expression ? (int)maximum(call->input_count - call->first_operand, 0) : 0;
}

bool chain_compile(Program *chain, const Call *call, const Tensor *bias) {
    const Expression *fused = call->expression;
    if (!fused && !bias) {
        return true;
    }
    if (fused && fused->count + operand_count(call) + TERMS_OF_BIAS > MAX_TERMS) {
        return false;
    }
    Expression formula = {0};
    int terms[MAX_EXPRESSION_INPUTS + 1] = {expression_input(&formula, 0, call->inputs[0]->type)};
    terms[0] = bias ? add_bias(&formula, terms[0], bias) : terms[0];
    for (int index = 1; index <= operand_count(call); index++) {
        terms[index] =
            expression_input(&formula, index, call->inputs[call->first_operand + index - 1]->type);
    }
    formula.count = 1 + (fused ? expression_inline(&formula, fused, terms) : terms[0]);
    return program_compile(chain, &formula);
}

Status chain_run(const Call *call, const Program *chain, const Tensor *result, const Tensor *bias) {
    const Tensor *output = call->outputs[0];
    if (chain->count == 0) {
        return result->data == output->data ? ONNXRUN_OK : assign_on_device(call, output, result);
    }
    const Tensor *inputs[CHAIN_BIAS + 1] = {result, [CHAIN_BIAS] = bias};
    for (int index = 0; index < operand_count(call); index++) {
        inputs[index + 1] = call->inputs[call->first_operand + index];
    }
    return program_run(call, chain, output, inputs);
}

void chain_layouts(const Call *call, Layout *wanted) {
    for (int index = 0; index < operand_count(call); index++) {
        wanted[call->first_operand + index] = LAYOUT_ANY;
    }
}

static bool accepts(const Call *call, void *state) {
    return program_compile(state, call->expression);
}

static Status run(Call *call) {
    return program_run(call, call->state, call->outputs[0], (const Tensor *const *)call->inputs);
}

const Implementation cuda_map = {
    .names = NAMES("Map"),
    .kernel = "cuda map",
    .flags = OPERATOR_WRITES_SLICES | OPERATOR_READS_SLICES,
    .takes_chain = true,
    .has_cpu_layouts = true,
    .state_size = sizeof(Program),
    .accepts = accepts,
    .run = run,
};
