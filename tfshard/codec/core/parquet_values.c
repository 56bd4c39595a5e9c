#include "parquet_values.h"

#include "cpu.h"
#include "values.h"

enum { LENGTH_BYTES = 4 }; /* before each plain string */

ALWAYS_INLINE bool take_string(Cursor *plain, Cursor *string) {
    return cursor_take(plain, LENGTH_BYTES, string) &&
           cursor_take(plain, load32(string->at), string);
}

bool values_set_dictionary(ValueDecoder *decoder, const PageHeader *header, Cursor body) {
    size_t count = header->values, width = decoder->stored_width;
    bool is_plain =
        header->encoding == ENCODING_PLAIN || header->encoding == ENCODING_PLAIN_DICTIONARY;
    if (!is_plain || count > cursor_left(body) / (width ? width : LENGTH_BYTES)) return false;
    decoder->has_dictionary = true, decoder->dictionary = body, decoder->entry_count = count;
    if (width) return true;
    if (!buffer_reserve(&decoder->entry_starts, (count + 1) * sizeof(uint32_t))) return false;
    uint32_t *starts = (uint32_t *)decoder->entry_starts.data;
    Cursor rest = body, string;
    for (size_t i = 0;; i++) {
        starts[i] = (uint32_t)(rest.at - body.at) + LENGTH_BYTES;
        if (i == count) return true;
        if (!take_string(&rest, &string)) return false;
    }
}

bool values_start_page(ValueDecoder *decoder, const PageHeader *header, Cursor body) {
    decoder->plain = body;
    if ((decoder->is_plain = header->encoding == ENCODING_PLAIN)) return true;
    unsigned width = cursor_done(body) ? 0 : *body.at++; /* a page of nulls needs none */
    decoder->indexes = (Runs){.bytes = body, .width = width};
    return decoder->has_dictionary && width <= 32 &&
           (header->encoding == ENCODING_RLE_DICTIONARY ||
            header->encoding == ENCODING_PLAIN_DICTIONARY);
}

ALWAYS_INLINE bool read_indexes(ValueDecoder *decoder, uint32_t *indexes, size_t count) {
    if (!runs_read(&decoder->indexes, indexes, count)) return false;
    uint32_t most = 0;
    for (size_t i = 0; i < count; i++) most = indexes[i] > most ? indexes[i] : most;
    return !count || most < decoder->entry_count;
}

ALWAYS_INLINE uint64_t load_item(const uint8_t *items, size_t width, size_t i) {
    return width == 4 ? load32(items + 4 * i) : load64(items + 8 * i);
}

ALWAYS_INLINE void store_item(uint8_t *items, size_t width, size_t i, uint64_t item) {
    if (width == 4) store32(items + 4 * i, (uint32_t)item);
    else store64(items + 8 * i, item);
}

ALWAYS_INLINE bool read_numbers(ValueDecoder *decoder, size_t width, uint8_t *out, size_t count) {
    if (decoder->is_plain) {
        Cursor numbers;
        if (!cursor_take(&decoder->plain, count * width, &numbers)) return false;
        memcpy(out, numbers.at, count * width);
        return true;
    }
    uint32_t indexes[SPAN_VALUES];
    if (!read_indexes(decoder, indexes, count)) return false;
    const uint8_t *entries = decoder->dictionary.at;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        store_item(out, width, i, load_item(entries, width, indexes[i]));
    return true;
}

/* Runs `step` for each of `count` values, with `i` as its place and `is_valid` as 0 or 1. */
#define FOR_EACH_VALUE(nulls, count, step)                                       \
    for (size_t i = 0; i < (count);) {                                           \
        uint64_t valid = ~(nulls)->words[i / 64];                                \
        for (size_t stop = smaller(i + 64, count); i < stop; i++, valid >>= 1) { \
            const uint64_t is_valid = valid & 1;                                 \
            step;                                                                \
        }                                                                        \
    }

ALWAYS_INLINE bool append_numbers(ValueDecoder *decoder, size_t width, Buffer *items, size_t count,
                                  const Nulls *nulls) {
    if (!buffer_reserve(items, count * width)) return false;
    uint8_t *out = buffer_end(items), present[8 * (SPAN_VALUES + 1)];
    if (!read_numbers(decoder, width, nulls->count ? present : out, count - nulls->count))
        return false;
    if (nulls->count) {
        size_t next = 0;
        store_item(present, width, count - nulls->count, 0);
        FOR_EACH_VALUE(nulls, count, {
            store_item(out, width, i, load_item(present, width, next) & (0 - is_valid));
            next += is_valid;
        })
    }
    if (decoder->width == 1)
        for (size_t i = 0; i < count; i++) out[i] = out[4 * i];
    if (decoder->width == 2)
        for (size_t i = 0; i < count; i++) memmove(out + 2 * i, out + 4 * i, 2);
    items->size += count * decoder->width;
    return true;
}

/* Finds `count` strings in `source`, and adds up their sizes. */
ALWAYS_INLINE bool find_strings(ValueDecoder *decoder, size_t count, Cursor source,
                                uint32_t *starts, uint32_t *sizes, uint64_t *total) {
    uint64_t sum = 0;
    if (decoder->is_plain) {
        Cursor rest = source, string;
        for (size_t i = 0; i < count; i++) {
            if (!take_string(&rest, &string)) return false;
            starts[i] = (uint32_t)(string.at - source.at);
            sum += sizes[i] = (uint32_t)cursor_left(string);
        }
        decoder->plain = rest;
    } else {
        if (!read_indexes(decoder, starts, count)) return false;
        const uint32_t *entries = (const uint32_t *)decoder->entry_starts.data;
        for (size_t i = 0; i < count; i++) {
            const uint32_t *entry = entries + starts[i];
            sum += sizes[i] = entry[1] - entry[0] - LENGTH_BYTES;
            starts[i] = entry[0];
        }
    }
    *total = sum;
    return true;
}

ALWAYS_INLINE bool append_strings(ValueDecoder *decoder, size_t width, ArrayBuilder *array,
                                  size_t count, const Nulls *nulls) {
    const Cursor source = decoder->is_plain ? decoder->plain : decoder->dictionary;
    const size_t present = count - nulls->count;
    uint32_t starts[SPAN_VALUES], sizes[SPAN_VALUES], ends[SPAN_VALUES + 1];
    uint64_t total;
    if (!find_strings(decoder, present, source, starts, sizes, &total) ||
        total >= INT32_MAX - array->data.size || /* where pyarrow would start another array */
        !buffer_reserve(&array->data, total) || !buffer_reserve(&array->items, count * width))
        return false;
    uint8_t *data = array->data.data, *offsets = buffer_end(&array->items);
    size_t size = array->data.size;
    ends[0] = (uint32_t)size;
    for (size_t i = 0; i < present; i++) {
        const uint8_t *string = source.at + starts[i];
        if (LIKELY(sizes[i] <= BUFFER_SLACK && source.end - string >= BUFFER_SLACK))
            memcpy(data + size, string, BUFFER_SLACK);
        else memcpy(data + size, string, sizes[i]);
        ends[i + 1] = (uint32_t)(size += sizes[i]);
    }
    if (nulls->count) {
        size_t done = 0;
        FOR_EACH_VALUE(nulls, count, store_item(offsets, width, i, ends[done += is_valid]))
    } else {
        for (size_t i = 0; i < count; i++) store_item(offsets, width, i, ends[i + 1]);
    }
    array->data.size = size, array->items.size += count * width;
    return true;
}

ALWAYS_INLINE bool append(ValueDecoder *decoder, ArrayBuilder *array, size_t count,
                          const Nulls *nulls) {
    if (decoder->stored_width == 4) return append_numbers(decoder, 4, &array->items, count, nulls);
    if (decoder->stored_width == 8) return append_numbers(decoder, 8, &array->items, count, nulls);
    return decoder->width == 4 ? append_strings(decoder, 4, array, count, nulls)
                               : append_strings(decoder, 8, array, count, nulls);
}

#ifdef TARGET_AVX2
TARGET_AVX2 static bool append_avx2(ValueDecoder *decoder, ArrayBuilder *array, size_t count,
                                    const Nulls *nulls) {
    return append(decoder, array, count, nulls);
}
#endif

bool values_append(ValueDecoder *decoder, ArrayBuilder *array, size_t count, const Nulls *nulls) {
    if (!builder_extend(array, count, nulls)) return false;
#ifdef TARGET_AVX2
    if (cpu_level >= CPU_AVX2) return append_avx2(decoder, array, count, nulls);
#endif
    return append(decoder, array, count, nulls);
}
