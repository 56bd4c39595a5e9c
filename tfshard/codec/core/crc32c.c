#include "crc32c.h"

#include "cpu.h"
#include "cursor.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define POLYNOMIAL 0x82f63b78u

/* after_zeros[n][b] is the state after the byte b and then n zero bytes. */
static uint32_t after_zeros[8][256];

/* The instruction takes three cycles but can start every cycle, so three sections of the data
 * (lanes) are summed at once. A lane's table moves a state past that many zero bytes. */
enum { LANES = 3 };
static const size_t lane_bytes[LANES] = {2048, 256, 64};
static uint32_t past_lane[LANES][4][256];

static uint32_t times_x(uint32_t state) { return state >> 1 ^ (state & 1 ? POLYNOMIAL : 0); }

static uint32_t portable_byte(uint32_t state, uint8_t byte) {
    return after_zeros[0][(state ^ byte) & 0xff] ^ state >> 8;
}

static uint32_t portable_word(uint32_t state, uint64_t word) {
    uint32_t next = 0;
    word ^= state;
    for (int i = 0; i < 8; i++) next ^= after_zeros[7 - i][word >> 8 * i & 0xff];
    return next;
}

static uint32_t portable_update(uint32_t state, const uint8_t *at, size_t size) {
    for (; size >= 8; at += 8, size -= 8) state = portable_word(state, load64(at));
    for (; size; size--) state = portable_byte(state, *at++);
    return state;
}

static void fill_lane_table(uint32_t table[4][256], size_t zeros) {
    for (unsigned bit = 0; bit < 32; bit++) {
        uint32_t state = 1u << bit;
        for (size_t i = 0; i < zeros; i += 8) state = portable_word(state, 0);
        /* A CRC is linear: the entries with this bit follow from those below it. */
        uint32_t *row = table[bit / 8], first = 1u << bit % 8;
        for (uint32_t lower = 0; lower < first; lower++) row[first + lower] = row[lower] ^ state;
    }
}

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int bit = 0; bit < 8; bit++) state = times_x(state);
        after_zeros[0][byte] = state;
    }
    for (int n = 1; n < 8; n++)
        for (int byte = 0; byte < 256; byte++)
            after_zeros[n][byte] = portable_byte(after_zeros[n - 1][byte], 0);
    for (int lane = 0; lane < LANES; lane++) fill_lane_table(past_lane[lane], lane_bytes[lane]);
}

#if defined(__x86_64__)
#define TARGET_CRC __attribute__((target("sse4.2")))
#define hardware_byte __builtin_ia32_crc32qi
#define hardware_half __builtin_ia32_crc32si
#define hardware_word __builtin_ia32_crc32di
typedef uint64_t State; /* as wide as the instruction's result, which saves a move in each step */
#elif defined(__aarch64__) && defined(__clang__)
#define TARGET_CRC __attribute__((target("crc")))
#define hardware_byte __builtin_arm_crc32cb
#define hardware_half __builtin_arm_crc32cw
#define hardware_word __builtin_arm_crc32cd
typedef uint32_t State;
#elif defined(__aarch64__)
#define TARGET_CRC __attribute__((target("+crc")))
#define hardware_byte __builtin_aarch64_crc32cb
#define hardware_half __builtin_aarch64_crc32cw
#define hardware_word __builtin_aarch64_crc32cx
typedef uint32_t State;
#endif

#ifdef TARGET_CRC
static inline State skip_lane(int lane, State state) {
    return past_lane[lane][0][state & 0xff] ^ past_lane[lane][1][state >> 8 & 0xff] ^
           past_lane[lane][2][state >> 16 & 0xff] ^ past_lane[lane][3][state >> 24 & 0xff];
}

TARGET_CRC static inline State four_words(State state, const uint8_t *at) {
    for (int i = 0; i < 32; i += 8) state = hardware_word(state, load64(at + i));
    return state;
}

TARGET_CRC static inline uint32_t serial_update(State state, const uint8_t *at, size_t size) {
    for (; size >= 32; at += 32, size -= 32) state = four_words(state, at);
    for (; size >= 8; at += 8, size -= 8) state = hardware_word(state, load64(at));
    uint32_t tail = (uint32_t)state;
    if (size >= 4) {
        tail = hardware_half(tail, load32(at));
        at += 4, size -= 4;
    }
    for (; size; size--) tail = hardware_byte(tail, *at++);
    return tail;
}

TARGET_CRC static uint32_t hardware_update(State state, const uint8_t *at, size_t size) {
    for (int lane = 0; lane < LANES; lane++) {
        const size_t width = lane_bytes[lane];
        for (; size >= 3 * width; at += 3 * width, size -= 3 * width) {
            State second = 0, third = 0;
            for (size_t i = 0; i < width; i += 8) {
                state = hardware_word(state, load64(at + i));
                second = hardware_word(second, load64(at + width + i));
                third = hardware_word(third, load64(at + 2 * width + i));
            }
            state = skip_lane(lane, skip_lane(lane, state) ^ second) ^ third;
        }
    }
    return serial_update(state, at, size);
}
#endif

#if defined(__x86_64__)
enum { LEAD_BYTES = 32 /* four words */, WIDTHS = 3 };
#define FOUR_UNITS(vector_bytes) (4 * (LEAD_BYTES + (vector_bytes)))

/* For vectors of 16, 32 and 64 bytes: what moves each 8 bytes of one past one unit, and four. */
static struct {
    uint64_t by_one[8], by_four[8];
} factors[WIDTHS];
static bool has_wide_clmul;

/* Returns what moves the even or odd 8 bytes of a vector `distance` bytes on.
 *
 * The even ones lie 64 bits further back. A CRC's bits run backwards, so a product of 64 bits and
 * 32 that is read as 128 has gained a factor of x^33 already. */
static uint32_t factor(size_t distance, bool odd) {
    uint32_t power = 1u << 31; /* x^0 */
    for (size_t bits = 8 * distance + (odd ? 0 : 64) - 33; bits; bits--) power = times_x(power);
    return power;
}

static void fill_factors(void) {
    for (size_t width = 0; width < WIDTHS; width++) {
        size_t unit = LEAD_BYTES + (16u << width);
        for (size_t i = 0; i < 8; i++) {
            factors[width].by_one[i] = factor(unit, i % 2);
            factors[width].by_four[i] = factor(4 * unit, i % 2);
        }
    }
}

#define FOLD fold_16
#define TARGET __attribute__((target("sse4.2,pclmul")))
#define WIDTH 0
#define VECTOR __m128i
#define MULTIPLY _mm_clmulepi64_si128
#include "crc32c_fold.h"

#define FOLD fold_32
#define TARGET __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define WIDTH 1
#define VECTOR __m256i
#define MULTIPLY _mm256_clmulepi64_epi128
#include "crc32c_fold.h"

#define FOLD fold_64
#define TARGET __attribute__((target("avx512f,pclmul,vpclmulqdq")))
#define WIDTH 2
#define VECTOR __m512i
#define MULTIPLY _mm512_clmulepi64_epi128
#include "crc32c_fold.h"

static uint32_t folded_update(State state, const uint8_t *at, size_t size) {
    if (has_wide_clmul) {
        if (cpu_level >= CPU_AVX512 && size >= FOUR_UNITS(64)) return fold_64(state, at, size);
        if (cpu_level >= CPU_AVX2 && size >= FOUR_UNITS(32)) return fold_32(state, at, size);
    }
    return fold_16(state, at, size);
}
#endif

void crc32c_init(void) {
    fill_tables();
#if defined(__x86_64__)
    fill_factors();
    has_wide_clmul = cpu_has_wide_clmul();
#endif
}

uint32_t crc32c_extend(uint32_t crc, const uint8_t *data, size_t size) {
#if defined(__x86_64__)
    if (cpu_level >= CPU_CLMUL)
        return ~(size < FOUR_UNITS(16) ? serial_update : folded_update)(~crc, data, size);
#endif
#ifdef TARGET_CRC
    if (cpu_level >= CPU_CRC) return ~hardware_update(~crc, data, size);
#endif
    return ~portable_update(~crc, data, size);
}
