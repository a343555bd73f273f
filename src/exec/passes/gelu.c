/* Finds the two forms of GELU, which the map engine then computes in one step instead of up to
 * eight. (It finds SiLU by itself, since that keeps every bit.)
 *
 *   x (1 + erf(x / sqrt 2)) / 2      x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
 */
#include <math.h>

#include "exec/passes/match.h"
#include "exec/passes/passes.h"

/* Exporters round these constants to the type, and people to about seven digits. */
static bool is_near(double actual, double exact, const Operand *x) {
    DataType type = x->tensor.type;
    double tolerance = type == ONNXRUN_FLOAT32 ? 2e-7 : type == ONNXRUN_FLOAT16 ? 0x1p-11 : 0x1p-8;
    return fabs(actual - exact) <= tolerance * exact;
}

/* Follows `gate` through products until they amount to gate * x / 2, in any order. */
static Operand *match_product(const Plan *plan, Match *match, Operand *gate, const Operand *x) {
    double factor = 1;
    bool has_x = false;
    while (!has_x || factor != 0.5) {
        Step *step = match_consumer(match, gate, "Mul");
        double number = 1;
        if (step_with_number(plan, step, &number) == gate) {
            factor *= number;
        } else if (step && !has_x) {
            Operand *other = step_other_input(step, gate);
            has_x = other == x || match_scalings(plan, match, other, &factor) == x;
            if (!has_x) {
                return NULL;
            }
        } else {
            return NULL;
        }
        gate = step_output(step, 0);
    }
    return gate;
}

static Status replace_gelu(Plan *plan, Match *match, Operand *x, String approximation) {
    Operand *odd = step_output(match->steps[0], 0);
    Step *sum = match_consumer(match, odd, "Add");
    double one = 0;
    if (step_with_number(plan, sum, &one) != odd || one != 1) {
        return ONNXRUN_OK;
    }
    Replacement replacement = {
        .op = operator_find("", "Gelu"),
        .inputs = {x},
        .attributes = {{"approximate", ATTRIBUTE_STRING, 1, .strings = &approximation}},
        .result = match_product(plan, match, step_output(sum, 0), x)};
    return replacement.result ? match_replace(plan, match, &replacement) : ONNXRUN_OK;
}

static Status attempt_erf(Plan *plan, Match *match) {
    double factor = 1;
    Operand *x = match_scalings(plan, match, step_input(match->steps[0], 0), &factor);
    return is_near(factor, M_SQRT1_2, x) ? replace_gelu(plan, match, x, (String){"none", 4})
                                         : ONNXRUN_OK;
}

/* The power of x that `term` is, after taking out numbers; or -1. */
static int match_power(const Plan *plan, Match *match, Operand *term, const Operand *x,
                       double *factor) {
    term = term == x ? term : match_scalings(plan, match, term, factor);
    if (term == x) {
        return 1;
    }
    int known = match->count;
    Step *product = match_producer(match, term, "Mul");
    if (product && match->count > known) {
        int left = match_power(plan, match, step_input(product, 0), x, factor);
        int right = left > 0 ? match_power(plan, match, step_input(product, 1), x, factor) : -1;
        return right > 0 ? left + right : -1;
    }
    double exponent = 0;
    const Operand *base = step_with_number(plan, match_producer(match, term, "Pow"), &exponent);
    return base == x && exponent == 3 ? 3 : -1;
}

static Status attempt_tanh(Plan *plan, Match *match) {
    double slope = 1;
    Operand *cubic = match_scalings(plan, match, step_input(match->steps[0], 0), &slope);
    Step *sum = match_producer(match, cubic, "Add");
    for (int side = 0; sum && side < 2 && is_near(slope, sqrt(M_2_PI), cubic); side++) {
        Match trial = *match;
        Operand *x = step_input(sum, side);
        double factor = 1;
        if (match_power(plan, &trial, step_input(sum, 1 - side), x, &factor) == 3 &&
            is_near(factor, 0.044715, x)) {
            return replace_gelu(plan, &trial, x, (String){"tanh", 4});
        }
    }
    return ONNXRUN_OK;
}

Status fuse_gelus(Plan *plan) {
    TRY(match_each(plan, "Erf", attempt_erf));
    return match_each(plan, "Tanh", attempt_tanh);
}
