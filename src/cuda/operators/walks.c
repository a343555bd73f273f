/* Orders and merges axes. */
#include "cuda/operators/walks.h"

#include <stdlib.h>

int64_t power_of_two_from(int64_t value) {
    return value <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll(value - 1));
}

/* Granlund and Montgomery's method: n / value is (n * multiplier / 2^32 + n) / 2^shift. */
Divisor divisor_of(int64_t value) {
    uint64_t above = power_of_two_from(value);
    return (Divisor){value, ((above - value) << 32) / value + 1, __builtin_ctzll(above)};
}

int axes_outward(const Tensor *tensor, int *axes) {
    int count = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] <= 1) {
            continue;
        }
        int place = count++;
        for (; place > 0 && llabs(tensor->strides[axes[place - 1]]) > llabs(tensor->strides[axis]);
             place--) {
            axes[place] = axes[place - 1];
        }
        axes[place] = axis;
    }
    return count;
}

bool walk_fits(const Tensor *tensor) {
    int axes[MAX_RANK];
    return tensor_count(tensor) <= MAX_WALK_COUNT && axes_outward(tensor, axes) <= MAX_WALK_RANK;
}

Walk walk_over(const Tensor *space, AxisSet axes, const Tensor *tensor) {
    Walk walk = {0};
    int order[MAX_RANK];
    int count = axes_outward(space, order);
    for (int index = 0; index < count; index++) {
        if (!(axes >> order[index] & 1)) {
            continue;
        }
        int own = order[index] - (space->rank - tensor->rank);
        int64_t stride = own >= 0 && tensor->shape[own] > 1 ? tensor->strides[own] : 0;
        int64_t size = space->shape[order[index]];
        int last = walk.rank - 1;
        if (last >= 0 && stride == walk.strides[last] * walk.sizes[last].value) {
            walk.sizes[last] = divisor_of(size * walk.sizes[last].value);
        } else {
            walk.sizes[walk.rank] = divisor_of(size);
            walk.strides[walk.rank++] = stride;
        }
    }
    return walk.rank ? walk : (Walk){1, {divisor_of(1)}};
}

int64_t walk_count(const Walk *walk) {
    int64_t count = 1;
    for (int axis = 0; axis < walk->rank; axis++) {
        count *= walk->sizes[axis].value;
    }
    return count;
}

bool walk_is_packed(const Walk *walk, const Tensor *tensor, int packet) {
    int64_t alignment = minimum(packet * type_size(tensor->type), PACKET_BYTES);
    bool packed = walk->strides[0] == 1 && (uintptr_t)tensor->data % alignment == 0;
    for (int axis = 1; axis < walk->rank; axis++) {
        packed &= walk->sizes[0].value % packet == 0 && walk->strides[axis] % packet == 0;
    }
    return packed;
}
