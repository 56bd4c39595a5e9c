/* The bytes of a tar archive: a local file, or a window on a stream that the caller moves. */
#ifndef TFSHARD_TAR_INPUT_H
#define TFSHARD_TAR_INPUT_H

#include "buffer.h"

/* Why a walk has stopped. As in tfshard/codec/tar_walk.py. */
typedef enum {
    TAR_OK,           /* it can go on */
    TAR_AT_LIMIT,     /* the next sample starts at or after the limit */
    TAR_END,          /* of a whole archive */
    TAR_NEEDS_BYTES,  /* the window has to reach `wanted` */
    TAR_CUT,          /* the bytes end before the archive does */
    TAR_BAD_HEADER,
    TAR_LARGE_SAMPLE,
    TAR_MANY_FIELDS,
    TAR_NO_MEMORY,
    TAR_READ_FAILED,  /* with `error` */
} TarStatus;

/* No position or size is larger, so a sum of a few cannot overflow. */
#define TAR_MOST_BYTES ((int64_t)1 << 60)

typedef struct {
    int fd;       /* or -1, if there is only the window */
    int64_t size; /* TAR_MOST_BYTES, while a stream's end has not been seen */
    Cursor window;
    int64_t window_start, wanted;
    Buffer read_ahead; /* a file's window, which is the owner's to free */
    int error;
} TarInput;

/* Gives `size` bytes from `start`. They last until the next call. */
TarStatus tar_fetch(TarInput *input, int64_t start, int64_t size, Cursor *bytes);

#endif
