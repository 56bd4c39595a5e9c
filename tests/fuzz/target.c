/* The core's parsers, behind libFuzzer's entry point. seeds.py makes inputs of this form:
 *
 *   byte 0   what follows: a file, records (each after a 16-bit length), or one bytes value
 *   byte 1   how the Sinks are to differ from what the records hold
 *
 * Records are framed here, since a mutation would never get past their CRCs. Beyond what the
 * sanitizers see, it aborts where inference and decoding, or two CPU levels, disagree. */
#include <stdio.h>
#include <stdlib.h>

#include "cpu.h"
#include "crc32c.h"
#include "csv_find.h"
#include "csv_number.h"
#include "csv_samples.h"
#include "decimal.h"
#include "decode.h"
#include "observe.h"
#include "quotes.h"
#include "tensor_proto.h"
#include "varints.h"

enum { MODE_FILE, MODE_RECORDS, MODE_VALUE, MODE_COUNT };
enum { TWIST_WIDTH = 3, TWIST_FIXED = 4, TWIST_TEXT = 8, TWIST_TENSOR = 16, TWIST_KIND = 32 };
enum { MAX_SINKS = 8, MAX_RECORDS = 100, MAX_FIXED = 1024 };

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

/* Without a byte to spare, so that AddressSanitizer sees a read of one too many. */
static Cursor exact_copy(Cursor bytes) {
    uint8_t *copy = malloc(cursor_left(bytes));
    EXPECT(copy);
    return cursor_over(memcpy(copy, bytes.at, cursor_left(bytes)), cursor_left(bytes));
}

static ValueType tensor_type(uint64_t code) {
    size_t width = dtype_of(code)->width;
    switch (code) {
    case DTYPE_STRING: return (ValueType){ELEMENT_BYTES, 4};
    case 3: case 5: case 6: case 9: return (ValueType){ELEMENT_SIGNED, width};
    case 4: case 17: case 22: case 23: return (ValueType){ELEMENT_UNSIGNED, width};
    case 10: return (ValueType){ELEMENT_BOOL, 1};
    default: return (ValueType){ELEMENT_OPAQUE, width};
    }
}

/* With no twist, the Sink that takes whatever the key held. */
static Sink sink_for(const SeenKey *key, unsigned twist) {
    const KeyFigures *figures = &key->figures;
    Sink sink = {.key = key->name, .sequence = key->sequence, .kind = KIND_BYTES, .count = -1};
    for (Kind kind = KIND_BYTES; kind <= KIND_INT64; kind++)
        if (figures->first[kind - 1] != INT64_MAX) sink.kind = kind;
    if (twist & TWIST_KIND) sink.kind = sink.kind % KIND_INT64 + 1;
    size_t width = (size_t)8 >> (twist & TWIST_WIDTH);
    if (sink.kind == KIND_INT64) sink.type = (ValueType){ELEMENT_SIGNED, width};
    if (sink.kind == KIND_FLOAT) sink.type = (ValueType){ELEMENT_FLOAT, 4};
    if (sink.kind == KIND_BYTES)
        sink.type = (ValueType){twist & TWIST_TEXT ? ELEMENT_TEXT : ELEMENT_BYTES, width < 8 ? 4 : 8};
    if (twist & TWIST_FIXED && figures->max_values > 0 && figures->max_values < MAX_FIXED)
        sink.count = figures->max_values;
    if (twist & TWIST_TENSOR && sink.kind == KIND_BYTES && figures->max_dtype > 0) {
        sink.dtype = (uint32_t)figures->max_dtype;
        sink.type = tensor_type(sink.dtype);
        sink.count = -1;
        sink.keeps_shapes = true;
        if (twist & TWIST_FIXED && figures->max_rank <= OBSERVED_RANK) {
            sink.shape = figures->max_sizes;
            sink.rank = (size_t)figures->max_rank;
        }
    }
    return sink;
}

/* Leaves a tensor 64 KiB to imply, of a block's 1 GiB: filling more finds nothing new. */
static Outcome thrifty_outcome(void) { return (Outcome){.implied_bytes = (1 << 30) - (1 << 16)}; }

static uint32_t digest_and_free(Sink *sink) {
    uint32_t digest = 0;
    for (Buffer *part = sink->parts; part < sink->parts + PART_COUNT; part++) {
        if (part->size) digest = digest * 31 + crc32c(part->data, part->size);
        free(part->data);
    }
    return digest;
}

static uint32_t decode(const Block *block, const Observation *seen, unsigned twist, bool clean) {
    Sink sinks[MAX_SINKS];
    size_t count = smaller(seen->key_count, MAX_SINKS);
    for (size_t i = 0; i < count; i++) sinks[i] = sink_for(&seen->keys[i], twist);
    Outcome outcome = thrifty_outcome();
    bool done = decode_block(block, RECORD_SEQUENCE, sinks, count, &outcome);
    EXPECT(done || outcome.problem != PROBLEM_RECORD || outcome.row < block->count);
    uint32_t digest = 0;
    for (size_t i = 0; i < count; i++) {
        const KeyFigures *figures = &seen->keys[i].figures;
        if (done && clean && !twist && !sinks[i].sequence) {
            int64_t values = (int64_t)sinks[i].values;
            EXPECT(figures->records == (int64_t)(block->count - sinks[i].nulls));
            EXPECT(!figures->records || values >= figures->records * figures->min_values);
            EXPECT(values <= figures->records * figures->max_values);
        }
        digest = digest * 31 + digest_and_free(&sinks[i]);
    }
    return done ? digest : (uint32_t)outcome.row;
}

static void try_block(const Block *block, unsigned twist) {
    uint8_t sorts[MAX_RECORDS];
    Observation seen = {0};
    EXPECT(observe_block(block, sorts, &seen));
    bool clean = !seen.damage && !memchr(sorts, SORT_STRAY, block->count);
    uint32_t digest = decode(block, &seen, twist, clean);
    for (cpu_level = CPU_PORTABLE; cpu_level < cpu_best_level(); cpu_level++)
        EXPECT(decode(block, &seen, twist, clean) == digest);
    free(seen.keys);
}

static void try_file(Cursor file, unsigned twist) {
    int64_t offsets[MAX_RECORDS + 1] = {0};
    Block block = {file.at, cursor_left(file), offsets, 0};
    Cursor rest = file, payload;
    while (block.count < MAX_RECORDS && !frame_next(&rest, &payload))
        offsets[++block.count] = rest.at - file.at;
    int64_t found = frame_find_header(file.at, block.size, twist);
    EXPECT(found == -1 || (found >= twist && (size_t)found + FRAME_HEADER <= block.size));
    try_block(&block, twist);
    /* Offsets come from an index, which is no more to be trusted than the file. */
    block.count = smaller(block.size / 8, 4);
    if (!block.count--) return;
    memcpy(offsets, file.end - 8 * (block.count + 1), 8 * (block.count + 1));
    try_block(&block, twist);
}

static void try_records(Cursor input, unsigned twist) {
    int64_t offsets[MAX_RECORDS + 1] = {0};
    uint8_t *framed = malloc(cursor_left(input) + MAX_RECORDS * FRAME_OVERHEAD);
    size_t count = 0, size = 0;
    for (Cursor head, payload; count < MAX_RECORDS && cursor_take(&input, 2, &head);) {
        size_t length = smaller(head.at[0] | (size_t)head.at[1] << 8, cursor_left(input));
        EXPECT(cursor_take(&input, length, &payload));
        memcpy(framed + size + FRAME_HEADER, payload.at, length);
        frame_seal(framed + size, length);
        offsets[++count] = (int64_t)(size += length + FRAME_OVERHEAD);
    }
    Cursor exact = exact_copy(cursor_over(framed, size));
    try_block(&(Block){exact.at, size, offsets, count}, twist);
    free((void *)exact.at);
    free(framed);
}

/* Reads each column in every way. Every buffer is as small as the kernels allow. */
static void try_grid(const CsvGrid *grid) {
    size_t rows = grid->rows, room = cursor_left(grid->text) + CSV_SLACK;
    CsvWords words;
    EXPECT(csv_words_init(&words, cursor_over((const uint8_t *)"NA-9", 4), (int32_t[]){0, 2, 4}, 2));
    uint8_t *data = malloc(room), *bits = malloc((rows + 7) / 8), *values = malloc(8 * rows);
    int32_t *offsets = malloc(4 * (rows + 1)), *firsts = malloc(4 * rows), *counts = malloc(4 * rows);
    for (size_t column = 0; column < grid->width; column++) {
        CsvValidity valid = {bits, 0};
        csv_texts(grid, column, &(CsvBytes){data, 0, room}, offsets, &valid);
        csv_numbers(grid, column, &words, '.', true, values, &valid);
        csv_numbers(grid, column, &words, ',', false, values, &valid);
        CsvSamples samples = {{data, 0, room}, offsets, firsts, counts, 0, rows};
        csv_samples(grid, column, &words, &samples);
    }
    free(data), free(bits), free(values), free(offsets), free(firsts), free(counts);
}

static void try_csv(Cursor text, unsigned twist) {
    size_t width = 1 + (twist & TWIST_WIDTH), rows = 1 + (twist >> 2);
    size_t size = 4 * rows * (width + 1);
    uint32_t *bounds = malloc(size), *portable = malloc(size);
    CsvGrid grid = {text, '"', bounds, rows, width, true};
    CsvDialect dialect = {',', '"'};
    bool regular = csv_split(text, dialect, bounds, rows, width, &grid.has_doubled);
    cpu_level = CPU_PORTABLE;
    EXPECT(csv_split(text, dialect, portable, rows, width, &grid.has_doubled) == regular);
    EXPECT(!regular || !memcmp(bounds, portable, size));
    cpu_level = cpu_best_level();
    /* Bounds come back from Python, so they may be anything. */
    for (size_t i = 0; !regular && i < size / 4; i++)
        bounds[i] = i < cursor_left(text) ? text.at[i] : (uint32_t)i;
    try_grid(&grid);
    free(bounds), free(portable);
}

/* Compares each kernel with a plain loop. Zeros are wanted too, since they pad the last window. */
static void try_find(Cursor text, unsigned twist) {
    const uint8_t wanted[] = {'\n', 0, (uint8_t)twist};
    const CpuLevel levels[] = {CPU_PORTABLE, cpu_best_level()};
    for (size_t i = 0; i < 2; i++) {
        cpu_level = levels[i];
        Buffer places = {0};
        EXPECT(csv_find(text, cursor_over(wanted, sizeof wanted), &places));
        size_t seen = 0;
        for (size_t at = 0; at < cursor_left(text); at++) {
            if (!memchr(wanted, text.at[at], sizeof wanted)) continue;
            EXPECT(seen < places.size && load64(places.data + seen) == at);
            seen += sizeof(int64_t);
        }
        EXPECT(seen == places.size);
        free(places.data);
    }
}

/* In a record, a checksum follows the last value and would hide a read past its end. */
static void try_value(Cursor value, unsigned twist) {
    SeenKey key = {.figures = {.first = {0, INT64_MAX, INT64_MAX}, .max_values = 1}};
    observe_bytes(&key.figures, value);
    static const DecimalType decimals[] = {{9, 2, 4}, {18, -3, 8}, {38, 10, 16}, {76, 38, 32}};
    uint8_t decimal[DECIMAL_MAX_WIDTH];
    decimal_parse(value, decimals[twist & TWIST_WIDTH], decimal);
    int64_t places[] = {0, twist, (int64_t)cursor_left(value)};
    uint8_t outside[3];
    int64_t quote = quotes_follow(value, ',', places, 3, outside);
    EXPECT(quote < 0 || value.at[quote] == '"');
    try_csv(value, twist);
    try_find(value, twist);
    TensorProto tensor;
    if (tensor_parse(value, &tensor) && dtype_of(tensor.dtype))
        key.figures.max_dtype = (int64_t)tensor.dtype;
    for (Kind kind = KIND_BYTES; kind <= KIND_INT64; kind++) {
        key.figures.first[kind - 1] = 0;
        Sink sink = sink_for(&key, kind == KIND_BYTES ? twist & ~(unsigned)TWIST_KIND : twist);
        Outcome outcome = thrifty_outcome();
        EXPECT(sink_start(&sink, &outcome));
        if (sink.dtype) sink_add_tensor(&sink, value, &outcome);
        else sink_add_rows(&sink, &value, 1, value.end, &outcome);
        digest_and_free(&sink);
    }
}

/* What module.c does when the module loads. */
__attribute__((constructor)) static void fill_tables(void) {
    cpu_level = cpu_best_level();
    crc32c_init();
#ifdef TARGET_AVX2
    varints_init_avx2();
#endif
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cpu_level = cpu_best_level();
    if (size < 2) return 0;
    Cursor input = exact_copy(cursor_over(data + 2, size - 2));
    if (data[0] % MODE_COUNT == MODE_FILE) try_file(input, data[1]);
    if (data[0] % MODE_COUNT == MODE_RECORDS) try_records(input, data[1]);
    if (data[0] % MODE_COUNT == MODE_VALUE) try_value(input, data[1]);
    free((void *)input.at);
    return 0;
}
