/* Decodes a Parquet column of numbers or strings, or of lists of them, into Arrow's buffers.
 *
 * It takes only what is in perfect order. All else is left to pyarrow, to read or to refuse. */
#ifndef TFSHARD_PARQUET_COLUMN_H
#define TFSHARD_PARQUET_COLUMN_H

#include "parquet_pages.h"
#include "parquet_values.h"

/* Start with the first two groups of fields, the widths of `values`, and zeros. */
typedef struct {
    size_t list_width; /* of a list's offset, or 0 if each row has one value */
    bool has_nullable_lists, has_nullable_values;
    bool keeps_validity; /* as in ColumnBuilder */

    const Chunk *later_chunks; /* one for each row group that has not been started */
    size_t later_chunk_count;

    const Chunk *chunk; /* the current one */
    uint64_t position;  /* in the file, of its next page */
    uint64_t rows_left, unloaded_values;
    bool is_list_open; /* the last list has items, so more may follow */
    PageMemory dictionary_memory, page_memory;

    size_t page_size, page_done; /* the current page's levels */
    Buffer levels;               /* those of a PAGE_DATA_V2 */
    Buffer zeros;                /* a bitmap of the levels: that start a list, or else are null */
    Runs definitions;            /* in lists */
    ValueDecoder values;
} ParquetColumn;

/* Decodes the next `rows` rows into an empty builder. After false, it can only be freed. */
bool parquet_column_read(ParquetColumn *column, PageFile *file, size_t rows, ColumnBuilder *out);

/* Frees all but the loans in its PageMemory. */
void parquet_column_free(ParquetColumn *column);

#endif
