/* System calls on many small files at once. `paths` holds `count` paths, each ended by a NUL. */
#ifndef TFSHARD_FILES_H
#define TFSHARD_FILES_H

#include "ranges.h"

/* Whether `size` bytes are exactly `count` such paths. The functions below rely on it. */
bool files_are_paths(const char *paths, size_t size, size_t count);

/* Gives each regular file's size and modification time in nanoseconds, without following a link.
 * Anything else gets one of these as its size. */
enum { FILES_UNKNOWN = -1, FILES_LINK = -2 };
void files_stat(const char *paths, size_t count, int64_t *sizes, int64_t *times);

/* Reads each file into its range of `out`, and returns how many it read. It stops at the first
 * that fails, or that afterwards has another size than its range or another time than given. */
size_t files_read(const char *paths, Ranges ranges, const int64_t *times, uint8_t *out);

#endif
