#include "csv_find.h"

#include "csv_window.h"

bool csv_find(Cursor text, Cursor wanted, Buffer *places) {
    size_t size = cursor_left(text);
    uint8_t padded[CSV_WINDOW] = {0};
    for (size_t at = 0; at < size; at += CSV_WINDOW) {
        const uint8_t *window = text.at + at;
        uint64_t found = 0, within = ~0ull;
        if (UNLIKELY(size - at < CSV_WINDOW)) {
            window = memcpy(padded, window, size - at);
            within = ~(within << (size - at));
        }
        for (const uint8_t *byte = wanted.at; byte < wanted.end; byte++)
            found |= csv_equal_bytes(window, *byte, cpu_level == CPU_PORTABLE);
        for (found &= within; found; found &= found - 1)
            if (!buffer_add_number(places, at + lowest_bit(found), sizeof(int64_t))) return false;
    }
    return true;
}
