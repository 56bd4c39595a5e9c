/* Walks a tar archive's headers, and groups its members into WebDataset's samples. */
#ifndef TFSHARD_TAR_SAMPLES_H
#define TFSHARD_TAR_SAMPLES_H

#include "tar_entry.h"

/* As in tfshard/codec/tar_walk.py. */
enum { TAR_MOST_FIELDS = 1000 };
#define TAR_MOST_SAMPLE_BYTES (((int64_t)1 << 31) - (16 << 20))

typedef struct {
    int64_t data, size; /* its bytes in the archive */
    int64_t field;      /* its number among the walk's fields */
    int64_t kind;       /* a TarKind */
    int64_t key_size;   /* 0, unless it is the first of its sample */
} TarMember;

/* What one walk hands to the next, along with the key. */
typedef struct {
    int64_t position;
    int64_t sample_bytes; /* of the last sample so far, with its headers */
    int64_t is_ended;     /* the last entry was a block of zeros */
} TarPlace;

/* Start with zeros but for the first four, and end with tar_walk_free. */
typedef struct {
    TarPlace place;
    Buffer key;      /* of the last sample, if that may go on */
    int64_t limit;   /* samples that start here or later are left */
    bool needs_data; /* a member is given only once the window holds its bytes */

    Buffer members; /* of TarMember */
    Buffer keys;    /* of the samples that start, one after another */
    Buffer fields;  /* their distinct names, likewise */
    size_t field_count, field_offsets[TAR_MOST_FIELDS + 1];
    uint16_t field_slots[2048]; /* a hash table of their numbers plus one */
    Buffer fieldless, symbolic_link; /* the name of the first such member that was passed over */
    TarEntry entry;                  /* the last that was read */
} TarWalk;

/* Goes on until it has a reason to stop, which is TAR_OK once it holds many members. */
TarStatus tar_walk(TarWalk *walk, TarInput *input);
void tar_walk_free(TarWalk *walk);

#endif
