/* A fuzz target for the core's Parquet decoder. An input is two bytes, then a Parquet file.
 *
 * The first byte gives the rows of a step. The second says how to take the file's first leaf, and
 * need not be true. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu.h"
#include "parquet_column.h"
#include "snappy.h"
#include "values.h"

/* As in parquet_seeds.py. */
enum { LISTS = 1, NULLABLE_LISTS = 2, NULLABLE_VALUES = 4, OTHER_WIDTH = 8, PORTABLE = 16 };

/* A few bytes can rightly stand for any number of values. */
enum { MOST_VALUES = 20000, MOST_PAGE_BYTES = 1 << 20 };

#define CHECK(condition) ((condition) ? (void)0 : abort())

static uint8_t *allocate(PageFile *file, void **loan, size_t size) {
    (void)file;
    free(*loan);
    return *loan = size <= MOST_PAGE_BYTES ? malloc(size ? size : 1) : NULL;
}

static uint8_t *exact_copy(const uint8_t *data, size_t size) {
    return memcpy(malloc(size ? size : 1), data, size);
}

/* Ignores the CRC. So a page that has one lies in memory with no room to spare. */
static const uint8_t *unpack(PageFile *file, void **loan, uint64_t codec, uint64_t start,
                             const PageHeader *header) {
    size_t levels = levels_size(header), size = header->size - levels;
    size_t stored = header->stored_size - levels, missing;
    CHECK(start + header->stored_size <= file->size);
    uint8_t *page = allocate(file, loan, size);
    if (!page) return NULL;
    if (codec == CODEC_NONE) return page_file_read(file, start + levels, page, size) ? page : NULL;
    uint8_t *bytes = malloc(stored);
    Cursor input = cursor_over(bytes, stored);
    SnappyOutput output = {page, page, page + size};
    uint64_t declared;
    bool is_decoded = page_file_read(file, start + levels, bytes, stored) &&
                      cursor_varint(&input, &declared) && snappy_decode(&input, &output, &missing);
    CHECK(!is_decoded || missing <= (size_t)(output.end - output.at));
    free(bytes);
    return is_decoded && output.at == output.end ? page : NULL;
}

static void check_validity(const ArrowArray *array) {
    int64_t nulls = 0;
    for (size_t i = 0; i < (size_t)array->length; i++)
        nulls += !bitmap_has((Bitmap){array->buffers[0], 0}, i);
    CHECK(nulls == (array->null_count < 0 ? 0 : array->null_count));
}

static void check_offsets(const ArrayBuilder *array, size_t width, size_t end) {
    CHECK(array->items.size == (array->length + 1) * width);
    CHECK(offsets_are_sound(array->items.data, width, array->length, end));
    CHECK(offset_at(array->items.data, width, 0) == 0);
    CHECK(offset_at(array->items.data, width, array->length) == end);
}

/* Whatever the file held, the result must be a sound Arrow array. */
static void check_batch(ArrowBatch *batch, const ParquetColumn *column, size_t rows) {
    const ColumnBuilder *built = batch_column(batch, 0);
    const ArrayBuilder *values = &built->values;
    ArrowArray lent;
    CHECK(batch_lend(batch, rows, &lent));
    CHECK(lent.children[0]->length == (int64_t)rows);
    check_validity(lent.children[0]);
    if (built->has_lists) {
        check_offsets(&built->lists, column->list_width, values->length);
        check_validity(lent.children[0]->children[0]);
    }
    if (built->has_strings) check_offsets(values, column->values.width, values->data.size);
    else CHECK(values->items.size == values->length * column->values.width);
    lent.release(&lent);
}

static ParquetColumn column_for(uint64_t physical_type, unsigned twist) {
    size_t stored = physical_type == PHYSICAL_BYTE_ARRAY ? 0 : physical_type % 3 == 2 ? 8 : 4;
    size_t width = stored ? stored : 4;
    if (twist & OTHER_WIDTH) width = stored == 4 ? 1 + (twist >> 5 & 1) : 8;
    return (ParquetColumn){.list_width = twist & LISTS ? (twist & OTHER_WIDTH ? 8 : 4) : 0,
                           .has_nullable_lists = twist & NULLABLE_LISTS,
                           .has_nullable_values = twist & NULLABLE_VALUES,
                           .keeps_validity = twist >> 5 & 1,
                           .values = {.stored_width = stored, .width = width}};
}

static int descriptor_with(Cursor bytes) {
    static FILE *file;
    if (!file) CHECK(file = tmpfile());
    CHECK(pwrite(fileno(file), bytes.at, cursor_left(bytes), 0) == (ssize_t)cursor_left(bytes));
    return fileno(file);
}

static void decode(Cursor bytes, const Chunk *chunks, size_t count, size_t step, unsigned twist) {
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        if (chunks[i].rows > MOST_VALUES || chunks[i].values > MOST_VALUES) return;
        rows += chunks[i].rows;
    }
    PageFile file = {descriptor_with(bytes), cursor_left(bytes), .allocate = allocate, unpack};
    ParquetColumn column = column_for(chunks->physical_type, twist);
    column.later_chunks = chunks, column.later_chunk_count = count;
    for (bool is_read = true; is_read && rows; rows -= step) {
        ArrowBatch *batch = batch_new(1);
        step = smaller(step, rows);
        is_read = parquet_column_read(&column, &file, step, batch_column(batch, 0));
        if (is_read) check_batch(batch, &column, step);
        batch_drop(batch);
    }
    free(column.dictionary_memory.loan);
    free(column.page_memory.loan);
    parquet_column_free(&column);
    free(file.window.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 10 || load32(data + size - 8) > size - 10) return 0;
    cpu_level = data[1] & PORTABLE ? CPU_PORTABLE : cpu_best_level();
    size_t footer_size = load32(data + size - 8);
    uint8_t *bytes = exact_copy(data + size - 8 - footer_size, footer_size);
    footer_shortest_bound(cursor_over(bytes, footer_size), 0);
    Footer footer = {0};
    if (footer_parse(cursor_over(bytes, footer_size), 0, SIZE_MAX, &footer) &&
        footer.leaves == 1 && footer.chunks.size)
        decode(cursor_over(data + 2, size - 2), (const Chunk *)footer.chunks.data,
               footer.chunks.size / sizeof(Chunk), 1 + (size_t)data[0] * data[0], data[1]);
    free(footer.groups.data);
    free(footer.chunks.data);
    free(bytes);
    return 0;
}
