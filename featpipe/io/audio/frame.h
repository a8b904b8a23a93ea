/* A frame of FLAC or MP3 that has been found and checked, and waits to be decoded. */
enum { INDEPENDENT, LEFT_SIDE, SIDE_RIGHT, MID_SIDE, DECODED }; /* DECODED: samples that a GPU has only to copy */
enum { MEAN = -1, COMPARED = -2 }; /* In place of a channel. COMPARED is the first, provided that the other is alike. */

typedef struct {
    int64_t start;    /* The byte at which it starts; in FLAC, at which its first subframe does */
    int64_t out;      /* Where its first sample would go in the output */
    int32_t bytes;    /* From `start` on */
    int32_t size;     /* Samples of each channel */
    int32_t from, to; /* The samples that are wanted */
    int32_t place;    /* Its utterance in the batch */
    uint8_t depth, channels, coding;
    signed char wanted; /* A channel, or MEAN; in MP3 also COMPARED */
} Frame;
