/* Recognises a Requantization by following the sums through the chain, one operation at a time. */
#include "engines/gemm/requantization.h"

#include <math.h>

#include "engines/copy/copy.h"

/* No product of a few such numbers and a sum leaves the range of float32. */
#define LARGEST_FACTOR 0x1p40
#define LARGEST_ROUNDED 0x1p22

/* An operand of the chain that does not depend on the sums: a number, one for each column, or a
 * tensor of bytes * scale + shift. */
typedef struct Side {
    enum { SIDE_OTHER, SIDE_NUMBER, SIDE_COLUMNS, SIDE_BYTES } kind;
    int input;
    double scale, shift;
} Side;

/* clamp(round(x) + after, low, high), where the rounding may still be to come. */
typedef struct Stage {
    bool rounds;
    double after, low, high;
} Stage;

/* The first stage's x is sums * multipliers + offsets, and the second's is the first's result, less
 * its `after`, * scale + the addend. */
typedef struct Match {
    const Call *call;
    const Epilogue *epilogue;
    int64_t columns;
    float *multipliers, *offsets;
    Stage stages[2], *stage;
    double scale;
    Side addend;
    Side sides[MAX_TERMS];
} Match;

static Side number(double value) { return (Side){SIDE_NUMBER, .shift = value}; }

static Side side_of_input(const Match *match, int input) {
    const Tensor *tensor = chain_input(match->call, input);
    const MapPlane *strides = &match->epilogue->strides[input];
    bool constant = call_input_is_constant(match->call, match->call->first_operand + input - 1);
    if (constant && tensor_count(tensor) == 1) {
        return number(call_number_at(match->call, tensor, 0));
    }
    bool by_column = constant && tensor->type == ONNXRUN_FLOAT32 && strides->row_stride == 0;
    bool is_addend = type_in(tensor->type, TYPES_BYTE) && strides->column_stride == 1;
    return (Side){by_column ? SIDE_COLUMNS : is_addend ? SIDE_BYTES : SIDE_OTHER, input, 1};
}

static double lowest_of(DataType type) { return type == ONNXRUN_INT8 ? INT8_MIN : 0; }

/* Only casts that change no value are followed. */
static Side side_of_cast(const Match *match, Side side, DataType type) {
    bool keeps =
        type == ONNXRUN_FLOAT32 ||
        (side.kind == SIDE_BYTES && type_in(type, TYPES_BYTE) && side.scale == 1 &&
         lowest_of(chain_input(match->call, side.input)->type) + side.shift == lowest_of(type));
    return keeps ? side : (Side){SIDE_OTHER};
}

static Side side_of(const Match *match, const Term *term) {
    if (term->function == MAP_INPUT || term->function == MAP_CONSTANT) {
        return term->function == MAP_INPUT ? side_of_input(match, term->input)
                                           : number(term->constant);
    }
    Side a = match->sides[term->operands[0]];
    if (term->function == MAP_CAST) {
        return side_of_cast(match, a, term->type);
    }
    Side b = match->sides[term->operands[term->operand_count - 1]];
    if (term->type != ONNXRUN_FLOAT32 || a.kind != SIDE_BYTES || b.kind != SIDE_NUMBER) {
        return (Side){SIDE_OTHER};
    }
    return term->function == MAP_SUBTRACT ? (Side){a.kind, a.input, a.scale, a.shift - b.shift}
           : term->function == MAP_MULTIPLY
               ? (Side){a.kind, a.input, a.scale * b.shift, a.shift * b.shift}
               : (Side){SIDE_OTHER};
}

static double number_for(const Match *match, Side side, int64_t column) {
    if (side.kind == SIDE_NUMBER) {
        return side.shift;
    }
    const float *numbers = chain_input(match->call, side.input)->data;
    return numbers[column * match->epilogue->strides[side.input].column_stride];
}

static bool is_plain(const Stage *stage) {
    return !stage->rounds && isinf(stage->low) && isinf(stage->high);
}

static bool begin_second_stage(Match *match) {
    if (match->stage != match->stages) {
        return false;
    }
    match->scale = 1;
    match->addend = number(match->stage->after);
    match->stage++;
    return true;
}

static bool can_apply(const Match *match, Side side) {
    return side.kind == SIDE_NUMBER ||
           (side.kind == SIDE_COLUMNS && match->stage == match->stages && is_plain(match->stage));
}

static bool multiply(Match *match, Side factor) {
    if (!can_apply(match, factor) || (match->stage->rounds && !begin_second_stage(match))) {
        return false;
    }
    for (int64_t column = 0; match->stage == match->stages && column < match->columns; column++) {
        match->multipliers[column] *= (float)number_for(match, factor, column);
        match->offsets[column] *= (float)number_for(match, factor, column);
    }
    if (factor.kind == SIDE_COLUMNS) {
        return true;
    }
    match->scale *= factor.shift;
    match->addend.scale *= factor.shift;
    match->addend.shift *= factor.shift;
    match->stage->low *= factor.shift;
    match->stage->high *= factor.shift;
    return factor.shift > 0;
}

static bool add_bytes(Match *match, Side addend) {
    bool has_room = match->stage == match->stages
                        ? begin_second_stage(match)
                        : is_plain(match->stage) && match->addend.kind != SIDE_BYTES;
    addend.shift += match->addend.shift;
    match->addend = addend;
    return has_room;
}

static bool add(Match *match, Side addend) {
    Stage *stage = match->stage;
    if (addend.kind == SIDE_BYTES) {
        return add_bytes(match, addend);
    }
    if (!can_apply(match, addend) || !(fabs(addend.shift) < LARGEST_FACTOR)) {
        return false;
    }
    stage->low += addend.shift;
    stage->high += addend.shift;
    if (stage->rounds) {
        stage->after += addend.shift;
        return addend.shift == rint(addend.shift);
    }
    for (int64_t column = 0; stage == match->stages && column < match->columns; column++) {
        match->offsets[column] += (float)number_for(match, addend, column);
    }
    match->addend.shift += addend.shift;
    return true;
}

static bool clamp_between(Match *match, Side low, Side high) {
    Stage *stage = match->stage;
    stage->low = fmin(fmax(stage->low, low.shift), high.shift);
    stage->high = fmin(fmax(stage->high, low.shift), high.shift);
    return low.kind == SIDE_NUMBER && high.kind == SIDE_NUMBER && low.shift <= high.shift &&
           low.shift < LARGEST_FACTOR && high.shift > -LARGEST_FACTOR &&
           (!stage->rounds || (stage->low == rint(stage->low) && stage->high == rint(stage->high)));
}

/* A term that gives bytes also saturates to them. */
static bool round_and_add(Match *match, Side zero_point, DataType type) {
    Stage *stage = match->stage;
    *stage = (Stage){true, stage->after, rint(stage->low), rint(stage->high)};
    return zero_point.kind == SIDE_NUMBER && add(match, zero_point) &&
           (type == ONNXRUN_FLOAT32 ||
            clamp_between(match, number(lowest_of(type)), number(lowest_of(type) + UINT8_MAX)));
}

static bool fits(const Stage *stage, DataType type) {
    return type_in(type, TYPES_BYTE) && stage->rounds && stage->low >= lowest_of(type) &&
           stage->high <= lowest_of(type) + UINT8_MAX;
}

/* `own` says which of the term's operands comes from the sums. */
static bool follow(Match *match, const Term *term, int own) {
    Side b = match->sides[term->operands[own == 0]];
    Side c = match->sides[term->operands[2]];
    if (term->function == MAP_CAST) {
        return term->type == ONNXRUN_FLOAT32 || fits(match->stage, term->type);
    }
    bool commutes = term->function == MAP_ADD || term->function == MAP_MULTIPLY;
    if (!type_in(term->type, TYPE_BIT(FLOAT32) | TYPES_BYTE) || (own > 0 && !commutes)) {
        return false;
    }
    switch (term->function) {
    case MAP_ADD:
        return add(match, b);
    case MAP_SUBTRACT:
        return b.kind == SIDE_NUMBER && add(match, number(-b.shift));
    case MAP_MULTIPLY:
        return multiply(match, b);
    case MAP_RELU:
        return clamp_between(match, number(0), number(INFINITY));
    case MAP_CLIP:
        return clamp_between(match, b, c);
    case MAP_QUANTIZE:
        return b.kind == SIDE_NUMBER && multiply(match, number(1 / b.shift)) &&
               round_and_add(match, c, term->type);
    case MAP_REQUANTIZE:
        return multiply(match, b) && add(match, match->sides[term->operands[3]]) &&
               round_and_add(match, c, term->type);
    default:
        return false;
    }
}

/* A term that the sums have passed through is SIDE_OTHER to all later ones. */
static bool follow_chain(Match *match) {
    const Expression *chain = match->call->expression;
    int latest = -1;
    for (int position = 0; position < chain->count; position++) {
        const Term *term = &chain->terms[position];
        int own = 0;
        while (own < term->operand_count && term->operands[own] != latest) {
            own++;
        }
        if (own < term->operand_count) {
            if (!follow(match, term, own)) {
                return false;
            }
            latest = position;
        } else if (term->function != MAP_INPUT || term->input > 0) {
            match->sides[position] = side_of(match, term);
        } else if (latest < 0) {
            latest = position;
        }
    }
    return latest == chain->count - 1 && fits(match->stage, match->call->outputs[0]->type);
}

static bool is_moderate(const Match *match) {
    double total = fabs(match->scale) + fabs(match->addend.scale) + fabs(match->addend.shift);
    for (int64_t column = 0; column < match->columns; column++) {
        total += fabsf(match->multipliers[column]) + fabsf(match->offsets[column]);
    }
    double zero_point = match->stage->after - lowest_of(match->call->outputs[0]->type);
    const Stage *first = match->stages;
    return total < LARGEST_FACTOR &&
           (!first->rounds ||
            fabs(first->low - first->after) + fabs(first->high - first->after) < LARGEST_ROUNDED) &&
           zero_point >= 0 && zero_point <= UINT8_MAX;
}

static Requantization requantization_of(const Match *match) {
    const Stage *first = match->stages;
    double origin = lowest_of(match->call->outputs[0]->type);
    int addend = match->addend.input;
    double addend_origin = addend ? lowest_of(chain_input(match->call, addend)->type) : 0;
    return (Requantization){.multipliers = match->multipliers,
                            .offsets = match->offsets,
                            .has_second_stage = match->stage != first,
                            .rounds = first->rounds,
                            .addend_is_signed = addend_origin < 0,
                            .is_signed = origin < 0,
                            .low = (float)(first->low - first->after),
                            .high = (float)(first->high - first->after),
                            .scale = (float)match->scale,
                            .addend_scale = (float)match->addend.scale,
                            .shift =
                                (float)(match->addend.shift + addend_origin * match->addend.scale),
                            .zero_point = (int)(match->stage->after - origin),
                            .lowest = (int)(match->stage->low - origin),
                            .highest = (int)(match->stage->high - origin)};
}

Status requantization_match(const Call *call, int64_t columns, Epilogue *epilogue) {
    if (call->expression->terms[0].type != ONNXRUN_INT32 ||
        !type_in(call->outputs[0]->type, TYPES_BYTE)) {
        return ONNXRUN_OK;
    }
    const Stage plain = {.low = -INFINITY, .high = INFINITY};
    Match match = {call,
                   epilogue,
                   columns,
                   call_allocate(call, columns + REQUANTIZED_COLUMNS, sizeof(float)),
                   call_allocate(call, columns + REQUANTIZED_COLUMNS, sizeof(float)),
                   {plain, plain},
                   match.stages};
    Requantization *requantization = call_allocate(call, 1, sizeof *requantization);
    if (!match.multipliers || !match.offsets || !requantization) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t column = 0; column < columns; column++) {
        match.multipliers[column] = 1;
    }
    if (follow_chain(&match) && is_moderate(&match)) {
        for (int64_t column = 0; column < REQUANTIZED_COLUMNS; column++) {
            match.multipliers[columns + column] = match.multipliers[column];
            match.offsets[columns + column] = match.offsets[column];
        }
        *requantization = requantization_of(&match);
        epilogue->requantization = requantization;
        epilogue->addend = match.addend.input;
    }
    return ONNXRUN_OK;
}
