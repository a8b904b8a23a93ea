/* Reads a batch of audio in one call. With a call for each file, threads would spend their time waiting for the GIL. */
#include "recording.h"

enum { DECODED_FRAME_SIZE = 2048 };

/* What a call has loaded. `_Totals` in audio.py is the same record. */
typedef struct {
    int64_t count, samples, rate, is_float;
    int64_t bytes, frame_bytes, frames, has_flac; /* What is staged for a GPU */
    int64_t needed_bytes, needed_for_samples;     /* If the staging memory ran out: how much would do for how many */
    int64_t needs_libsndfile;                     /* It stopped at a file that needs it, and was not given it. */
} Totals;

/* Without `out`, the batch is for a GPU and all of it goes to `staging`, FLAC as it is. `sizes` is 0 for a place that
 * is declined. */
KERNEL(load_audio, const char *names; const int64_t *offsets; const int64_t *lengths; const double *segments;
       int64_t count; int64_t channel; int64_t downmix; double min_seconds; double min_segment_length;
       double max_overshoot; int64_t max_samples; const void *libsndfile; uint8_t *staging; int64_t staging_bytes;
       void *out; int64_t *sizes; int64_t *totals;);

/* A lossy recording has to be decoded from its start, which io/audio does once for all its segments. */
static bool needs_libsndfile(const load_audio_args *a, int64_t place, const Recording *recording) {
    const double *segment = a->segments ? a->segments + 3 * place : NULL;
    return (!segment || (segment[0] == 0 && segment[1] == -1)) && looks_lossy(recording);
}

/* Neighbouring segments of a recording share its header. Returns false if libsndfile has to be loaded first. */
static bool open_next(const load_audio_args *a, int64_t place, PlaceReader *reader, Recording *recording,
                      Staging *staging) {
    Stored stored = next_place(reader);
    int64_t offset = a->offsets[place], length = a->lengths[place];
    bool is_same = place && !reader->is_new_file && offset == a->offsets[place - 1] && length == a->lengths[place - 1];
    if (is_same && (recording->format == WAV || recording->format == FLAC)) return true;
    close_lossy(recording);
    *recording = (Recording){stored, .in_archive = stored.start > 0 && length < 0, .format = UNREADABLE};
    if (!stored.length || !fetch(&stored, 0, min64(stored.length, HEAD_BYTES), recording->head)) return true;
    if (open_wav(recording)) {
        recording->format = WAV;
    } else if (read_flac_metadata(recording) && (recording->length || measure_flac(recording, staging))) {
        recording->format = FLAC;
    } else if (needs_libsndfile(a, place, recording)) {
        if (!a->libsndfile) return false;
        if (open_lossy(recording, a->libsndfile)) recording->format = LOSSY;
    }
    if (recording->rate < 1 || recording->rate > MAX_SAMPLE_RATE || recording->channels > MAX_CHANNELS)
        recording->format = UNREADABLE;
    return true;
}

/* By the rules of io/audio/segments.py, and in its precision. */
static bool cut_segment(const load_audio_args *a, const Recording *recording, double start, double end, Cut *cut) {
    float duration = (float)recording->length / (float)recording->rate;
    if (!(start >= 0 && start <= duration && end <= duration + (float)a->max_overshoot)) return false;
    if (end == -1 || end > duration) end = duration;
    if (end < start || end - start < (float)a->min_segment_length) return false;
    cut->first = min64(start * recording->rate + 0.5, recording->length);
    cut->size = min64(end * recording->rate + 0.5, recording->length) - cut->first;
    return true;
}

static bool choose_cut(const load_audio_args *a, int64_t place, const Recording *recording, Cut *cut) {
    if (recording->format == UNREADABLE) return false;
    *cut = (Cut){0, recording->length, .is_for_gpu = !a->out};
    double channel = a->channel;
    if (a->segments) {
        const double *segment = a->segments + 3 * place;
        if (!cut_segment(a, recording, segment[0], segment[1], cut) || (segment[2] >= 0 && channel > 0)) return false;
        if (segment[2] >= 0) channel = segment[2];
    }
    bool is_mean = channel < 0 && recording->channels > 1;
    if (channel >= recording->channels || (is_mean && !a->downmix)) return false;
    cut->channel = is_mean ? MEAN : max64(channel, 0), cut->is_float = is_mean || recording->depth > 16;
    return cut->size > 0 && cut->size <= a->max_samples;
}

static bool load_for_host(Recording *recording, Cut *cut, Staging *staging, void *out) {
    if (recording->format == WAV) return read_wav(recording, *cut, out);
    if (recording->format == LOSSY) return read_lossy(recording, cut, out);
    return stage_flac(recording, *cut, 0, 0, staging) && decode_flac(staging, out, cut->is_float);
}

/* Samples that the host decodes are listed as frames too, in case their batch also has FLAC. */
static bool load_for_gpu(Recording *recording, Cut *cut, Staging *staging, int64_t out, int place) {
    if (recording->format == FLAC) return stage_flac(recording, *cut, out, place, staging);
    if (!has_room(staging, cut->size * sample_bytes(*cut), cut->size / DECODED_FRAME_SIZE + 1)) return false;
    if (!load_for_host(recording, cut, staging, staging->bytes + staging->used)) return false;
    for (int64_t done = 0, size; done < cut->size; done += size, staging->used += size * sample_bytes(*cut)) {
        size = min64(DECODED_FRAME_SIZE, cut->size - done), staging->frames++;
        *staged_frames(staging) = (Frame){.start = staging->used, .out = out + done, .size = size, .coding = DECODED};
    }
    return true;
}

static int64_t load_audio_kernel(const load_audio_args *a) {
    Totals totals = {0};
    PlaceReader reader = place_reader(a->names, a->offsets, a->lengths);
    Recording current = {0}, *recording = &current;
    Staging staging = {a->staging, a->staging_bytes / 8 * 8};
    for (; totals.count < a->count; totals.count++) {
        int64_t place = totals.count;
        Staging before = staging;
        Cut cut = {0};
        if ((totals.needs_libsndfile = !open_next(a, place, &reader, recording, &staging))) break;
        bool is_loaded = choose_cut(a, place, recording, &cut);
        if (is_loaded && totals.samples) {
            if (recording->rate != totals.rate || cut.is_float != totals.is_float) break;
            if (cut.size > a->max_samples - totals.samples) break;
        }
        if (is_loaded && a->out)
            is_loaded = load_for_host(recording, &cut, &staging, (char *)a->out + totals.samples * sample_bytes(cut));
        else if (is_loaded)
            is_loaded = load_for_gpu(recording, &cut, &staging, totals.samples, place);
        is_loaded = is_loaded && (double)cut.size / recording->rate >= a->min_seconds; /* An MP3's size is known now. */
        if (staging.needed) {
            totals.needed_bytes = staging.needed, totals.needed_for_samples = totals.samples + cut.size;
            staging = before;
            break;
        }
        if (!is_loaded || a->out) staging = before;
        a->sizes[place] = is_loaded ? cut.size : 0;
        if (!is_loaded) continue;
        totals.samples += cut.size, totals.rate = recording->rate, totals.is_float = cut.is_float;
        totals.has_flac |= recording->format == FLAC;
    }
    close_lossy(recording), close_places(&reader);
    totals.bytes = staging.used, totals.frames = staging.frames, totals.frame_bytes = staging.frames * sizeof(Frame);
    memcpy(a->totals, &totals, sizeof totals);
    return 0;
}
