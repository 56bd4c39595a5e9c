/* The kernels of --dedup, behind libFuzzer's entry point:
 *
 *   byte 0   the bits of a bucket, and the bucket
 *   byte 1   the set's capacity, and the personalization
 *
 * The rest is hashed in ranges that its own bytes choose, and is also taken for entries. It aborts
 * where two CPU levels disagree, or the set and a plain search. No buffer has a byte to spare. */
#include <stdio.h>
#include <stdlib.h>

#include "blake2b.h"
#include "values.h"
#include "cpu.h"
#include "digest_set.h"

enum { MAX_RANGES = 20, MAX_ENTRIES = 40 };

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

static void try_hashes(const uint8_t *data, size_t size, uint64_t person) {
    int64_t starts[MAX_RANGES], stops[MAX_RANGES];
    Ranges ranges = {starts, stops, smaller(size / 2, size % MAX_RANGES + 1)};
    for (size_t i = 0; i < ranges.count; i++) {
        stops[i] = (int64_t)(size - smaller(size, data[2 * i] % 4 * i));
        size_t length = data[2 * i + 1] + data[2 * i] / 128u; /* up to two whole blocks */
        starts[i] = stops[i] - (int64_t)smaller((size_t)stops[i], length);
    }
    uint64_t *portable = malloc(16 * ranges.count), *digests = malloc(16 * ranges.count);
    cpu_level = CPU_PORTABLE;
    blake2b_ranges(ranges, data, person, portable);
    for (cpu_level = CPU_AVX2; cpu_level <= cpu_best_level(); cpu_level++) {
        blake2b_ranges(ranges, data, person, digests);
        EXPECT(!memcmp(digests, portable, 16 * ranges.count));
    }
    free(portable), free(digests);
}

static void try_set(const DigestEntry *entries, size_t count, DigestSet set) {
    DigestEntry *spread = malloc(count * sizeof *spread);
    int64_t *ends = malloc(sizeof *ends << set.bits);
    digests_spread(entries, count, set.bits, spread, ends);
    EXPECT(ends[(1 << set.bits) - 1] == (int64_t)count);
    size_t first = set.bucket ? (size_t)ends[set.bucket - 1] : 0, stop = (size_t)ends[set.bucket];

    uint8_t *verdicts = malloc(count);
    set.slots = calloc(set.capacity, sizeof *set.slots);
    bool fits = digests_add(set, spread, count, verdicts);
    EXPECT(fits || stop - first > set.capacity);
    for (size_t i = 0; fits && i < count; i++) {
        uint8_t expected = i >= first && i < stop ? DIGEST_NEW : DIGEST_ELSEWHERE;
        for (size_t earlier = first; expected && earlier < i; earlier++)
            if (!memcmp(&spread[earlier], &spread[i], sizeof(Digest))) expected = DIGEST_REPEATED;
        bool is_digest = spread[i].digest.low | spread[i].digest.high;
        EXPECT(verdicts[i] == expected || !is_digest);
    }
    free(spread), free(ends), free(verdicts), free(set.slots);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) return 0;
    uint8_t *rest = memcpy(malloc(size - 2), data + 2, size - 2);
    try_hashes(rest, size - 2, data[1]);
    DigestSet set = {.capacity = data[1] % 64, .bits = data[0] % 4};
    set.bucket = (uint64_t)(data[0] / 4 % (1 << set.bits));
    try_set((const DigestEntry *)rest, smaller((size - 2) / sizeof(DigestEntry), MAX_ENTRIES), set);
    free(rest);
    return 0;
}
