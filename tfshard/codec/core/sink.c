#include "sink.h"

#include <stdarg.h>
#include <stdio.h>

#include "utf8.h"
#include "varints.h"

/* A shorter one is quicker to copy now, while it is in the cache, than to fetch again later. */
enum { LONG_STRING_BYTES = 512 };

static const char *const kind_names[] = {"no value", "a bytes_list", "a float_list",
                                         "an int64_list"};

bool fail(Outcome *outcome, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome->reason, sizeof outcome->reason, format, arguments);
    va_end(arguments);
    outcome->problem = PROBLEM_RECORD;
    return false;
}

bool fail_no_memory(Outcome *outcome) {
    outcome->problem = PROBLEM_NO_MEMORY;
    return false;
}

static bool fail_malformed(Outcome *outcome) {
    return fail(outcome, "its protobuf bytes are malformed");
}

ALWAYS_INLINE bool add_number(Sink *sink, Part part, uint64_t number, size_t width,
                              Outcome *outcome) {
    return buffer_add_number(&sink->parts[part], number, width) || fail_no_memory(outcome);
}

bool sink_start(Sink *sink, Outcome *outcome) {
    return (sink->count >= 0 || add_number(sink, PART_OFFSETS, 0, 8, outcome)) &&
           (!is_string(sink->type) || add_number(sink, PART_ITEMS, 0, sink->type.width, outcome)) &&
           (!sink->keeps_shapes || add_number(sink, PART_DIM_OFFSETS, 0, 8, outcome)) &&
           (!sink->sequence || add_number(sink, PART_STEPS, 0, 8, outcome));
}

/* An offset that is too wide is cut here. The caller sees that by the size of the data. */
bool sink_add_string(Sink *sink, Cursor string, Outcome *outcome) {
    Buffer *data = &sink->parts[PART_DATA];
    if (sink->type.element == ELEMENT_TEXT && !utf8_is_valid(string))
        return fail(outcome, "expected text, found bytes that are not UTF-8");
    const Skipped note = {sink->values, string};
    if (!(sink->skips_long && cursor_left(string) >= LONG_STRING_BYTES
              ? buffer_add(&sink->skipped, cursor_over((const uint8_t *)&note, sizeof note))
              : buffer_add(data, string)))
        return fail_no_memory(outcome);
    sink->values++;
    return add_number(sink, PART_ITEMS, data->size, sink->type.width, outcome);
}

static bool fail_out_of_bounds(Bounds bounds, Cursor run, Outcome *outcome) {
    uint64_t value = 0;
    while (cursor_varint(&run, &value) && value + bounds.bias <= bounds.mask) continue;
    return fail(outcome, "expected an integer from %lld to %lld, found %lld",
                -(long long)bounds.bias, (long long)(bounds.mask - bounds.bias), (long long)value);
}

bool sink_add_integers(Sink *sink, ValueType type, Cursor run, Outcome *outcome) {
    Buffer *items = &sink->parts[PART_ITEMS];
    if (!buffer_reserve(items, (uint64_t)cursor_left(run) * type.width))
        return fail_no_memory(outcome);
    Bounds bounds = bounds_of(type);
    IntegerWriter writer = {buffer_end(items), type.width, bounds.bias, 0};
    if (!varints_read(run, &writer)) return fail_malformed(outcome);
    if (writer.seen > bounds.mask) return fail_out_of_bounds(bounds, run, outcome);
    size_t added = (size_t)(writer.out - buffer_end(items));
    items->size += added;
    sink->values += added >> __builtin_ctzll(type.width);
    return true;
}

static bool add_floats(Sink *sink, Cursor run, Outcome *outcome) {
    if (cursor_left(run) % 4) return fail_malformed(outcome);
    sink->values += cursor_left(run) / 4;
    return buffer_add(&sink->parts[PART_ITEMS], run) || fail_no_memory(outcome);
}

bool sink_add_zeros(Sink *sink, uint64_t count, Outcome *outcome) {
    Buffer *items = &sink->parts[PART_ITEMS];
    size_t width = sink->type.width;
    if (count > INT64_MAX / 16 || !buffer_reserve(items, count * width))
        return fail_no_memory(outcome);
    if (is_string(sink->type)) {
        for (size_t i = 0; i < count; i++)
            store64(buffer_end(items) + i * width, sink->parts[PART_DATA].size);
    } else {
        memset(buffer_end(items), 0, (size_t)count * width);
    }
    items->size += (size_t)count * width;
    sink->values += count;
    return true;
}

ALWAYS_INLINE bool end_cell(Sink *sink, bool present, Outcome *outcome) {
    sink->nulls += !present;
    if (sink->count < 0) {
        if (!add_number(sink, PART_OFFSETS, sink->values, 8, outcome)) return false;
    } else if (!present && !sink_add_zeros(sink, (uint64_t)sink->count, outcome)) {
        return false;
    }
    if (sink->keeps_shapes &&
        !add_number(sink, PART_DIM_OFFSETS, sink->parts[PART_DIMS].size / 8, 8, outcome))
        return false;
    return add_number(sink, PART_PRESENT, present, 1, outcome);
}

bool sink_add_raw(Sink *sink, Cursor payload, Outcome *outcome) {
    return sink_add_string(sink, payload, outcome) && end_cell(sink, true, outcome);
}

/* Writers differ in the kind that they give an empty list, so only values can be of a wrong one. */
static bool add_other_kind(Sink *sink, Runs runs, Outcome *outcome) {
    Cursor run;
    Walk walk;
    while ((walk = runs_next(&runs, &run)) == WALK_FOUND)
        if (runs.kind == KIND_BYTES || !cursor_done(run))
            return fail(outcome, "expected %s, found %s", kind_names[sink->kind],
                        kind_names[runs.kind]);
    if (walk == WALK_MALFORMED) return fail_malformed(outcome);
    return end_cell(sink, sink->count < 0 && !sink->dtype, outcome);
}

static bool add_tensor_cell(Sink *sink, Runs runs, Outcome *outcome) {
    Cursor proto, extra;
    Walk first = runs_next(&runs, &proto);
    if (first == WALK_END) return end_cell(sink, false, outcome);
    Walk second = first == WALK_FOUND ? runs_next(&runs, &extra) : first;
    if (second == WALK_MALFORMED) return fail_malformed(outcome);
    if (second == WALK_FOUND)
        return fail(outcome, "expected one serialized tensor, found several values");
    return sink_add_tensor(sink, proto, outcome) && end_cell(sink, true, outcome);
}

static bool add_cell(Sink *sink, Cursor feature, Outcome *outcome) {
    const Kind kind = sink->kind;
    Runs runs;
    if (!runs_open(feature, &runs)) return fail_malformed(outcome);
    if (runs.kind == KIND_NONE) return end_cell(sink, false, outcome);
    if (UNLIKELY(runs.kind != kind)) return add_other_kind(sink, runs, outcome);
    if (sink->dtype) return add_tensor_cell(sink, runs, outcome);
    uint64_t before = sink->values;
    Cursor run;
    Walk walk;
    while ((walk = runs_next(&runs, &run)) == WALK_FOUND)
        if (!(kind == KIND_INT64   ? sink_add_integers(sink, sink->type, run, outcome)
              : kind == KIND_FLOAT ? add_floats(sink, run, outcome)
                                   : sink_add_string(sink, run, outcome)))
            return false;
    if (walk == WALK_MALFORMED) return fail_malformed(outcome);
    uint64_t count = sink->values - before;
    if (sink->count < 0 || count == (uint64_t)sink->count) return end_cell(sink, true, outcome);
    if (count == 0) return end_cell(sink, false, outcome);
    return fail(outcome, "expected %lld value%s, found %llu", (long long)sink->count,
                sink->count == 1 ? "" : "s", (unsigned long long)count);
}

static bool add_steps(Sink *sink, Cursor feature_list, Outcome *outcome) {
    if (!add_number(sink, PART_LISTED, feature_list.at != NULL, 1, outcome)) return false;
    Cursor feature;
    Walk walk;
    while ((walk = steps_next(&feature_list, &feature)) == WALK_FOUND)
        if (!add_cell(sink, feature, outcome)) return false;
    if (walk == WALK_MALFORMED) return fail_malformed(outcome);
    return add_number(sink, PART_STEPS, sink->parts[PART_PRESENT].size, 8, outcome);
}

size_t sink_add_rows(Sink *sink, const Cursor *values, size_t count, const uint8_t *limit,
                     Outcome *outcome) {
    bool is_plain = sink->count == 1 && sink->kind != KIND_NONE && !sink->dtype && !sink->sequence;
    bool has_tensors = sink->dtype && !sink->sequence && !is_string(sink->type) &&
                       sink->type.element != ELEMENT_BOOL;
    for (size_t done = 0; done < count; done++) {
        if (is_plain) done += sink_add_plain(sink, values + done, count - done, limit);
        if (has_tensors) done += sink_add_usual_tensors(sink, values + done, count - done);
        if (done == count) break;
        if (!(sink->sequence ? add_steps : add_cell)(sink, values[done], outcome)) return done;
    }
    return count;
}
