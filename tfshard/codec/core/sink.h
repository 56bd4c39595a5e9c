/* A Sink: what one key is expected to hold, and the flat buffers that its values are decoded into.
 *
 * It mirrors a Column: a cell is one Feature message, and a feature list has one for each step. */
#ifndef TFSHARD_SINK_H
#define TFSHARD_SINK_H

#include "buffer.h"
#include "example.h"
#include "values.h"

typedef enum {
    PART_PRESENT,     /* for each cell, whether it is not null: bytes while decoding, then bits */
    PART_OFFSETS,     /* of each cell's values, if their count varies */
    PART_ITEMS,       /* the numbers, or the strings' offsets */
    PART_DATA,        /* the strings' bytes */
    PART_DIMS,        /* the tensors' shapes, if they are kept */
    PART_DIM_OFFSETS, /* of each cell's dims */
    PART_LISTED,      /* for each record, whether it has the feature list; like PART_PRESENT */
    PART_STEPS,       /* of each record's cells, in a feature list */
    PART_COUNT,
} Part;

typedef struct {
    Cursor key;
    bool sequence;
    Kind kind;
    ValueType type;
    int64_t count; /* of values in each cell, or -1. If fixed, a null cell gets that many zeros. */

    uint32_t dtype;       /* if not 0, each cell is one serialized tensor */
    const int64_t *shape; /* NULL if the rank varies; -1 where a dimension does */
    size_t rank;
    bool keeps_shapes;

    /* If set, in a Sink of one value a record, a long string is not copied: it counts as empty,
     * and `skipped` gets a Skipped for it. */
    bool skips_long;
    Buffer skipped;

    Buffer parts[PART_COUNT];
    size_t nulls;    /* cells */
    uint64_t values; /* so far */
    uint64_t bytes;  /* that its entries take in the records */
} Sink;

typedef struct {
    uint64_t index; /* among the Sink's values */
    Cursor string;  /* in the block */
} Skipped;

typedef enum { PROBLEM_NONE, PROBLEM_RECORD, PROBLEM_TOO_MUCH, PROBLEM_NO_MEMORY } Problem;

/* Why decoding stopped, and what all Sinks of one block share. The caller owns it. */
typedef struct {
    Problem problem;
    size_t row;
    const Sink *sink; /* NULL where the record as a whole is at fault */
    char reason[256];
    uint64_t implied_bytes; /* that tensors declared without holding them */
} Outcome;

/* These return false, for the caller to return in turn. */
bool fail(Outcome *outcome, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
bool fail_no_memory(Outcome *outcome) __attribute__((cold));

/* Each function that returns a bool returns false if it fills in `outcome`. */
bool sink_start(Sink *sink, Outcome *outcome);

/* Adds `count` records, given each one's Feature or FeatureList: {0} if it has none. Bytes may be
 * read up to `limit`, the end of the block. Returns how many it added before a fault. */
size_t sink_add_rows(Sink *sink, const Cursor *values, size_t count, const uint8_t *limit,
                     Outcome *outcome);

/* The fast way for a Sink of one value a record. It stops at anything unusual, faults included. */
size_t sink_add_plain(Sink *sink, const Cursor *features, size_t count, const uint8_t *limit);

/* The fast way for a Sink of one tensor of numbers a record. It stops as sink_add_plain does. */
size_t sink_add_usual_tensors(Sink *sink, const Cursor *features, size_t count);

/* Adds a cell of one string. */
bool sink_add_raw(Sink *sink, Cursor payload, Outcome *outcome);

/* These add values to the cell that is being read. */
bool sink_add_string(Sink *sink, Cursor string, Outcome *outcome);
bool sink_add_integers(Sink *sink, ValueType type, Cursor run, Outcome *outcome);
bool sink_add_zeros(Sink *sink, uint64_t count, Outcome *outcome);
bool sink_add_tensor(Sink *sink, Cursor proto, Outcome *outcome);

#endif
