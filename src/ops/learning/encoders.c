/* Operators that look categories up: LabelEncoder, CategoryMapper and OneHotEncoder. */
#include <string.h>

#include "engines/copy/index.h"
#include "engines/lookup.h"
#include "ops/learning/learning.h"

/* A node has two: for an input of numbers, and for one of strings. An unused one has no values. */
typedef struct Mapping {
    Lookup keys;
    DataType key_type, value_type;
    void *values; /* the default comes just before them, at position -1 */
} Mapping;

static Tensor default_of(const Node *node, DataType type) {
    static const String text = {"_Unused", 7};
    static const int64_t integer = -1; /* of any width */
    static const float single = -0.0F;
    static const double wide = -0.0;
    const char *names = "default_tensor";
    const void *fallback = type == ONNXRUN_FLOAT64 ? (const void *)&wide : &integer;
    if (type == ONNXRUN_STRING) {
        names = "default_tensor default_string";
        fallback = &text;
    } else if (type == ONNXRUN_FLOAT32) {
        names = "default_tensor default_float";
        fallback = &single;
    } else if (type == ONNXRUN_INT64) {
        names = "default_tensor default_int64";
    }
    Tensor given = attribute_list(node, names);
    return given.data ? given : tensor_of(type, 1, (int64_t[]){1}, (void *)fallback);
}

enum { TYPES_LABEL = TYPES_FEATURE | TYPE_BIT(INT16) | TYPE_BIT(STRING) };

static Status add_mapping(Packing *packing, const Tensor *keys, const Tensor *values) {
    Tensor fallback = default_of(packing->node, values->type);
    if (keys->shape[0] != values->shape[0] || keys->shape[0] == 0) {
        return packing_fail(packing, "it has %" PRId64 " keys and %" PRId64 " values",
                            keys->shape[0], values->shape[0]);
    }
    if (!type_in(values->type, TYPES_LABEL) || fallback.type != values->type ||
        fallback.shape[0] != 1) {
        return packing_fail(packing, "values of type %s do not go with a default of %s %s",
                            type_name(values->type), type_name(fallback.type),
                            shape_text(&fallback).text);
    }
    Status status = ONNXRUN_OK;
    Mapping *pair = (Mapping *)packing->node->packed;
    pair = pair ? pair : packing_zeros(packing, 2, sizeof *pair, &status);
    char *items = packing_zeros(packing, values->shape[0] + 1, type_size(values->type), &status);
    TRY(status);
    packing->node->packed = pair;
    Mapping *mapping = &pair[keys->type == ONNXRUN_STRING];
    *mapping = (Mapping){.key_type = keys->type,
                         .value_type = values->type,
                         .values = mempcpy(items, fallback.data, tensor_bytes(&fallback))};
    memcpy(mapping->values, values->data, tensor_bytes(values));
    return lookup_of_elements(packing, keys, &mapping->keys);
}

static Status pack_both_ways(Packing *packing) {
    Tensor strings = attribute_list(packing->node, "cats_strings");
    Tensor numbers = attribute_list(packing->node, "cats_int64s");
    TRY(add_mapping(packing, &strings, &numbers));
    return add_mapping(packing, &numbers, &strings);
}

static Status pack_labels(Packing *packing) {
    TRY(packing_own_attributes(packing));
    Tensor keys = attribute_list(packing->node, "keys_strings keys_int64s keys_floats keys_tensor");
    Tensor values =
        attribute_list(packing->node, "values_strings values_int64s values_floats values_tensor");
    return add_mapping(packing, &keys, &values);
}

static const Mapping *mapping_of(const Call *call) {
    return (const Mapping *)call->node->packed + (call->inputs[0]->type == ONNXRUN_STRING);
}

static Status infer_mapping(Call *call) {
    if (mapping_of(call)->key_type != call->inputs[0]->type) {
        return call_fail(call, "the input is %s, but no keys of that type are listed",
                         type_name(call->inputs[0]->type));
    }
    call->outputs[0]->type = mapping_of(call)->value_type;
    return infer_same_shape(call);
}

static void map_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Mapping *mapping = mapping_of(call);
    for (; begin < end; begin += POSITION_BLOCK) {
        int64_t positions[POSITION_BLOCK];
        int64_t count = minimum(POSITION_BLOCK, end - begin);
        lookup_elements(call->runtime->kernels, &mapping->keys, call->inputs[0], begin, count,
                        positions);
        gather_items(tensor_at(call->outputs[0], begin), mapping->values, positions, count,
                     type_size(mapping->value_type));
    }
}

static Status run_mapping(Call *call) {
    call_parallel(call, tensor_count(call->inputs[0]), parallel_grain(LOOKUP_COST), map_range,
                  call);
    return ONNXRUN_OK;
}

#define CATEGORY_NAMES "cats_strings cats_int64s"

static Status pack_categories(Packing *packing) {
    return lookup_pack_attribute(packing, CATEGORY_NAMES);
}

static Status infer_one_hot(Call *call) {
    Tensor *output = call->outputs[0];
    TRY(lookup_check_keys(call, call->node->packed, call->inputs[0]));
    TRY(call_check_rank(call, call->inputs[0]->rank + 1));
    tensor_copy_shape(output, call->inputs[0]);
    output->shape[output->rank++] = attribute_list(call->node, CATEGORY_NAMES).shape[0];
    return ONNXRUN_OK;
}

typedef struct OneHot {
    const Call *call;
    int64_t width;
    atomic_bool has_unknown;
} OneHot;

static void mark_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    OneHot *job = context;
    const Call *call = job->call;
    for (; begin < end; begin += POSITION_BLOCK) {
        int64_t positions[POSITION_BLOCK];
        int64_t count = minimum(POSITION_BLOCK, end - begin);
        float *rows = tensor_at(call->outputs[0], begin * job->width);
        lookup_elements(call->runtime->kernels, call->node->packed, call->inputs[0], begin, count,
                        positions);
        memset(rows, 0, count * job->width * sizeof *rows);
        for (int64_t index = 0; index < count; index++) {
            if (positions[index] >= 0) {
                rows[index * job->width + positions[index]] = 1;
            } else {
                atomic_store_explicit(&job->has_unknown, true, memory_order_relaxed);
            }
        }
    }
}

static Status run_one_hot(Call *call) {
    OneHot job = {call, call->outputs[0]->shape[call->inputs[0]->rank]};
    call_parallel(call, tensor_count(call->inputs[0]), parallel_grain(LOOKUP_COST + job.width),
                  mark_range, &job);
    if (job.has_unknown && !attribute_int(call->node, "zeros", 1)) {
        return call_fail(call, "the input holds a category that is not listed, and zeros is 0");
    }
    return ONNXRUN_OK;
}

const Operator encoder_operators[] = {
    {"LabelEncoder", LEARNING_DOMAIN, 1, .signature = "T->N", .types = {TYPES_LABEL},
     .attributes = "default_float:float default_int64:int "
                   "default_string:string default_tensor:tensor keys_floats:floats "
                   "keys_int64s:ints keys_strings:strings keys_tensor:tensor values_floats:floats "
                   "values_int64s:ints values_strings:strings values_tensor:tensor",
     .flags = OPERATOR_NOT_FOLDED, .pack = pack_labels, .infer = infer_mapping, .run = run_mapping},
    {"CategoryMapper", LEARNING_DOMAIN, 1, .signature = "T->N",
     .types = {TYPE_BIT(INT64) | TYPE_BIT(STRING)},
     .attributes = "cats_int64s:ints cats_strings:strings default_int64:int default_string:string",
     .flags = OPERATOR_NOT_FOLDED, .pack = pack_both_ways, .infer = infer_mapping,
     .run = run_mapping},
    {"OneHotEncoder", LEARNING_DOMAIN, 1, .signature = "T->F",
     .types = {TYPES_FEATURE | TYPE_BIT(STRING)},
     .attributes = "cats_int64s:ints cats_strings:strings zeros:int", .flags = OPERATOR_NOT_FOLDED,
     .pack = pack_categories, .infer = infer_one_hot, .run = run_one_hot},
    {0},
};
