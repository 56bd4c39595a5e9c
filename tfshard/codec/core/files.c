#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64

#include "files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

bool files_are_paths(const char *paths, size_t size, size_t count) {
    size_t ends = 0;
    for (size_t i = 0; i < size; i++) ends += paths[i] == 0;
    return ends == count && (!size || !paths[size - 1]);
}

/* Returns false for anything but a regular file whose time fits. */
static bool modified_at(const struct stat *status, int64_t *time) {
#ifdef __APPLE__
    const struct timespec at = status->st_mtimespec;
#else
    const struct timespec at = status->st_mtim;
#endif
    return S_ISREG(status->st_mode) && !__builtin_mul_overflow(at.tv_sec, 1000000000, time) &&
           !__builtin_add_overflow(*time, at.tv_nsec, time);
}

void files_stat(const char *paths, size_t count, int64_t *sizes, int64_t *times) {
    for (size_t i = 0; i < count; i++, paths += strlen(paths) + 1) {
        struct stat status;
        sizes[i] = FILES_UNKNOWN, times[i] = 0;
        if (lstat(paths, &status)) continue;
        if (S_ISLNK(status.st_mode)) sizes[i] = FILES_LINK;
        else if (modified_at(&status, &times[i])) sizes[i] = status.st_size;
    }
}

static bool read_file(const char *path, int64_t size, int64_t time, uint8_t *out) {
    /* Without O_NONBLOCK, opening a pipe waits for a writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return false;
    struct stat status;
    int64_t found;
    bool is_read = read(fd, out, (size_t)size) == size && !fstat(fd, &status) &&
                   status.st_size == size && modified_at(&status, &found) && found == time;
    return !close(fd) && is_read;
}

size_t files_read(const char *paths, Ranges ranges, const int64_t *times, uint8_t *out) {
    size_t i = 0;
    for (; i < ranges.count; i++, paths += strlen(paths) + 1)
        if (!read_file(paths, ranges.stops[i] - ranges.starts[i], times[i], out + ranges.starts[i]))
            break;
    return i;
}
