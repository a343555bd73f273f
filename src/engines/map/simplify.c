/* Shortens expressions before they are compiled. No rewrite changes a bit of the result. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/program.h"

static bool same_term(const Term *a, const Term *b) {
    uint64_t bits[2];
    memcpy(&bits[0], &a->constant, sizeof *bits);
    memcpy(&bits[1], &b->constant, sizeof *bits);
    return a->function == b->function && a->type == b->type && a->input == b->input &&
           a->options == b->options && bits[0] == bits[1] &&
           memcmp(a->operands, b->operands, a->operand_count) == 0;
}

/* Counts the uses by terms that the result depends on. The result counts as used. */
static void count_uses(const Expression *expression, int *uses) {
    memset(uses, 0, expression->count * sizeof *uses);
    uses[expression->count - 1] = 1;
    for (int index = expression->count - 1; index >= 0; index--) {
        const Term *term = &expression->terms[index];
        for (int operand = 0; uses[index] > 0 && operand < term->operand_count; operand++) {
            uses[term->operands[operand]]++;
        }
    }
}

/* Copies each term that is needed, once. The two may be the same expression. */
static void compact(const Expression *source, Expression *result) {
    int uses[MAX_TERMS];
    uint8_t positions[MAX_TERMS];
    count_uses(source, uses);
    int count = 0;
    for (int index = 0; index < source->count; index++) {
        if (uses[index] == 0) {
            continue;
        }
        Term term = source->terms[index];
        for (int operand = 0; operand < term.operand_count; operand++) {
            term.operands[operand] = positions[term.operands[operand]];
        }
        int position = 0;
        while (position < count && !same_term(&result->terms[position], &term)) {
            position++;
        }
        result->terms[position] = term;
        positions[index] = position;
        count += position == count;
    }
    result->count = count;
}

/* Merges a sum or product and its operand number `side`, which nothing else uses, into one term. */
static bool join(Term *term, const Term *terms, int side) {
    const Term *inner = &terms[term->operands[side]];
    uint8_t other = term->operands[1 - side];
    bool gates = term->function == MAP_MULTIPLY && inner->operands[0] == other;
    Term joined = *inner;
    if (gates && inner->function == MAP_SIGMOID) {
        joined.function = MAP_SILU;
    } else if (gates && inner->function == MAP_HARD_SIGMOID) {
        joined.function = MAP_HARD_SWISH;
    } else if (term->function == MAP_ADD && inner->function == MAP_MULTIPLY) {
        joined.function = MAP_MULTIPLY_THEN_ADD;
        joined.operands[joined.operand_count++] = other;
    } else if (term->function == MAP_MULTIPLY && inner->function == MAP_SUBTRACT) {
        joined.function = MAP_SUBTRACT_THEN_MULTIPLY;
        joined.operands[joined.operand_count++] = other;
    } else if (term->function == MAP_ADD && inner->function == MAP_SUBTRACT_THEN_MULTIPLY) {
        joined.function = MAP_NORMALIZE;
        joined.operands[joined.operand_count++] = other;
    } else {
        return false;
    }
    *term = joined;
    return true;
}

/* Joins a product with the sigmoid that is its operand `side`, and with the other's tanh. */
static bool join_gate(Term *term, const Term *terms, const int *uses, int side) {
    const Term *gate = &terms[term->operands[side]];
    uint8_t other = term->operands[1 - side];
    if (gate->function != MAP_SIGMOID || uses[term->operands[side]] > 1) {
        return false;
    }
    if (term->function == MAP_MULTIPLY_ADD) {
        term->function = MAP_GATED_ADD;
    } else if (terms[other].function == MAP_TANH && uses[other] == 1) {
        term->function = MAP_GATED_TANH;
        other = terms[other].operands[0];
    } else {
        return false;
    }
    term->operands[0] = gate->operands[0];
    term->operands[1] = other;
    return true;
}

static bool survives_cast(const Kernels *kernels, const Term *constant, DataType type) {
    uint64_t stored = 0;
    double back = 0;
    convert_elements(kernels, &stored, type, &constant->constant, ONNXRUN_FLOAT64, 1);
    convert_elements(kernels, &back, ONNXRUN_FLOAT64, &stored, type, 1);
    return back == constant->constant;
}

/* Replaces narrow(f(widen(x))) with the kernel of f that loads and stores the narrow type itself.
 */
static void skip_casts(const Kernels *kernels, Term *cast, Term *terms, const int *uses) {
    Term inner = terms[cast->operands[0]];
    if (uses[cast->operands[0]] > 1 || inner.type != type_compute(cast->type)) {
        return;
    }
    const Term *condition = &terms[inner.operands[0]];
    bool takes_bool = inner.function == MAP_SELECT && condition->function == MAP_CAST &&
                      terms[condition->operands[0]].type == ONNXRUN_BOOL &&
                      map_find_mixed(kernels, MAP_SELECT, ONNXRUN_BOOL, cast->type);
    if (takes_bool) {
        inner.operands[0] = condition->operands[0];
    } else if (!map_find_kernel(kernels, cast->type, inner.function)) {
        return;
    }
    for (int index = takes_bool; index < inner.operand_count; index++) {
        const Term *operand = &terms[inner.operands[index]];
        if (operand->function == MAP_CAST && terms[operand->operands[0]].type == cast->type) {
            inner.operands[index] = operand->operands[0];
        } else if (operand->function != MAP_CONSTANT || uses[inner.operands[index]] > 1 ||
                   !survives_cast(kernels, operand, cast->type)) {
            return;
        }
    }
    for (int index = takes_bool; index < inner.operand_count; index++) {
        terms[inner.operands[index]].type = cast->type;
    }
    inner.type = cast->type;
    *cast = inner;
}

static bool is_comparison(const Term *term) {
    return term->function >= MAP_EQUAL && term->function <= MAP_LESS_OR_EQUAL;
}

/* Compares narrow numbers as they are stored, where only a cast to bool takes the result. */
static void compare_as_stored(const Kernels *kernels, Term *cast, Term *terms, const int *uses) {
    Term *inner = &terms[cast->operands[0]];
    const Term *a = &terms[inner->operands[0]];
    const Term *b = &terms[inner->operands[1]];
    if (uses[cast->operands[0]] > 1 || a->function != MAP_CAST || b->function != MAP_CAST) {
        return;
    }
    DataType stored = terms[a->operands[0]].type;
    if (stored == terms[b->operands[0]].type && inner->type == type_compute(stored) &&
        map_find_kernel(kernels, stored, inner->function)) {
        inner->type = stored;
        inner->operands[0] = a->operands[0];
        inner->operands[1] = b->operands[0];
    }
}

/* Lets a function read its first operand from before a cast to float32. */
static void absorb_first_cast(const Kernels *kernels, Term *term, const Term *terms) {
    const Term *cast = &terms[term->operands[0]];
    if (cast->function == MAP_CAST && cast->type == ONNXRUN_FLOAT32 &&
        map_find_mixed(kernels, term->function, terms[cast->operands[0]].type, term->type)) {
        term->operands[0] = cast->operands[0];
    }
}

/* Lets a comparison store its result as bool. */
static void absorb_truth(const Kernels *kernels, Term *cast, const Term *terms, const int *uses) {
    Term inner = terms[cast->operands[0]];
    if (uses[cast->operands[0]] == 1 &&
        map_find_mixed(kernels, inner.function, inner.type, ONNXRUN_BOOL)) {
        *cast = inner;
        cast->type = ONNXRUN_BOOL;
    }
}

void map_simplify(const Kernels *kernels, const Expression *source, Expression *result) {
    compact(source, result);
    int uses[MAX_TERMS];
    count_uses(result, uses);
    for (int index = 0; index < result->count; index++) {
        Term *term = &result->terms[index];
        bool multiplies = term->function == MAP_MULTIPLY || term->function == MAP_MULTIPLY_ADD;
        if (multiplies && term->type == ONNXRUN_FLOAT32 &&
            (join_gate(term, result->terms, uses, 0) || join_gate(term, result->terms, uses, 1))) {
            continue;
        }
        if (term->function == MAP_CAST) {
            (term->type == ONNXRUN_BOOL && is_comparison(&result->terms[term->operands[0]])
                 ? compare_as_stored
                 : skip_casts)(kernels, term, result->terms, uses);
        } else if (term->operand_count == 2 && type_in(term->type, TYPES_FLOAT)) {
            bool joined = uses[term->operands[0]] == 1 && join(term, result->terms, 0);
            if (!joined && uses[term->operands[1]] == 1) {
                join(term, result->terms, 1);
            }
        }
    }
    for (Term *term = result->terms; term < result->terms + result->count; term++) {
        if (term->function == MAP_CAST && term->type == ONNXRUN_BOOL) {
            absorb_truth(kernels, term, result->terms, uses);
        } else if (term->function > MAP_CAST) {
            absorb_first_cast(kernels, term, result->terms);
        }
    }
    compact(result, result);
}
