/* The index engine. Its loops wait for scattered loads and stores, so vectors would not help. */
#include "engines/copy/index.h"

#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

Status index_check(const Call *call, IndexRun run) {
    for (int64_t k = 0; k < run.count; k++) {
        int64_t index = run.is_int32 ? ((const int32_t *)run.indices)[k * run.step]
                                     : ((const int64_t *)run.indices)[k * run.step];
        if (index < -run.size || index >= run.size) {
            return call_fail(call, "index %" PRId64 " is out of range for an axis of size %" PRId64,
                             index, run.size);
        }
    }
    return ONNXRUN_OK;
}

typedef struct Move {
    char *to;
    const char *from;
    const int64_t *positions;
    int64_t count, item_bytes;
} Move;

/* An item of `piece` to 2 * `piece` bytes is moved as two pieces that may overlap, which is much
 * quicker than calling memcpy. A `piece` of 0 stands for long items. */
ALWAYS_INLINE void move_pieces(Move move, bool scatter, int64_t item_bytes, int piece) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < move.count; k++) {
        char *to = move.to + (scatter ? move.positions[k] : k) * item_bytes;
        const char *from = move.from + (scatter ? k : move.positions[k]) * item_bytes;
        memcpy(to, from, piece ? piece : item_bytes);
        if (piece && item_bytes != piece) {
            memcpy(to + item_bytes - piece, from + item_bytes - piece, piece);
        }
    }
}

ALWAYS_INLINE void move_items(Move move, bool scatter) {
    int64_t bytes = move.item_bytes;
    if (bytes == 1) {
        move_pieces(move, scatter, 1, 1);
    } else if (bytes == 2) {
        move_pieces(move, scatter, 2, 2);
    } else if (bytes == 4) {
        move_pieces(move, scatter, 4, 4);
    } else if (bytes == 8) {
        move_pieces(move, scatter, 8, 8);
    } else if (bytes < 4) {
        move_pieces(move, scatter, bytes, 2);
    } else if (bytes > 8 && bytes <= 16) {
        move_pieces(move, scatter, bytes, 8);
    } else if (bytes > 16 && bytes <= 32) {
        move_pieces(move, scatter, bytes, 16);
    } else {
        move_pieces(move, scatter, bytes, 0);
    }
}

void gather_items(void *to, const void *from, const int64_t *positions, int64_t count,
                  int64_t item_bytes) {
    move_items((Move){to, from, positions, item_bytes > 0 ? count : 0, item_bytes}, false);
}

void scatter_items(void *to, const void *from, const int64_t *positions, int64_t count,
                   int64_t item_bytes) {
    move_items((Move){to, from, positions, item_bytes > 0 ? count : 0, item_bytes}, true);
}

typedef struct Gathering {
    Move move; /* of the first slab: all that lies at one index of the outer axes */
    int64_t slab_bytes;
} Gathering;

static void gather_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Gathering *gathering = context;
    Move move = gathering->move;
    move.from += begin / move.count * gathering->slab_bytes;
    for (int64_t first = begin % move.count; begin < end; first = 0) {
        int64_t count = minimum(move.count - first, end - begin);
        gather_items(move.to + begin * move.item_bytes, move.from, move.positions + first, count,
                     move.item_bytes);
        move.from += gathering->slab_bytes;
        begin += count;
    }
}

void gather_along(const Call *call, void *to, const Tensor *from, int axis,
                  const int64_t *positions, int64_t count) {
    int64_t item_bytes = tensor_count_between(from, axis + 1, from->rank) * type_size(from->type);
    Gathering gathering = {{to, from->data, positions, count, item_bytes},
                           from->shape[axis] * item_bytes};
    int64_t total = tensor_count_between(from, 0, axis) * count;
    if (total == 0 || item_bytes == 0) {
        return;
    }
    /* Where each slab gives only a few items, several slabs are gathered in one call, with these
     * positions. */
    int64_t joined[POSITION_BLOCK];
    int64_t slabs = minimum(POSITION_BLOCK, total / 8) / count;
    if (slabs > 1) {
        for (int64_t slab = 0; slab < slabs; slab++) {
            for (int64_t index = 0; index < count; index++) {
                joined[slab * count + index] = slab * from->shape[axis] + positions[index];
            }
        }
        gathering = (Gathering){{to, from->data, joined, slabs * count, item_bytes},
                                slabs * gathering.slab_bytes};
    }
    call_parallel(call, total, parallel_grain(1 + item_bytes / 8), gather_task, &gathering);
}

Status along_axis_or_flat(const Call *call, Tensor *input, int *axis) {
    *input = *call->inputs[0];
    if (!attribute_find(call->node, "axis")) {
        *input = tensor_of(input->type, 1, (int64_t[]){tensor_count(input)}, input->data);
    }
    return call_axis(call, attribute_int(call->node, "axis", 0), input->rank, axis);
}

int64_t mask_count(const uint8_t *mask, int64_t size) {
    enum { BLOCK = 128 }; /* its count fits a byte, so that the inner loop vectorises well */
    int64_t found = 0;
    int64_t at = 0;
    for (; at + BLOCK <= size; at += BLOCK) {
        uint8_t count = 0;
        for (int index = 0; index < BLOCK; index++) {
            count += mask[at + index] != 0;
        }
        found += count;
    }
    for (; at < size; at++) {
        found += mask[at] != 0;
    }
    return found;
}

/* Every position is stored and then kept or overwritten, since a branch would be mispredicted. */
void mask_positions(const uint8_t *mask, int64_t size, int64_t *positions, int64_t found) {
    int64_t kept = 0;
    for (int64_t at = 0; kept < found && at < size;) {
        uint64_t word = 1;
        if (at + 8 <= size) {
            memcpy(&word, mask + at, sizeof word);
        }
        if (word == 0) {
            at += 8;
            continue;
        }
        for (int64_t end = minimum(at + 8, size); at < end && kept < found; at++) {
            positions[kept] = at;
            kept += mask[at] != 0;
        }
    }
}
