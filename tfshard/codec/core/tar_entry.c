#include "tar_entry.h"

/* Where a header has its fields. */
enum { NAME_BYTES = 100, SIZE = 124, SIZE_BYTES = 12, CHECKSUM = 148, CHECKSUM_BYTES = 8 };
enum { TYPE = 156, MAGIC = 257, PREFIX = 345, PREFIX_BYTES = 155 };
enum { MAP_GOES_ON = 482, MAP_BLOCK_GOES_ON = 504 }; /* of an old GNU sparse file */

enum { MOST_HEADER_BYTES = 16 << 20 }; /* of one entry, extended attributes included */

/* What earlier headers say of the member that follows them. */
typedef struct {
    int64_t size; /* or -1 */
    enum { UNNAMED, LONG_NAME, PAX_PATH, SPARSE_NAME } named_by; /* a later one of these wins */
    bool is_sparse;
} Extensions;

static int64_t padded(int64_t size) { return (size + TAR_BLOCK - 1) / TAR_BLOCK * TAR_BLOCK; }

static Cursor up_to_nul(const uint8_t *at, size_t size) {
    const uint8_t *nul = memchr(at, 0, size);
    return (Cursor){at, nul ? nul : at + size};
}

static bool is_zeros(Cursor bytes) {
    return !*bytes.at && !memcmp(bytes.at, bytes.at + 1, cursor_left(bytes) - 1);
}

/* Takes all the digits that come next, which may be none. */
static bool take_digits(Cursor *text, int base, int64_t *number) {
    for (*number = 0; !cursor_done(*text) && *text->at >= '0' && *text->at < '0' + base;) {
        if (*number >= TAR_MOST_BYTES / base) return false;
        *number = *number * base + (*text->at++ - '0');
    }
    return true;
}

static void skip_spaces(Cursor *text) {
    while (!cursor_done(*text) && *text->at == ' ') text->at++;
}

/* Octal digits, or GNU's base 256. */
static bool header_number(const uint8_t *at, size_t size, int64_t *number) {
    if (*at == 0x80) {
        *number = 0;
        for (size_t i = 1; i < size; i++) {
            if (*number >= TAR_MOST_BYTES / 256) return false;
            *number = *number * 256 + at[i];
        }
        return true;
    }
    Cursor text = cursor_over(at, size);
    skip_spaces(&text);
    if (!take_digits(&text, 8, number)) return false;
    skip_spaces(&text);
    return cursor_done(text) || !*text.at;
}

static bool is_header(const uint8_t *block) {
    int64_t stated;
    if (!header_number(block + CHECKSUM, CHECKSUM_BYTES, &stated) || !stated) return false;
    uint16_t halves[2] = {0}; /* each fits, and narrow sums vectorise well */
    for (size_t i = 0; i < TAR_BLOCK / 2; i++)
        halves[0] = (uint16_t)(halves[0] + block[i]),
        halves[1] = (uint16_t)(halves[1] + block[TAR_BLOCK / 2 + i]);
    int sum = halves[0] + halves[1];
    for (size_t i = 0; i < CHECKSUM_BYTES; i++) sum += ' ' - block[CHECKSUM + i];
    if (sum == stated) return true;
    /* Some old tars add signed bytes. */
    for (size_t i = 0; i < TAR_BLOCK; i++) sum -= block[i] & 0x80 ? 256 : 0;
    return sum == stated;
}

int64_t tar_find_header(Cursor blocks) {
    Cursor block;
    for (int64_t at = 0; cursor_take(&blocks, TAR_BLOCK, &block); at += TAR_BLOCK)
        if (is_header(block.at)) return at;
    return -1;
}

static bool starts_with(Cursor text, const char *word) {
    return cursor_left(text) >= strlen(word) && !memcmp(text.at, word, strlen(word));
}

static bool take_word(Cursor *text, const char *word) {
    return starts_with(*text, word) && (text->at += strlen(word));
}

static bool set_name(TarEntry *entry, Extensions *found, unsigned source, Cursor name) {
    if (source < found->named_by) return true;
    found->named_by = source, entry->name.size = 0;
    return buffer_add(&entry->name, name);
}

/* Each record is "LENGTH KEY=VALUE\n", where LENGTH counts all of it. */
static TarStatus read_pax(Cursor records, TarEntry *entry, Extensions *found) {
    while (!cursor_done(records) && *records.at) {
        Cursor digits = records, record;
        int64_t length;
        if (!take_digits(&digits, 10, &length) || !take_word(&digits, " ") ||
            !cursor_take(&records, (uint64_t)length, &record) || record.end <= digits.at ||
            record.end[-1] != '\n')
            return TAR_BAD_HEADER;
        record = (Cursor){digits.at, record.end - 1};
        if (take_word(&record, "size=")) {
            if (!take_digits(&record, 10, &found->size) || !cursor_done(record))
                return TAR_BAD_HEADER;
        } else if (take_word(&record, "path=")) {
            if (!set_name(entry, found, PAX_PATH, record)) return TAR_NO_MEMORY;
        } else if (take_word(&record, "GNU.sparse.")) {
            found->is_sparse = true;
            if (take_word(&record, "name=") && !set_name(entry, found, SPARSE_NAME, record))
                return TAR_NO_MEMORY;
        }
    }
    return TAR_OK;
}

static bool add_header_name(Buffer *name, const uint8_t *header) {
    /* GNU's own format has another magic, and keeps times where ustar has the prefix. */
    bool has_prefix = header[PREFIX] && !memcmp(header + MAGIC, "ustar", sizeof "ustar");
    return (!has_prefix || (buffer_add(name, up_to_nul(header + PREFIX, PREFIX_BYTES)) &&
                            buffer_add_number(name, '/', 1))) &&
           buffer_add(name, up_to_nul(header, NAME_BYTES));
}

static TarKind kind_of(uint8_t type, const Buffer *name, bool is_sparse) {
    if (name->size && name->data[name->size - 1] == '/') return TAR_OTHER; /* a folder, in v7 */
    if (type == 'S') return TAR_SPARSE_FILE;
    if (type == '0' || type == '7' || !type) return is_sparse ? TAR_SPARSE_FILE : TAR_FILE;
    return type == '1' ? TAR_HARD_LINK : type == '2' ? TAR_SYMBOLIC_LINK : TAR_OTHER;
}

/* Takes a member's own header. `entry` has its stated size, and the position after it. */
static TarStatus read_member(TarInput *input, int64_t start, const uint8_t *header,
                             Extensions found, TarEntry *entry) {
    uint8_t type = header[TYPE];
    if (!found.named_by && !add_header_name(&entry->name, header)) return TAR_NO_MEMORY;
    entry->kind = kind_of(type, &entry->name, found.is_sparse);
    if (found.size >= 0) entry->size = found.size;
    if (type >= '1' && type <= '6') entry->size = 0; /* links, devices and folders have no bytes */
    for (bool goes_on = type == 'S' && header[MAP_GOES_ON]; goes_on; entry->data += TAR_BLOCK) {
        if (entry->data - start > MOST_HEADER_BYTES) return TAR_BAD_HEADER;
        Cursor block;
        TarStatus status = tar_fetch(input, entry->data, TAR_BLOCK, &block);
        if (status) return status;
        goes_on = block.at[MAP_BLOCK_GOES_ON];
    }
    entry->next = entry->data + padded(entry->size);
    return entry->next > input->size ? TAR_CUT : TAR_OK;
}

TarStatus tar_read_entry(TarInput *input, int64_t start, TarEntry *entry) {
    Extensions found = {.size = -1};
    entry->name.size = 0;
    if (start >= input->size) return TAR_CUT;
    for (int64_t at = start;; at = entry->data + padded(entry->size)) {
        /* The zeros at the end need not fill their last block. */
        int64_t size = at == start && input->size - at < TAR_BLOCK ? input->size - at : TAR_BLOCK;
        Cursor bytes;
        TarStatus status = tar_fetch(input, at, size, &bytes);
        if (status) return status;
        if (at == start && is_zeros(bytes)) {
            entry->kind = TAR_ZEROS, entry->next = at + size;
            return TAR_OK;
        }
        if (size < TAR_BLOCK) return TAR_CUT;
        if (!is_header(bytes.at) || !header_number(bytes.at + SIZE, SIZE_BYTES, &entry->size))
            return TAR_BAD_HEADER;
        entry->data = at + TAR_BLOCK;
        uint8_t type = bytes.at[TYPE];
        bool is_pax = type == 'x' || type == 'X';
        if (!is_pax && type != 'L' && type != 'K')
            return read_member(input, start, bytes.at, found, entry);
        if (entry->data + entry->size - start > MOST_HEADER_BYTES) return TAR_BAD_HEADER;
        if ((status = tar_fetch(input, entry->data, entry->size, &bytes))) return status;
        if (is_pax && (status = read_pax(bytes, entry, &found))) return status;
        if (type == 'L' &&
            !set_name(entry, &found, LONG_NAME, up_to_nul(bytes.at, cursor_left(bytes))))
            return TAR_NO_MEMORY;
    }
}
