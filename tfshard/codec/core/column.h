/* A Column: what one key holds, in all the records that are being encoded.
 *
 * A cell is one Feature message. A record has one cell of each Column, or, of a feature list, one
 * for each step. */
#ifndef TFSHARD_COLUMN_H
#define TFSHARD_COLUMN_H

#include "example.h"
#include "values.h"
#include "varints.h"

/* Writers store whole words, and may scribble on this many bytes past what they write. */
enum { WRITE_SLACK = 16 };

/* What precedes the value in a plain Column's map entry, if every length in it takes one byte. */
typedef struct {
    uint8_t bytes[0x80 + WRITE_SLACK];   /* for a value of no bytes */
    uint8_t lengths[0x80 + WRITE_SLACK]; /* 0xff where the value's size has to be added */
} ShortHead;

/* What the map entries of all cells with the same number of values have in common. */
typedef struct {
    uint64_t size; /* 0 until it is known */
    uint8_t *head; /* the first entry that was written. All but its values are the same. */
} EntryPattern;

enum { PATTERN_COUNT = 256 }; /* longer cells take most of their time to copy */

typedef struct {
    Cursor key;
    Kind kind;
    Values values;
    size_t cells;
    Bitmap present;         /* which cells are not null */
    const int64_t *offsets; /* of each cell's values; NULL if each has one */

    uint32_t dtype;      /* if not 0, each cell is one serialized tensor */
    const int64_t *dims; /* a negative one stands for the cell's number of values */
    size_t dim_count;
    const int64_t *dim_offsets; /* of each cell's dims; NULL if each has them all */

    const int64_t *steps; /* of each record's cells; NULL unless it is a feature list */
    Bitmap listed;        /* which records have the feature list */

    /* Filled in by the encoder. */
    uint8_t *key_field; /* the key with its tag and length, then WRITE_SLACK bytes */
    size_t key_field_size;
    ShortHead *short_head; /* if the Column is plain, and its key leaves room */
    uint64_t *contents; /* cell_content_size, of each cell that cell_write will be given */
    EntryPattern *patterns; /* by a cell's number of values, if the Column has patterns */
    uint64_t bytes;     /* that it takes in all records */
    bool has_bad_text;
} Column;

/* One value a record: the common case, which has loops of its own. */
static inline bool column_is_plain(const Column *column) {
    return !column->offsets && !column->dtype && !column->steps;
}

/* Lists of floats and tensors of numbers: an entry ends with the cell's bytes, as they are. */
static inline bool column_has_patterns(const Column *column) {
    bool is_copied = column->dtype ? !is_string(column->values.type) : column->kind == KIND_FLOAT;
    return is_copied && column->offsets && !column->dim_offsets && !column->steps;
}

/* Whether its offsets stay within what they point into. The functions below rely on it. */
bool column_is_sound(const Column *column, size_t rows);

/* Whether a cell that is present holds text that is not UTF-8. */
bool column_has_bad_text(const Column *column);

/* The size of a cell's packed numbers, of its strings as fields, or of its tensor. */
uint64_t cell_content_size(const Column *column, size_t cell);

/* Strings are fields already, and an empty list has no field. */
static inline uint64_t list_size(const Column *column, uint64_t content) {
    bool is_bare = !content || (column->kind == KIND_BYTES && !column->dtype);
    return is_bare ? content : field_size(content);
}

/* The size of a cell's Feature message, and the message. Both need `contents`. */
ALWAYS_INLINE uint64_t cell_size(const Column *column, size_t cell) {
    if (!bitmap_has(column->present, cell)) return 0;
    return field_size(list_size(column, column->contents[cell]));
}

uint8_t *cell_write(const Column *column, size_t cell, uint8_t *at);

#endif
