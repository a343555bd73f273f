/* Shapes, layouts and ownership of tensors. */
#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Tensor tensor_of(DataType type, int rank, const int64_t *shape, void *data) {
    Tensor tensor = {.type = type, .data = data};
    tensor_set_shape(&tensor, rank, shape);
    tensor_set_layout(&tensor, LAYOUT_DENSE);
    return tensor;
}

void tensor_set_shape(Tensor *tensor, int rank, const int64_t *shape) {
    tensor->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        tensor->shape[axis] = shape[axis];
    }
}

void tensor_copy_shape(Tensor *tensor, const Tensor *source) {
    tensor_set_shape(tensor, source->rank, source->shape);
}

bool tensor_same_shape(const Tensor *a, const Tensor *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++) {
        same = a->shape[axis] == b->shape[axis];
    }
    return same;
}

Status tensor_check_shape(const Tensor *tensor, Error *error) {
    if (!type_in(tensor->type, TYPES_ALL)) {
        return error_set(error, ONNXRUN_INVALID_INPUT, "unknown element type %d", tensor->type);
    }
    int64_t bytes = type_size(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0) {
            return error_set(error, ONNXRUN_INVALID_INPUT, "shape %s has a negative dimension",
                             shape_text(tensor).text);
        }
        bytes = saturating_multiply(bytes, maximum(tensor->shape[axis], 1));
    }
    if (bytes > MAX_TENSOR_BYTES) {
        return error_set(error, ONNXRUN_LIMIT_EXCEEDED,
                         "shape %s is past the limit of %" PRId64 " bytes for a tensor",
                         shape_text(tensor).text, MAX_TENSOR_BYTES);
    }
    return ONNXRUN_OK;
}

int layout_axis(Layout layout, int rank, int depth) {
    if (layout != LAYOUT_CHANNELS_LAST || depth == 0) {
        return depth;
    }
    return depth == rank - 1 ? 1 : depth + 1;
}

void tensor_set_layout(Tensor *tensor, Layout layout) {
    int64_t stride = 1;
    for (int depth = tensor->rank - 1; depth >= 0; depth--) {
        int axis = layout_axis(layout, tensor->rank, depth);
        tensor->strides[axis] = stride;
        stride *= tensor->shape[axis];
    }
}

bool tensor_has_layout(const Tensor *tensor, Layout layout) {
    if (layout == LAYOUT_ANY || tensor_count(tensor) == 0) {
        return true;
    }
    int64_t stride = 1;
    for (int depth = tensor->rank - 1; depth >= 0; depth--) {
        int axis = layout_axis(layout, tensor->rank, depth);
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride) {
            return false;
        }
        stride *= tensor->shape[axis];
    }
    return true;
}

/* Lists the axes from the outermost in memory to the innermost. An axis whose stride says nothing,
 * because it has size 1 or is broadcast, keeps its place. */
static void axes_by_stride(const Tensor *tensor, int *order) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        order[axis] = axis;
    }
    for (int outer = 0; outer < tensor->rank; outer++) {
        for (int inner = outer + 1; inner < tensor->rank; inner++) {
            int a = order[outer];
            int b = order[inner];
            bool telling = tensor->shape[a] > 1 && tensor->shape[b] > 1 && tensor->strides[a] != 0;
            if (telling && llabs(tensor->strides[a]) < llabs(tensor->strides[b])) {
                order[outer] = b;
                order[inner] = a;
            }
        }
    }
}

bool tensor_same_strides(const Tensor *a, const Tensor *b) {
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) {
            return false;
        }
    }
    return true;
}

void tensor_order_like(Tensor *tensor, const Tensor *model) {
    int order[MAX_RANK];
    axes_by_stride(model, order);
    int64_t stride = 1;
    for (int depth = model->rank - 1; depth >= 0; depth--) {
        tensor->strides[order[depth]] = stride;
        stride *= tensor->shape[order[depth]];
    }
}

bool tensor_is_compact(const Tensor *tensor) {
    Tensor compact = *tensor;
    tensor_order_like(&compact, tensor);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != compact.strides[axis]) {
            return tensor_count(tensor) == 0;
        }
    }
    return true;
}

Status tensor_allocate(Tensor *tensor, BufferPool *pool, Error *error) {
    TRY(tensor_check_shape(tensor, error));
    tensor_set_layout(tensor, LAYOUT_DENSE);
    tensor->kind = ONNXRUN_TENSOR;
    tensor->buffer = buffer_acquire(pool, tensor_bytes(tensor));
    if (!tensor->buffer) {
        return error_set(error, ONNXRUN_OUT_OF_MEMORY,
                         "out of memory for %" PRId64 " bytes of %s %s", tensor_bytes(tensor),
                         type_name(tensor->type), shape_text(tensor).text);
    }
    tensor->data = tensor->buffer->bytes;
    return ONNXRUN_OK;
}

Status tensor_own_strings(Tensor *tensor, BufferPool *pool, Error *error) {
    const String *given = tensor->data;
    const int64_t count = tensor_count(tensor);
    int64_t bytes = tensor_bytes(tensor) + 1; /* so that an empty string lies within it too */
    for (int64_t index = 0; index < count; index++) {
        bytes = saturating_add(bytes, (int64_t)given[index].length);
    }
    Buffer *buffer = buffer_acquire(pool, bytes);
    if (!buffer) {
        return error_out_of_memory(error);
    }
    String *strings = (String *)buffer->bytes;
    char *text = (char *)(strings + count);
    for (int64_t index = 0; index < count; text += given[index++].length) {
        strings[index] = (String){text, given[index].length};
        memcpy(text, given[index].length ? given[index].bytes : "", given[index].length);
    }
    tensor_release(tensor);
    tensor->buffer = buffer;
    tensor->data = strings;
    return ONNXRUN_OK;
}

static void release_items(Buffer *buffer) {
    Tensor *items = (Tensor *)buffer->bytes;
    for (int64_t index = 0; index < buffer->item_count; index++) {
        tensor_release(&items[index]);
    }
}

Status sequence_allocate(Tensor *tensor, int64_t capacity, BufferPool *pool, Error *error) {
    tensor->kind = ONNXRUN_SEQUENCE;
    tensor->rank = 1;
    tensor->shape[0] = 0;
    tensor->strides[0] = 1;
    tensor->buffer = buffer_acquire(pool, saturating_multiply(capacity, sizeof(Tensor)));
    if (!tensor->buffer) {
        return error_out_of_memory(error);
    }
    tensor->buffer->finish = release_items;
    tensor->data = tensor->buffer->bytes;
    return ONNXRUN_OK;
}

void sequence_append(Tensor *sequence, const Tensor *item) {
    tensor_share((Tensor *)sequence->data + sequence->shape[0], item);
    sequence->buffer->item_count = ++sequence->shape[0];
}

void tensor_share(Tensor *tensor, const Tensor *source) {
    tensor->kind = source->kind;
    tensor->type = source->type;
    tensor->rank = source->rank;
    tensor->constant = false;
    tensor->on_device = source->on_device;
    tensor->data = source->data;
    tensor->buffer = buffer_retain(source->buffer);
    for (int axis = 0; axis < source->rank; axis++) {
        tensor->shape[axis] = source->shape[axis];
        tensor->strides[axis] = source->strides[axis];
    }
}

void tensor_release(Tensor *tensor) {
    buffer_release(tensor->buffer);
    tensor->buffer = NULL;
    tensor->data = NULL;
}

ShapeText shape_text(const Tensor *tensor) {
    ShapeText result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        length += snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                           axis ? ", " : "", tensor->shape[axis]);
    }
    result.text[length] = ']';
    return result;
}
