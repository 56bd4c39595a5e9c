/* Builds a record batch of flat columns and lists, and lends it by Arrow's C data interface. */
#ifndef TFSHARD_ARROW_BATCH_H
#define TFSHARD_ARROW_BATCH_H

#include "buffer.h"

/* Its layout is fixed by https://arrow.apache.org/docs/format/CDataInterface.html. */
typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

/* The most values that one call takes, so that its scratch arrays stay in the nearest cache. */
enum { SPAN_VALUES = 1024, SPAN_WORDS = SPAN_VALUES / 64 };

/* Which of up to SPAN_VALUES values are null. */
typedef struct {
    size_t count;
    uint64_t words[SPAN_WORDS]; /* a bit for each; not read if `count` is 0 */
} Nulls;

/* An Arrow array that is being built. */
typedef struct {
    size_t length, null_count;
    Buffer validity; /* as far as the last null */
    Buffer items;    /* numbers, or offsets */
    Buffer data;     /* the strings' bytes */
} ArrayBuilder;

/* Counts `count` more values. Their items are the caller's to add. */
bool builder_extend(ArrayBuilder *array, size_t count, const Nulls *nulls);

typedef struct {
    ArrayBuilder lists, values;
    /* For the builder to set: */
    bool has_lists, has_strings;
    bool keeps_validity; /* of the values, even if none is null */
} ColumnBuilder;

/* It lives until its maker and its borrower, on any thread, have both let go of it. */
typedef struct ArrowBatch ArrowBatch;

/* An empty batch, or NULL if memory runs out. */
ArrowBatch *batch_new(size_t columns);

ColumnBuilder *batch_column(ArrowBatch *batch, size_t number);

/* Fills `out`, which Arrow takes as a struct array. False if memory runs out. */
bool batch_lend(ArrowBatch *batch, size_t rows, ArrowArray *out);

/* The maker lets go. */
void batch_drop(ArrowBatch *batch);

#endif
