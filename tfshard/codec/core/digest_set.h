/* Finds repeated digests: sorts them into buckets, and adds a bucket's to a hash set. */
#ifndef TFSHARD_DIGEST_SET_H
#define TFSHARD_DIGEST_SET_H

#include "cursor.h"

/* Never all zero, which marks a free slot. */
typedef struct __attribute__((packed)) {
    uint64_t low, high;
} Digest;

typedef struct __attribute__((packed)) {
    Digest digest;
    uint32_t row;
} DigestEntry;

enum { MOST_BUCKET_BITS = 32 };

/* Copies entries in the order of their 2**bits buckets, and keeps their order within each.
 * `ends` gets where each bucket ends. */
void digests_spread(const DigestEntry *entries, size_t count, int bits, DigestEntry *out,
                    int64_t *ends);

/* A hash set of the digests in one of 2**bits buckets. */
typedef struct {
    Digest *slots;
    size_t capacity; /* below 2**32 */
    int bits;
    uint64_t bucket;
} DigestSet;

enum { DIGEST_ELSEWHERE, DIGEST_NEW, DIGEST_REPEATED };

/* Adds the entries in order, and gives each a verdict. Returns false if the set is full. */
bool digests_add(DigestSet set, const DigestEntry *entries, size_t count, uint8_t *verdicts);

#endif
