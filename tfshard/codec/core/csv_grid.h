/* The cells of regular CSV rows: all of one width, with quotes only around whole cells. */
#ifndef TFSHARD_CSV_GRID_H
#define TFSHARD_CSV_GRID_H

#include "csv_window.h"

typedef struct {
    Cursor text;
    int quote;
    /* `width + 1` for each row: where each cell starts, and one more than where the last ends. */
    const uint32_t *bounds;
    size_t rows, width;
    bool has_doubled; /* some cell holds a doubled quote */
} CsvGrid;

typedef struct {
    Cursor text; /* without its outer quotes. Doubled ones are still doubled */
    bool quoted;
} CsvCell;

/* Words that stand for a missing value. */
typedef struct {
    const uint8_t *data;
    const int32_t *offsets;
    size_t count;
    bool may_end[256]; /* whether any ends with this byte */
} CsvWords;

/* The bytes of some cells. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
} CsvBytes;

/* An Arrow validity bitmap with its count of nulls. */
typedef struct {
    uint8_t *bits;
    int64_t nulls;
} CsvValidity;

/* Room that a CsvBytes needs past its cells, since short ones are copied as whole blocks. */
enum { CSV_SLACK = 16 };

/* Fills the bounds of exactly `rows` rows of `width` cells, and skips empty lines. False for any
 * other text. */
bool csv_split(Cursor text, CsvDialect dialect, uint32_t *bounds, size_t rows, size_t width,
               bool *has_doubled);

/* False unless the offsets ascend within the data. */
bool csv_words_init(CsvWords *words, Cursor data, const int32_t *offsets, size_t count);

/* Appends a column's cells, and writes `rows + 1` offsets that count from its first. An empty cell
 * is null, unless it is quoted. False if `out` is too small. */
bool csv_texts(const CsvGrid *grid, size_t column, CsvBytes *out, int32_t *offsets,
               CsvValidity *valid);

/* A cell. Bounds that do not fit the text give an empty one. */
ALWAYS_INLINE CsvCell csv_cell(const CsvGrid *grid, size_t row, size_t column) {
    size_t stride = grid->width + 1, size = cursor_left(grid->text);
    const uint32_t *bounds = grid->bounds + row * stride + column;
    if (row + 24 < grid->rows) { /* a column's cells lie too far apart for the processor to guess */
        __builtin_prefetch(bounds + 24 * stride);
        __builtin_prefetch((const void *)((uintptr_t)grid->text.at + bounds[8 * stride]));
    }
    size_t start = bounds[0], stop = (size_t)bounds[1] - 1;
    if (UNLIKELY(start > stop || stop > size || start == size))
        return (CsvCell){{grid->text.at, grid->text.at}, false};
    bool quoted = (grid->text.at[start] == grid->quote) & (stop - start >= 2);
    return (CsvCell){{grid->text.at + start + quoted, grid->text.at + stop - quoted}, quoted};
}

static inline bool csv_is_null(CsvCell cell) { return cursor_done(cell.text) & !cell.quoted; }

/* Up to 8 bytes from the start of a part of the grid's text, with zeros for those past it. */
ALWAYS_INLINE uint64_t csv_load(const CsvGrid *grid, Cursor part) {
    size_t size = cursor_left(part) < 8 ? cursor_left(part) : 8;
    if (LIKELY(grid->text.end - part.at >= 8))
        return load64(part.at) & ~(~0ull << 4 * size << 4 * size);
    uint64_t bytes = 0;
    for (size_t i = 0; i < size; i++) bytes |= (uint64_t)part.at[i] << 8 * i;
    return bytes;
}

/* Whether a cell's text, with its quotes still doubled, is one of the words. */
ALWAYS_INLINE bool csv_is_word(const CsvWords *words, Cursor text) {
    if (LIKELY(!cursor_done(text) && !words->may_end[text.end[-1]])) return false;
    for (size_t i = 0; i < words->count; i++) {
        size_t size = (size_t)(words->offsets[i + 1] - words->offsets[i]);
        if (size == cursor_left(text) && !memcmp(words->data + words->offsets[i], text.at, size))
            return true;
    }
    return false;
}

void csv_append_undoubled(CsvBytes *out, Cursor text, int quote);

/* Appends a cell's value. False if there is no room. */
ALWAYS_INLINE bool csv_append(CsvBytes *out, const CsvGrid *grid, CsvCell cell) {
    size_t size = cursor_left(cell.text);
    if (UNLIKELY(size + CSV_SLACK > out->capacity - out->size)) return false;
    if (grid->has_doubled && cell.quoted) {
        csv_append_undoubled(out, cell.text, grid->quote);
        return true;
    }
    if (LIKELY(size <= CSV_SLACK && grid->text.end - cell.text.at >= CSV_SLACK))
        memcpy(out->data + out->size, cell.text.at, CSV_SLACK);
    else
        memcpy(out->data + out->size, cell.text.at, size);
    out->size += size;
    return true;
}

/* Sets the next row's bit. Rows must come in order, from 0. */
ALWAYS_INLINE void csv_set_valid(CsvValidity *valid, size_t row, bool is_valid) {
    unsigned before = row % 8 ? valid->bits[row / 8] : 0;
    valid->bits[row / 8] = (uint8_t)(before | (unsigned)is_valid << row % 8);
    valid->nulls += !is_valid;
}

#endif
