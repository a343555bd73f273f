/* Tensors of strings. They go in as C strings, and come out as bytes without an end mark. */
#include "value.h"

OrtStatus *string_set(onnxrun_string *string, const char *bytes, size_t length) {
    char *copy = length < SIZE_MAX ? calloc(length + 1, 1) : NULL;
    TRY(check_allocated(copy));
    if (bytes) {
        memcpy(copy, bytes, length);
    }
    free((char *)string->bytes);
    *string = (onnxrun_string){copy, length};
    return NULL;
}

static OrtStatus *strings_of(const OrtValue *value, onnxrun_string **strings) {
    TRY(check_tensor(value));
    *strings = (onnxrun_string *)value->view.data;
    return value->view.type == ONNXRUN_STRING
               ? NULL
               : fail(ORT_INVALID_ARGUMENT, "the tensor holds %s, not strings",
                      onnxrun_type_name(value->view.type));
}

static OrtStatus *string_at(const OrtValue *value, size_t index, onnxrun_string **string) {
    TRY(strings_of(value, string));
    if (index >= value->count) {
        return fail(ORT_INVALID_ARGUMENT, "index %zu is out of range: there are %zu strings", index,
                    value->count);
    }
    *string += index;
    return NULL;
}

static OrtStatus *check_count(const OrtValue *value, size_t count) {
    return count == value->count ? NULL
                                 : fail(ORT_INVALID_ARGUMENT, "the tensor has %zu strings, not %zu",
                                        value->count, count);
}

static OrtStatus *copy_out(const onnxrun_string *string, char *bytes, size_t room) {
    if (room < string->length) {
        return fail(ORT_INVALID_ARGUMENT, "the buffer is too small for the strings");
    }
    if (string->length > 0) {
        memcpy(bytes, string->bytes, string->length);
    }
    return NULL;
}

static OrtStatus *fill_one(OrtValue *value, const char *text, size_t index) {
    onnxrun_string *string = NULL;
    TRY(string_at(value, index, &string));
    return string_set(string, text, text ? strlen(text) : 0);
}

static OrtStatus *fill_all(OrtValue *value, const char *const *texts, size_t count) {
    TRY(check_tensor(value));
    TRY(check_count(value, count));
    for (size_t index = 0; index < count; index++) {
        TRY(fill_one(value, texts[index], index));
    }
    return NULL;
}

static OrtStatus *resize_one(OrtValue *value, size_t index, size_t length, char **bytes) {
    onnxrun_string *string = NULL;
    onnxrun_string resized = {0};
    TRY(string_at(value, index, &string));
    TRY(string_set(&resized, NULL, length));
    *bytes = (char *)resized.bytes;
    string->length = string->length < length ? string->length : length;
    TRY(copy_out(string, *bytes, length));
    free((char *)string->bytes);
    *string = resized;
    return NULL;
}

static OrtStatus *measure_one(const OrtValue *value, size_t index, size_t *length) {
    onnxrun_string *string = NULL;
    TRY(string_at(value, index, &string));
    *length = string->length;
    return NULL;
}

static OrtStatus *measure_all(const OrtValue *value, size_t *length) {
    onnxrun_string *strings = NULL;
    TRY(strings_of(value, &strings));
    *length = 0;
    for (size_t index = 0; index < value->count; index++) {
        *length += strings[index].length;
    }
    return NULL;
}

static OrtStatus *read_one(const OrtValue *value, size_t room, size_t index, void *bytes) {
    onnxrun_string *string = NULL;
    TRY(string_at(value, index, &string));
    return copy_out(string, bytes, room);
}

static OrtStatus *read_all(const OrtValue *value, void *bytes, size_t room, size_t *offsets,
                           size_t count) {
    onnxrun_string *strings = NULL;
    TRY(strings_of(value, &strings));
    TRY(check_count(value, count));
    size_t offset = 0;
    for (size_t index = 0; index < count; index++) {
        TRY(copy_out(&strings[index], offset ? (char *)bytes + offset : bytes, room - offset));
        offsets[index] = offset;
        offset += strings[index].length;
    }
    return NULL;
}

const Row string_rows[] = {
    ROW(FillStringTensorElement, fill_one),
    ROW(FillStringTensor, fill_all),
    ROW(GetResizedStringTensorElementBuffer, resize_one),
    ROW(GetStringTensorElementLength, measure_one),
    ROW(GetStringTensorDataLength, measure_all),
    ROW(GetStringTensorElement, read_one),
    ROW(GetStringTensorContent, read_all),
    {0},
};
