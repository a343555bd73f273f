/* What the `express` hooks of element-wise operators are written with. */
#pragma once

#include "engines/map/expression.h"
#include "runtime/call.h"

/* Input `index` as `type`, or as its own compute type. A constant float becomes a constant term. */
int formula_input_as(const Call *call, Expression *expression, int index, DataType type);
int formula_input(const Call *call, Expression *expression, int index);

/* Whether input `index` is a single constant number, and which. */
bool formula_known_number(const Call *call, int index, double *number);

/* A constant in the type of the term `like`. */
int formula_number(Expression *expression, double value, int like);

/* function(term, value) */
int formula_with_number(Expression *expression, MapFunction function, int term, double value);

/* Ends the formula by casting `term` to the output's type. Always true, for the hook to return. */
bool formula_finish(const Call *call, Expression *expression, int term);

/* The hook that applies the MapFunction in the operator's `variant` to all its inputs. */
bool express_variant(const Call *call, Expression *expression);

/* The fields of a record whose hook is `hook`, or that is one function of its inputs. */
#define FORMULA(operator_name, opset, form, type_set, hook)                                        \
    .name = (operator_name), .since = (opset), .signature = (form), .types = {type_set},           \
    .infer = infer_broadcast, .express = (hook)
#define FUNCTION(operator_name, opset, form, type_set, function)                                   \
    FORMULA(operator_name, opset, form, type_set, express_variant), .variant = (function)
