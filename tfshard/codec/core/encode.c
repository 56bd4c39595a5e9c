#include "encode.h"

#include <stdlib.h>

#include "varints.h"

/* Records are written a tile at a time, and a tile a Column at a time. So the type is the same
 * throughout each inner loop, and a record is still in the cache when its CRC is taken. */
enum { TILE_ROWS = 64, TILE_BYTES = 256 << 10, HOPPING_ROWS = 16 };

/* What a record's last Column scribbles on is written later, when the records are sealed. */
_Static_assert((int)WRITE_SLACK <= (int)FRAME_OVERHEAD, "scribbles must stay within the frame");

static inline uint64_t entry_size(const Column *column, uint64_t value) {
    return field_size(column->key_field_size + field_size(value));
}

/* It reads and writes up to WRITE_SLACK bytes too many. */
ALWAYS_INLINE void copy_with_slack(uint8_t *to, const uint8_t *from, size_t size) {
    size_t done = 0;
    do memcpy(to + done, from + done, WRITE_SLACK);
    while ((done += WRITE_SLACK) < size);
}

ALWAYS_INLINE uint8_t *put_key(uint8_t *at, const Column *column) {
    copy_with_slack(at, column->key_field, column->key_field_size);
    return at + column->key_field_size;
}

/* All of a map entry that comes before its value, which has `value` bytes. */
ALWAYS_INLINE uint8_t *put_entry_head(uint8_t *at, const Column *column, uint64_t value) {
    at = put_head(at, TAG_FIRST, column->key_field_size + field_size(value));
    return put_head(put_key(at, column), TAG_SECOND, value);
}

/* A plain Column's value lies within four fields: the entry, the Feature, the list and its own.
 * In a short entry, each of their heads takes two bytes. */
ALWAYS_INLINE bool is_short(const Column *column, uint64_t content) {
    return column->key_field_size + 6 + content < 0x80;
}

ALWAYS_INLINE uint64_t plain_content_size(const Column *column, Kind kind, size_t row) {
    const Values *values = &column->values;
    if (kind == KIND_INT64) return varint_size(integer_at(values->items, values->type, row));
    return kind == KIND_FLOAT ? 4 : cursor_left(strings_at(values, row, row + 1));
}

/* Calls `call(column, kind, width, ...)` with constants for the commonest types, so that each gets
 * its own loop. */
#define CALL_FOR_PLAIN(call, column, ...)                                                   \
    ((column)->kind == KIND_FLOAT ? call(*(column), KIND_FLOAT, 4, __VA_ARGS__)             \
     : (column)->kind == KIND_BYTES                                                         \
         ? ((column)->values.type.width == 4 ? call(*(column), KIND_BYTES, 4, __VA_ARGS__)  \
                                             : call(*(column), KIND_BYTES, 8, __VA_ARGS__)) \
     : (column)->values.type.width == 8                                                     \
         ? call(*(column), KIND_INT64, 8, __VA_ARGS__)                                      \
         : call(*(column), KIND_INT64, (column)->values.type.width, __VA_ARGS__))

ALWAYS_INLINE uint64_t size_plain(Column column, Kind kind, size_t width, uint64_t *sizes) {
    column.values.type.width = width;
    uint64_t total = 0;
    for (size_t start = 0; start < column.cells; start += 64) {
        uint64_t present = bitmap_word(column.present, start, smaller(column.cells - start, 64));
        while (present) {
            size_t row = start + take_lowest_bit(&present);
            uint64_t content = plain_content_size(&column, kind, row);
            uint64_t size = LIKELY(is_short(&column, content))
                                ? column.key_field_size + 8 + content
                                : entry_size(&column, field_size(field_size(content)));
            sizes[row] += size;
            total += size;
        }
    }
    return total;
}

typedef uint8_t Lanes __attribute__((vector_size(WRITE_SLACK)));

ALWAYS_INLINE void put_head_lanes(uint8_t *at, const ShortHead *head, size_t done,
                                  uint8_t content) {
    Lanes bytes, lengths;
    memcpy(&bytes, head->bytes + done, sizeof bytes);
    memcpy(&lengths, head->lengths + done, sizeof lengths);
    bytes += lengths & content;
    memcpy(at + done, &bytes, sizeof bytes);
}

/* All of a plain Column's entry but its `content` bytes. */
ALWAYS_INLINE uint8_t *put_plain_head(uint8_t *at, const Column *column, Kind kind,
                                      uint64_t content) {
    if (UNLIKELY(!is_short(column, content))) {
        at = put_entry_head(at, column, field_size(field_size(content)));
        at = put_head(at, TAG((uint32_t)kind, WIRE_BYTES), field_size(content));
        return put_head(at, TAG_FIRST, content);
    }
    const size_t size = column->key_field_size + 8;
    put_head_lanes(at, column->short_head, 0, (uint8_t)content);
    for (size_t done = sizeof(Lanes); done < size; done += sizeof(Lanes))
        put_head_lanes(at, column->short_head, done, (uint8_t)content);
    return at + size;
}

ALWAYS_INLINE uint8_t *put_plain(uint8_t *at, const Column *column, Kind kind, size_t row) {
    const Values *values = &column->values;
    if (kind == KIND_INT64) {
        uint64_t number = integer_at(values->items, values->type, row);
        return put_varint(put_plain_head(at, column, kind, varint_size(number)), number);
    }
    if (kind == KIND_FLOAT) {
        uint32_t bits = load32(values->items + 4 * row);
        store32(at = put_plain_head(at, column, kind, 4), bits);
        return at + 4;
    }
    Cursor string = strings_at(values, row, row + 1);
    size_t size = cursor_left(string);
    at = put_plain_head(at, column, kind, size);
    if (LIKELY(size <= WRITE_SLACK && values->data.end - string.at >= WRITE_SLACK))
        memcpy(at, string.at, WRITE_SLACK);
    else memcpy(at, string.at, size);
    return at + size;
}

/* `column` is a copy, so that the compiler knows that no store changes it. */
ALWAYS_INLINE void write_plain(Column column, Kind kind, size_t width, size_t start, uint64_t rows,
                               uint8_t **ends) {
    column.values.type.width = width;
    while (rows) {
        size_t i = take_lowest_bit(&rows);
        ends[i] = put_plain(ends[i], &column, kind, start + i);
    }
}

static Bitmap rows_with(const Column *column) {
    return column->steps ? column->listed : column->present;
}

/* The size of a record's Feature or FeatureList. */
ALWAYS_INLINE uint64_t value_size(const Column *column, size_t row) {
    if (!column->steps) return cell_size(column, row);
    uint64_t size = 0;
    for (int64_t step = column->steps[row]; step < column->steps[row + 1]; step++)
        size += field_size(cell_size(column, (size_t)step));
    return size;
}

ALWAYS_INLINE uint8_t *put_entry(uint8_t *at, const Column *column, size_t row) {
    at = put_entry_head(at, column, value_size(column, row));
    if (!column->steps) return cell_write(column, row, at);
    for (size_t step = (size_t)column->steps[row]; step < (size_t)column->steps[row + 1]; step++)
        at = cell_write(column, step, put_head(at, TAG_FIRST, cell_size(column, step)));
    return at;
}

static inline size_t value_count(const Column *column, size_t row) {
    return (size_t)(column->offsets[row + 1] - column->offsets[row]);
}

/* Only the first row of each pattern, and the rows without one, get their `contents`. */
static uint64_t size_patterned(Column column, uint64_t *sizes) {
    uint64_t total = 0;
    for (size_t row = 0; row < column.cells; row++) {
        if (!bitmap_has(column.present, row)) continue;
        size_t count = value_count(&column, row);
        uint64_t size = count < PATTERN_COUNT ? column.patterns[count].size : 0;
        if (UNLIKELY(!size)) {
            column.contents[row] = cell_content_size(&column, row);
            size = entry_size(&column, cell_size(&column, row));
            if (count < PATTERN_COUNT) column.patterns[count].size = size;
        }
        sizes[row] += size;
        total += size;
    }
    return total;
}

ALWAYS_INLINE uint8_t *put_patterned(uint8_t *at, const Column *column, size_t row) {
    size_t count = value_count(column, row), width = column->values.type.width;
    if (count >= PATTERN_COUNT) return put_entry(at, column, row);
    EntryPattern *pattern = &column->patterns[count];
    if (UNLIKELY(!pattern->head)) return put_entry(pattern->head = at, column, row);
    size_t head_size = (size_t)pattern->size - count * width;
    copy_with_slack(at, pattern->head, head_size);
    memcpy(at + head_size, column->values.items + (size_t)column->offsets[row] * width,
           count * width);
    return at + pattern->size;
}

static bool prepare_key(Column *column) {
    size_t size = cursor_left(column->key);
    column->key_field_size = (size_t)field_size(size);
    column->key_field = calloc(column->key_field_size + WRITE_SLACK, 1);
    if (!column->key_field) return false;
    memcpy(put_head(column->key_field, TAG_FIRST, size), column->key.at, size);
    return true;
}

static bool prepare_short_head(Column *column) {
    if (!is_short(column, 0)) return true;
    ShortHead *head = column->short_head = calloc(1, sizeof *head);
    if (!head) return false;
    const size_t key = column->key_field_size;
    const uint8_t list_tag = (uint8_t)TAG(column->kind, WIRE_BYTES);
    head->bytes[0] = TAG_FIRST, head->bytes[1] = (uint8_t)(key + 6);
    memcpy(head->bytes + 2, column->key_field, key);
    memcpy(head->bytes + 2 + key, (uint8_t[]){TAG_SECOND, 4, list_tag, 2, TAG_FIRST, 0}, 6);
    head->lengths[1] = head->lengths[key + 3] = 0xff;
    head->lengths[key + 5] = head->lengths[key + 7] = 0xff;
    return true;
}

/* Adds the Column's entries to `sizes`. False if memory runs out. */
static bool size_column(Column *column, size_t rows, uint64_t *sizes) {
    if (column_is_plain(column)) {
        column->bytes = CALL_FOR_PLAIN(size_plain, column, sizes);
        return prepare_short_head(column);
    }
    if (!(column->contents = calloc(column->cells + 1, sizeof(uint64_t)))) return false;
    if (column_has_patterns(column)) {
        if (!(column->patterns = calloc(PATTERN_COUNT, sizeof(EntryPattern)))) return false;
        column->bytes = size_patterned(*column, sizes);
        return true;
    }
    for (size_t cell = 0; cell < column->cells; cell++)
        if (bitmap_has(column->present, cell))
            column->contents[cell] = cell_content_size(column, cell);
    for (size_t row = 0; row < rows; row++) {
        if (!bitmap_has(rows_with(column), row)) continue;
        uint64_t size = entry_size(column, value_size(column, row));
        sizes[row] += size;
        column->bytes += size;
    }
    return true;
}

static size_t map_count(const Encoder *encoder) {
    return encoder->record == RECORD_SEQUENCE ? 2 : 1;
}

static size_t map_of(const Column *column) { return column->steps ? 1 : 0; }

static EncodeStatus size_raw(Encoder *encoder) {
    Column *column = encoder->columns;
    if (encoder->column_count != 1 || !column_is_plain(column) || column->kind != KIND_BYTES ||
        !column_is_sound(column, encoder->rows))
        return ENCODE_UNSOUND;
    column->has_bad_text = column_has_bad_text(column);
    column->bytes = cursor_left(strings_at(&column->values, 0, encoder->rows));
    for (size_t row = 0; row <= encoder->rows; row++)
        encoder->offsets[row] =
            (int64_t)(cursor_left(strings_at(&column->values, 0, row)) + row * FRAME_OVERHEAD);
    return ENCODE_DONE;
}

static void write_raw(const Encoder *encoder, uint8_t *out) {
    for (size_t row = 0; row < encoder->rows; row++) {
        Cursor payload = strings_at(&encoder->columns->values, row, row + 1);
        memcpy(out + encoder->offsets[row] + FRAME_HEADER, payload.at, cursor_left(payload));
        frame_seal(out + encoder->offsets[row], cursor_left(payload));
    }
}

EncodeStatus encode_sizes(Encoder *encoder) {
    if (encoder->record == RECORD_RAW) return size_raw(encoder);
    for (size_t map = 0; map < map_count(encoder); map++)
        if (!(encoder->map_sizes[map] = calloc(encoder->rows + 1, sizeof(uint64_t))))
            return ENCODE_NO_MEMORY;
    for (size_t i = 0; i < encoder->column_count; i++) {
        Column *column = &encoder->columns[i];
        if (map_of(column) >= map_count(encoder) || !column_is_sound(column, encoder->rows))
            return ENCODE_UNSOUND;
        column->has_bad_text = column_has_bad_text(column);
        if (!prepare_key(column) ||
            !size_column(column, encoder->rows, encoder->map_sizes[map_of(column)]))
            return ENCODE_NO_MEMORY;
    }
    encoder->offsets[0] = 0;
    for (size_t row = 0; row < encoder->rows; row++) {
        uint64_t size = FRAME_OVERHEAD;
        for (size_t map = 0; map < map_count(encoder); map++)
            size += field_size(encoder->map_sizes[map][row]);
        encoder->offsets[row + 1] = encoder->offsets[row] + (int64_t)size;
    }
    return ENCODE_DONE;
}

/* Appends the Column's entry to each record of a tile. `ends` is where each one stands.
 * Inlined, its loops would run short of registers. */
__attribute__((noinline)) static void write_column(const Column *column, size_t start, size_t count,
                                                   uint8_t **ends) {
    uint64_t rows = bitmap_word(rows_with(column), start, count);
    if (!column_is_plain(column)) {
        const Column copy = *column; /* as in write_plain */
        while (rows) {
            size_t i = take_lowest_bit(&rows);
            ends[i] = copy.patterns ? put_patterned(ends[i], &copy, start + i)
                                    : put_entry(ends[i], &copy, start + i);
        }
    } else {
        CALL_FOR_PLAIN(write_plain, column, start, rows, ends);
    }
}

ALWAYS_INLINE void prefetch(const Encoder *encoder, const uint8_t *out, int64_t start,
                            int64_t stop) {
    if (stop > encoder->offsets[encoder->rows]) stop = encoder->offsets[encoder->rows];
    for (int64_t at = start; at < stop; at += 64) __builtin_prefetch(out + at, 1, 2);
}

static void write_tile(const Encoder *encoder, size_t start, size_t count, uint8_t *out) {
    const int64_t *offsets = encoder->offsets + start;
    uint8_t *ends[TILE_ROWS];
    for (size_t i = 0; i < count; i++) ends[i] = out + offsets[i] + FRAME_HEADER;
    /* The processor cannot foresee stores that hop from record to record, and it drops requests
     * that come all at once. So a share of the next tile is fetched before each Column. */
    int64_t fetched = offsets[count], share = 0;
    if (count > HOPPING_ROWS && encoder->column_count)
        share = (offsets[count] - offsets[0]) / (int64_t)encoder->column_count;
    for (size_t map = 0; map < map_count(encoder); map++) {
        for (size_t i = 0; i < count; i++)
            ends[i] =
                put_head(ends[i], map ? TAG_SECOND : TAG_FIRST, encoder->map_sizes[map][start + i]);
        for (size_t i = 0; i < encoder->column_count; i++) {
            if (map_of(&encoder->columns[i]) != map) continue;
            prefetch(encoder, out, fetched, fetched + share);
            fetched += share;
            write_column(&encoder->columns[i], start, count, ends);
        }
    }
    for (size_t i = 0; i < count; i++)
        frame_seal(out + offsets[i], (size_t)(offsets[i + 1] - offsets[i]) - FRAME_OVERHEAD);
}

void encode_records(const Encoder *encoder, uint8_t *out) {
    if (encoder->record == RECORD_RAW) {
        write_raw(encoder, out);
        return;
    }
    for (size_t start = 0, count; start < encoder->rows; start += count) {
        const int64_t *offsets = encoder->offsets + start;
        size_t most = smaller(encoder->rows - start, TILE_ROWS);
        for (count = 1; count < most && offsets[count + 1] - offsets[0] <= TILE_BYTES;) count++;
        write_tile(encoder, start, count, out);
    }
}

void encoder_free(Encoder *encoder) {
    for (size_t i = 0; i < encoder->column_count; i++) {
        free(encoder->columns[i].key_field);
        free(encoder->columns[i].short_head);
        free(encoder->columns[i].contents);
        free(encoder->columns[i].patterns);
    }
    free(encoder->map_sizes[0]);
    free(encoder->map_sizes[1]);
}
