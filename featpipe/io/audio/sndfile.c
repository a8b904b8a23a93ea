/* Whole Vorbis files, by the libsndfile that the soundfile package has loaded. Its samples go straight to the batch. */
#include <stdio.h>
#include <stdlib.h>

#include "cursor.h"

/* These two are as in libsndfile's interface, which has stayed the same since version 1.0. */
typedef struct {
    int64_t frames;
    int rate, channels, format, sections, seekable;
} Info;

typedef struct {
    int64_t (*length)(void *cursor);
    int64_t (*seek)(int64_t offset, int whence, void *cursor);
    int64_t (*read)(void *out, int64_t count, void *cursor);
    void *write;
    int64_t (*tell)(void *cursor);
} Callbacks;

enum { READ_MODE = 0x10, MAJOR_FORMAT = 0xFFF0000, OGG = 0x200000 };

struct Sndfile {
    const Libsndfile *library;
    void *file;
    Cursor cursor;
};

static int64_t length(void *cursor) { return ((Cursor *)cursor)->stored.length; }
static int64_t tell(void *cursor) { return ((Cursor *)cursor)->position; }
static int64_t read_for_library(void *out, int64_t count, void *cursor) { return read_some(cursor, out, count); }

static int64_t seek(int64_t offset, int whence, void *cursor) {
    uint64_t origin = whence == SEEK_CUR ? tell(cursor) : whence == SEEK_END ? length(cursor) : 0;
    int64_t position = origin + offset;
    return position < 0 ? -1 : (((Cursor *)cursor)->position = position);
}

/* Whether the file is one Ogg stream with all its pages intact. libsndfile passes over damaged ones. */
static bool is_whole_ogg(Cursor *cursor) {
    OggPage page;
    page.count = cursor->position = 0;
    while (read_ogg_page(cursor, &page))
        if (page.is_last) return true;
    return false;
}

bool looks_like_vorbis(const Recording *recording) {
    return !memcmp(recording->head, "OggS", 4) && !memcmp(recording->head + PAGE_HEADER_BYTES + 1, "\1vorbis", 7);
}

bool open_sndfile(Recording *recording, const Libsndfile *library) {
    static const Callbacks CALLBACKS = {length, seek, read_for_library, NULL, tell};
    Sndfile *sndfile = recording->sndfile = malloc(sizeof *sndfile);
    if (!sndfile) return false;
    sndfile->library = library;
    start_cursor(&sndfile->cursor, recording->stored);
    Info info = {0};
    if (!(sndfile->file = library->open_virtual(&CALLBACKS, READ_MODE, &info, &sndfile->cursor))) return false;
    recording->rate = info.rate, recording->channels = info.channels, recording->length = info.frames;
    recording->depth = 32;
    return (info.format & MAJOR_FORMAT) == OGG && info.channels > 0;
}

void close_sndfile(Sndfile *sndfile) {
    if (sndfile && sndfile->file) sndfile->library->close(sndfile->file);
    free(sndfile);
}

bool read_sndfile(const Recording *recording, Cut *cut, float *restrict out) {
    Sndfile *sndfile = recording->sndfile;
    float piece[PIECE_VALUES];
    int channels = recording->channels;
    for (int64_t done = 0, count; done < cut->size; done += count) {
        count = sndfile->library->read_frames(sndfile->file, piece, min64(cut->size - done, PIECE_VALUES / channels));
        if (sndfile->library->error(sndfile->file) || count <= 0) return false;
        for (int i = 0; i < count * channels; i++) piece[i] *= FULL_SCALE;
        take_channel(piece, count, channels, cut, out + done);
    }
    return !sndfile->cursor.failed && is_whole_ogg(&sndfile->cursor);
}
