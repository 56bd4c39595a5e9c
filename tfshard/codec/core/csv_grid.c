#include "csv_grid.h"

/* Writes the place after each of these delimiters. NULL if that would pass `end`. */
ALWAYS_INLINE uint32_t *add_cells(uint32_t *out, const uint32_t *end, size_t at, uint64_t bits) {
    for (; bits; bits &= bits - 1) {
        if (UNLIKELY(out == end)) return NULL;
        *out++ = (uint32_t)(at + lowest_bit(bits) + 1);
    }
    return out;
}

bool csv_split(Cursor text, CsvDialect dialect, uint32_t *bounds, size_t rows, size_t width,
               bool *has_doubled) {
    size_t size = cursor_left(text), start = 0;
    if (!rows || !width || size > INT32_MAX - CSV_WINDOW) return false;
    /* The row's bounds from its second on go to `out`. Past the last row, none has room. */
    uint32_t *row = bounds, *out = row + 1, *end = row + width;
    CsvWindow window = CSV_START;
    uint64_t doubled = 0;
    for (size_t at = 0; at <= size; at += CSV_WINDOW) {
        window = csv_window((Cursor){text.at + at, text.end}, dialect, window);
        if (window.irregular) return false;
        doubled |= window.doubled;
        uint64_t delimiters = window.delimiters & ~window.inside;
        for (uint64_t ends = window.line_ends & ~window.inside; ends; ends &= ends - 1) {
            size_t stop = at + lowest_bit(ends);
            if (stop > start) {
                uint64_t own = delimiters & (ends ^ (ends - 1));
                delimiters ^= own;
                if (!rows-- || add_cells(out, end, at, own) != end) return false;
                row[0] = (uint32_t)start;
                *end = (uint32_t)(stop + 1);
                row = out = end = end + 1;
                if (rows) out = row + 1, end = row + width;
            }
            start = stop + 1;
        }
        if (!(out = add_cells(out, end, at, delimiters))) return false;
    }
    *has_doubled = doubled != 0;
    return !rows && !(window.inside >> 63);
}

bool csv_words_init(CsvWords *words, Cursor data, const int32_t *offsets, size_t count) {
    *words = (CsvWords){.data = data.at, .offsets = offsets, .count = count};
    for (size_t i = 0; i < count; i++) {
        int32_t start = offsets[i], stop = offsets[i + 1];
        if (start < 0 || stop < start || (size_t)stop > cursor_left(data)) return false;
        if (stop > start) words->may_end[data.at[stop - 1]] = true;
    }
    return true;
}

void csv_append_undoubled(CsvBytes *out, Cursor text, int quote) {
    while (!cursor_done(text)) {
        const uint8_t *found = memchr(text.at, quote, cursor_left(text));
        size_t size = found ? (size_t)(found + 1 - text.at) : cursor_left(text);
        memcpy(out->data + out->size, text.at, size);
        out->size += size;
        text.at += size + (size < cursor_left(text));
    }
}

bool csv_texts(const CsvGrid *shared, size_t column, CsvBytes *out, int32_t *offsets,
               CsvValidity *valid) {
    /* Copies, which the compiler need not load again after each byte that is stored. */
    const CsvGrid grid = *shared;
    CsvBytes bytes = *out;
    CsvValidity validity = *valid;
    offsets[0] = 0;
    for (size_t row = 0; row < grid.rows; row++) {
        CsvCell cell = csv_cell(&grid, row, column);
        if (!csv_append(&bytes, &grid, cell)) return false;
        offsets[row + 1] = (int32_t)(bytes.size - out->size);
        csv_set_valid(&validity, row, !csv_is_null(cell));
    }
    *out = bytes;
    *valid = validity;
    return true;
}
