/* Describes the strides of tensors to kernels. */
#pragma once

#include "cuda/kernels/walk.h"
#include "engines/reduce/reduce.h"

enum { ALL_AXES = (1 << MAX_RANK) - 1 };

/* A launch of fewer blocks than this leaves a large GPU idle for part of the time. */
enum { ENOUGH_BLOCKS = 2048 };

/* For a value from 1 up to 2^31. */
Divisor divisor_of(int64_t value);

int64_t power_of_two_from(int64_t value);

/* Whether a Walk can go through the tensor, in any order. */
bool walk_fits(const Tensor *tensor);

/* Lists the axes that are longer than 1, from the innermost in memory. Returns how many. */
int axes_outward(const Tensor *tensor, int *axes);

/* Goes through those axes of `space` in the order of its memory, and finds the same positions in
 * `tensor`, which broadcasts to it. */
Walk walk_over(const Tensor *space, AxisSet axes, const Tensor *tensor);

int64_t walk_count(const Walk *walk);

/* Whether each `packet` steps of a walk from the tensor's data are one aligned access. The last
 * packet of a walk that has one axis may be cut short. */
bool walk_is_packed(const Walk *walk, const Tensor *tensor, int packet);

/* The elements in PACKET_BYTES. */
static inline int full_packet(DataType type) { return (int)(PACKET_BYTES / type_size(type)); }
