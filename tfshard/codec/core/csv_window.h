/* Finds the quotes, delimiters and line ends of CSV text, 64 bytes at a time. */
#ifndef TFSHARD_CSV_WINDOW_H
#define TFSHARD_CSV_WINDOW_H

#include "cpu.h"
#include "cursor.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { CSV_WINDOW = 64, CSV_NO_QUOTE = -1 };

typedef struct {
    uint8_t delimiter;
    int quote; /* a byte, or CSV_NO_QUOTE */
} CsvDialect;

/* Each field has a bit for each byte of the window. */
typedef struct {
    uint64_t quotes, delimiters, line_ends; /* quoted ones too */
    uint64_t inside;    /* from an opening quote up to the byte before its closing one */
    uint64_t closing;   /* the closing quotes, which include the first of a doubled quote */
    uint64_t doubled;   /* the second of a doubled quote */
    uint64_t irregular; /* at or after a quote with neither a separator nor a quote outside it */
} CsvWindow;

/* What comes before a text's first window: the end of a row. */
static const CsvWindow CSV_START = {.line_ends = 1ull << 63};

static inline unsigned lowest_bit(uint64_t bits) { return (unsigned)__builtin_ctzll(bits); }

ALWAYS_INLINE uint64_t csv_equal_bytes(const uint8_t *at, uint8_t byte, bool portable) {
    uint64_t bits = 0;
#ifdef __SSE2__
    if (!portable) {
        for (unsigned i = 0; i < CSV_WINDOW; i += 16) {
            __m128i part = _mm_loadu_si128((const __m128i *)(at + i));
            __m128i equal = _mm_cmpeq_epi8(part, _mm_set1_epi8((char)byte));
            bits |= (uint64_t)(unsigned)_mm_movemask_epi8(equal) << i;
        }
        return bits;
    }
#endif
    (void)portable;
    const uint64_t low = 0x7f7f7f7f7f7f7f7fu;
    for (unsigned i = 0; i < CSV_WINDOW; i += 8) {
        uint64_t other = load64(at + i) ^ 0x0101010101010101u * byte;
        uint64_t zeros = ~(((other & low) + low) | other | low);
        bits |= ((zeros >> 7) * 0x0102040810204080u >> 56) << i;
    }
    return bits;
}

ALWAYS_INLINE CsvWindow csv_find_bytes(const uint8_t *at, CsvDialect dialect, bool portable) {
    return (CsvWindow){
        .quotes = csv_equal_bytes(at, (uint8_t)dialect.quote, portable),
        .delimiters = csv_equal_bytes(at, dialect.delimiter, portable),
        .line_ends = csv_equal_bytes(at, '\n', portable) | csv_equal_bytes(at, '\r', portable),
    };
}

/* The window at the start of `rest`, which follows `last`. Line ends fill it past the text. */
ALWAYS_INLINE CsvWindow csv_window(Cursor rest, CsvDialect dialect, CsvWindow last) {
    uint8_t padded[CSV_WINDOW];
    if (UNLIKELY(cursor_left(rest) < CSV_WINDOW)) {
        memset(padded, '\n', CSV_WINDOW);
        rest.at = memcpy(padded, rest.at, cursor_left(rest));
    }
    CsvWindow window = cpu_level == CPU_PORTABLE ? csv_find_bytes(rest.at, dialect, true)
                                                 : csv_find_bytes(rest.at, dialect, false);
    if (dialect.quote == CSV_NO_QUOTE) window.quotes = 0;
    uint64_t odd = window.quotes; /* becomes the parity of the quotes up to each byte */
    for (unsigned shift = 1; shift < CSV_WINDOW; shift *= 2) odd ^= odd << shift;
    window.inside = odd ^ -(last.inside >> 63);
    window.closing = window.quotes & ~window.inside;

    uint64_t marks = window.quotes | window.delimiters | window.line_ends;
    uint64_t after_mark = marks << 1 | (last.quotes | last.delimiters | last.line_ends) >> 63;
    uint64_t after_closing = window.closing << 1 | last.closing >> 63;
    window.doubled = window.quotes & after_closing;
    window.irregular = (window.quotes & window.inside & ~after_mark) | (after_closing & ~marks);
    return window;
}

#endif
