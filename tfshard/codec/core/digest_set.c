#include "digest_set.h"

/* A number stands for itself in its digest, so the bits have yet to be mixed. */
static inline uint64_t hash_of(Digest digest) {
    uint64_t hash = digest.low + digest.high * 0x9e3779b97f4a7c15u;
    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9u;
    hash = (hash ^ hash >> 27) * 0x94d049bb133111ebu;
    return hash ^ hash >> 31;
}

static inline uint64_t bucket_of(uint64_t hash, int bits) { return hash >> 32 >> (32 - bits); }

void digests_spread(const DigestEntry *entries, size_t count, int bits, DigestEntry *out,
                    int64_t *ends) {
    size_t buckets = (size_t)1 << bits;
    memset(ends, 0, buckets * sizeof *ends);
    for (size_t i = 0; i < count; i++) ends[bucket_of(hash_of(entries[i].digest), bits)]++;
    int64_t start = 0;
    for (size_t i = 0; i < buckets; i++) {
        int64_t size = ends[i];
        ends[i] = start, start += size;
    }
    for (size_t i = 0; i < count; i++) {
        size_t at = (size_t)ends[bucket_of(hash_of(entries[i].digest), bits)]++;
        if (at < count) out[at] = entries[i]; /* it is, unless the entries have changed meanwhile */
    }
}

static inline size_t first_slot(DigestSet set, uint64_t hash) {
    return (size_t)((hash & UINT32_MAX) * set.capacity >> 32);
}

bool digests_add(DigestSet set, const DigestEntry *entries, size_t count, uint8_t *verdicts) {
    enum { AHEAD = 16 }; /* the set is larger than the processor's cache */
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            __builtin_prefetch(set.slots + first_slot(set, hash_of(entries[i + AHEAD].digest)));
        Digest digest = entries[i].digest;
        uint64_t hash = hash_of(digest);
        verdicts[i] = DIGEST_ELSEWHERE;
        if (bucket_of(hash, set.bits) != set.bucket) continue;
        for (size_t at = first_slot(set, hash), tries = 0; !verdicts[i]; tries++) {
            if (tries == set.capacity) return false;
            Digest held = set.slots[at];
            if (!(held.low | held.high))
                set.slots[at] = digest, verdicts[i] = DIGEST_NEW;
            else if (held.low == digest.low && held.high == digest.high)
                verdicts[i] = DIGEST_REPEATED;
            at = at + 1 < set.capacity ? at + 1 : 0;
        }
    }
    return true;
}
