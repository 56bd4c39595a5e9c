/* Decodes the values in Parquet's pages, plain or from a dictionary, into Arrow's buffers.
 *
 * Each function returns false where the bytes are malformed, or memory runs out. */
#ifndef TFSHARD_PARQUET_VALUES_H
#define TFSHARD_PARQUET_VALUES_H

#include "arrow_batch.h"
#include "parquet_metadata.h"
#include "parquet_runs.h"

typedef struct {
    size_t stored_width; /* 4 or 8, or 0 for strings */
    size_t width;        /* in Arrow: of a number, which is cut to fit, or of a string's offset */

    bool has_dictionary;
    Cursor dictionary;
    size_t entry_count;
    Buffer entry_starts; /* of strings: a uint32 for where each starts, and one for the next */

    bool is_plain; /* the current page */
    Cursor plain;
    Runs indexes;
} ValueDecoder;

bool values_set_dictionary(ValueDecoder *decoder, const PageHeader *header, Cursor body);
bool values_start_page(ValueDecoder *decoder, const PageHeader *header, Cursor body);

/* Appends `count` values, nulls included. An array of strings must have its first offset. */
bool values_append(ValueDecoder *decoder, ArrayBuilder *array, size_t count, const Nulls *nulls);

#endif
