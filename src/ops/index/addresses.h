/* Which items of the data an index tensor names: the part that GatherElements shares with
 * ScatterElements, and GatherND with ScatterND. The data is input 0, and the indices input 1. */
#pragma once

#include "engines/copy/index.h"

/* The operators' variants. */
enum { ADDRESS_ELEMENTS, ADDRESS_TUPLES };

typedef struct Addresses {
    int axis;            /* the one that is indexed, or the first of those */
    int depth;           /* how many are */
    int64_t count;       /* of items named */
    int64_t item_length; /* in elements */
} Addresses;

/* For `infer`: validates, and gives `items` the shape of all the items named. */
Status addresses_read(const Call *call, Addresses *addresses, Tensor *items);

typedef int64_t PositionBlock[POSITION_BLOCK + POSITION_OVERHANG];

/* The positions in the dense data of up to POSITION_BLOCK items. If an index is out of range, this
 * gives false, and addresses_explain then fails the call. */
bool addresses_find(const Call *call, const Addresses *addresses, int64_t first, int64_t count,
                    PositionBlock positions);
Status addresses_explain(const Call *call, const Addresses *addresses);
