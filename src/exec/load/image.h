/* A loaded model as one block of bytes, for the cache. */
#pragma once

#include "base/os/cache.h"
#include "exec/load/model.h"

typedef struct Image {
    CachePiece *pieces; /* the large ones are the model's own weights */
    int64_t piece_count;
    int64_t sparse_bytes; /* at the end: see os_cache_write */
} Image;

/* False for lack of memory in `scratch`, where the image lies. */
bool image_make(const Model *model, Region *scratch, Image *image);

/* Gives a new model the graphs and ports of an image. Weights stay in the entry, and nodes have
 * neither `op` nor `packed` yet. */
Status image_load(Model *model, const CacheEntry *entry);
