#define _POSIX_C_SOURCE 200809L
#define _FILE_OFFSET_BITS 64

#include "tar_input.h"

#include <errno.h>
#include <unistd.h>

/* The least covers the small members between two images. */
enum { LEAST_READ = 8 << 10, MOST_READ_AHEAD = 128 << 10 };

/* Reads further ahead for as long as members lie close together. */
static TarStatus refill(TarInput *input, int64_t start, int64_t size) {
    int64_t held = (int64_t)cursor_left(input->window);
    int64_t ahead = start - (input->window_start + held) < LEAST_READ ? 2 * held : 0;
    ahead = ahead < LEAST_READ ? LEAST_READ : ahead > MOST_READ_AHEAD ? MOST_READ_AHEAD : ahead;
    size_t room = (size_t)(size > ahead ? size : ahead), done = 0;
    if (!buffer_reserve(&input->read_ahead, room)) return TAR_NO_MEMORY;
    uint8_t *data = input->read_ahead.data;
    while (done < (size_t)size) {
        ssize_t got = pread(input->fd, data + done, room - done, (off_t)start + (off_t)done);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return input->error = errno, TAR_READ_FAILED;
        if (!got) return TAR_CUT;
        done += (size_t)got;
    }
    input->window = cursor_over(data, done), input->window_start = start;
    return TAR_OK;
}

TarStatus tar_fetch(TarInput *input, int64_t start, int64_t size, Cursor *bytes) {
    if (start + size > input->size) return TAR_CUT;
    if (start < input->window_start ||
        start + size > input->window_start + (int64_t)cursor_left(input->window)) {
        input->wanted = start + size;
        TarStatus status = input->fd < 0 ? TAR_NEEDS_BYTES : refill(input, start, size);
        if (status) return status;
    }
    *bytes = cursor_over(input->window.at + (start - input->window_start), (size_t)size);
    return TAR_OK;
}
