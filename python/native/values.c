/* Values between Python and the library. Plain arrays pass without a copy and without running any
 * Python code; onnxrun._values brings everything else into a few simple forms. */
#include "binding.h"

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer's shape is passed on as it is");

struct Loan {
    Loan *next;
    PyObject *object;
    Py_buffer view;
    _Alignas(max_align_t) char bytes[];
};

static Loan *add_loan(Loan **loans, size_t size) {
    Loan *loan = PyMem_Calloc(1, sizeof *loan + size);
    if (!loan) {
        PyErr_NoMemory();
        return NULL;
    }
    loan->next = *loans;
    *loans = loan;
    return loan;
}

void *loans_allocate(Loan **loans, size_t count, size_t item_size) {
    Loan *loan = add_loan(loans, count * item_size);
    return loan ? loan->bytes : NULL;
}

void loans_return(Loan *loans) {
    while (loans) {
        Loan *next = loans->next;
        PyBuffer_Release(&loans->view);
        Py_XDECREF(loans->object);
        PyMem_Free(loans);
        loans = next;
    }
}

/* Asking for no format is what lets NumPy lend the types of ml_dtypes. */
static const Py_buffer *borrow_buffer(PyObject *object, Loan **loans) {
    Loan *loan = add_loan(loans, 0);
    return loan && PyObject_GetBuffer(object, &loan->view, PyBUF_ND) == 0 ? &loan->view : NULL;
}

/* False, perhaps with an exception, unless the library can read the array where it lies. */
static bool borrow_array(PyObject *array, Loan **loans, onnxrun_value *value) {
    PyObject *dtype = PyObject_GetAttr(array, globals.dtype_name);
    PyObject *number = dtype ? PyDict_GetItem(globals.type_numbers, dtype) : NULL;
    Py_XDECREF(dtype);
    const Py_buffer *view = number ? borrow_buffer(array, loans) : NULL;
    if (!view || (view->len > 0 && (uintptr_t)view->buf % view->itemsize != 0)) {
        return false;
    }
    *value = (onnxrun_value){.type = (onnxrun_type)PyLong_AsLong(number),
                             .rank = view->ndim,
                             .shape = (const int64_t *)view->shape,
                             .data = view->buf};
    return true;
}

static bool borrow_plain_array(PyObject *object, Loan **loans, onnxrun_value *value) {
    return Py_IS_TYPE(object, (PyTypeObject *)globals.ndarray) &&
           borrow_array(object, loans, value);
}

static bool borrow_plain_list(PyObject *list, const onnxrun_port *port, Loan **loans,
                              onnxrun_value *value) {
    int64_t *count = loans_allocate(loans, 1, sizeof *count);
    if (!count) {
        return false;
    }
    *count = PyList_Size(list);
    onnxrun_value *items = loans_allocate(loans, *count, sizeof *items);
    *value = (onnxrun_value){port->type, 1, count, items, ONNXRUN_SEQUENCE};
    bool borrowed = items != NULL;
    for (Py_ssize_t index = 0; borrowed && index < *count; index++) {
        PyObject *item = PyList_GetItem(list, index);
        borrowed = item && borrow_plain_array(item, loans, &items[index]);
    }
    return borrowed;
}

static bool borrow_string(PyObject *text, onnxrun_string *string) {
    Py_ssize_t length = 0;
    if (PyUnicode_Check(text)) {
        string->bytes = PyUnicode_AsUTF8AndSize(text, &length);
    } else {
        string->bytes = PyBytes_AsString(text);
        length = string->bytes ? PyBytes_Size(text) : 0;
    }
    string->length = (size_t)length;
    return string->bytes != NULL;
}

static bool borrow_key(PyObject *key, const onnxrun_value *keys, Py_ssize_t index) {
    if (keys->type == ONNXRUN_STRING) {
        return PyUnicode_CheckExact(key) &&
               borrow_string(key, (onnxrun_string *)keys->data + index);
    }
    int64_t *number = (int64_t *)keys->data + index;
    return PyLong_CheckExact(key) &&
           ((*number = PyLong_AsLongLong(key)) != -1 || !PyErr_Occurred());
}

/* For a dict of floats, whose keys are all int or all str, as DictVectorizer takes for each
 * example. A copy keeps the keys alive, whatever other threads do to the dict. */
static bool borrow_plain_dict(PyObject *dict, Loan **loans, onnxrun_value *value) {
    static const int64_t two = 2;
    Loan *loan = add_loan(loans, sizeof(int64_t));
    if (!loan || !(loan->object = PyDict_Copy(dict))) {
        return false;
    }
    int64_t *count = (int64_t *)loan->bytes;
    *count = PyDict_Size(loan->object);
    onnxrun_value *parts = loans_allocate(loans, 2, sizeof *parts);
    void *keys = loans_allocate(loans, *count, sizeof(onnxrun_string));
    float *numbers = loans_allocate(loans, *count, sizeof *numbers);
    bool borrowed = parts && keys && numbers && *count > 0;
    PyObject *key = NULL;
    PyObject *item = NULL;
    for (Py_ssize_t place = 0, index = 0;
         borrowed && PyDict_Next(loan->object, &place, &key, &item); index++) {
        if (index == 0) {
            parts[0] = (onnxrun_value){PyUnicode_CheckExact(key) ? ONNXRUN_STRING : ONNXRUN_INT64,
                                       1, count, keys};
            parts[1] = (onnxrun_value){ONNXRUN_FLOAT32, 1, count, numbers};
        }
        borrowed = PyFloat_CheckExact(item) && borrow_key(key, parts, index);
        numbers[index] = borrowed ? (float)PyFloat_AsDouble(item) : 0;
    }
    *value = (onnxrun_value){ONNXRUN_FLOAT32, 1, &two, parts, ONNXRUN_MAP};
    return borrowed;
}

/* From a flat array of NumPy's str_, whose elements are equally many code points, padded with
 * zeros. Python encodes all of it as one text, which is then cut up. */
static bool encode_strings(PyObject *array, Loan **loans, onnxrun_string *strings) {
    int order = -1; /* little-endian, so that a byte order mark stays a character */
    const Py_buffer *view = borrow_buffer(array, loans);
    Loan *text = view ? add_loan(loans, 0) : NULL;
    if (!text || !(text->object = PyUnicode_DecodeUTF32(view->buf, view->len, NULL, &order))) {
        return false;
    }
    const char *at = PyUnicode_AsUTF8AndSize(text->object, NULL);
    for (onnxrun_string *string = strings; at && string < strings + view->shape[0]; string++) {
        *string = (onnxrun_string){at, 0};
        for (Py_ssize_t left = view->itemsize; left > 0; left -= sizeof(uint32_t)) {
            const bool is_zero = *at == 0;
            while ((*++at & 0xc0) == 0x80) {
            }
            string->length = is_zero ? string->length : (size_t)(at - string->bytes);
        }
    }
    return at;
}

/* `encoded` is an array, or (kind, type, shape, items) with strings or encoded values for items. */
static bool borrow_encoded(PyObject *encoded, Loan **loans, onnxrun_value *value) {
    if (!PyTuple_Check(encoded)) {
        return borrow_array(encoded, loans, value);
    }
    int kind = 0;
    int type = 0;
    PyObject *shape = NULL;
    PyObject *items = NULL;
    if (!PyArg_ParseTuple(encoded, "iiOO", &kind, &type, &shape, &items)) {
        return false;
    }
    Py_ssize_t count = PyObject_Length(items);
    const Py_buffer *dimensions = borrow_buffer(shape, loans);
    size_t item_size = kind == ONNXRUN_TENSOR ? sizeof(onnxrun_string) : sizeof(onnxrun_value);
    void *data = dimensions ? loans_allocate(loans, count, item_size) : NULL;
    if (!data) {
        return false;
    }
    *value = (onnxrun_value){type, (int)dimensions->shape[0], dimensions->buf, data, kind};
    if (!PyList_Check(items)) {
        return encode_strings(items, loans, data);
    }
    bool borrowed = true;
    for (Py_ssize_t index = 0; borrowed && index < count; index++) {
        PyObject *item = PyList_GetItem(items, index);
        borrowed = kind == ONNXRUN_TENSOR
                       ? borrow_string(item, (onnxrun_string *)data + index)
                       : borrow_encoded(item, loans, (onnxrun_value *)data + index);
    }
    return borrowed;
}

bool value_from_python(PyObject *object, const onnxrun_port *port, Loan **loans,
                       onnxrun_value *value) {
    bool is_sequence = port->kind == ONNXRUN_SEQUENCE && PyList_Check(object);
    bool is_map = port->type == ONNXRUN_FLOAT32 && PyDict_CheckExact(object);
    if (is_sequence ? borrow_plain_list(object, port, loans, value)
        : is_map    ? borrow_plain_dict(object, loans, value)
                    : borrow_plain_array(object, loans, value)) {
        return true;
    }
    bool borrowed = false;
    for (int checks = 0; !borrowed && checks < 2; checks++) {
        PyErr_Clear();
        Loan *loan = add_loan(loans, 0);
        if (!loan) {
            return false;
        }
        loan->object = PyObject_CallFunction(globals.encode, "ONiii", object,
                                             decode_text(port->name, strlen(port->name)),
                                             (int)port->kind, (int)port->type, checks);
        if (!loan->object || PyCapsule_CheckExact(loan->object)) {
            return loan->object && dlpack_borrow(loan->object, port->name, value);
        }
        borrowed = borrow_encoded(loan->object, loans, value);
    }
    return borrowed;
}

/* The base object of an output array: it lends the library's memory, and gives it back. */
typedef struct Kept {
    PyObject base;
    onnxrun_kept *kept;
    void *data;
    Py_ssize_t size;
} Kept;

static int kept_lend(PyObject *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, self, ((Kept *)self)->data, ((Kept *)self)->size, 0, flags);
}

static void kept_destroy(PyObject *self) {
    onnxrun_kept_release(((Kept *)self)->kept);
    PyObject_Free(self);
    Py_DECREF(globals.kept_type);
}

PyType_Spec kept_spec = {
    .name = "onnxrun._native.Kept",
    .basicsize = sizeof(Kept),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_bf_getbuffer, kept_lend}, {Py_tp_dealloc, kept_destroy}, {0}},
};

static size_t element_count(const onnxrun_value *value) {
    size_t count = 1;
    for (int axis = 0; axis < value->rank; axis++) {
        count *= value->shape[axis];
    }
    return count;
}

static PyObject *numbers_to_buffer(const onnxrun_value *value, onnxrun_kept *kept) {
    Py_ssize_t size = (Py_ssize_t)(element_count(value) * onnxrun_type_size(value->type));
    if (!kept) {
        return PyByteArray_FromStringAndSize(value->data, size);
    }
    Kept *owner = PyObject_New(Kept, (PyTypeObject *)globals.kept_type);
    if (!owner) {
        onnxrun_kept_release(kept);
        return NULL;
    }
    owner->kept = kept;
    owner->data = (void *)value->data;
    owner->size = size;
    return (PyObject *)owner;
}

static PyObject *dimension_at(const void *shape, size_t index) {
    return PyLong_FromLongLong(((const int64_t *)shape)[index]);
}

static PyObject *string_at(const void *strings, size_t index) {
    const onnxrun_string *string = (const onnxrun_string *)strings + index;
    return decode_text(string->bytes, string->length);
}

static PyObject *item_at(const void *whole, size_t index) {
    Result item = *(const Result *)whole;
    item.value = (const onnxrun_value *)item.value->data + index;
    return value_to_python(item);
}

/* Makes an array of None, and replaces those where they lie. */
static PyObject *strings_to_python(const onnxrun_value *value, PyObject *shape, PyObject *dtype) {
    PyObject *array = PyObject_CallFunctionObjArgs(globals.ndarray, shape, dtype, NULL);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(array);
        return NULL;
    }
    PyObject **items = view.buf;
    for (size_t index = 0, count = element_count(value); array && index < count; index++) {
        PyObject *text = string_at(value->data, index);
        if (text) {
            Py_XDECREF(items[index]);
            items[index] = text;
        } else {
            Py_CLEAR(array);
        }
    }
    PyBuffer_Release(&view);
    return array;
}

static PyObject *numbers_to_python(Result result, PyObject *shape, PyObject *dtype) {
    const onnxrun_value *value = result.value;
    PyObject *data = numbers_to_buffer(value, onnxrun_output_keep(result.session, result.index));
    PyObject *array = NULL;
    if (data && value->device) {
        array = PyObject_CallFunction(globals.device_array, "NOiNO", PyList_AsTuple(shape), dtype,
                                      result.gpu, PyLong_FromVoidPtr((void *)value->data), data);
    } else if (data) {
        array = PyObject_CallFunctionObjArgs(globals.ndarray, shape, dtype, data, NULL);
    }
    Py_XDECREF(data);
    return array;
}

static PyObject *tensor_to_python(Result result) {
    const onnxrun_value *value = result.value;
    PyObject *shape = build_list(value->rank, dimension_at, value->shape);
    PyObject *dtype = PyTuple_GetItem(globals.dtypes, value->type);
    PyObject *array = !shape                          ? NULL
                      : value->type == ONNXRUN_STRING ? strings_to_python(value, shape, dtype)
                                                      : numbers_to_python(result, shape, dtype);
    Py_XDECREF(shape);
    return array;
}

static PyObject *scalar_at(const void *context, size_t index) {
    const onnxrun_value *tensor = context;
    switch (tensor->type) {
    case ONNXRUN_STRING:
        return string_at(tensor->data, index);
    case ONNXRUN_INT64:
        return dimension_at(tensor->data, index);
    default:
        return PyFloat_FromDouble(((const float *)tensor->data)[index]);
    }
}

static bool has_plain_scalars(const onnxrun_value *tensor) {
    return tensor->kind == ONNXRUN_TENSOR &&
           (tensor->type == ONNXRUN_STRING || tensor->type == ONNXRUN_INT64 ||
            tensor->type == ONNXRUN_FLOAT32);
}

/* A classifier gives a small map for each example, so its types take a path without arrays. */
static bool is_plain_map(const onnxrun_value *map) {
    const onnxrun_value *keys = map->data;
    return map->kind == ONNXRUN_MAP && has_plain_scalars(keys) && has_plain_scalars(keys + 1) &&
           element_count(keys) == element_count(keys + 1);
}

/* `keys` lists those of `map`, and `dict` is new, or NULL with an exception. */
static PyObject *fill_dict(PyObject *dict, PyObject *keys, const onnxrun_value *map) {
    const onnxrun_value *values = (const onnxrun_value *)map->data + 1;
    for (Py_ssize_t index = 0, count = PyList_Size(keys); dict && index < count; index++) {
        PyObject *value = scalar_at(values, index);
        if (!value || PyDict_SetItem(dict, PyList_GetItem(keys, index), value) < 0) {
            Py_CLEAR(dict);
        }
        Py_XDECREF(value);
    }
    return dict;
}

/* The last map of a sequence so far. ZipMap's share their keys, and for such a map it is quickest
 * to copy the one before and replace its values: nothing is decoded or hashed again, and nothing
 * grows.
 */
typedef struct LastMap {
    const onnxrun_value *keys;
    PyObject *key_list;
    PyObject *dict; /* borrowed */
} LastMap;

static bool same_keys(const onnxrun_value *a, const onnxrun_value *b) {
    return a->type == b->type && a->data == b->data && element_count(a) == element_count(b);
}

static PyObject *plain_map_to_python(const onnxrun_value *map, LastMap *last) {
    const onnxrun_value *keys = map->data;
    bool repeats = last->keys && same_keys(keys, last->keys);
    if (!repeats) {
        Py_XDECREF(last->key_list);
        *last = (LastMap){keys, build_list(element_count(keys), scalar_at, keys)};
    }
    last->dict = last->key_list ? fill_dict(repeats ? PyDict_Copy(last->dict) : PyDict_New(),
                                            last->key_list, map)
                                : NULL;
    return last->dict;
}

static PyObject *map_to_python(Result result) {
    if (!is_plain_map(result.value)) {
        return PyObject_CallFunction(globals.make_map, "(N)", build_list(2, item_at, &result));
    }
    LastMap last = {0};
    PyObject *dict = plain_map_to_python(result.value, &last);
    Py_XDECREF(last.key_list);
    return dict;
}

typedef struct Sequence {
    Result whole;
    LastMap *last;
} Sequence;

static PyObject *sequence_item_at(const void *context, size_t index) {
    const Sequence *sequence = context;
    const onnxrun_value *item = (const onnxrun_value *)sequence->whole.value->data + index;
    return is_plain_map(item) ? plain_map_to_python(item, sequence->last)
                              : item_at(&sequence->whole, index);
}

static PyObject *sequence_to_python(Result result) {
    LastMap last = {0};
    PyObject *list =
        build_list(result.value->shape[0], sequence_item_at, &(Sequence){result, &last});
    Py_XDECREF(last.key_list);
    return list;
}

PyObject *value_to_python(Result result) {
    switch (result.value->kind) {
    case ONNXRUN_TENSOR:
        return tensor_to_python(result);
    case ONNXRUN_SEQUENCE:
        return sequence_to_python(result);
    case ONNXRUN_MAP:
        return map_to_python(result);
    default:
        return Py_NewRef(Py_None);
    }
}
