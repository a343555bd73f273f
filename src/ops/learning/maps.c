/* From rows to maps, and back: ZipMap, DictVectorizer, and CastMap without its cast. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/lookup.h"
#include "engines/sort.h"
#include "ops/learning/learning.h"

/* The maps share three buffers: of the keys, of the values, and of their own pairs of tensors. */
static Status zip_rows(const Call *call, const Tensor *keys, const Tensor *input) {
    Runtime *runtime = call->runtime;
    Tensor *output = call->outputs[0];
    int64_t rows = input->rank == 2 ? input->shape[0] : 1;
    Tensor values = tensor_of(ONNXRUN_FLOAT32, 1, keys->shape, NULL);
    Tensor pairs = {.type = ONNXRUN_FLOAT32};
    values.buffer = input->buffer;
    output->type = ONNXRUN_FLOAT32;
    TRY(sequence_allocate(output, rows, runtime->buffers, runtime->error));
    TRY(sequence_allocate(&pairs, 2 * rows, runtime->buffers, runtime->error));
    Tensor map = pairs;
    map.kind = ONNXRUN_MAP;
    map.shape[0] = 2;
    for (int64_t row = 0; row < rows; row++) {
        values.data = tensor_at(input, row * keys->shape[0]);
        map.data = (Tensor *)pairs.data + 2 * row;
        sequence_append(&pairs, keys);
        sequence_append(&pairs, &values);
        sequence_append(output, &map);
    }
    tensor_release(&pairs);
    return ONNXRUN_OK;
}

/* Without a buffer to share, each map would get its own copy when it is handed to the caller. */
static Status share_or_copy(const Call *call, Tensor *own, const Tensor *given) {
    *own = *given;
    if (given->buffer) {
        tensor_share(own, given);
        return ONNXRUN_OK;
    }
    if (given->type == ONNXRUN_STRING) {
        return tensor_own_strings(own, call->runtime->buffers, call->runtime->error);
    }
    TRY(tensor_allocate(own, call->runtime->buffers, call->runtime->error));
    copy_tensor(call->runtime->kernels, NULL, own, given);
    return ONNXRUN_OK;
}

static Status run_zip_map(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor labels = attribute_list(call->node, LABEL_NAMES);
    TRY(call_expect_rank(call, 0, 1, 2));
    if (!labels.data || labels.shape[0] != input->shape[input->rank - 1]) {
        return call_fail(call, "there are %" PRId64 " class labels for an input of shape %s",
                         labels.shape[0], shape_text(input).text);
    }
    Tensor keys;
    Tensor values = {0};
    TRY(share_or_copy(call, &keys, &labels));
    Status status = share_or_copy(call, &values, input);
    status = status == ONNXRUN_OK ? zip_rows(call, &keys, &values) : status;
    tensor_release(&keys);
    tensor_release(&values);
    return status;
}

typedef struct Map {
    const Tensor *keys, *values;
    int64_t count;
} Map;

static Status read_map(const Call *call, Map *map) {
    const Tensor *parts = call->inputs[0]->data;
    if (call->inputs[0]->kind != ONNXRUN_MAP || parts[0].kind != ONNXRUN_TENSOR ||
        parts[1].kind != ONNXRUN_TENSOR || tensor_count(parts) != tensor_count(parts + 1) ||
        !type_in(parts[0].type, TYPES_INTEGER | TYPE_BIT(STRING))) {
        return call_fail(call, "the input must be a map from integers or strings to scalars");
    }
    *map = (Map){parts, parts + 1, tensor_count(parts)};
    return ONNXRUN_OK;
}

/* Makes the output a row of zeros, or of `blank` if the values are strings. */
static Status clear_row(const Call *call, const Map *map, int64_t width, String blank) {
    static const char zeros[sizeof(String)];
    Tensor *row = call->outputs[0];
    row->type = map->values->type;
    tensor_set_shape(row, 2, (int64_t[]){1, width});
    TRY(call_allocate_output(call, 0));
    fill_tensor(call->runtime->kernels, NULL, row,
                row->type == ONNXRUN_STRING ? (const void *)&blank : zeros);
    return ONNXRUN_OK;
}

static void place_value(const Call *call, const Map *map, int64_t index, int64_t column) {
    memcpy(tensor_at(call->outputs[0], column), tensor_at(map->values, index),
           type_size(map->values->type));
}

#define VOCABULARY_NAMES "string_vocabulary int64_vocabulary"

static Status pack_vocabulary(Packing *packing) {
    return lookup_pack_attribute(packing, VOCABULARY_NAMES);
}

/* A key outside the vocabulary is left out, as in scikit-learn. */
static Status run_vectorizer(Call *call) {
    Map map = {0};
    TRY(read_map(call, &map));
    if (map.count > 0) {
        TRY(lookup_check_keys(call, call->node->packed, map.keys));
    }
    TRY(clear_row(call, &map, attribute_list(call->node, VOCABULARY_NAMES).shape[0],
                  (String){"", 0}));
    int64_t *columns = call_temporary(call, map.count, sizeof *columns);
    TRY(columns ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    lookup_elements(call->runtime->kernels, call->node->packed, map.keys, 0, map.count, columns);
    for (int64_t index = 0; index < map.count; index++) {
        if (columns[index] >= 0) {
            place_value(call, &map, index, columns[index]);
        }
    }
    return ONNXRUN_OK;
}

static Status place_in_order(const Call *call, const Map *map) {
    SortItem *items = call_allocate(call, 2 * map->count, sizeof *items);
    TRY(items ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    for (int64_t index = 0; index < map->count; index++) {
        items[index] = (SortItem){tensor_index_at(map->keys, index), index};
    }
    sort_items(items, items + map->count, map->count, NULL);
    for (int64_t column = 0; column < map->count; column++) {
        place_value(call, map, items[column].index, column);
    }
    return ONNXRUN_OK;
}

static Status run_values(Call *call) {
    Map map = {0};
    int is_sparse = 0;
    TRY(read_map(call, &map));
    TRY(call_choice(call, "map_form", "DENSE|SPARSE", &is_sparse));
    if (!type_in(map.keys->type, TYPES_INDEX)) {
        return call_fail(call, "the keys are %s, but must be int64", type_name(map.keys->type));
    }
    int64_t width = is_sparse ? attribute_int(call->node, "max_map", 1) : map.count;
    TRY(clear_row(call, &map, width, (String){"0", 1}));
    for (int64_t index = 0; is_sparse && index < map.count; index++) {
        int64_t key = tensor_index_at(map.keys, index);
        if (key < 0 || key >= width) {
            return call_fail(call, "key %" PRId64 " is not from 0 up to max_map", key);
        }
        place_value(call, &map, index, key);
    }
    return is_sparse ? ONNXRUN_OK : place_in_order(call, &map);
}

const Operator dictionary_operators[] = {
    {"ZipMap", LEARNING_DOMAIN, 1, .signature = "T->S", .types = {TYPE_BIT(FLOAT32)},
     .attributes = "classlabels_int64s:ints classlabels_strings:strings", .run = run_zip_map},
    {"DictVectorizer", LEARNING_DOMAIN, 1, .signature = "A->N",
     .attributes = "int64_vocabulary:ints string_vocabulary:strings", .pack = pack_vocabulary,
     .run = run_vectorizer},
    {"MapValues", .signature = "A->N", .attributes = "map_form:string max_map:int",
     .flags = OPERATOR_INTERNAL, .run = run_values},
    {0},
};
