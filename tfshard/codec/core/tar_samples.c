#include "tar_samples.h"

#include <stdlib.h>

enum { MOST_RESULT_BYTES = 2 << 20 };

static Cursor bytes_of(const Buffer *buffer) { return cursor_over(buffer->data, buffer->size); }

static bool equals(Cursor text, const void *other, size_t size) {
    return cursor_left(text) == size && (!size || !memcmp(text.at, other, size));
}

/* Returns what follows the last slash. */
static Cursor base_name(Cursor path) {
    const uint8_t *at = path.end;
    while (at > path.at && at[-1] != '/') at--;
    return (Cursor){at, path.end};
}

/* Whether it is WebDataset's own, as `__meta__` and all below it are, or was added by macOS. */
static bool is_metadata(Cursor path) {
    const uint8_t *slash = memchr(path.at, '/', cursor_left(path)), *end = slash ? slash : path.end;
    if (end - path.at >= 4 && !memcmp(path.at, "__", 2) && !memcmp(end - 2, "__", 2)) return true;
    Cursor base = base_name(path);
    return (cursor_left(base) >= 2 && !memcmp(base.at, "._", 2)) ||
           equals(base, ".DS_Store", strlen(".DS_Store"));
}

/* Cuts a path at the first dot of its base name. False if WebDataset finds no key in it. */
static bool split_path(Cursor path, Cursor *key, Cursor *field) {
    Cursor base = base_name(path);
    const uint8_t *dot = memchr(base.at, '.', cursor_left(base));
    if (!dot || dot == path.at) return false;
    *key = (Cursor){path.at, dot}, *field = (Cursor){dot + 1, path.end};
    if (dot > base.at) return true;
    /* The key of a hidden file is its folder, unless that has a dot in its own name. */
    Cursor folder = base_name((Cursor){path.at, dot - 1});
    return !memchr(folder.at, '.', cursor_left(folder));
}

static TarStatus number_field(TarWalk *walk, Cursor name, int64_t *number) {
    const size_t slots = sizeof walk->field_slots / sizeof *walk->field_slots;
    size_t *offsets = walk->field_offsets;
    uint32_t hash = 2166136261u;
    for (const uint8_t *at = name.at; at < name.end; at++) hash = (hash ^ *at) * 16777619u;
    size_t slot = hash % slots;
    for (; walk->field_slots[slot]; slot = (slot + 1) % slots) {
        size_t known = walk->field_slots[slot] - 1u;
        *number = (int64_t)known;
        if (equals(name, walk->fields.data + offsets[known], offsets[known + 1] - offsets[known]))
            return TAR_OK;
    }
    if (walk->field_count == TAR_MOST_FIELDS) return TAR_MANY_FIELDS;
    if (!buffer_add(&walk->fields, name)) return TAR_NO_MEMORY;
    *number = (int64_t)walk->field_count++;
    walk->field_slots[slot] = (uint16_t)walk->field_count;
    offsets[walk->field_count] = walk->fields.size;
    return TAR_OK;
}

static TarStatus add_member(TarWalk *walk, TarInput *input, Cursor key, Cursor field) {
    const TarEntry *entry = &walk->entry;
    TarPlace *place = &walk->place;
    bool is_first = !equals(key, walk->key.data, walk->key.size);
    if (is_first && place->position >= walk->limit) return TAR_AT_LIMIT;
    int64_t bytes = (is_first ? 0 : place->sample_bytes) + (entry->next - place->position);
    if (bytes > TAR_MOST_SAMPLE_BYTES) return TAR_LARGE_SAMPLE;
    Cursor data;
    TarStatus status;
    if (walk->needs_data && (status = tar_fetch(input, entry->data, entry->size, &data)))
        return status;
    TarMember member = {entry->data, entry->size, 0, entry->kind, 0};
    if ((status = number_field(walk, field, &member.field))) return status;
    if (is_first) {
        member.key_size = (int64_t)cursor_left(key), walk->key.size = 0;
        if (!buffer_add(&walk->key, key) || !buffer_add(&walk->keys, key)) return TAR_NO_MEMORY;
    }
    place->sample_bytes = bytes;
    Cursor added = cursor_over((const uint8_t *)&member, sizeof member);
    return buffer_add(&walk->members, added) ? TAR_OK : TAR_NO_MEMORY;
}

static TarStatus note_first(Buffer *note, Cursor name) {
    return note->size || buffer_add(note, name) ? TAR_OK : TAR_NO_MEMORY;
}

static TarStatus take_entry(TarWalk *walk, TarInput *input) {
    const TarEntry *entry = &walk->entry;
    /* Another archive may follow, as `cat` joins them. No sample goes on into it. */
    if (entry->kind == TAR_ZEROS) walk->key.size = 0;
    if (entry->kind == TAR_ZEROS || entry->kind == TAR_OTHER || !entry->name.size) return TAR_OK;
    Cursor name = bytes_of(&entry->name), key, field;
    if (is_metadata(name)) return TAR_OK;
    if (entry->kind == TAR_SYMBOLIC_LINK) return note_first(&walk->symbolic_link, name);
    if (!split_path(name, &key, &field)) return note_first(&walk->fieldless, name);
    return add_member(walk, input, key, field);
}

TarStatus tar_walk(TarWalk *walk, TarInput *input) {
    TarPlace *place = &walk->place;
    while (walk->members.size + walk->keys.size + walk->fields.size < MOST_RESULT_BYTES) {
        if (place->position == input->size && place->is_ended) return TAR_END;
        TarStatus status = tar_read_entry(input, place->position, &walk->entry);
        if (status || (status = take_entry(walk, input))) return status;
        place->position = walk->entry.next, place->is_ended = walk->entry.kind == TAR_ZEROS;
    }
    return TAR_OK;
}

void tar_walk_free(TarWalk *walk) {
    Buffer *owned[] = {&walk->key,       &walk->members,       &walk->keys,      &walk->fields,
                       &walk->fieldless, &walk->symbolic_link, &walk->entry.name};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]->data);
}
