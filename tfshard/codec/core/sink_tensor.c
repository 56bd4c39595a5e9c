/* Decodes a serialized tensor into a Sink. */
#include <stdio.h>

#include "sink.h"
#include "tensor_proto.h"

/* In the typed fields, too few values repeat the last, so a few bytes can declare a huge tensor. */
#define MAX_IMPLIED_IN_TENSOR ((uint64_t)64 << 20)
#define MAX_IMPLIED_IN_BLOCK ((uint64_t)1 << 30)

static bool fail_not_a_tensor(Outcome *outcome) {
    return fail(outcome, "expected a serialized tensor, found other bytes");
}

enum { SHAPE_TEXT = 96 };

static const char *shape_text(char text[SHAPE_TEXT], const int64_t *dims, size_t rank) {
    int size = 0;
    text[0] = 0;
    for (size_t i = 0; i < rank; i++) {
        const char *comma = i ? ", " : "";
        size_t room = (size_t)(SHAPE_TEXT - size);
        if (room < 32) {
            snprintf(text + size, room, ", ...");
            break;
        }
        size += dims[i] < 0 ? snprintf(text + size, room, "%sNone", comma)
                            : snprintf(text + size, room, "%s%lld", comma, (long long)dims[i]);
    }
    return text;
}

static bool has_shape(const Sink *sink, const TensorProto *tensor) {
    if (!sink->shape) return true;
    if (tensor->rank != sink->rank) return false;
    for (size_t i = 0; i < sink->rank; i++)
        if (sink->shape[i] >= 0 && sink->shape[i] != tensor->dims[i]) return false;
    return true;
}

static bool check_header(const Sink *sink, const TensorProto *tensor, Outcome *outcome) {
    char expected[SHAPE_TEXT], found[SHAPE_TEXT];
    if (tensor->dtype != sink->dtype) {
        const Dtype *dtype = dtype_of(tensor->dtype);
        if (!dtype) return fail_not_a_tensor(outcome);
        return fail(outcome, "expected a tensor of %s, found one of %s",
                    dtype_of(sink->dtype)->name, dtype->name);
    }
    return has_shape(sink, tensor) || fail(outcome, "expected a tensor of shape [%s], found [%s]",
                                           shape_text(expected, sink->shape, sink->rank),
                                           shape_text(found, tensor->dims, tensor->rank));
}

static bool add_content(Sink *sink, const TensorProto *tensor, Outcome *outcome) {
    uint64_t size;
    if (is_string(sink->type))
        return fail(outcome, "expected a tensor's strings in string_val, found tensor_content");
    if (__builtin_mul_overflow(tensor->elements, sink->type.width, &size) ||
        size != cursor_left(tensor->content))
        return fail(outcome, "its tensor has %llu elements, which its %zu bytes do not match",
                    (unsigned long long)tensor->elements, cursor_left(tensor->content));
    if (sink->type.element == ELEMENT_BOOL)
        for (const uint8_t *at = tensor->content.at; at < tensor->content.end; at++)
            if (*at > 1) return fail(outcome, "expected a bool, found %d", *at);
    sink->values += tensor->elements;
    return buffer_add(&sink->parts[PART_ITEMS], tensor->content) || fail_no_memory(outcome);
}

static bool add_run(Sink *sink, const Dtype *dtype, Cursor run, Outcome *outcome) {
    if (is_string(sink->type)) return sink_add_string(sink, run, outcome);
    if (dtype->wire_type == WIRE_VARINT) {
        ValueType type = sink->type;
        if (!is_integer(type)) type.element = ELEMENT_UNSIGNED; /* a 16-bit float, by its bits */
        return sink_add_integers(sink, type, run, outcome);
    }
    /* A complex number is two floats, which may lie in two runs. */
    Buffer *items = &sink->parts[PART_ITEMS];
    if (cursor_left(run) % (dtype->wire_type == WIRE_FIXED32 ? 4 : 8))
        return fail_not_a_tensor(outcome);
    if (!buffer_add(items, run)) return fail_no_memory(outcome);
    sink->values = items->size / sink->type.width;
    return true;
}

static bool allow_implied(uint64_t count, size_t each, Outcome *outcome) {
    if (count > MAX_IMPLIED_IN_TENSOR / each)
        return fail(outcome,
                    "its tensor leaves out %llu repeated elements, past the limit of 64 MiB",
                    (unsigned long long)count);
    outcome->implied_bytes += count * each;
    if (outcome->implied_bytes <= MAX_IMPLIED_IN_BLOCK) return true;
    outcome->problem = PROBLEM_TOO_MUCH;
    return false;
}

static bool repeat_last_number(Sink *sink, uint64_t count, Outcome *outcome) {
    Buffer *items = &sink->parts[PART_ITEMS];
    size_t width = sink->type.width;
    if (!buffer_reserve(items, count * width)) return fail_no_memory(outcome);
    for (sink->values += count; count; count--, items->size += width)
        memcpy(buffer_end(items), buffer_end(items) - width, width);
    return true;
}

static bool add_typed(Sink *sink, Cursor proto, uint64_t elements, Outcome *outcome) {
    const Dtype *dtype = dtype_of(sink->dtype);
    uint64_t before = sink->values;
    Cursor run, last = {0};
    Walk walk;
    for (; (walk = tensor_next_run(&proto, dtype, &run)) == WALK_FOUND; last = run)
        if (!add_run(sink, dtype, run, outcome)) return false;
    if (walk == WALK_MALFORMED || sink->parts[PART_ITEMS].size % sink->type.width)
        return fail_not_a_tensor(outcome);
    uint64_t given = sink->values - before;
    if (given > elements)
        return fail(outcome, "its tensor has %llu elements, but %llu values",
                    (unsigned long long)elements, (unsigned long long)given);
    uint64_t missing = elements - given;
    if (!missing) return true;
    size_t each = sink->type.width + (given && is_string(sink->type) ? cursor_left(last) : 0);
    if (!allow_implied(missing, each, outcome)) return false;
    if (!given) return sink_add_zeros(sink, missing, outcome);
    if (!is_string(sink->type)) return repeat_last_number(sink, missing, outcome);
    for (; missing; missing--)
        if (!sink_add_string(sink, last, outcome)) return false;
    return true;
}

bool sink_add_tensor(Sink *sink, Cursor proto, Outcome *outcome) {
    TensorProto tensor;
    if (!tensor_parse(proto, &tensor)) return fail_not_a_tensor(outcome);
    if (!check_header(sink, &tensor, outcome)) return false;
    Cursor dims = cursor_over((const uint8_t *)tensor.dims, tensor.rank * sizeof *tensor.dims);
    if (sink->keeps_shapes && !buffer_add(&sink->parts[PART_DIMS], dims))
        return fail_no_memory(outcome);
    if (cursor_done(tensor.content)) return add_typed(sink, proto, tensor.elements, outcome);
    return add_content(sink, &tensor, outcome);
}

/* Reads a Feature that holds one tensor, written exactly as serialize_tensor writes numbers. */
ALWAYS_INLINE bool parse_usual(Cursor feature, TensorProto *tensor) {
    Cursor list, proto, shape, dim;
    if (!cursor_expect(&feature, TAG(KIND_BYTES, WIRE_BYTES), &list) || !cursor_done(feature) ||
        !cursor_expect(&list, TAG_FIRST, &proto) || !cursor_done(list) || cursor_done(proto) ||
        *proto.at++ != TAG_DTYPE || !cursor_varint(&proto, &tensor->dtype) ||
        !cursor_expect(&proto, TAG_SHAPE, &shape) ||
        !cursor_expect(&proto, TAG_CONTENT, &tensor->content) || !cursor_done(proto))
        return false;
    tensor->elements = 1;
    for (tensor->rank = 0; !cursor_done(shape); tensor->rank++) {
        uint64_t size;
        if (tensor->rank == MAX_RANK || !cursor_expect(&shape, TAG_DIM, &dim) || cursor_done(dim) ||
            *dim.at++ != TAG_DIM_SIZE || !cursor_varint(&dim, &size) || !cursor_done(dim) ||
            !size || __builtin_mul_overflow(tensor->elements, size, &tensor->elements))
            return false;
        tensor->dims[tensor->rank] = (int64_t)size;
    }
    return true;
}

size_t sink_add_usual_tensors(Sink *sink, const Cursor *features, size_t count) {
    Buffer *parts = sink->parts;
    if (!buffer_reserve(&parts[PART_PRESENT], count) ||
        (sink->count < 0 && !buffer_reserve(&parts[PART_OFFSETS], 8 * count)) ||
        (sink->keeps_shapes && !buffer_reserve(&parts[PART_DIM_OFFSETS], 8 * count)))
        return 0;
    for (size_t done = 0; done < count; done++) {
        TensorProto tensor;
        uint64_t size;
        if (!parse_usual(features[done], &tensor) || tensor.dtype != sink->dtype ||
            !has_shape(sink, &tensor) ||
            __builtin_mul_overflow(tensor.elements, sink->type.width, &size) ||
            size != cursor_left(tensor.content) ||
            (sink->keeps_shapes && !buffer_reserve(&parts[PART_DIMS], 8 * tensor.rank)) ||
            !buffer_add(&parts[PART_ITEMS], tensor.content))
            return done;
        /* There is room for the rest, so a cell is added whole or not at all. */
        sink->values += tensor.elements;
        buffer_add_number(&parts[PART_PRESENT], true, 1);
        if (sink->count < 0) buffer_add_number(&parts[PART_OFFSETS], sink->values, 8);
        if (sink->keeps_shapes) {
            for (size_t axis = 0; axis < tensor.rank; axis++)
                buffer_add_number(&parts[PART_DIMS], (uint64_t)tensor.dims[axis], 8);
            buffer_add_number(&parts[PART_DIM_OFFSETS], parts[PART_DIMS].size / 8, 8);
        }
    }
    return count;
}
