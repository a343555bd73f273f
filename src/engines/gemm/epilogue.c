/* Recognises the chains that fit the microkernel's registers, and addresses their operands. */
#include "engines/gemm/epilogue.h"

#include <math.h>

#include "engines/copy/copy.h"
#include "engines/gemm/matrix.h"
#include "engines/gemm/requantization.h"
#include "kernels/integer/integer.h"

static int64_t column_stride(const Tensor *output, const Tensor *operand, int column_axis) {
    int axis = column_axis - (output->rank - operand->rank);
    return axis >= 0 && operand->shape[axis] > 1 ? operand->strides[axis] : 0;
}

/* Whether one stride leads from each row of the broadcast operand to the next. */
static bool find_row_stride(const Tensor *output, const Tensor *operand, int column_axis,
                            int64_t *row_stride) {
    int64_t rows = 1;
    *row_stride = 0;
    for (int axis = output->rank - 1; axis >= 0; axis--) {
        if (axis == column_axis || output->shape[axis] <= 1) {
            continue;
        }
        int64_t stride = column_stride(output, operand, axis);
        *row_stride = rows == 1 ? stride : *row_stride;
        if (stride != *row_stride * rows) {
            return false;
        }
        rows *= output->shape[axis];
    }
    return true;
}

bool epilogue_accepts(const Call *call, const Tensor *operand, int column_axis) {
    if (!operand) {
        return true;
    }
    const Tensor *output = call->outputs[0];
    int axis = column_axis - (output->rank - operand->rank);
    int64_t columns = axis >= 0 ? operand->shape[axis] : 1;
    int64_t count = tensor_count(operand);
    bool has_all_rows =
        operand->rank == output->rank &&
        count / maximum(columns, 1) * output->shape[column_axis] == tensor_count(output);
    return count == columns || has_all_rows;
}

void epilogue_layouts(const Call *call, int column_axis, Layout *wanted) {
    const Tensor *output = call->outputs[0];
    Layout compact = column_axis == output->rank - 1 ? LAYOUT_DENSE : LAYOUT_CHANNELS_LAST;
    for (int index = call->first_operand; call->expression && index < call->input_count; index++) {
        const Tensor *operand = call->inputs[index];
        int64_t stride = 0;
        bool fits = find_row_stride(output, operand, column_axis, &stride) &&
                    (stride == 0 || (uint64_t)column_stride(output, operand, column_axis) <= 1);
        wanted[index] = fits ? LAYOUT_ANY : compact;
    }
}

bool epilogue_fuses_by_rows(const Call *call, const Tensor *operand) {
    return epilogue_accepts(call, operand, call->outputs[0]->rank - 1);
}

void epilogue_layouts_by_rows(Call *call, Layout *wanted) {
    epilogue_layouts(call, call->outputs[0]->rank - 1, wanted);
}

static bool match_bound(const Call *call, int position, float *bound) {
    const Term *term = &call->expression->terms[position];
    if (term->function == MAP_CAST && term->type == ONNXRUN_FLOAT32) {
        term = &call->expression->terms[term->operands[0]];
    }
    if (term->function == MAP_CONSTANT) {
        *bound = (float)term->constant;
        return !isnan(*bound);
    }
    if (term->function != MAP_INPUT || term->input == 0 ||
        !call_input_is_constant(call, call->first_operand + term->input - 1) ||
        tensor_count(chain_input(call, term->input)) != 1) {
        return false;
    }
    *bound = (float)call_number_at(call, chain_input(call, term->input), 0);
    return !isnan(*bound);
}

/* These peel an operation off the end of the chain, and return the term before it. If there is no
 * such operation, they return `position`. */
static int match_clamp(const Call *call, int position, Epilogue *epilogue) {
    const Term *term = &call->expression->terms[position];
    const uint8_t *operands = term->operands;
    epilogue->low = term->function == MAP_RELU ? 0 : -INFINITY;
    epilogue->high = INFINITY;
    epilogue->clamps =
        term->function == MAP_RELU ||
        (term->function == MAP_MAXIMUM && match_bound(call, operands[1], &epilogue->low)) ||
        (term->function == MAP_MINIMUM && match_bound(call, operands[1], &epilogue->high)) ||
        (term->function == MAP_CLIP && match_bound(call, operands[1], &epilogue->low) &&
         match_bound(call, operands[2], &epilogue->high));
    return epilogue->clamps ? operands[0] : position;
}

static int match_sum(const Call *call, int position, const Epilogue *epilogue, int *input) {
    const Term *terms = call->expression->terms;
    for (int side = 0; terms[position].function == MAP_ADD && side < 2; side++) {
        const Term *operand = &terms[terms[position].operands[side]];
        if (operand->function == MAP_INPUT && operand->input > 0 &&
            epilogue->strides[operand->input].column_stride == 1) {
            *input = operand->input;
            return terms[position].operands[1 - side];
        }
    }
    return position;
}

static bool fits_registers(const Call *call, bool has_bias, Epilogue *epilogue) {
    const Expression *chain = call->expression;
    for (int position = 0; position < chain->count; position++) {
        if (chain->terms[position].type != ONNXRUN_FLOAT32) {
            return false;
        }
    }
    int position = match_clamp(call, chain->count - 1, epilogue);
    /* The outer Add is the addend even if it is a bias, whose row stride is then 0. */
    position = match_sum(call, position, epilogue, &epilogue->addend);
    position = match_sum(call, position, epilogue, &epilogue->bias);
    if (epilogue->bias && (has_bias || epilogue->strides[epilogue->bias].row_stride)) {
        return false;
    }
    return chain->terms[position].function == MAP_INPUT && chain->terms[position].input == 0;
}

/* The term before the cast that leads between a half and float32, if there is one. */
static int skip_cast(const Call *call, int position) {
    const Term *terms = call->expression->terms;
    TypeSet expected = 1U << call->outputs[0]->type | TYPE_BIT(FLOAT32);
    bool skips = terms[position].function == MAP_CAST && type_in(terms[position].type, expected);
    return skips ? terms[position].operands[0] : position;
}

bool epilogue_is_clamp(const Call *call, float *low, float *high) {
    if (!call->expression) {
        return false;
    }
    const Term *terms = call->expression->terms;
    Epilogue matched = {0};
    int clamp = skip_cast(call, call->expression->count - 1);
    const Term *before = &terms[skip_cast(call, match_clamp(call, clamp, &matched))];
    *low = matched.low;
    *high = matched.high;
    return matched.clamps && terms[clamp].type == ONNXRUN_FLOAT32 &&
           before->function == MAP_INPUT && before->input == 0;
}

bool epilogue_is_activation(const Call *call, float *slope, float *low, float *high) {
    *slope = 1;
    if (epilogue_is_clamp(call, low, high)) {
        return true;
    }
    *low = -INFINITY;
    *high = INFINITY;
    if (!call->expression) {
        return true;
    }
    const Term *last = &call->expression->terms[call->expression->count - 1];
    const Term *before = &call->expression->terms[last->operands[0]];
    return last->function == MAP_LEAKY_RELU && before->function == MAP_INPUT &&
           before->input == 0 && match_bound(call, last->operands[1], slope);
}

Status epilogue_prepare(const Call *call, int column_axis, bool has_bias, Epilogue *epilogue) {
    *epilogue = (Epilogue){0};
    if (!call->expression) {
        return ONNXRUN_OK;
    }
    epilogue->input_count = 1 + call->input_count - call->first_operand;
    for (int input = 1; input < epilogue->input_count; input++) {
        const Tensor *operand = chain_input(call, input);
        MapPlane *strides = &epilogue->strides[input];
        find_row_stride(call->outputs[0], operand, column_axis, &strides->row_stride);
        strides->column_stride = column_stride(call->outputs[0], operand, column_axis);
    }
    Epilogue matched = *epilogue;
    if (fits_registers(call, has_bias, &matched)) {
        *epilogue = matched;
        return ONNXRUN_OK;
    }
    TRY(requantization_match(call, call->outputs[0]->shape[column_axis], epilogue));
    return epilogue->requantization ? ONNXRUN_OK
                                    : map_compile(call, call->expression, &epilogue->program);
}

static void *locate(const Call *call, const Epilogue *epilogue, int input, int64_t row,
                    int64_t column) {
    const MapPlane *strides = &epilogue->strides[input];
    return tensor_at(chain_input(call, input),
                     row * strides->row_stride + column * strides->column_stride);
}

void epilogue_in_registers(const Call *call, const Epilogue *epilogue, int64_t row, int64_t column,
                           GemmEpilogue *fused) {
    if (epilogue->bias) {
        fused->bias = locate(call, epilogue, epilogue->bias, 0, column);
    }
    if (epilogue->addend) {
        fused->addend = locate(call, epilogue, epilogue->addend, row, column);
        fused->addend_stride = epilogue->strides[epilogue->addend].row_stride;
    }
    fused->clamps = epilogue->clamps;
    fused->low = epilogue->low;
    fused->high = epilogue->high;
}

static void run_chain(const Call *call, const Epilogue *epilogue, const Tensor *to,
                      const Tensor *from, int64_t row, int64_t row_step, int64_t column) {
    MapPlane planes[MAX_EXPRESSION_INPUTS];
    planes[0] = (MapPlane){from->data, from->strides[0], from->strides[1]};
    for (int input = 1; input < epilogue->input_count; input++) {
        planes[input] = epilogue->strides[input];
        planes[input].data = locate(call, epilogue, input, row, column);
        planes[input].row_stride *= row_step;
    }
    map_run_planes(epilogue->program, (MapPlane){to->data, to->strides[0], to->strides[1]}, planes,
                   to->shape[0], to->shape[1]);
}

void epilogue_finish(const Call *call, const Epilogue *epilogue, const Tensor *block,
                     const Tensor *sums, int64_t row, int64_t row_step, int64_t column) {
    if (epilogue->requantization) {
        GemmBlock bytes = {block->shape[0], block->shape[1], .c = block->data,
                           .c_stride = block->strides[0]};
        epilogue_in_registers(call, epilogue, row, column, &bytes.epilogue);
        call->runtime->kernels->integer->requantize(epilogue->requantization, &bytes, sums->data,
                                                    sums->strides[0], column);
        return;
    }
    /* A chain that changes the type, as behind an integer product, reads the sums themselves. */
    const bool reads_sums = epilogue->program && sums->type == call->expression->terms[0].type &&
                            (sums->type == ONNXRUN_INT32 || sums->type != block->type);
    if (!reads_sums && sums->data != block->data) {
        matrix_convert(call->runtime->kernels, block, sums);
    }
    if (epilogue->program) {
        run_chain(call, epilogue, block, reads_sums ? sums : block, row, row_step, column);
    }
}
