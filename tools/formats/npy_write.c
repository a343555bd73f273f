/* Encodes a tensor as a .npy file of version 1. */
#include <inttypes.h>
#include <string.h>

#include "formats/npy.h"
#include "formats/text.h"

enum { PREAMBLE_BYTES = 10, DATA_ALIGNMENT = 64 };

/* Counts the characters and, given `codes`, stores them. Returns -1 for invalid UTF-8. */
static int64_t decode_string(onnxrun_string text, int32_t *codes) {
    int64_t count = 0;
    for (size_t position = 0; position < text.length; count++) {
        int32_t code = utf8_next(text, &position);
        if (code < 0) {
            return -1;
        }
        if (codes) {
            codes[count] = code;
        }
    }
    return count;
}

/* Strings become NumPy's str, or its bytes if any of them is not UTF-8. */
static bool encode_strings(Scope *scope, const onnxrun_value *tensor, const char **descriptor,
                           onnxrun_string *data) {
    const onnxrun_string *strings = tensor->data;
    size_t count = element_count(tensor);
    size_t most_bytes = 1;
    int64_t most_characters = 1;
    bool is_text = true;
    for (size_t index = 0; index < count; index++) {
        int64_t characters = decode_string(strings[index], NULL);
        is_text &= characters >= 0;
        most_characters = characters > most_characters ? characters : most_characters;
        most_bytes = strings[index].length > most_bytes ? strings[index].length : most_bytes;
    }
    size_t size = is_text ? most_characters * sizeof(int32_t) : most_bytes;
    char *items = scope_reserve(scope, count, size);
    REQUIRE(items);
    memset(items, 0, count * size);
    for (size_t index = 0; index < count; index++) {
        if (is_text) {
            decode_string(strings[index], (int32_t *)(items + index * size));
        } else if (strings[index].length) {
            memcpy(items + index * size, strings[index].bytes, strings[index].length);
        }
    }
    *descriptor = is_text ? scope_format(scope, "<U%" PRId64, most_characters)
                          : scope_format(scope, "|S%zu", most_bytes);
    *data = (onnxrun_string){items, count * size};
    return true;
}

static onnxrun_string encode_header(Scope *scope, const onnxrun_value *tensor,
                                    const char *descriptor) {
    const char *list = describe_shape(scope, tensor->rank, tensor->shape, NULL);
    const char *dictionary =
        scope_format(scope, "{'descr': '%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                     descriptor, (int)strlen(list) - 2, list + 1, tensor->rank == 1 ? "," : "");
    int size = (PREAMBLE_BYTES + (int)strlen(dictionary) + DATA_ALIGNMENT) & -DATA_ALIGNMENT;
    int length = size - PREAMBLE_BYTES;
    return (onnxrun_string){scope_format(scope, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xFF,
                                         length >> 8, length - 1, dictionary),
                            size};
}

bool npy_encode(Scope *scope, const onnxrun_value *tensor, NpyFile *file) {
    size_t size = onnxrun_type_size(tensor->type);
    /* ml_dtypes would call float8_e5m2 "<f1", which numpy.load refuses. */
    const char *descriptor =
        element_is_numpy(tensor->type)
            ? scope_format(scope, "%c%c%zu", size > 1 ? '<' : '|', element_kind(tensor->type), size)
            : scope_format(scope, "<V%zu", size);
    file->data = (onnxrun_string){tensor->data, element_count(tensor) * size};
    if (tensor->type == ONNXRUN_STRING) {
        REQUIRE(encode_strings(scope, tensor, &descriptor, &file->data));
    }
    file->header = encode_header(scope, tensor, descriptor);
    return true;
}
