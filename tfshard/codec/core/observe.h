/* Looks at records that have no schema. schemas/infer.py decides what the figures mean. */
#ifndef TFSHARD_OBSERVE_H
#define TFSHARD_OBSERVE_H

#include "example.h"
#include "frame.h"

/* These, and the layout of KeyFigures, are repeated in schemas/observation.py. */
enum { OBSERVED_KEYS = 1 << 16, OBSERVED_RANK = 8 };

/* Over no values, a minimum is INT64_MAX and a maximum is -1. */
typedef struct {
    int64_t records, value_bytes, control_bytes, not_utf8, not_tensor;
    int64_t first[KIND_INT64]; /* the first row with a value of each kind */
    int64_t empty_kind;        /* of a list without values */
    int64_t min_values, max_values, min_dtype, max_dtype, min_rank, max_rank;
    int64_t min_sizes[OBSERVED_RANK], max_sizes[OBSERVED_RANK];
} KeyFigures;

typedef struct {
    Cursor name; /* within the block */
    bool sequence;
    size_t last_row;
    uint32_t next; /* the key that came after it last time, which is the best guess */
    KeyFigures figures;
} SeenKey;

/* Flags. A record with none holds nothing that says what it is. */
typedef enum {
    SORT_EXAMPLE = 1,  /* it has a feature with a kind, or a feature list */
    SORT_STRAY = 2,    /* it is no Example, even if it parses as one, and adds no figures */
    SORT_EXTENDED = 4, /* it is an Example that has unknown fields too */
} RecordSort;

/* Start with {0}. `keys` is the caller's to free. */
typedef struct {
    SeenKey *keys;
    size_t key_count;
    bool overflowed; /* there were more than OBSERVED_KEYS, so the figures are incomplete */
    FrameStatus damage;
    size_t damaged_row;
} Observation;

/* Writes each record's RecordSort, up to the first damaged one. False if memory runs out. */
bool observe_block(const Block *block, uint8_t *sorts, Observation *observation);

/* Adds what a bytes value is, text or tensor or neither, to its key's figures. */
void observe_bytes(KeyFigures *figures, Cursor value);

/* The bytes below a space, other than tabs and line ends. */
size_t count_controls(Cursor text);

static inline void widen_range(int64_t *min, int64_t *max, int64_t value) {
    if (value < *min) *min = value;
    if (value > *max) *max = value;
}

/* The number of varints in a packed run. False if the last one is cut short. */
ALWAYS_INLINE bool count_varints(Cursor run, size_t *count) {
    size_t continued = 0;
    const uint8_t *at = run.at;
    for (; run.end - at >= 8; at += 8)
        continued += (size_t)((load64(at) >> 7 & 0x0101010101010101u) * 0x0101010101010101u >> 56);
    for (; at < run.end; at++) continued += *at >> 7;
    *count += cursor_left(run) - continued;
    return cursor_done(run) || run.end[-1] < 0x80;
}

#endif
