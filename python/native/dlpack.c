/* Arrays on a GPU, which come and go as DLPack capsules. */
#include "binding.h"

/* The layout of DLPack's DLManagedTensor, which is frozen. */
typedef struct ManagedTensor {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* the second is in elements, or NULL for row-major */
    uint64_t byte_offset;
    void *owner;
    void (*deleter)(struct ManagedTensor *tensor);
} ManagedTensor;

/* A consumer that takes a capsule over renames it. */
static const char unused_name[] = "dltensor";

enum { DLPACK_CUDA = 2 };
enum { CODE_INT, CODE_UINT, CODE_FLOAT, CODE_BFLOAT = 4, CODE_COMPLEX, CODE_BOOL };

static const struct {
    onnxrun_type type;
    uint8_t code;
} codes[] = {
    {ONNXRUN_FLOAT32, CODE_FLOAT},     {ONNXRUN_FLOAT16, CODE_FLOAT},
    {ONNXRUN_FLOAT64, CODE_FLOAT},     {ONNXRUN_BFLOAT16, CODE_BFLOAT},
    {ONNXRUN_INT8, CODE_INT},          {ONNXRUN_INT16, CODE_INT},
    {ONNXRUN_INT32, CODE_INT},         {ONNXRUN_INT64, CODE_INT},
    {ONNXRUN_UINT8, CODE_UINT},        {ONNXRUN_UINT16, CODE_UINT},
    {ONNXRUN_UINT32, CODE_UINT},       {ONNXRUN_UINT64, CODE_UINT},
    {ONNXRUN_COMPLEX64, CODE_COMPLEX}, {ONNXRUN_COMPLEX128, CODE_COMPLEX},
    {ONNXRUN_BOOL, CODE_BOOL},
};

enum { CODE_COUNT = sizeof codes / sizeof *codes };

static bool is_row_major(const ManagedTensor *tensor) {
    bool fits = true;
    uint64_t count = 1;
    for (int axis = tensor->rank - 1; tensor->strides && axis >= 0; axis--) {
        fits &= tensor->shape[axis] == 1 || (uint64_t)tensor->strides[axis] == count;
        count *= tensor->shape[axis];
    }
    return fits || count == 0;
}

bool dlpack_borrow(PyObject *capsule, const char *name, onnxrun_value *value) {
    const ManagedTensor *tensor = PyCapsule_GetPointer(capsule, unused_name);
    if (!tensor) {
        return false;
    }
    *value = (onnxrun_value){.rank = tensor->rank,
                             .shape = tensor->shape,
                             .data = (char *)tensor->data + tensor->byte_offset,
                             .device = ONNXRUN_DEVICE_CUDA};
    for (int index = 0; index < CODE_COUNT; index++) {
        if (codes[index].code == tensor->type_code && tensor->lanes == 1 &&
            8 * onnxrun_type_size(codes[index].type) == tensor->bits) {
            value->type = codes[index].type;
        }
    }
    if (value->type && is_row_major(tensor)) {
        return true;
    }
    PyErr_Format(PyTuple_GetItem(globals.exceptions, ONNXRUN_INVALID_INPUT),
                 "input '%s': an array on a GPU must %s", name,
                 value->type ? "be contiguous, in C order"
                             : "hold bools, or numbers of whole bytes");
    return false;
}

/* Any thread may call this, even after Python has ended. */
static void delete_tensor(ManagedTensor *tensor) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)tensor->owner);
        PyMem_Free(tensor);
        PyGILState_Release(state);
    }
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, unused_name)) {
        delete_tensor(PyCapsule_GetPointer(capsule, unused_name));
    }
}

PyObject *dlpack_export(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *owner = NULL;
    PyObject *address = NULL;
    PyObject *shape = NULL;
    int type = 0;
    int gpu = 0;
    if (!PyArg_ParseTuple(arguments, "OOiO!i", &owner, &address, &type, &PyTuple_Type, &shape,
                          &gpu)) {
        return NULL;
    }
    int index = 0;
    while (index < CODE_COUNT && (int)codes[index].type != type) {
        index++;
    }
    if (index == CODE_COUNT) {
        return PyErr_Format(PyExc_BufferError, "DLPack has no %s", onnxrun_type_name(type));
    }
    int rank = (int)PyTuple_Size(shape);
    ManagedTensor *tensor = PyMem_Malloc(sizeof *tensor + 2 * rank * sizeof(int64_t));
    if (!tensor) {
        return PyErr_NoMemory();
    }
    int64_t *sizes = (int64_t *)(tensor + 1);
    *tensor = (ManagedTensor){PyLong_AsVoidPtr(address),
                              DLPACK_CUDA,
                              gpu,
                              rank,
                              codes[index].code,
                              8 * onnxrun_type_size(type),
                              1,
                              sizes,
                              sizes + rank,
                              0,
                              Py_NewRef(owner),
                              delete_tensor};
    for (int64_t axis = rank - 1, count = 1; axis >= 0; count *= sizes[axis--]) {
        sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        tensor->strides[axis] = count;
    }
    PyObject *capsule = PyCapsule_New(tensor, unused_name, destroy_capsule);
    if (!capsule) {
        delete_tensor(tensor);
    }
    return capsule;
}
