#include "parquet_runs.h"

#include "cpu.h"
#include "values.h"

#ifdef TARGET_AVX2
#include <immintrin.h>
#endif

ALWAYS_INLINE bool next_run(Runs *runs) {
    uint64_t head;
    Cursor body;
    if (!cursor_varint(&runs->bytes, &head) || head < 2 || head > INT32_MAX / 4) return false;
    size_t count = (size_t)head >> 1;
    if (head & 1) { /* groups of 8 */
        if (!cursor_take(&runs->bytes, (uint64_t)count * runs->width, &body)) return false;
        runs->left = 8 * count, runs->packed = body.at, runs->done = 0;
        return true;
    }
    if (!cursor_take(&runs->bytes, (runs->width + 7) / 8, &body)) return false;
    runs->left = count, runs->packed = NULL, runs->repeated = 0;
    for (size_t i = 0; i < cursor_left(body); i++) runs->repeated |= (uint32_t)body.at[i] << 8 * i;
    return runs->repeated <= low_bits(runs->width);
}

/* Unpacks `count` numbers of the current run, from number `first`. */
static void unpack_portable(const Runs *runs, size_t first, uint32_t *out, size_t count) {
    const size_t width = runs->width, size = (size_t)(runs->bytes.end - runs->packed);
    const uint8_t *packed = runs->packed;
    for (size_t i = 0, bit = first * width; i < count; i++, bit += width) {
        uint64_t word = 0;
        if (LIKELY(size - bit / 8 >= 8)) word = load64(packed + bit / 8);
        else memcpy(&word, packed + bit / 8, size - bit / 8);
        out[i] = (uint32_t)(word >> bit % 8 & (((uint64_t)1 << width) - 1));
    }
}

#ifdef TARGET_AVX2
enum { WIDEST_AVX2 = 25 }; /* so that four bytes hold a number, wherever it starts */

/* Unpacks groups of 8, and returns how many numbers that was. `first` must start a group. */
TARGET_AVX2 static size_t unpack_avx2(const Runs *runs, size_t first, uint32_t *out, size_t count) {
    const int width = (int)runs->width, half = width / 2;
    const uint8_t *at = runs->packed + first / 8 * runs->width, *end = runs->bytes.end;
    __m256i bits = _mm256_add_epi32(
        _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3), _mm256_set1_epi32(width)),
        _mm256_set_m128i(_mm_set1_epi32(width % 2 * 4), _mm_setzero_si128()));
    __m256i bytes = _mm256_add_epi32(
        _mm256_mullo_epi32(_mm256_srli_epi32(bits, 3), _mm256_set1_epi32(0x01010101)),
        _mm256_set1_epi32(0x03020100));
    __m256i shifts = _mm256_and_si256(bits, _mm256_set1_epi32(7));
    __m256i mask = _mm256_set1_epi32((1 << width) - 1);
    size_t done = 0;
    for (; done + 8 <= count && end - at >= 32; done += 8, at += width) {
        __m256i group = _mm256_set_m128i(_mm_loadu_si128((const __m128i *)(at + half)),
                                         _mm_loadu_si128((const __m128i *)at));
        group = _mm256_srlv_epi32(_mm256_shuffle_epi8(group, bytes), shifts);
        _mm256_storeu_si256((__m256i *)(out + done), _mm256_and_si256(group, mask));
    }
    return done;
}
#endif

static void unpack(Runs *runs, uint32_t *out, size_t count) {
    size_t done = 0;
#ifdef TARGET_AVX2
    if (cpu_level >= CPU_AVX2 && runs->width <= WIDEST_AVX2) {
        done = smaller(count, (0 - runs->done) % 8);
        unpack_portable(runs, runs->done, out, done);
        done += unpack_avx2(runs, runs->done + done, out + done, count - done);
    }
#endif
    unpack_portable(runs, runs->done + done, out + done, count - done);
    runs->done += count;
}

bool runs_read(Runs *runs, uint32_t *out, size_t count) {
    while (count) {
        if (!runs->left && !next_run(runs)) return false;
        size_t size = smaller(count, runs->left);
        const uint32_t repeated = runs->repeated;
        if (runs->packed) unpack(runs, out, size);
        else
            for (size_t i = 0; i < size; i++) out[i] = repeated;
        runs->left -= size, out += size, count -= size;
    }
    return true;
}

bool runs_skip_repeats(Runs *runs, uint32_t number, size_t count) {
    Runs ahead = *runs;
    if (!ahead.left && !next_run(&ahead)) return false;
    if (ahead.packed || ahead.repeated != number || ahead.left < count) return false;
    ahead.left -= count;
    *runs = ahead;
    return true;
}

bool runs_find_zeros(Cursor bytes, size_t count, Buffer *bits) {
    enum { STEP = 56 }; /* bits that one store can set, wherever they start */
    bits->size = 0;
    if (!buffer_reserve(bits, count / 8 + 8)) return false;
    uint8_t *out = memset(bits->data, 0, count / 8 + 8);
    Runs runs = {.bytes = bytes, .width = 1};
    for (size_t at = 0; at < count; at += runs.left) {
        if (!next_run(&runs)) return false;
        if (!runs.packed && runs.repeated) continue;
        for (size_t done = 0, size = smaller(runs.left, count - at); done < size; done += STEP) {
            uint64_t ones = 0;
            if (runs.packed) {
                const uint8_t *from = runs.packed + done / 8;
                if (LIKELY(bytes.end - from >= 8)) ones = load64(from);
                else memcpy(&ones, from, (size_t)(bytes.end - from));
            }
            uint8_t *to = out + (at + done) / 8;
            store64(to, *to | (~ones & low_bits(smaller(size - done, STEP))) << at % 8);
        }
    }
    return true;
}
