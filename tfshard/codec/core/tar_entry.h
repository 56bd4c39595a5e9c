/* Reads one entry of a tar archive: v7, ustar, GNU or pax. */
#ifndef TFSHARD_TAR_ENTRY_H
#define TFSHARD_TAR_ENTRY_H

#include "tar_input.h"

enum { TAR_BLOCK = 512 };

/* The first three are as in tfshard/codec/tar_walk.py. */
typedef enum {
    TAR_FILE,
    TAR_HARD_LINK,
    TAR_SPARSE_FILE,
    TAR_SYMBOLIC_LINK,
    TAR_OTHER, /* a folder, a device, a label */
    TAR_ZEROS, /* a block of those that end an archive */
} TarKind;

typedef struct {
    TarKind kind;
    int64_t data, size, next; /* where its bytes start, their number, and the next entry's start */
    Buffer name;              /* used again for each entry, and the owner's to free */
} TarEntry;

/* Reads the headers from `start` on, up to and including a member's own. */
TarStatus tar_read_entry(TarInput *input, int64_t start, TarEntry *entry);

/* Returns the offset of the first block that is a header, or -1. */
int64_t tar_find_header(Cursor blocks);

#endif
