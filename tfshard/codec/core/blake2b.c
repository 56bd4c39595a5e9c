#include "blake2b.h"

#include "cpu.h"

enum { BLOCK = 128, LANES = 8 };

static const uint64_t IV[8] = {
    0x6a09e667f3bcc908u, 0xbb67ae8584caa73bu, 0x3c6ef372fe94f82bu, 0xa54ff53a5f1d36f1u,
    0x510e527fade682d1u, 0x9b05688c2b3e6c1fu, 0x1f83d9abfb41bd6bu, 0x5be0cd19137e2179u,
};
static const uint8_t SIGMA[10][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
    {11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4},
    {7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
    {9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13},
    {2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
    {12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11},
    {13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
    {6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5},
    {10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0},
};

/* These are macros so that a Word can be one number, or a vector with one for each message. */
#define ROTATE(x, bits) ((x) >> (bits) | (x) << (64 - (bits)))
#define HALF(a, b, c, d, word, first, second)                     \
    v[a] += v[b] + (word), v[d] = ROTATE(v[d] ^ v[a], first), \
    v[c] += v[d], v[b] = ROTATE(v[b] ^ v[c], second)
#define MIX(m, order, n, a, b, c, d) \
    HALF(a, b, c, d, m[order[2 * n]], 32, 24), HALF(a, b, c, d, m[order[2 * n + 1]], 16, 63)
#define COMPRESS(Word, h, m, counter, last)                                    \
    do {                                                                       \
        Word v[16];                                                            \
        for (int i = 0; i < 8; i++) v[i] = h[i], v[i + 8] = (Word){0} + IV[i]; \
        v[12] ^= counter, v[14] ^= last;                                       \
        _Pragma("GCC unroll 12") for (int round = 0; round < 12; round++) {    \
            const uint8_t *order = SIGMA[round % 10];                          \
            MIX(m, order, 0, 0, 4, 8, 12), MIX(m, order, 1, 1, 5, 9, 13);      \
            MIX(m, order, 2, 2, 6, 10, 14), MIX(m, order, 3, 3, 7, 11, 15);    \
            MIX(m, order, 4, 0, 5, 10, 15), MIX(m, order, 5, 1, 6, 11, 12);    \
            MIX(m, order, 6, 2, 7, 8, 13), MIX(m, order, 7, 3, 4, 9, 14);      \
        }                                                                      \
        for (int i = 0; i < 8; i++) h[i] ^= v[i] ^ v[i + 8];                   \
    } while (0)

/* A message that is being hashed. */
typedef struct {
    const uint8_t *data;
    uint64_t size, done;
    uint64_t *digest; /* NULL in a lane that has no message */
} Message;

static Message message_at(Ranges ranges, size_t i, const uint8_t *source, uint64_t *digests) {
    uint64_t size = (uint64_t)(ranges.stops[i] - ranges.starts[i]);
    return (Message){source + ranges.starts[i], size, 0, digests + 2 * i};
}

static inline uint64_t first_state(int word, uint64_t person) {
    return IV[word] ^ (word == 0 ? 0x01010010u : word == 6 ? person : 0);
}

/* Returns the message's next block, which lies in `padded` if it is short. */
static inline const uint8_t *next_block(Message *message, uint8_t *padded) {
    const uint8_t *block = message->data + message->done;
    uint64_t left = message->size - message->done;
    message->done += left < BLOCK ? left : BLOCK;
    return left < BLOCK ? memcpy(memset(padded, 0, BLOCK), block, left) : block;
}

static void finish_alone(Message message, uint64_t h[8]) {
    uint64_t m[16], last;
    do {
        uint8_t padded[BLOCK];
        memcpy(m, next_block(&message, padded), BLOCK);
        last = message.done == message.size ? UINT64_MAX : 0;
        COMPRESS(uint64_t, h, m, message.done, last);
    } while (!last);
    memcpy(message.digest, h, 16);
}

#ifdef TARGET_AVX2
typedef uint64_t Lanes __attribute__((vector_size(8 * LANES)));

/* Hashes a message in each lane. A lane takes the next message when its own has ended. */
static inline __attribute__((always_inline)) void
hash_in_lanes(Ranges ranges, const uint8_t *source, uint64_t person, uint64_t *digests) {
    enum { FEWEST = 3 }; /* fewer messages are quicker one by one */
    Message messages[LANES] = {0};
    Lanes h[8] = {0}, m[16] = {0}, counter = {0}, last = {0};
    for (size_t next = 0, busy = 0;;) {
        for (int lane = 0; lane < LANES && busy < LANES && next < ranges.count; lane++) {
            if (messages[lane].digest) continue;
            messages[lane] = message_at(ranges, next++, source, digests), busy++;
            for (int i = 0; i < 8; i++) h[i][lane] = first_state(i, person);
        }
        if (busy < FEWEST) break;
        for (int lane = 0; lane < LANES; lane++) {
            Message *message = &messages[lane];
            if (!message->digest) continue;
            uint8_t padded[BLOCK];
            const uint8_t *block = next_block(message, padded);
            for (int i = 0; i < 16; i++) memcpy((uint8_t *)&m[i] + 8 * lane, block + 8 * i, 8);
            counter[lane] = message->done;
            last[lane] = message->done == message->size ? UINT64_MAX : 0;
        }
        COMPRESS(Lanes, h, m, counter, last);
        for (int lane = 0; lane < LANES; lane++) {
            uint64_t *digest = messages[lane].digest;
            if (!digest || !last[lane]) continue;
            digest[0] = h[0][lane], digest[1] = h[1][lane];
            messages[lane].digest = NULL, busy--;
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        uint64_t own[8];
        for (int i = 0; i < 8; i++) own[i] = h[i][lane];
        if (messages[lane].digest) finish_alone(messages[lane], own);
    }
}

TARGET_AVX2 static void hash_avx2(Ranges ranges, const uint8_t *source, uint64_t person,
                                  uint64_t *digests) {
    hash_in_lanes(ranges, source, person, digests);
}

TARGET_AVX512 static void hash_avx512(Ranges ranges, const uint8_t *source, uint64_t person,
                                      uint64_t *digests) {
    hash_in_lanes(ranges, source, person, digests);
}
#endif

void blake2b_ranges(Ranges ranges, const uint8_t *source, uint64_t person, uint64_t *digests) {
#ifdef TARGET_AVX2
    if (cpu_level >= CPU_AVX2) {
        (cpu_level >= CPU_AVX512 ? hash_avx512 : hash_avx2)(ranges, source, person, digests);
        return;
    }
#endif
    for (size_t at = 0; at < ranges.count; at++) {
        uint64_t h[8];
        for (int i = 0; i < 8; i++) h[i] = first_state(i, person);
        finish_alone(message_at(ranges, at, source, digests), h);
    }
}
