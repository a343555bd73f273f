/* Reads .npy data into the form that the library takes. The machine is little-endian. */
#include <stdlib.h>
#include <string.h>

#include "formats/npy.h"
#include "formats/text.h"

/* How elements lie in the file. */
typedef struct Storage {
    char kind;
    size_t size;
    size_t word_size; /* the unit that big-endian data reverses */
    bool big_endian;
} Storage;

static bool read_header(Scope *scope, Stream *stream, NpyHeader *header) {
    uint8_t start[8];
    REQUIRE(stream_read(scope, stream, start, sizeof start, "header"));
    if (memcmp(start, NPY_MAGIC, strlen(NPY_MAGIC)) != 0) {
        return scope_fail(scope, "this is not a .npy file: write one with numpy.save");
    }
    if (start[6] < 1 || start[6] > 3 || start[7] != 0) {
        return scope_fail(scope, "unknown .npy version %d.%d", start[6], start[7]);
    }
    uint32_t length = 0;
    REQUIRE(stream_read(scope, stream, &length, start[6] == 1 ? 2 : 4, "header"));
    if (length > MAX_NPY_HEADER_BYTES) {
        return scope_fail(scope, "the header is past the limit of %d bytes", MAX_NPY_HEADER_BYTES);
    }
    char *text = scope_allocate(scope, length + 1, 1);
    return stream_read(scope, stream, text, length, "header") &&
           npy_parse_header(scope, text, header);
}

static onnxrun_type find_type(char kind, size_t size) {
    if (kind == 'U' || kind == 'S') {
        return size ? ONNXRUN_STRING : ONNXRUN_UNDEFINED;
    }
    if (kind == 'V' && (size == 1 || size == 2)) {
        return size == 1 ? ONNXRUN_UINT8 : ONNXRUN_UINT16;
    }
    if (kind == 'f' && size == 1) {
        return ONNXRUN_FLOAT8_E5M2; /* the one type of ml_dtypes that keeps a letter */
    }
    for (onnxrun_type type = 1; element_kind(type); type++) {
        if (element_is_numpy(type) && element_kind(type) == kind &&
            onnxrun_type_size(type) == size) {
            return type;
        }
    }
    return ONNXRUN_UNDEFINED;
}

static bool decode_descriptor(Scope *scope, const char *descriptor, Storage *storage,
                              onnxrun_type *type) {
    const char *kind = descriptor + (descriptor[0] && strchr("<>=|", descriptor[0]));
    if (*kind == 'O') {
        return scope_fail(scope, "this is an array of Python objects, which only unpickling can "
                                 "read; convert it with .astype(\"U\") or .astype(\"float32\")");
    }
    char *end = NULL;
    size_t size = strtoul(kind + (*kind != '\0'), &end, 10);
    *type = *end || size > INT32_MAX ? ONNXRUN_UNDEFINED : find_type(*kind, size);
    if (!*type) {
        return scope_fail(scope, "ONNX has no type for NumPy's '%s'; convert it with .astype",
                          descriptor);
    }
    *storage = (Storage){*kind, size, size, descriptor[0] == '>' && *kind != 'S'};
    if (*kind == 'U') {
        storage->size = size * sizeof(uint32_t);
        storage->word_size = sizeof(uint32_t);
    } else if (*kind == 'c') {
        storage->word_size = size / 2;
    }
    return true;
}

/* Reversing eight bytes, and then putting their words back in order, serves every word size. */
static uint64_t swap_words(uint64_t bits, size_t word_size) {
    const uint64_t low_halves = 0x0000FFFF0000FFFF;
    bits = __builtin_bswap64(bits);
    bits = word_size <= 4 ? bits << 32 | bits >> 32 : bits;
    return word_size == 2 ? (bits & low_halves) << 16 | (bits >> 16 & low_halves) : bits;
}

static void swap_bytes(uint64_t *data, size_t size, size_t word_size) {
    size_t whole = size / sizeof *data;
    for (size_t index = 0; index < whole; index++) {
        data[index] = swap_words(data[index], word_size);
    }
    uint64_t tail = 0;
    memcpy(&tail, data + whole, size % sizeof *data);
    tail = swap_words(tail, word_size);
    memcpy(data + whole, &tail, size % sizeof *data);
}

/* UTF-8 is never longer than UTF-32, so it takes its place. */
static bool recode_string(Scope *scope, char *bytes, size_t size, size_t *length) {
    *length = 0;
    for (size_t offset = 0; offset < size; offset += sizeof(uint32_t)) {
        uint32_t code = 0;
        memcpy(&code, bytes + offset, sizeof code);
        size_t written = utf8_put(bytes + *length, code);
        if (!written) {
            return scope_fail(scope, "a string holds U+%X, which is not a character", code);
        }
        *length += written;
    }
    return true;
}

static bool decode_strings(Scope *scope, const Storage *storage, char *data, onnxrun_value *value) {
    size_t count = element_count(value);
    onnxrun_string *strings = scope_reserve(scope, count, sizeof *strings);
    REQUIRE(strings);
    for (size_t index = 0; index < count; index++) {
        char *bytes = data + index * storage->size;
        size_t length = storage->size;
        REQUIRE(storage->kind == 'S' || recode_string(scope, bytes, storage->size, &length));
        while (length > 0 && bytes[length - 1] == '\0') {
            length--;
        }
        strings[index] = (onnxrun_string){bytes, length};
    }
    value->data = strings;
    return true;
}

static bool measure_data(Scope *scope, const NpyHeader *header, size_t item_size, size_t *size) {
    int64_t bytes = (int64_t)item_size;
    bool is_empty = false;
    for (int axis = 0; axis < header->rank; axis++) {
        is_empty |= header->shape[axis] == 0;
        if (header->shape[axis] && __builtin_mul_overflow(bytes, header->shape[axis], &bytes)) {
            return scope_fail(scope, "the shape %s is too large",
                              describe_shape(scope, header->rank, header->shape, NULL));
        }
    }
    *size = is_empty ? 0 : (size_t)bytes;
    return true;
}

bool npy_read(Scope *scope, Stream *stream, Array *array) {
    NpyHeader *header = scope_allocate(scope, 1, sizeof *header);
    Storage storage = {0};
    onnxrun_type type = ONNXRUN_UNDEFINED;
    size_t size = 0;
    REQUIRE(read_header(scope, stream, header));
    REQUIRE(decode_descriptor(scope, header->descriptor, &storage, &type));
    REQUIRE(measure_data(scope, header, storage.size, &size));
    void *data = stream_take(scope, stream, size, "data");
    REQUIRE(data);
    *array = (Array){{type, header->rank, header->shape, data}, .opaque = storage.kind == 'V'};
    if (storage.big_endian && storage.word_size > 1) {
        swap_bytes(data, size, storage.word_size);
    }
    for (size_t index = 0; type == ONNXRUN_BOOL && index < size; index++) {
        ((uint8_t *)data)[index] = ((uint8_t *)data)[index] != 0;
    }
    REQUIRE(type != ONNXRUN_STRING || decode_strings(scope, &storage, data, &array->value));
    return !header->fortran_order || array_from_fortran_order(scope, &array->value);
}
