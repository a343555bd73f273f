/* Tensors: a type, a shape, strides and data. Sequences and empty optionals use the same struct. */
#pragma once

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/types.h"

/* Axes are always in ONNX's order; only the strides say how memory is laid out.
 *
 * The elements of a string tensor point to bytes that outlive the run, so they are copied like any
 * other 16-byte element. A sequence or map has rank 1, and its data is shape[0] Tensors. */
typedef struct Tensor {
    onnxrun_kind kind;
    DataType type;
    int rank;
    bool constant;  /* one of the model's weights: the same in every run and session */
    bool on_device; /* only the back end can read the data: see runtime/device.h */
    void *data;
    /* What owns the data. NULL when that is the arena, or something that outlives the run. */
    Buffer *buffer;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; /* in elements; a view's may be zero or negative */
} Tensor;

typedef enum Layout {
    LAYOUT_DENSE,         /* row-major, without gaps */
    LAYOUT_CHANNELS_LAST, /* the same, but with axis 1 innermost */
    LAYOUT_ANY,
} Layout;

/* The product of the dimensions from `begin` up to `end`. */
static inline int64_t tensor_count_between(const Tensor *tensor, int begin, int end) {
    int64_t count = 1;
    for (int axis = begin; axis < end; axis++) {
        count *= tensor->shape[axis];
    }
    return count;
}

static inline int64_t tensor_count(const Tensor *tensor) {
    return tensor_count_between(tensor, 0, tensor->rank);
}

static inline int64_t tensor_bytes(const Tensor *tensor) {
    return tensor_count(tensor) * type_size(tensor->type);
}

/* The address `offset` elements after the first. */
static inline void *tensor_at(const Tensor *tensor, int64_t offset) {
    return (char *)tensor->data + offset * type_size(tensor->type);
}

/* A dense tensor over memory that it does not own. */
Tensor tensor_of(DataType type, int rank, const int64_t *shape, void *data);

/* Sets the rank (at most MAX_RANK) and the shape, and leaves the strides alone. */
void tensor_set_shape(Tensor *tensor, int rank, const int64_t *shape);
void tensor_copy_shape(Tensor *tensor, const Tensor *source);
bool tensor_same_shape(const Tensor *a, const Tensor *b);

/* Refuses an unknown type, a negative dimension and a size past the limits. Afterwards no product
 * of dimensions can overflow, even in an empty tensor. */
Status tensor_check_shape(const Tensor *tensor, Error *error);

/* The axis that lies `depth` axes inside the outermost. */
int layout_axis(Layout layout, int rank, int depth);

/* Strides are ignored along axes of size 1, so a tensor can have several layouts at once. */
void tensor_set_layout(Tensor *tensor, Layout layout);
bool tensor_has_layout(const Tensor *tensor, Layout layout);

/* For tensors of one shape. Axes of size 1 do not count. */
bool tensor_same_strides(const Tensor *a, const Tensor *b);

/* Lays `tensor` out without gaps, its axes nested as those of `model`, which has the same rank. */
void tensor_order_like(Tensor *tensor, const Tensor *model);

/* Whether the elements fill one block of memory, whatever the order of the axes. */
bool tensor_is_compact(const Tensor *tensor);

/* Gives `tensor` new dense, uninitialised data for its type and shape, which are checked. */
Status tensor_allocate(Tensor *tensor, BufferPool *pool, Error *error);

/* Moves a dense tensor of strings to a new buffer, with their text behind them. */
Status tensor_own_strings(Tensor *tensor, BufferPool *pool, Error *error);

/* Makes `tensor` an empty sequence with room for `capacity` items. */
Status sequence_allocate(Tensor *tensor, int64_t capacity, BufferPool *pool, Error *error);

/* Adds a reference to `item` at the end of a sequence that has room for it. */
void sequence_append(Tensor *sequence, const Tensor *item);

/* Makes `tensor` another reference to the data of `source`. */
void tensor_share(Tensor *tensor, const Tensor *source);
void tensor_release(Tensor *tensor);

/* An element of an int32 or int64 tensor whose data is dense. */
static inline int64_t tensor_index_at(const Tensor *tensor, int64_t offset) {
    return tensor->type == ONNXRUN_INT32 ? ((const int32_t *)tensor->data)[offset]
                                         : ((const int64_t *)tensor->data)[offset];
}

/* "[2, 3]", for messages: pass shape_text(tensor).text. */
typedef struct ShapeText {
    char text[MAX_RANK * 22 + 3];
} ShapeText;

ShapeText shape_text(const Tensor *tensor);
