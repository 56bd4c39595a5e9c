/* Finds the Sink for a key. Records may give their keys in any order, and leave any out. */
#ifndef TFSHARD_KEYS_H
#define TFSHARD_KEYS_H

#include <stdlib.h>

#include "sink.h"

typedef struct {
    uint64_t head; /* the key's first 8 bytes, which for most keys settles it */
    size_t size;
    Sink *sink;    /* NULL in a free slot */
    size_t number; /* of the Sink */
} KeySlot;

/* Open addressing, at most an eighth full. It holds the schema's keys, never a record's. */
typedef struct {
    KeySlot *slots;
    unsigned mask, shift; /* of a slot's number, and from a hash to it */
} Keys;

/* Which bits of the 8 bytes at a key's start are the key's. */
ALWAYS_INLINE uint64_t head_mask(size_t size) {
    static const uint8_t ones[16] = {255, 255, 255, 255, 255, 255, 255, 255};
    return load64(ones + 8 - smaller(size, 8));
}

/* `limit`, at or past the key's end, is how far bytes may be read. */
ALWAYS_INLINE uint64_t key_head(Cursor key, const uint8_t *limit) {
    size_t size = smaller(cursor_left(key), 8);
    if (LIKELY(limit - key.at >= 8)) return load64(key.at) & head_mask(size);
    uint64_t head = 0;
    for (size_t i = 0; i < size; i++) head |= (uint64_t)key.at[i] << 8 * i;
    return head;
}

/* Compares two keys of one size past their heads. A call to memcmp would take longer. */
ALWAYS_INLINE bool tails_equal(const uint8_t *a, const uint8_t *b, size_t size) {
    for (size_t at = 8; at < size; at += 8)
        if (load64(a + smaller(at, size - 8)) != load64(b + smaller(at, size - 8))) return false;
    return true;
}

/* The slot that holds the key, or the free one where it would go. */
ALWAYS_INLINE KeySlot *keys_find(Keys keys, Cursor key, uint64_t head, bool sequence) {
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    size_t size = cursor_left(key);
    uint64_t hash = head;
    for (size_t at = 8; at < size; at += 8)
        hash = ((hash * odd) >> 32 ^ hash * odd) + load64(key.at + smaller(at, size - 8));
    for (size_t i = (size_t)(hash * odd >> keys.shift);; i++) {
        KeySlot *slot = &keys.slots[i & keys.mask];
        if (!slot->sink) return slot;
        if (slot->head == head && slot->size == size && slot->sink->sequence == sequence &&
            tails_equal(slot->sink->key.at, key.at, size))
            return slot;
    }
}

/* False if memory runs out. `slots` is the caller's to free. */
static inline bool keys_build(Keys *keys, Sink *sinks, size_t count) {
    size_t size = 16;
    while (size < 8 * count) size *= 2;
    *keys = (Keys){calloc(size, sizeof(KeySlot)), (unsigned)size - 1,
                   64 - (unsigned)__builtin_ctzll(size)};
    for (Sink *sink = sinks; keys->slots && sink < sinks + count; sink++) {
        uint64_t head = key_head(sink->key, sink->key.end);
        *keys_find(*keys, sink->key, head, sink->sequence) =
            (KeySlot){head, cursor_left(sink->key), sink, (size_t)(sink - sinks)};
    }
    return keys->slots != NULL;
}

#endif
