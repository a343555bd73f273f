/* The attention engine's way for many queries in float32, as in a prompt or an encoder. */
#pragma once

#include "engines/attention/block.h"

/* Sets the blocks' size, and the bytes of each part of the scratch. */
void prompt_plan(BlockedAttention *blocked, int64_t *bytes);

/* Before the first block that a worker does of a head. */
void prompt_stage(const BlockedAttention *blocked, const Block *block);

void prompt_attend(const BlockedAttention *blocked, const Block *block);
