/* Decompresses Snappy's raw format, a piece of the input at a time. */
#ifndef TFSHARD_SNAPPY_H
#define TFSHARD_SNAPPY_H

#include "cursor.h"

typedef struct {
    uint8_t *start, *at, *end;
} SnappyOutput;

/* Decodes the elements in `input`, which follow the stream's length. False if they are malformed.
 *
 * It stops before an element whose head is cut short. If a literal is cut short, `missing` says how
 * many of its bytes the caller has to append. They fit. */
bool snappy_decode(Cursor *input, SnappyOutput *output, size_t *missing);

#endif
