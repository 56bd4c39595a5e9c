#include "parquet_column.h"

#include <stdlib.h>

#include "values.h"

enum { MOST_PAGE_VALUES = 1 << 28 }; /* each takes a bit here, however small the page is */

static const Nulls NO_NULLS;

/* The definition level from which there is a value, and that of a value which is not null. */
static uint32_t item_level(const ParquetColumn *column) {
    return column->list_width ? 1u + column->has_nullable_lists : 0;
}

static uint32_t value_level(const ParquetColumn *column) {
    return item_level(column) + column->has_nullable_values;
}

/* The pages cannot show that a damaged schema has changed the levels, but the statistics can. */
static bool has_expected_levels(const ParquetColumn *column, const Chunk *chunk) {
    uint64_t repetitions = column->list_width ? 2 : 1, definitions = value_level(column) + 1;
    return (!chunk->repetition_levels || chunk->repetition_levels == repetitions) &&
           (!chunk->definition_levels || chunk->definition_levels == definitions);
}

static bool start_chunk(ParquetColumn *column, const PageFile *file) {
    if (!column->later_chunk_count || column->rows_left) return false;
    const Chunk *chunk = column->chunk = column->later_chunks++;
    column->later_chunk_count--;
    column->position = chunk->start;
    column->rows_left = chunk->rows, column->unloaded_values = chunk->values;
    column->is_list_open = column->values.has_dictionary = false;
    return chunk->start <= file->size && chunk->size <= file->size - chunk->start &&
           has_expected_levels(column, chunk) &&
           (column->list_width ? chunk->values >= chunk->rows : chunk->values == chunk->rows);
}

static bool take_levels(Cursor *body, Cursor *levels) {
    return cursor_take(body, 4, levels) && cursor_take(body, load32(levels->at), levels);
}

/* Starts on a data page, whose `body` came from `start` in the file. */
static bool start_page(ParquetColumn *column, const PageFile *file, uint64_t start,
                       const PageHeader *header, Cursor body) {
    bool is_list = column->list_width, has_definitions = is_list || column->has_nullable_values;
    if (header->values > smaller(column->unloaded_values, MOST_PAGE_VALUES) ||
        (is_list && !header->has_rle_repetitions) ||
        (has_definitions && !header->has_rle_definitions))
        return false;
    Cursor repetitions = {0}, definitions = {0};
    if (header->type == PAGE_DATA_V2) {
        if (!buffer_reserve(&column->levels, levels_size(header)) ||
            !page_file_read(file, start, column->levels.data, levels_size(header)))
            return false;
        repetitions = cursor_over(column->levels.data, header->repetitions_size);
        definitions = cursor_over(repetitions.end, header->definitions_size);
    } else if ((is_list && !take_levels(&body, &repetitions)) ||
               (has_definitions && !take_levels(&body, &definitions))) {
        return false;
    }
    column->unloaded_values -= header->values;
    column->page_size = header->values, column->page_done = 0;
    column->definitions = (Runs){.bytes = definitions, .width = value_level(column) > 1 ? 2 : 1};
    return values_start_page(&column->values, header, body) &&
           (!has_definitions ||
            runs_find_zeros(is_list ? repetitions : definitions, header->values, &column->zeros));
}

static bool next_page(ParquetColumn *column, PageFile *file) {
    if (!column->unloaded_values && !start_chunk(column, file)) return false;
    const Chunk *chunk = column->chunk;
    for (;;) {
        bool is_first = column->position == chunk->start;
        PageHeader header;
        Cursor body;
        if (!page_read_header(file, &column->position, chunk->start + chunk->size, &header))
            return false;
        uint64_t start = column->position;
        column->position += header.stored_size;
        bool is_data = header.type != PAGE_DICTIONARY;
        PageMemory *memory = is_data ? &column->page_memory : &column->dictionary_memory;
        if (!page_read_body(file, chunk->codec, start, &header, memory, &body)) return false;
        if (is_data ? !start_page(column, file, start, &header, body)
                    : !is_first || !values_set_dictionary(&column->values, &header, body))
            return false;
        if (is_data && header.values) return true;
    }
}

/* Up to 64 of the page's `zeros`, from `first` to `stop` of the levels that are left. */
static uint64_t zeros_word(const ParquetColumn *column, size_t first, size_t stop) {
    Bitmap zeros = {column->zeros.data, column->page_done};
    return bitmap_word(zeros, first, smaller(stop - first, 64));
}

static bool read_values(ParquetColumn *column, PageFile *file, size_t rows, ColumnBuilder *out) {
    while (rows) {
        if (column->page_done == column->page_size && !next_page(column, file)) return false;
        size_t count = smaller(smaller(rows, SPAN_VALUES), column->page_size - column->page_done);
        Nulls nulls;
        nulls.count = 0;
        for (size_t i = 0; column->has_nullable_values && i < count; i += 64)
            if ((nulls.words[i / 64] = zeros_word(column, i, count)))
                nulls.count += (size_t)__builtin_popcountll(nulls.words[i / 64]);
        if (!values_append(&column->values, &out->values, count, &nulls)) return false;
        column->page_done += count, column->rows_left -= count, rows -= count;
    }
    return true;
}

/* Some consecutive levels of a column of lists. */
typedef struct {
    size_t levels, lists;
    uint32_t starts[SPAN_VALUES]; /* the level at which each list starts */
} ListSpan;

/* Finds the page's next span, which ends before a list too many. */
static void find_lists(const ParquetColumn *column, size_t most_lists, ListSpan *span) {
    size_t levels = smaller(SPAN_VALUES, column->page_size - column->page_done), lists = 0;
    for (size_t i = 0; i < levels && lists <= most_lists; i += 64)
        for (uint64_t word = zeros_word(column, i, levels); word;)
            span->starts[lists++] = (uint32_t)(i + take_lowest_bit(&word));
    span->levels = lists > most_lists ? span->starts[most_lists] : levels;
    span->lists = smaller(lists, most_lists);
}

static void set_null(Nulls *nulls, size_t i) {
    nulls->words[i / 64] |= (uint64_t)1 << i % 64;
    nulls->count++;
}

/* Reads a span's definition levels, and makes it count items where it counted levels. */
static bool find_items(ParquetColumn *column, ListSpan *span, Nulls *lists, Nulls *items) {
    const uint32_t has_item = item_level(column), has_value = value_level(column);
    uint32_t levels[SPAN_VALUES];
    if (!runs_read(&column->definitions, levels, span->levels)) return false;
    *lists = *items = NO_NULLS;
    size_t count = 0, at = 0;
    for (size_t list = 0;; list++) {
        size_t stop = list < span->lists ? span->starts[list] : span->levels;
        if (at < stop && !column->is_list_open) return false;
        for (; at < stop; at++, count++) {
            if (LIKELY(levels[at] == has_value)) continue;
            if (levels[at] != has_item) return false;
            set_null(items, count);
        }
        if (list == span->lists) break;
        span->starts[list] = (uint32_t)count;
        column->is_list_open = levels[at] >= has_item;
        if (!column->is_list_open && levels[at++] < has_item - 1) set_null(lists, list);
    }
    span->levels = count;
    return true;
}

static bool append_span(ParquetColumn *column, ListSpan *span, ColumnBuilder *out) {
    if (span->lists > column->rows_left) return false;
    column->rows_left -= span->lists, column->page_done += span->levels;
    Nulls lists, items;
    lists.count = items.count = 0;
    if (runs_skip_repeats(&column->definitions, value_level(column), span->levels)) {
        if (!column->is_list_open && (!span->lists || span->starts[0])) return false;
        column->is_list_open = true;
    } else if (!find_items(column, span, &lists, &items)) {
        return false;
    }
    Buffer *offsets = &out->lists.items;
    const size_t width = column->list_width, first = out->values.length;
    if (first >= INT32_MAX - SPAN_VALUES || !buffer_reserve(offsets, span->lists * width))
        return false;
    uint8_t *at = buffer_end(offsets);
    for (size_t i = 0; i < span->lists; i++) store64(at + i * width, first + span->starts[i]);
    offsets->size += span->lists * width;
    return builder_extend(&out->lists, span->lists, &lists) &&
           values_append(&column->values, &out->values, span->levels, &items);
}

static bool read_lists(ParquetColumn *column, PageFile *file, size_t rows, ColumnBuilder *out) {
    for (;;) {
        size_t wanted = rows - out->lists.length;
        if (column->page_done == column->page_size) {
            /* The last list may go on in the next page, but not in the next chunk. */
            if (!wanted && !column->unloaded_values) break;
            if (!next_page(column, file)) return false;
        }
        ListSpan span;
        find_lists(column, wanted, &span);
        if (!span.levels) break;
        if (!append_span(column, &span, out)) return false;
    }
    bool is_chunk_done = column->page_done == column->page_size;
    return is_chunk_done == !column->rows_left &&
           buffer_add_number(&out->lists.items, out->values.length, column->list_width);
}

bool parquet_column_read(ParquetColumn *column, PageFile *file, size_t rows, ColumnBuilder *out) {
    out->has_lists = column->list_width, out->has_strings = !column->values.stored_width;
    out->keeps_validity = column->keeps_validity;
    if (out->has_strings && !buffer_add_number(&out->values.items, 0, column->values.width))
        return false;
    return (out->has_lists ? read_lists : read_values)(column, file, rows, out);
}

void parquet_column_free(ParquetColumn *column) {
    free(column->dictionary_memory.own.data);
    free(column->page_memory.own.data);
    free(column->levels.data);
    free(column->zeros.data);
    free(column->values.entry_starts.data);
}
