/* Walks tf.train.Example and SequenceExample, in any form that protobuf allows. */
#ifndef TFSHARD_EXAMPLE_H
#define TFSHARD_EXAMPLE_H

#include "cursor.h"

/* The list that a Feature holds. The numbers are those of the Feature's fields. */
typedef enum { KIND_NONE, KIND_BYTES, KIND_FLOAT, KIND_INT64 } Kind;

typedef enum { WALK_END, WALK_FOUND, WALK_MALFORMED } Walk;

/* All of these messages keep their first member, and some their second, in these two fields. */
enum { TAG_FIRST = TAG(1, WIRE_BYTES), TAG_SECOND = TAG(2, WIRE_BYTES) };

typedef struct {
    Cursor record, map;
    bool with_lists, in_lists;
} Entries;

typedef struct {
    Cursor key;
    Cursor value; /* a FeatureList if `sequence`, else a Feature */
    bool sequence;
    size_t size; /* of the whole entry, in the record */
} Entry;

/* Without `with_lists`, a SequenceExample's feature lists are passed over like unknown fields. */
static inline Entries entries_open(Cursor record, bool with_lists) {
    return (Entries){record, {record.at, record.at}, with_lists, false};
}

ALWAYS_INLINE bool entry_parse(Cursor body, Entry *entry) {
    Cursor usual = body;
    if (LIKELY(cursor_expect(&usual, TAG_FIRST, &entry->key) &&
               cursor_expect(&usual, TAG_SECOND, &entry->value) && cursor_done(usual)))
        return true;
    entry->key = entry->value = (Cursor){body.at, body.at};
    for (Field field; !cursor_done(body);) {
        if (!cursor_field(&body, &field)) return false;
        if (field.tag == TAG_FIRST) entry->key = field.body;
        if (field.tag == TAG_SECOND) {
            /* Parsers disagree on what two values in one entry mean. */
            if (!cursor_done(entry->value)) return false;
            entry->value = field.body;
        }
    }
    return true;
}

/* The record's next key and value. Where a key repeats, the last one counts. */
ALWAYS_INLINE Walk entries_next(Entries *entries, Entry *entry) {
    for (Field field;;) {
        while (UNLIKELY(cursor_done(entries->map))) {
            if (cursor_done(entries->record)) return WALK_END;
            if (!cursor_field(&entries->record, &field)) return WALK_MALFORMED;
            entries->in_lists = entries->with_lists && field.tag == TAG_SECOND;
            if (field.tag == TAG_FIRST || entries->in_lists) entries->map = field.body;
        }
        const uint8_t *start = entries->map.at;
        if (UNLIKELY(!cursor_expect(&entries->map, TAG_FIRST, &field.body))) {
            if (!cursor_field(&entries->map, &field)) return WALK_MALFORMED;
            if (field.tag != TAG_FIRST) continue;
        }
        entry->sequence = entries->in_lists;
        entry->size = (size_t)(entries->map.at - start);
        return entry_parse(field.body, entry) ? WALK_FOUND : WALK_MALFORMED;
    }
}

/* The next Feature of a FeatureList. */
static inline Walk steps_next(Cursor *feature_list, Cursor *feature) {
    for (Field field; !cursor_done(*feature_list);) {
        if (!cursor_field(feature_list, &field)) return WALK_MALFORMED;
        *feature = field.body;
        if (field.tag == TAG_FIRST) return WALK_FOUND;
    }
    return WALK_END;
}

/* A Feature's values, in runs: one bytes value, or any number of packed floats or varints. */
typedef struct {
    Kind kind;
    Cursor list, rest;
} Runs;

ALWAYS_INLINE bool runs_open(Cursor feature, Runs *runs) {
    *runs = (Runs){KIND_NONE, {feature.end, feature.end}, {feature.end, feature.end}};
    for (Field field; !cursor_done(feature);) {
        if (!cursor_field(&feature, &field)) return false;
        uint32_t number = field.tag >> 3;
        /* Another kind replaces the lists before it. The same kind adds to them. */
        if ((field.tag & 7) == WIRE_BYTES && number <= KIND_INT64 && number != runs->kind)
            *runs = (Runs){(Kind)number, field.body, feature};
    }
    return true;
}

ALWAYS_INLINE Walk runs_next(Runs *runs, Cursor *run) {
    for (Field field;;) {
        while (cursor_done(runs->list)) {
            if (LIKELY(cursor_done(runs->rest))) return WALK_END;
            if (!cursor_field(&runs->rest, &field)) return WALK_MALFORMED;
            if (field.tag == TAG((uint32_t)runs->kind, WIRE_BYTES)) runs->list = field.body;
        }
        if (!cursor_field(&runs->list, &field)) return WALK_MALFORMED;
        *run = field.body;
        if (LIKELY(field.tag == TAG_FIRST) ||
            (field.tag == TAG(1, WIRE_VARINT) && runs->kind == KIND_INT64) ||
            (field.tag == TAG(1, WIRE_FIXED32) && runs->kind == KIND_FLOAT))
            return WALK_FOUND;
    }
}

#endif
