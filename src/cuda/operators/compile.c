/* Turns an expression into instructions for one accumulator. A value is saved to a slot only if the
 * next function is not its last reader, which in a chain it always is. */
#include <math.h>

#include "cuda/operators/program.h"

enum { NONE = -1, MAX_STAGES = 3 };

/* A function, and which of the term's operands it takes; 0 for none. */
typedef struct Stage {
    uint8_t function, operand;
} Stage;

typedef struct Compiler {
    const Term *terms;
    Program *program;
    bool failed;
    int values[MAX_TERMS]; /* the term whose value each has: casts to float32 change none */
    int last_uses[MAX_TERMS];
    int slots[MAX_SLOTS]; /* the terms that they hold */
    int accumulated;
} Compiler;

/* The stages that follow the first operand, or none if the kernel lacks the function. */
static int find_stages(const Term *term, const Term *terms, Stage *stages) {
    MapFunction function = term->function;
    switch (function) {
    case MAP_CLIP:
        stages[0] = (Stage){MAP_MAXIMUM, 1};
        stages[1] = (Stage){MAP_MINIMUM, 2};
        return 2;
    case MAP_SELECT:
        stages[0] = (Stage){MAP_SELECT, 1};
        stages[1] = (Stage){MAP_OTHERWISE, 2};
        return 2;
    case MAP_QUANTIZE:
        stages[0] = (Stage){MAP_DIVIDE, 1};
        stages[1] = (Stage){MAP_ROUND};
        stages[2] = (Stage){MAP_ADD, 2};
        return 3;
    case MAP_HARD_SIGMOID:
    case MAP_HARD_SWISH:
    case MAP_PASS_BETWEEN:
        stages[0] = (Stage){function, function == MAP_PASS_BETWEEN};
        return terms[term->operands[term->operand_count - 2]].function == MAP_CONSTANT &&
               terms[term->operands[term->operand_count - 1]].function == MAP_CONSTANT;
    default:
        stages[0] = (Stage){function, term->operand_count - 1};
        return term->operand_count <= 2 && map_kernel_has(function);
    }
}

static int find_slot(const Compiler *compiler, int term) {
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (compiler->slots[slot] == term) {
            return slot;
        }
    }
    return NONE;
}

static int find_input(Compiler *compiler, int input) {
    Program *program = compiler->program;
    int index = 0;
    while (index < program->input_count && program->inputs[index] != input) {
        index++;
    }
    if (index == MAX_MAP_INPUTS) {
        compiler->failed = true;
    } else if (index == program->input_count) {
        program->inputs[program->input_count++] = input;
    }
    return index;
}

static bool is_leaf(const Term *term) {
    return term->function == MAP_INPUT || term->function == MAP_CONSTANT;
}

static Instruction as_clamp(Instruction line) {
    float bound = line.first;
    bool is_fixed = line.source == SOURCE_CONSTANT && !isnan(bound);
    if (line.function == MAP_RELU) {
        return (Instruction){MAP_CLAMP, .index = 1, .first = 0, .second = INFINITY};
    }
    if (is_fixed && line.function == MAP_MAXIMUM) {
        return (Instruction){MAP_CLAMP, .first = bound, .second = INFINITY};
    }
    if (is_fixed && line.function == MAP_MINIMUM) {
        return (Instruction){MAP_CLAMP, .first = -INFINITY, .second = bound};
    }
    return line;
}

/* An upper bound joins the lower one before it, unless it is a zero that the lower might tie. */
static void append(Compiler *compiler, Instruction line) {
    Program *program = compiler->program;
    Instruction *last = program->count > 0 ? &program->instructions[program->count - 1] : NULL;
    if (last && last->function == MAP_CLAMP && last->second == INFINITY &&
        line.function == MAP_CLAMP && line.first == -INFINITY && line.second != 0) {
        last->second = line.second;
        return;
    }
    compiler->failed |= program->count == MAX_INSTRUCTIONS;
    if (!compiler->failed) {
        program->instructions[program->count++] = line;
    }
}

static void emit(Compiler *compiler, Instruction instruction, int operand) {
    const Term *term = operand == NONE ? NULL : &compiler->terms[operand];
    if (term && term->function == MAP_CONSTANT) {
        instruction.source = SOURCE_CONSTANT;
        instruction.first = (float)term->constant;
    } else if (term && term->function == MAP_INPUT) {
        instruction.source = SOURCE_INPUT;
        instruction.index = find_input(compiler, term->input);
    } else if (term) {
        instruction.source = SOURCE_SLOT;
        instruction.index = find_slot(compiler, operand);
    }
    append(compiler, as_clamp(instruction));
}

/* Before the term at `position`, whose operand `staying` is taken from the accumulator. */
static void save_if_needed(Compiler *compiler, int position, int staying) {
    const Term *term = &compiler->terms[position];
    int held = compiler->accumulated;
    bool needed = held != NONE && compiler->last_uses[held] > position;
    for (int index = 0; index < term->operand_count; index++) {
        needed |= index != staying && compiler->values[term->operands[index]] == held;
    }
    if (!needed) {
        return;
    }
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        int old = compiler->slots[slot];
        if (old == NONE || compiler->last_uses[old] < position) {
            compiler->slots[slot] = held;
            emit(compiler, (Instruction){MAP_SAVE, .index = slot}, NONE);
            return;
        }
    }
    compiler->failed = true;
}

static void compile_term(Compiler *compiler, int position) {
    const Term *term = &compiler->terms[position];
    int operands[MAX_TERM_OPERANDS] = {0};
    for (int index = 0; index < term->operand_count; index++) {
        operands[index] = compiler->values[term->operands[index]];
    }
    Stage stages[MAX_STAGES];
    int stage_count = find_stages(term, compiler->terms, stages);
    compiler->failed |= stage_count == 0;
    bool may_swap = term->function == MAP_ADD || term->function == MAP_MULTIPLY ||
                    term->function == MAP_SUBTRACT;
    bool swaps =
        may_swap && operands[0] != compiler->accumulated && operands[1] == compiler->accumulated;
    save_if_needed(compiler, position, swaps);
    if (operands[swaps] != compiler->accumulated) {
        emit(compiler, (Instruction){MAP_TAKE}, operands[0]);
    }
    Instruction line = {.index = term->type};
    if (term->operand_count > 2) {
        line.first = (float)compiler->terms[operands[term->operand_count - 2]].constant;
        line.second = (float)compiler->terms[operands[term->operand_count - 1]].constant;
    }
    for (const Stage *stage = stages; stage < stages + stage_count; stage++) {
        line.function =
            swaps && stage->function == MAP_SUBTRACT ? MAP_SUBTRACT_FROM : stage->function;
        int operand = stage->operand ? operands[swaps ? 0 : stage->operand] : NONE;
        /* There is no room for a constant operand beside two more. */
        compiler->failed |=
            line.function == MAP_PASS_BETWEEN && compiler->terms[operand].function == MAP_CONSTANT;
        emit(compiler, line, operand);
    }
    if (term->function == MAP_QUANTIZE && type_in(term->type, TYPES_BYTE)) {
        float lowest = term->type == ONNXRUN_INT8 ? INT8_MIN : 0;
        emit(compiler, (Instruction){MAP_CLAMP, .first = lowest, .second = lowest + UINT8_MAX},
             NONE);
        emit(compiler, (Instruction){MAP_CAST, .index = term->type}, NONE);
    }
    compiler->accumulated = position;
}

/* Storing the result rounds it, so a last cast needs no instruction either. */
static void find_uses(Compiler *compiler, int count) {
    for (int index = 0; index < count; index++) {
        const Term *term = &compiler->terms[index];
        bool is_free =
            term->function == MAP_CAST && (term->type == ONNXRUN_FLOAT32 || index == count - 1);
        compiler->values[index] = is_free ? compiler->values[term->operands[0]] : index;
        compiler->last_uses[index] = NONE;
    }
    compiler->last_uses[compiler->values[count - 1]] = count;
    for (int index = count - 1; index >= 0; index--) {
        const Term *term = &compiler->terms[index];
        for (int operand = 0; compiler->last_uses[index] != NONE && operand < term->operand_count;
             operand++) {
            int *last_use = &compiler->last_uses[compiler->values[term->operands[operand]]];
            *last_use = (int)maximum(*last_use, index);
        }
    }
}

bool program_compile(Program *program, const Expression *expression) {
    Compiler compiler = {expression->terms, program, .accumulated = NONE};
    program->count = program->input_count = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        compiler.slots[slot] = NONE;
    }
    find_uses(&compiler, expression->count);
    for (int index = 0; index < expression->count; index++) {
        const Term *term = &expression->terms[index];
        bool stores = term->function == MAP_INPUT || term->function == MAP_CAST ||
                      term->function == MAP_QUANTIZE;
        compiler.failed |= stores ? !type_in(term->type, MAP_TYPES) : term->type != ONNXRUN_FLOAT32;
        if (compiler.last_uses[index] != NONE && !is_leaf(term)) {
            compile_term(&compiler, index);
        }
    }
    int result = compiler.values[expression->count - 1];
    if (result != compiler.accumulated) {
        emit(&compiler, (Instruction){MAP_TAKE}, result);
    }
    return !compiler.failed;
}
