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

/* `encoded` is an array, or (kind, type, shape, items) with strings or encoded values for items. */
static bool borrow_encoded(PyObject *encoded, Loan **loans, onnxrun_value *value) {
    if (!PyTuple_Check(encoded)) {
        return borrow_array(encoded, loans, value);
    }
    int kind = 0;
    int type = 0;
    PyObject *shape = NULL;
    PyObject *items = NULL;
    if (!PyArg_ParseTuple(encoded, "iiOO!", &kind, &type, &shape, &PyList_Type, &items)) {
        return false;
    }
    Py_ssize_t count = PyList_Size(items);
    const Py_buffer *dimensions = borrow_buffer(shape, loans);
    size_t item_size = kind == ONNXRUN_TENSOR ? sizeof(onnxrun_string) : sizeof(onnxrun_value);
    void *data = dimensions ? loans_allocate(loans, count, item_size) : NULL;
    if (!data) {
        return false;
    }
    *value = (onnxrun_value){type, (int)dimensions->shape[0], dimensions->buf, data, kind};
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
    if (is_sequence ? borrow_plain_list(object, port, loans, value)
                    : borrow_plain_array(object, loans, value)) {
        return true;
    }
    PyErr_Clear();
    Loan *loan = add_loan(loans, 0);
    if (!loan) {
        return false;
    }
    loan->object = PyObject_CallFunction(globals.encode, "ONii", object,
                                         decode_text(port->name, strlen(port->name)),
                                         (int)port->kind, (int)port->type);
    if (loan->object && PyCapsule_CheckExact(loan->object)) {
        return dlpack_borrow(loan->object, port->name, value);
    }
    return loan->object && borrow_encoded(loan->object, loans, value);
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

static PyObject *tensor_to_python(Result result) {
    const onnxrun_value *value = result.value;
    bool is_text = value->type == ONNXRUN_STRING;
    PyObject *data =
        is_text ? build_list(element_count(value), string_at, value->data)
                : numbers_to_buffer(value, onnxrun_output_keep(result.session, result.index));
    PyObject *shape = data ? build_list(value->rank, dimension_at, value->shape) : NULL;
    PyObject *array = NULL;
    PyObject *dtype = PyTuple_GetItem(globals.dtypes, value->type);
    if (shape && value->device) {
        array = PyObject_CallFunction(globals.device_array, "NOiNO", PyList_AsTuple(shape), dtype,
                                      result.gpu, PyLong_FromVoidPtr((void *)value->data), data);
    } else if (shape) {
        array = is_text ? PyObject_CallFunctionObjArgs(globals.make_strings, shape, data, NULL)
                        : PyObject_CallFunctionObjArgs(globals.ndarray, shape, dtype, data, NULL);
    }
    Py_XDECREF(shape);
    Py_XDECREF(data);
    return array;
}

static PyObject *scalar_at(const onnxrun_value *tensor, size_t index) {
    const char *element = (const char *)tensor->data + index * onnxrun_type_size(tensor->type);
    switch (tensor->type) {
    case ONNXRUN_STRING:
        return string_at(tensor->data, index);
    case ONNXRUN_INT64:
        return dimension_at(tensor->data, index);
    default:
        return PyFloat_FromDouble(*(const float *)element);
    }
}

static bool has_plain_scalars(const onnxrun_value *tensor) {
    return tensor->kind == ONNXRUN_TENSOR &&
           (tensor->type == ONNXRUN_STRING || tensor->type == ONNXRUN_INT64 ||
            tensor->type == ONNXRUN_FLOAT32);
}

/* A classifier gives a small map for each example, so its types take a path without arrays. */
static PyObject *map_to_python(Result result) {
    const onnxrun_value *keys = result.value->data;
    const onnxrun_value *values = keys + 1;
    if (!has_plain_scalars(keys) || !has_plain_scalars(values) ||
        element_count(keys) != element_count(values)) {
        return PyObject_CallFunction(globals.make_map, "(N)", build_list(2, item_at, &result));
    }
    PyObject *map = PyDict_New();
    for (size_t index = 0; map && index < element_count(keys); index++) {
        PyObject *key = scalar_at(keys, index);
        PyObject *value = key ? scalar_at(values, index) : NULL;
        if (!value || PyDict_SetItem(map, key, value) < 0) {
            Py_CLEAR(map);
        }
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return map;
}

PyObject *value_to_python(Result result) {
    switch (result.value->kind) {
    case ONNXRUN_TENSOR:
        return tensor_to_python(result);
    case ONNXRUN_SEQUENCE:
        return build_list(result.value->shape[0], item_at, &result);
    case ONNXRUN_MAP:
        return map_to_python(result);
    default:
        return Py_NewRef(Py_None);
    }
}
