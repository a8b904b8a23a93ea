#include "cursor.h"

enum { FLAGS = 5, GRANULE = 6, SERIAL = 14, NUMBER = 18, CRC = 22, PARTS = 26 }; /* Offsets in a page's header */
enum { LAST_PAGE = 4 };

static uint32_t crc_table[256];

__attribute__((constructor)) static void make_crc_table(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint32_t crc = (uint32_t)byte << 24;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc >> 31 ? 0x04C11DB7 : 0);
        crc_table[byte] = crc;
    }
}

static uint32_t extended_crc(uint32_t crc, const uint8_t *bytes, int64_t count) {
    for (int64_t i = 0; i < count; i++) crc = crc << 8 ^ crc_table[crc >> 24 ^ bytes[i]];
    return crc;
}

bool read_ogg_page(Cursor *cursor, OggPage *page) {
    uint8_t header[PAGE_HEADER_BYTES];
    int64_t size = 0;
    if (!read_all(cursor, header, sizeof header) || memcmp(header, "OggS", 5)) return false;
    if (!read_all(cursor, page->part_sizes, page->parts = header[PARTS])) return false;
    for (int i = 0; i < page->parts; i++) size += page->part_sizes[i];
    if (!read_all(cursor, page->body, size)) return false;

    uint32_t stated = little_number(header + CRC, 4);
    memset(header + CRC, 0, 4);
    uint32_t crc = extended_crc(extended_crc(0, header, sizeof header), page->part_sizes, page->parts);
    if (!page->count) page->serial = little_number(header + SERIAL, 4);
    page->granule = little_number(header + GRANULE, 8), page->is_last = header[FLAGS] & LAST_PAGE;
    return (extended_crc(crc, page->body, size) == stated || IS_FUZZING) &&
           little_number(header + NUMBER, 4) == page->count++ && little_number(header + SERIAL, 4) == page->serial &&
           page->is_last == (cursor->position == cursor->stored.length);
}
