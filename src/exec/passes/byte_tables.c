/* Quantised activations, such as a SiLU between DequantizeLinear and QuantizeLinear, take a byte to
 * a byte through several steps. Running those on all 256 bytes while planning leaves a table to
 * look them up in, with the same results. */
#include "engines/map/map.h"
#include "exec/passes/passes.h"
#include "ops/quantize/table.h"

enum { TABLE_SIZE = 256, FEWEST_STEPS = 3, MOST_STEPS = 32, FEWEST_ELEMENTS = 4 * TABLE_SIZE };

static bool is_number(const Operand *operand) {
    return operand->kind == OPERAND_KNOWN && tensor_count(&operand->tensor) == 1 &&
           operand->tensor.data;
}

/* The earliest bytes of which the operand is an element-wise function, or NULL. Each step that it
 * goes through is counted, and the answer holds only while that is within MOST_STEPS. */
static Operand *find_source(Operand *operand, int *steps) {
    const Step *step = operand->producer;
    Operand *source = NULL;
    bool single = step && step->call.op == &map_operator && ++*steps <= MOST_STEPS;
    for (int index = 0; single && index < step->call.input_count; index++) {
        Operand *input = step_input(step, index);
        if (input && !is_number(input)) {
            Operand *own = find_source(input, steps);
            single = own && (!source || own == source) &&
                     tensor_same_shape(&own->tensor, &operand->tensor);
            source = own;
        }
    }
    if (single && source) {
        return source;
    }
    return type_in(operand->tensor.type, TYPES_BYTE) ? operand : NULL;
}

/* Finds what the operand is for each bit pattern of the source, and counts the steps between. */
static Status tabulate(Plan *plan, const Operand *operand, const Operand *source, MapPlane *values,
                       int *steps) {
    if (is_number(operand)) {
        *values = (MapPlane){operand->tensor.data};
        return ONNXRUN_OK;
    }
    *values = (MapPlane){plan_allocate(plan, TABLE_SIZE, type_size(operand->tensor.type)), 0, 1};
    TRY(values->data ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    if (operand == source) {
        for (int pattern = 0; pattern < TABLE_SIZE; pattern++) {
            ((uint8_t *)values->data)[pattern] = (uint8_t)pattern;
        }
        return ONNXRUN_OK;
    }
    const Step *step = operand->producer;
    MapPlane inputs[MAX_EXPRESSION_INPUTS] = {0};
    for (int index = 0; index < step->call.input_count; index++) {
        const Operand *input = step_input(step, index);
        TRY(input ? tabulate(plan, input, source, &inputs[index], steps) : ONNXRUN_OK);
    }
    const MapProgram *program = NULL;
    TRY(map_compile(&step->call, step->call.expression, &program));
    map_run_planes(program, *values, inputs, 1, TABLE_SIZE);
    ++*steps;
    return ONNXRUN_OK;
}

static Status replace(Plan *plan, Step *step, Operand *source, void *results) {
    Operand *table = NULL;
    Step *lookup = NULL;
    TRY(plan_add_operand(plan, ONNXRUN_UINT8, 1, (int64_t[]){TABLE_SIZE}, &table));
    table->kind = OPERAND_KNOWN;
    table->tensor.data = results;
    TRY(plan_add_step(plan, step, &byte_table_operator, step->call.node, &lookup));
    lookup->nodes = NULL;
    lookup->call.kernel = "table";
    TRY(step_set_input(plan, lookup, 0, source));
    TRY(step_set_input(plan, lookup, 1, table));
    TRY(step_set_output(plan, lookup, 0, step_output(step, 0)));
    plan_absorb_step(plan, lookup, step);
    return ONNXRUN_OK;
}

/* Backwards, so that the longest function is found first, and its parts are left without readers.
 */
Status tabulate_bytes(Plan *plan) {
    for (Step *step = plan->last_step, *before = NULL; step; step = before) {
        Operand *result = step->call.op == &map_operator ? step_output(step, 0) : NULL;
        before = step->previous;
        if (result && !result->uses && !result->escapes) {
            plan_remove_step(plan, step);
            continue;
        }
        if (!result || !type_in(result->tensor.type, TYPES_BYTE) ||
            tensor_count(&result->tensor) < FEWEST_ELEMENTS) {
            continue;
        }
        int searched = 0;
        Operand *source = find_source(result, &searched);
        if (source != result && searched >= FEWEST_STEPS && searched <= MOST_STEPS) {
            MapPlane table;
            int steps = 0;
            TRY(tabulate(plan, result, source, &table, &steps));
            TRY(steps >= FEWEST_STEPS ? replace(plan, step, source, table.data) : ONNXRUN_OK);
        }
    }
    return ONNXRUN_OK;
}
