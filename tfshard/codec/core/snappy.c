#include "snappy.h"

#include "values.h"

enum { LITERAL, COPY_1, COPY_2, COPY_4 };
enum { LONGEST_COPY = 64, SHORT_LITERAL = 16 };

/* The source may overlap what is written, which then repeats. */
static inline void copy_back(uint8_t *at, size_t distance, size_t size, size_t room) {
    if (distance >= 8 && room >= LONGEST_COPY)
        for (size_t i = 0; i < size; i += 8) store64(at + i, load64(at - distance + i));
    else
        for (size_t i = 0; i < size; i++) at[i] = (at - distance)[i];
}

static inline size_t load_number(const uint8_t *at, size_t size, size_t left) {
    if (LIKELY(left >= 4)) return (size_t)(load32(at) & low_bits(8 * size));
    size_t number = 0;
    for (size_t i = 0; i < size; i++) number |= (size_t)at[i] << 8 * i;
    return number;
}

bool snappy_decode(Cursor *input, SnappyOutput *output, size_t *missing) {
    Cursor in = *input;
    SnappyOutput out = *output;
    *missing = 0;
    while (!cursor_done(in)) {
        size_t tag = *in.at, kind = tag & 3, size = (tag >> 2) + 1, left = cursor_left(in) - 1;
        size_t extra = kind == LITERAL ? (size > 60 ? size - 60 : 0) : kind == COPY_4 ? 4 : kind;
        if (UNLIKELY(extra > left)) break;
        size_t number = load_number(in.at + 1, extra, left), room = (size_t)(out.end - out.at);
        in.at += 1 + extra, left -= extra;
        if (kind == LITERAL) {
            if (extra) size = number + 1;
            if (UNLIKELY(size > room || !size)) return false;
            if (UNLIKELY(size > left)) *missing = size - left, size = left;
            if (size <= SHORT_LITERAL && smaller(left, room) >= SHORT_LITERAL)
                memcpy(out.at, in.at, SHORT_LITERAL);
            else memcpy(out.at, in.at, size);
            in.at += size;
        } else {
            if (kind == COPY_1) size = 4 + (tag >> 2 & 7), number |= tag >> 5 << 8;
            if (UNLIKELY(size > room || number - 1 >= (size_t)(out.at - out.start))) return false;
            copy_back(out.at, number, size, room);
        }
        out.at += size;
    }
    *input = in, *output = out;
    return true;
}
