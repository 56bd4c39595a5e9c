/* Decodes Parquet's mix of repeated and bit-packed runs, which holds levels and indexes.
 *
 * Each function returns false where the bytes are malformed or end too early. */
#ifndef TFSHARD_PARQUET_RUNS_H
#define TFSHARD_PARQUET_RUNS_H

#include "buffer.h"

/* Start with the bytes and the width, and zeros. */
typedef struct {
    Cursor bytes;   /* after the current run */
    unsigned width; /* of a number in bits, at most 32 */
    /* The current run: */
    size_t left;
    uint32_t repeated;
    const uint8_t *packed; /* NULL if it repeats one number */
    size_t done;           /* of the packed numbers */
} Runs;

bool runs_read(Runs *runs, uint32_t *out, size_t count);

/* Skips the next `count` numbers if one run shows them all to be `number`. Says whether it did. */
bool runs_skip_repeats(Runs *runs, uint32_t number, size_t count);

/* Reads `count` numbers of width 1, and makes `bits` a bitmap of those that are 0. */
bool runs_find_zeros(Cursor bytes, size_t count, Buffer *bits);

#endif
