#include "decode.h"

#include "keys.h"

/* A tile's records are first checked and searched for their keys, then read a Sink at a time. So
 * the type is the same throughout each inner loop, and the records are still in the cache.
 * With a power of two for rows, a record's places in `found` would crowd into a few cache sets. */
enum { TILE_ROWS = 68, TILE_BYTES = 128 << 10 };

typedef struct {
    const Block *block;
    RecordKind record;
    Sink *sinks;
    size_t sink_count;
    Keys keys;
    size_t tile_rows;
    Cursor *found; /* for each Sink, `tile_rows` values */
    Outcome *outcome;
} Decoder;

/* Takes the entries at the start of a map of features, for as long as they have the usual form,
 * one-byte lengths and a key of at most 8 bytes. Returns where the rest starts. It is not inlined,
 * so that the few things it needs stay in registers. */
static __attribute__((noinline)) const uint8_t *find_short_values(Keys keys, Cursor map,
                                                                  Cursor *found, size_t tile_rows) {
    const uint8_t *at = map.at;
    while (map.end - at >= 16 && (load32(at) & 0x80ff80ff) == (TAG_FIRST | TAG_FIRST << 16)) {
        const size_t size = (size_t)at[1] + 2, key_size = at[3];
        if (key_size > 8 || size > (size_t)(map.end - at)) break;
        const uint8_t *value = at + key_size + 6;
        if (value[-2] != TAG_SECOND || value[-1] != size - key_size - 6) break;
        const uint64_t head = load64(at + 4) & head_mask(key_size);
        const KeySlot *slot = keys_find(keys, cursor_over(at + 4, key_size), head, false);
        at += size;
        if (!slot->sink) continue;
        slot->sink->bytes += size;
        found[slot->number * tile_rows] = (Cursor){value, at};
    }
    return at;
}

static bool find_values(const Decoder *decoder, Cursor payload, Cursor *found) {
    const bool sequence = decoder->record == RECORD_SEQUENCE;
    const Keys keys = decoder->keys;
    const size_t tile_rows = decoder->tile_rows;
    Entries entries = entries_open(payload, sequence);
    Entry entry;
    Walk walk;
    while ((walk = entries_next(&entries, &entry)) == WALK_FOUND) {
        uint64_t head = key_head(entry.key, payload.end);
        const KeySlot *slot = keys_find(keys, entry.key, head, entry.sequence);
        if (slot->sink) {
            slot->sink->bytes += entry.size;
            found[slot->number * tile_rows] = entry.value;
        }
        if (cursor_left(entry.key) <= 8 && !entry.sequence)
            entries.map.at = find_short_values(keys, entries.map, found, tile_rows);
    }
    return walk == WALK_END || fail(decoder->outcome, "it is not a tf.train.%s",
                                    sequence ? "SequenceExample" : "Example");
}

static bool read_record(const Decoder *decoder, size_t row, Cursor *found) {
    Cursor payload;
    decoder->outcome->row = row;
    FrameStatus status = block_payload(decoder->block, row, &payload);
    if (status) return fail(decoder->outcome, "%s", frame_reason(status));
    if (decoder->record != RECORD_RAW) return find_values(decoder, payload, found);
    if (!decoder->sink_count) return true;
    decoder->sinks->bytes += cursor_left(payload);
    return sink_add_raw(decoder->sinks, payload, decoder->outcome);
}

/* Decodes at least one record from `*row` on, and moves `*row` past them. */
static bool decode_tile(const Decoder *decoder, size_t *row) {
    const int64_t *offsets = decoder->block->offsets + *row;
    size_t most = smaller(decoder->block->count - *row, decoder->tile_rows), count = 0;
    memset(decoder->found, 0, decoder->sink_count * decoder->tile_rows * sizeof(Cursor));
    do {
        if (!read_record(decoder, *row + count, decoder->found + count)) return false;
    } while (++count < most && offsets[count] - offsets[0] < TILE_BYTES);
    const uint8_t *limit = decoder->block->data + decoder->block->size;
    for (size_t i = 0; i < decoder->sink_count && decoder->record != RECORD_RAW; i++) {
        const Cursor *values = decoder->found + i * decoder->tile_rows;
        size_t added = sink_add_rows(&decoder->sinks[i], values, count, limit, decoder->outcome);
        if (added < count) {
            decoder->outcome->row = *row + added;
            decoder->outcome->sink = &decoder->sinks[i];
            return false;
        }
    }
    *row += count;
    return true;
}

/* Reserves what the rest of the block will need if it is like the first `done` bytes. That saves
 * copying the buffers as they grow. It is only a guess, so it may fail. */
static void reserve_ahead(const Decoder *decoder, size_t done) {
    const size_t left = decoder->block->size - done;
    const double factor = 1.125 * (double)left / (double)done, most = 8 * (double)left;
    for (size_t i = 0; i < decoder->sink_count; i++) {
        for (Buffer *part = decoder->sinks[i].parts; part < decoder->sinks[i].parts + PART_COUNT;
             part++) {
            double guess = (double)part->size * factor;
            if (part->size) buffer_reserve(part, (uint64_t)(guess < most ? guess : most));
        }
    }
}

/* With one value a record, these sizes are known. If it fails, so will a later reservation. */
static void reserve_plain(Sink *sink, size_t rows) {
    rows += rows / 8 + 1; /* or reserve_ahead would ask for more */
    buffer_reserve(&sink->parts[PART_ITEMS], (uint64_t)rows * sink->type.width);
    buffer_reserve(&sink->parts[PART_PRESENT], rows);
}

static bool run(const Decoder *decoder) {
    const Block *block = decoder->block;
    for (Sink *sink = decoder->sinks; sink < decoder->sinks + decoder->sink_count; sink++) {
        if (sink->count == 1 && !sink->sequence && !sink->dtype) reserve_plain(sink, block->count);
        if (!sink_start(sink, decoder->outcome)) return false;
    }
    for (size_t row = 0; row < block->count;) {
        bool is_first = row == 0;
        if (!decode_tile(decoder, &row)) return false;
        if (is_first && row < block->count) reserve_ahead(decoder, (size_t)block->offsets[row]);
    }
    for (size_t i = 0; i < decoder->sink_count; i++) {
        buffer_pack_bits(&decoder->sinks[i].parts[PART_PRESENT]);
        buffer_pack_bits(&decoder->sinks[i].parts[PART_LISTED]);
    }
    return true;
}

bool decode_block(const Block *block, RecordKind record, Sink *sinks, size_t sink_count,
                  Outcome *outcome) {
    /* Large records make short tiles, and `found` is cleared for each tile. */
    size_t fitting = TILE_BYTES / (block->size / (block->count + 1) + 1) + 1;
    size_t tile_rows = smaller(smaller(block->count, fitting), TILE_ROWS);
    Decoder decoder = {block, record, sinks, sink_count, {0}, tile_rows, NULL, outcome};
    decoder.found = malloc((sink_count * tile_rows + 1) * sizeof(Cursor));
    bool done = decoder.found && keys_build(&decoder.keys, sinks, sink_count)
                    ? run(&decoder)
                    : fail_no_memory(outcome);
    free(decoder.keys.slots);
    free(decoder.found);
    return done;
}
