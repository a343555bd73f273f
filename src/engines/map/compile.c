/* Turns the terms of an expression into steps, and gives each a kernel and a register. */
#include <string.h>

#include "base/machine.h"
#include "engines/copy/copy.h"
#include "engines/map/program.h"

enum { LARGEST_BLOCK = 8192, MATHS_COST = 4 };

MapKernel *map_find_mixed(const Kernels *kernels, MapFunction function, DataType first,
                          DataType result) {
    /* A bool is a byte, so the kernels of bytes can give one, and select by one. */
    bool compares = function >= MAP_EQUAL && function <= MAP_LESS_OR_EQUAL;
    if (compares && result == ONNXRUN_BOOL && type_in(first, TYPES_BYTE)) {
        return map_find_kernel(kernels, first, function);
    }
    if (function == MAP_SELECT && first == ONNXRUN_BOOL && type_in(result, TYPES_BYTE)) {
        return map_find_kernel(kernels, ONNXRUN_INT8, function);
    }
    const MixedKernel *mixed = kernels->map->mixed;
    while (mixed->kernel &&
           (mixed->function != function || mixed->first != first || mixed->result != result)) {
        mixed++;
    }
    return mixed->kernel;
}

/* Unsigned types have no kernel where the signed one gives the same bits. This is the type whose
 * kernel to use. */
static DataType lending_type(DataType type, MapFunction function) {
    static const DataType signed_of_size[] = {
        [1] = ONNXRUN_INT8, [2] = ONNXRUN_INT16, [4] = ONNXRUN_INT32, [8] = ONNXRUN_INT64};
    bool is_bitwise = function == MAP_AND || function == MAP_OR || function == MAP_XOR;
    bool is_signless = is_bitwise || function == MAP_ADD || function == MAP_SUBTRACT ||
                       function == MAP_MULTIPLY || function == MAP_NEGATE || function == MAP_EQUAL;
    bool borrows = type == ONNXRUN_BOOL ? is_bitwise : is_signless && type_in(type, TYPES_UNSIGNED);
    return borrows ? signed_of_size[type_size(type)] : type;
}

MapKernel *map_find_kernel(const Kernels *kernels, DataType type, MapFunction function) {
    const bool is_listed = function < MAP_INTEGER_FUNCTION_COUNT || type_in(type, TYPES_FLOAT);
    MapKernel *const *functions =
        is_listed ? kernels->map->functions[lending_type(type, function)] : NULL;
    return functions && functions[function] ? functions[function]
                                            : map_find_mixed(kernels, function, type, type);
}

static Status choose_kernel(const Call *call, const Expression *expression, const Term *term,
                            MapStep *step) {
    const Kernels *kernels = call->runtime->kernels;
    if (term->function == MAP_CONSTANT) {
        convert_elements(kernels, &step->constant, term->type, &term->constant, ONNXRUN_FLOAT64, 1);
    } else if (term->function == MAP_CAST) {
        DataType from = expression->terms[term->operands[0]].type;
        step->conversion = conversion_plan(kernels, term->type, from, term->options);
    } else if (term->function != MAP_INPUT) {
        DataType first = expression->terms[term->operands[0]].type;
        step->kernel = first == term->type
                           ? map_find_kernel(kernels, term->type, term->function)
                           : map_find_mixed(kernels, term->function, first, term->type);
        if (!step->kernel) {
            return call_unsupported(call, "a formula has no kernel for %s", type_name(term->type));
        }
    }
    return ONNXRUN_OK;
}

/* A result never shares a register with its operands, which may be broadcast over it. Inputs get
 * one too, for when they have to be gathered. */
static void assign_registers(MapProgram *program) {
    int last_uses[MAX_TERMS] = {0};
    int widest = 1;
    for (int index = 0; index < program->step_count; index++) {
        const MapStep *step = &program->steps[index];
        for (int operand = 0; operand < step->operand_count; operand++) {
            last_uses[step->operands[operand]] = index;
        }
        widest = (int)maximum(widest, step->size);
    }
    int busy_until[MAX_TERMS];
    int count = 1;
    busy_until[0] = -1;
    for (int index = 0; index < program->step_count; index++) {
        if (program->steps[index].function == MAP_CONSTANT && index + 1 < program->step_count) {
            continue;
        }
        int chosen = 0;
        while (chosen < count && busy_until[chosen] >= index) {
            chosen++;
        }
        count += chosen == count;
        busy_until[chosen] = last_uses[index];
        program->steps[index].register_offset = chosen;
    }
    int64_t room = minimum(machine()->l1_bytes * 2 / 3, REGISTER_FILE_BYTES);
    program->block = (int)clamp(room / (count * widest) / 64 * 64, 64, LARGEST_BLOCK);
    for (int index = 0; index < program->step_count; index++) {
        program->steps[index].register_offset *= program->block * widest;
    }
}

Status map_assemble(const Call *call, const Expression *simplified, MapStep *steps,
                    MapProgram *program) {
    *program = (MapProgram){
        .copy = call->runtime->kernels->copy, .step_count = simplified->count, .steps = steps};
    int computed = 0;
    for (int index = 0; index < simplified->count; index++) {
        const Term *term = &simplified->terms[index];
        MapStep *step = &steps[index];
        *step = (MapStep){.function = term->function,
                          .size = type_size(term->type),
                          .input = term->input,
                          .operand_count = term->operand_count};
        memcpy(step->operands, term->operands, sizeof step->operands);
        TRY(choose_kernel(call, simplified, term, step));
        if (term->function == MAP_INPUT) {
            program->input_count = (int)maximum(program->input_count, term->input + 1);
        } else if (term->function != MAP_CONSTANT) {
            program->cost +=
                term->function >= MAP_SQRT || term->function == MAP_POWER ? MATHS_COST : 1;
            computed++;
        }
    }
    program->cost = (int)maximum(program->cost, 1);
    program->one_kernel = computed == 1 && steps[simplified->count - 1].function > MAP_CAST;
    assign_registers(program);
    return ONNXRUN_OK;
}

Status map_compile(const Call *call, const Expression *expression, const MapProgram **program) {
    Expression simplified;
    map_simplify(call->runtime->kernels, expression, &simplified);
    MapProgram *compiled = call_allocate(call, 1, sizeof *compiled);
    MapStep *steps = call_allocate(call, simplified.count, sizeof *steps);
    if (!compiled || !steps) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *program = compiled;
    return map_assemble(call, &simplified, steps, compiled);
}
