#define _POSIX_C_SOURCE 200809L

#include "parquet_pages.h"

#include <errno.h>
#include <unistd.h>

#include "snappy.h"
#include "values.h"

enum {
    WINDOW_BYTES = 16 << 10,
    USUAL_HEADER_BYTES = 64,
    MOST_HEADER_BYTES = 1 << 20,
    SMALL_PAGE_BYTES = 64 << 10,
    POOLED_BYTES = 128 << 10, /* from here on malloc may map fresh pages, which is slow */
    LONGEST_SNAPPY_HEAD = 5,
    MOST_SNAPPY_RATIO = 22, /* three bytes can stand for 64 */
};

bool page_file_read(const PageFile *file, uint64_t start, uint8_t *out, size_t size) {
    while (size) {
        ssize_t count = pread(file->descriptor, out, smaller(size, 1 << 30), (off_t)start);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return false;
        start += (size_t)count, out += count, size -= (size_t)count;
    }
    return true;
}

/* Gives bytes from `start` on: at least `least` of them, but none from `stop` on. */
static bool peek(PageFile *file, uint64_t start, uint64_t stop, size_t least, Cursor *bytes) {
    if (start >= stop || stop > file->size) return false;
    Buffer *window = &file->window;
    least = smaller(least, stop - start);
    if (start < file->window_start || start + least > file->window_start + window->size) {
        size_t size = smaller(least > WINDOW_BYTES ? least : WINDOW_BYTES, file->size - start);
        window->size = 0;
        if (!buffer_reserve(window, size) || !page_file_read(file, start, window->data, size))
            return false;
        window->size = size, file->window_start = start;
    }
    size_t skip = start - file->window_start;
    *bytes = cursor_over(window->data + skip, smaller(window->size - skip, stop - start));
    return true;
}

bool page_read_header(PageFile *file, uint64_t *position, uint64_t stop, PageHeader *header) {
    for (size_t least = USUAL_HEADER_BYTES; least <= MOST_HEADER_BYTES; least *= 4) {
        Cursor bytes;
        if (!peek(file, *position, stop, least, &bytes)) return false;
        const uint8_t *start = bytes.at;
        if (!page_header_parse(&bytes, header)) continue;
        *position += (size_t)(bytes.at - start);
        return header->stored_size <= stop - *position &&
               levels_size(header) <= smaller(header->stored_size, header->size);
    }
    return false;
}

/* Long literals go from the file straight to their place. */
static bool read_snappy(PageFile *file, uint64_t start, uint64_t stop, uint8_t *out, size_t size) {
    SnappyOutput output = {out, out, out + size};
    for (bool is_first = true; start < stop; is_first = false) {
        Cursor input;
        uint64_t declared;
        size_t missing;
        if (!peek(file, start, stop, LONGEST_SNAPPY_HEAD, &input)) return false;
        const uint8_t *before = input.at;
        if (is_first && (!cursor_varint(&input, &declared) || declared != size)) return false;
        if (!snappy_decode(&input, &output, &missing) || input.at == before) return false;
        start += (size_t)(input.at - before);
        if (missing > stop - start || !page_file_read(file, start, output.at, missing))
            return false;
        start += missing, output.at += missing;
    }
    return output.at == output.end;
}

static uint8_t *room_for(PageFile *file, PageMemory *memory, size_t size) {
    if (size >= POOLED_BYTES) return file->allocate(file, &memory->loan, size);
    return buffer_reserve(&memory->own, size) ? memory->own.data : NULL;
}

bool page_read_body(PageFile *file, uint64_t codec, uint64_t start, const PageHeader *header,
                    PageMemory *memory, Cursor *body) {
    size_t levels = levels_size(header);
    size_t size = header->size - levels, stored = header->stored_size - levels;
    if (!header->is_compressed || !stored) codec = CODEC_NONE;
    if (codec == CODEC_NONE && size != stored) return false;
    if (codec == CODEC_SNAPPY && size / MOST_SNAPPY_RATIO > stored) return false;
    /* Snappy's own library is quicker, once there is enough to decode to pay for the call. */
    bool is_light = size <= SMALL_PAGE_BYTES || stored >= size - size / 64;
    const uint8_t *data;
    if (header->crc < 0 && (codec == CODEC_NONE || (codec == CODEC_SNAPPY && is_light))) {
        uint8_t *out = room_for(file, memory, size);
        start += levels;
        if (!out || !(codec == CODEC_NONE ? page_file_read(file, start, out, size)
                                          : read_snappy(file, start, start + stored, out, size)))
            return false;
        data = out;
    } else if (!(data = file->unpack(file, &memory->loan, codec, start, header))) {
        return false;
    }
    *body = cursor_over(data, size);
    return true;
}
