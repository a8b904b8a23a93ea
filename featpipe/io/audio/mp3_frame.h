/* Reads a frame of MPEG audio's Layer III (ISO/IEC 11172-3 and 13818-3), for C and CUDA alike. The includer defines
 * INLINE, the integer types, and `bits_at(bytes, position)`, which gives at least 48 bits from the highest one down.
 *
 * Here a frame is its header, its side information and its own main data, which mp3.c has brought together. The bytes
 * are untrusted. mp3.c has checked the side information, and any main data at all decodes to finite values. At most
 * READ_AHEAD bytes past a frame are read, and they never change the result. */

enum { SUBBANDS = 32, SLOTS = 18, LINES = SUBBANDS * SLOTS, MAX_BANDS = 39, MAX_VALUE = 15 + 8191, READ_AHEAD = 32 };
enum { LINE_PITCH = SUBBANDS + 1 }; /* So that a GPU stores neighbouring lines in different banks */
enum { IMDCT_PITCH = SLOTS + 2 };   /* So that a GPU loads four weights at once */
enum { UNIT_GAIN = 400 };           /* Side information can ask for gains from 390 steps below this one to 45 above. */
enum { LONG, SHORT, MIXED };        /* The shape of a block. The lowest two subbands of a mixed one are long. */
enum { NORMAL_BLOCK = 0, SHORT_BLOCK = 2, FIRST_QUAD_TABLE = 32, FIRST_BITS = 8, FURTHER_BITS = 4 };

/* mp3_tables.py fills this in. The indices 9 and 3 are for the sample rate and the shape. */
typedef struct __attribute__((aligned(16))) {
    float imdct[4][2 * SLOTS * IMDCT_PITCH]; /* A matrix for each block type, with its window */
    float cosines[2][SUBBANDS * SUBBANDS];   /* The DCT of even slots, and of odd ones, which invert odd subbands */
    float window[16][SUBBANDS];           /* At Kaldi's scale */
    float alias[3][SLOTS][2 * SUBBANDS];  /* The weights of a line, and of its mirror image in the next subband */
    float lowest_two[SUBBANDS];           /* 1 for the subbands that are long in a mixed block */
    float shares[3][32][2];               /* Left and right, by intensity position: MPEG-1's, and MPEG-2's two scales */
    float gains[512];                     /* 2^((i - UNIT_GAIN) / 4) */
    float powers[2 * MAX_VALUE + 1];      /* (i - MAX_VALUE)^(4/3), with its sign */
    int16_t huffman[8816], roots[34];     /* A code's length and values, or minus where the next step's entries are */
    int16_t edges[9][23];                 /* Of the long bands */
    int16_t places[9][3][LINES];          /* Where each line goes, as [line of its subband][subband] */
    uint8_t bands[9][3][LINES];
    struct { uint8_t bits[4], sizes[3][4]; } groupings[16 + 512 + 256]; /* Of scale factors */
    uint8_t escape_bits[32], preemphasis[22];
} Mp3Tables;

typedef struct {
    const uint8_t *bytes;
    uint32_t position; /* In bits */
} Reader;

INLINE uint32_t take(Reader *reader, int count) {
    reader->position += count;
    return bits_at(reader->bytes, reader->position - count) >> 1 >> (63 - count);
}

typedef struct {
    bool is_mpeg1, is_mid_side, is_intensity;
    int rate_index, channels, granules;
    int side_start, main_start; /* In bytes */
    int reach;                  /* How many bytes of its main data lie in the frames before it */
    int reused;                 /* Four bits for each channel: the groups of scale factors that both granules share */
} Mp3Header;

/* Leaves `side` at the first granule. */
INLINE Mp3Header read_mp3_header(Reader *side) {
    uint32_t word = take(side, 32), version = word >> 19 & 3, mode = word >> 6 & 3;
    Mp3Header header;
    header.is_mpeg1 = version == 3, header.granules = 1 + header.is_mpeg1, header.channels = mode == 3 ? 1 : 2;
    header.is_mid_side = mode == 1 && word & 32, header.is_intensity = mode == 1 && word & 16;
    header.rate_index = (version == 3 ? 0 : version ? 3 : 6) + (word >> 10 & 3);
    header.side_start = word >> 16 & 1 ? 4 : 6; /* After a CRC, if there is one */
    int units = header.granules * header.channels;
    header.main_start = header.side_start + (units == 4 ? 32 : 8 * units + 1);
    side->position = 8 * header.side_start;
    header.reach = take(side, 8 + header.is_mpeg1);
    side->position += header.is_mpeg1 ? 7 - 2 * header.channels : header.channels;
    header.reused = header.is_mpeg1 ? take(side, 4 * header.channels) << (8 - 4 * header.channels) : 0;
    return header;
}

/* The side information of one channel of a granule. */
typedef struct {
    int bits, pairs, gain, grouping, block_type, shape;
    bool is_switched, is_mixed, has_preemphasis;
    int tables;       /* Five bits for each of three regions, from the highest down */
    int window_gains; /* Three bits for each short window, likewise */
    int regions;      /* Four bits and three: the bands of the first two regions, less one each */
    int scale, quad_table;
} Block;

INLINE Block read_block_info(Reader *side, Mp3Header header) {
    Block block;
    uint32_t sizes = take(side, 29);
    block.bits = sizes >> 17, block.pairs = sizes >> 8 & 511, block.gain = sizes & 255;
    block.grouping = take(side, header.is_mpeg1 ? 4 : 9);
    uint32_t coding = take(side, 23), is_switched = block.is_switched = coding >> 22;
    block.block_type = is_switched ? coding >> 20 & 3 : NORMAL_BLOCK, block.is_mixed = is_switched && coding >> 19 & 1;
    block.shape = block.block_type != SHORT_BLOCK ? LONG : block.is_mixed ? MIXED : SHORT;
    block.tables = is_switched ? coding >> 9 << 5 : coding >> 7, block.window_gains = block.regions = coding & 511;
    uint32_t flags = take(side, 2 + header.is_mpeg1);
    block.has_preemphasis = flags >> 2, block.scale = flags >> 1 & 1, block.quad_table = flags & 1;
    return block;
}

typedef struct __attribute__((aligned(4))) {
    int16_t x, y;
} Pair;

typedef struct {
    int16_t count; /* Of the pairs. All further ones are zero. */
    uint8_t rate_index, channels, block_types[2], shapes[2], is_mixed[2];
} SpectrumForm;

/* A granule, ready for synthesis. A channel's line is a weighted sum of both channels' values, to the power 4/3. */
typedef struct {
    Pair pairs[2][LINES / 2];
    float weights[2][MAX_BANDS][2];
    SpectrumForm form;
} Spectrum;

INLINE int long_bands(Mp3Header header, int shape) {
    return shape == LONG ? 22 : shape == SHORT ? 0 : header.is_mpeg1 ? 8 : 6;
}

INLINE int all_bands(Mp3Header header, int shape) {
    return long_bands(header, shape) + (shape == LONG ? 0 : shape == SHORT ? 39 : 30);
}

enum { NO_POSITION = 128, FACTOR = 31 }; /* A scale factor has the first bit if it is no valid intensity position. */

/* `factors` still has those of the granule before. The last band has none. */
INLINE void read_factors(const Mp3Tables *tables, Reader *main, uint32_t end, Mp3Header header, Block block,
                         int grouping, int reused, uint8_t *factors) {
    const uint8_t *sizes = tables->groupings[grouping].sizes[block.shape];
    for (int band = 0, group = 0, next = sizes[0]; band < all_bands(header, block.shape); band++) {
        while (band == next && ++group < 4) next += sizes[group];
        if (reused << group & 8) continue;
        int bits = group < 4 ? tables->groupings[grouping].bits[group] : 0;
        int factor = main->position + bits <= end ? take(main, bits) : 0;
        bool is_position = header.is_mpeg1 ? factor < 7 : !bits || factor + 1 < 1 << bits;
        factors[band] = factor | (is_position ? 0 : NO_POSITION);
    }
}

/* The code's length, and below that its values in 8 bits. */
INLINE int look_up(const Mp3Tables *tables, int root, uint64_t bits) {
    int entry = tables->huffman[root + (bits >> (64 - FIRST_BITS))];
    for (bits <<= FIRST_BITS; entry < 0; bits <<= FURTHER_BITS)
        entry = tables->huffman[(int)(bits >> (64 - FURTHER_BITS)) - entry];
    return entry;
}

/* Takes what follows a value's code, `used` bits into `bits`: any escape, and a sign unless it is zero. */
INLINE int16_t completed(int value, int escape_bits, uint64_t bits, int *used) {
    if (value == 15 && escape_bits) value += bits << *used >> (64 - escape_bits), *used += escape_bits;
    int sign = (int64_t)(bits << *used) >> 63;
    *used += value != 0;
    return (value ^ sign) - sign;
}

/* Returns how many pairs there are. A code that goes past `end` is dropped. */
INLINE int read_pairs(const Mp3Tables *tables, Reader main, uint32_t end, Mp3Header header, Block block, Pair *pairs) {
    const int16_t *edges = tables->edges[header.rate_index];
    int first = block.regions >> 3 & 15, second = first + (block.regions & 7) + 2, count = 0;
    if (block.is_switched) first = block.shape != LONG && !header.is_mpeg1 ? 5 : 7, second = 22;
    for (int limit = 0, region = 0, root = 0, escape_bits = 0; count < block.pairs; count++) {
        for (; count == limit; region++) {
            int table = block.tables >> (10 - 5 * region) & 31, band = region ? second : first + 1;
            limit = region == 2 || band > 22 ? LINES : edges[band] / 2;
            root = tables->roots[table], escape_bits = tables->escape_bits[table];
        }
        uint64_t bits = bits_at(main.bytes, main.position);
        int entry = look_up(tables, root, bits), used = entry >> 8;
        Pair pair;
        pair.x = completed(entry >> 4 & 15, escape_bits, bits, &used);
        pair.y = completed(entry & 15, escape_bits, bits, &used);
        if ((main.position += used) > end) return count;
        pairs[count] = pair;
    }
    for (int root = tables->roots[FIRST_QUAD_TABLE + block.quad_table]; count + 2 <= LINES / 2; count += 2) {
        uint64_t bits = bits_at(main.bytes, main.position);
        int entry = look_up(tables, root, bits), used = entry >> 8;
        Pair low, high;
        low.x = completed(entry >> 3 & 1, 0, bits, &used), low.y = completed(entry >> 2 & 1, 0, bits, &used);
        high.x = completed(entry >> 1 & 1, 0, bits, &used), high.y = completed(entry & 1, 0, bits, &used);
        if ((main.position += used) > end) break;
        pairs[count] = low, pairs[count + 1] = high;
    }
    return count;
}

/* Puts each band's step size where the channel's own values are weighed. */
INLINE void set_gains(const Mp3Tables *tables, Mp3Header header, Block block, const uint8_t *factors, int channel,
                      Spectrum *spectrum) {
    for (int band = 0, longs = long_bands(header, block.shape); band < all_bands(header, block.shape); band++) {
        int factor = (factors[band] & FACTOR) + (band < longs && block.has_preemphasis ? tables->preemphasis[band] : 0);
        int window_gain = band < longs ? 0 : block.window_gains >> (6 - (band - longs) % 3 * 3) & 7;
        int steps = block.gain - 210 - 8 * window_gain - (factor << (1 + block.scale));
        float *weights = spectrum->weights[channel][band];
        weights[channel] = tables->gains[UNIT_GAIN + steps], weights[!channel] = 0;
    }
}

/* Mid and side give their sum and their difference. With intensity stereo, the bands above the right channel's last
 * value, window by window, share out the left one as the right's scale factors say. Both blocks have one shape. */
INLINE void join_channels(const Mp3Tables *tables, Mp3Header header, Block right, const uint8_t *positions,
                          Spectrum *spectrum) {
    const int longs = long_bands(header, right.shape), bands = all_bands(header, right.shape);
    const int windows = right.shape == LONG ? 1 : 3, middle = header.is_mpeg1 ? 3 : 0;
    uint64_t coded = header.is_intensity ? 0 : ~0ull; /* A bit for each band that has no intensity stereo */
    for (int i = 0; header.is_intensity && i < spectrum->form.count; i++) {
        Pair pair = spectrum->pairs[1][i];
        if (pair.x | pair.y) coded |= 1ull << tables->bands[header.rate_index][right.shape][2 * i];
    }
    for (int band = bands - 1; band >= 0; band--) {
        if (band < longs ? coded >> band != 0 : coded >> (band + 3) & 1) coded |= 1ull << band;
        float *to_left = spectrum->weights[0][band], *to_right = spectrum->weights[1][band];
        float first = to_left[0], second = to_right[1], root_of_half = tables->gains[UNIT_GAIN - 2];
        int below = band - windows, position = positions[band];
        if (band + windows >= bands) position = coded >> below & 1 ? middle : positions[below]; /* The last has none. */
        if (!(coded >> band & 1) && position < NO_POSITION) {
            const float *shares = tables->shares[header.is_mpeg1 ? 0 : 1 + right.grouping % 2][position];
            to_left[0] = first * shares[0], to_right[0] = first * shares[1];
        } else if (header.is_mid_side) {
            to_left[0] = to_right[0] = first * root_of_half;
            to_left[1] = second * root_of_half, to_right[1] = -to_left[1];
        }
    }
}

/* Fills a spectrum for each of the frame's granules. Without `bytes` they are silent. */
INLINE void unpack_frame(const Mp3Tables *tables, const uint8_t *bytes, int granules, Spectrum *spectra) {
    const SpectrumForm silent = {0};
    for (int i = 0; !bytes && i < granules; i++) spectra[i].form = silent;
    if (!bytes) return;
    Reader side = {bytes, 0};
    const Mp3Header header = read_mp3_header(&side);
    uint32_t start = 8 * header.main_start;
    uint8_t factors[2][MAX_BANDS];
    for (Spectrum *spectrum = spectra; spectrum < spectra + granules; spectrum++) {
        Block block;
        int count = 0;
        for (int channel = 0; channel < header.channels; channel++) {
            block = read_block_info(&side, header);
            Reader main = {bytes, start};
            start += block.bits;
            bool has_positions = channel && header.is_intensity;
            int grouping = block.grouping;
            if (!header.is_mpeg1) grouping = has_positions ? 16 + 512 + grouping / 2 : 16 + grouping;
            block.has_preemphasis |= block.grouping >= 500 && !has_positions;
            int reused = spectrum > spectra && block.shape == LONG ? header.reused >> (4 - 4 * channel) & 15 : 0;
            read_factors(tables, &main, start, header, block, grouping, reused, factors[channel]);
            set_gains(tables, header, block, factors[channel], channel, spectrum);
            int own = read_pairs(tables, main, start, header, block, spectrum->pairs[channel]);
            const Pair zeros = {0, 0};
            while (own < count) spectrum->pairs[channel][own++] = zeros;
            while (channel && count < own) spectrum->pairs[0][count++] = zeros;
            count = own, spectrum->form.block_types[channel] = block.block_type;
            spectrum->form.shapes[channel] = block.shape, spectrum->form.is_mixed[channel] = block.is_mixed;
        }
        spectrum->form.count = count, spectrum->form.channels = header.channels;
        spectrum->form.rate_index = header.rate_index;
        if (header.is_mid_side || header.is_intensity) join_channels(tables, header, block, factors[1], spectrum);
    }
}
