/* Linear and cubic Resize: one pass for each axis that changes, on tiles that stay in cache. */
#pragma once

#include "engines/map/map.h"
#include "ops/image/resize_geometry.h"

typedef struct Resampler Resampler;

/* Where tables come from: call_allocate for a plan, or call_temporary for one run. */
typedef void *TableAllocator(const Call *call, int64_t count, size_t item_size);

/* For input 0 and output 0 in `layout`, with at least one axis that changes. */
Status resampler_create(const Call *call, const ResizeGeometry *geometry, Layout layout,
                        TableAllocator *allocate, const Resampler **result);

/* `store` turns the blend type into the output's, where they differ. */
Status resampler_run(const Call *call, const Resampler *resampler, const MapProgram *store);
