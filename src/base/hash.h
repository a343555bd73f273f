/* A digest of 64 bits, which tells contents apart at the speed of memory. It is no defence against
 * somebody who makes two collide on purpose. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Each continues `digest`, which may start as anything. Lengths count, and `text` may be NULL. */
uint64_t hash_bytes(uint64_t digest, const void *bytes, size_t size);
uint64_t hash_text(uint64_t digest, const char *text);
uint64_t hash_number(uint64_t digest, uint64_t number);
