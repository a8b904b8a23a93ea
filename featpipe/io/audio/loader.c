/* Reads a batch of audio in one call. With a call for each file, threads would spend their time waiting for the GIL. */
#include <math.h>
#include <stdlib.h>

#include "recording.h"

enum { DECODED_FRAME_SIZE = 2048, MOST_LOSSY_BYTES_A_SECOND = 1 << 16, TAG_BYTES = 1 << 20 };
enum { LOSSY_MARGIN = 128 };                         /* As in channels.py */
enum { KALDI_SEGMENT, SPAN_SECONDS, SPAN_SAMPLES }; /* As in io/formats/segments.py */

/* A row of a listing's `segments`. An `end` of -1 is the recording's end, and a `channel` of -1 names none. */
typedef struct {
    double start, end, channel, kind;
} Segment;

/* What a call has loaded. `_Totals` in loader.py is the same record. */
typedef struct {
    int64_t count, samples, rate, is_float;
    int64_t bytes, frame_bytes, frames, has_flac, has_mp3; /* What is staged for a GPU */
    int64_t needed_bytes, needed_for_samples; /* If the staging memory ran out: how much would do for how many */
    int64_t needs_libsndfile, needs_libopus, needs_mp3_tables; /* It stopped at a file for want of that. */
} Totals;

/* Without `out`, the batch is for a GPU and all of it goes to `staging`, FLAC and MP3 undecoded. `sizes` is 0 for a
 * row that is declined. With `measures`, nothing is loaded: see `measure` in loader.py. */
KERNEL(load_audio, const char *names; const int64_t *offsets; const int64_t *lengths; const double *segments;
       int64_t count; int64_t channel; int64_t downmix; double min_seconds; double min_segment_length;
       double max_overshoot; int64_t max_samples; const void *libsndfile; const void *libopus; const void *mp3_tables;
       uint8_t *staging; int64_t staging_bytes; void *out; int64_t *sizes; int64_t *measures; int64_t *totals;);

static const Segment *segment_at(const load_audio_args *a, int64_t row) {
    return a->segments ? (const Segment *)a->segments + row : NULL;
}

/* Vorbis and Opus are decoded from their start, so only a whole file is read here. Python decodes it once for all
 * its segments. A manifest's span is often the whole recording, unless the file is far too large for that. */
static bool may_be_whole(const Segment *segment, const Recording *recording) {
    if (!segment || segment->end == -1) return !segment || !segment->start;
    double seconds = (segment->end - segment->start) / (segment->kind == SPAN_SAMPLES ? 8000 : 1);
    return segment->kind != KALDI_SEGMENT && recording->stored.length < seconds * MOST_LOSSY_BYTES_A_SECOND + TAG_BYTES;
}

static bool open_lossy(const load_audio_args *a, Recording *recording, Totals *totals) {
    if (looks_like_opus(recording)) return !(totals->needs_libopus = !a->libopus) && open_opus(recording, a->libopus);
    if (!looks_like_vorbis(recording)) return false;
    return !(totals->needs_libsndfile = !a->libsndfile) && open_sndfile(recording, a->libsndfile);
}

static bool read_lossy(const Recording *recording, Cut *cut, float *out) {
    if (recording->sndfile) return read_sndfile(recording, cut, out);
    Mp3 *mp3 = recording->mp3;
    if (mp3 && !seek_mp3(mp3, cut->first)) return false;
    float piece[PIECE_VALUES];
    for (int64_t done = 0, count; done < cut->size; done += count) {
        count = min64(cut->size - done, PIECE_VALUES / recording->channels);
        int is_sound = mp3 ? read_mp3(mp3, count, piece) : read_opus(recording->opus, count, piece);
        for (int i = 0, end = is_sound * count * recording->channels; i < end; i++)
            is_sound &= fabsf(piece[i]) <= TOO_LOUD_PEAK;
        if (!is_sound) return false;
        take_channel(piece, count, recording->channels, cut, out + done);
    }
    return true;
}

static void close_lossy(const Recording *recording) {
    close_sndfile(recording->sndfile), close_opus(recording->opus), free(recording->mp3);
}

/* Neighbouring segments of a recording share its header. */
static void open_next(const load_audio_args *a, int64_t row, LocationReader *reader, Recording *recording,
                      Staging *staging, Totals *totals) {
    Stored stored = next_location(reader);
    int64_t offset = a->offsets[row], length = a->lengths[row];
    bool is_same = row && !reader->is_new_file && offset == a->offsets[row - 1] && length == a->lengths[row - 1];
    if (is_same && recording->format != UNREADABLE) return;
    close_lossy(recording);
    *recording = (Recording){stored, .in_archive = stored.start > 0 && length < 0, .format = UNREADABLE};
    if (!stored.length || !fetch(&stored, 0, min64(stored.length, HEAD_BYTES), recording->head)) return;
    if (open_wav(recording)) {
        recording->format = WAV;
    } else if (read_flac_metadata(recording) && (recording->length || measure_flac(recording, staging))) {
        recording->format = FLAC;
    } else if (!recording->in_archive && looks_like_mp3(recording)) {
        totals->needs_mp3_tables = !a->mp3_tables;
        if (a->mp3_tables && open_mp3(recording, a->mp3_tables, a->segments)) recording->format = MP3;
    } else if (!recording->in_archive && (a->measures || may_be_whole(segment_at(a, row), recording))) {
        if (open_lossy(a, recording, totals)) recording->format = LOSSY;
    }
    if (recording->rate < 1 || recording->rate > MAX_SAMPLE_RATE || recording->channels > MAX_CHANNELS)
        recording->format = UNREADABLE;
}

/* This and the next follow segments.py, in its precision. */
static bool cut_segment(const load_audio_args *a, const Recording *recording, Segment segment, Cut *cut) {
    float duration = (float)recording->length / (float)recording->rate;
    double start = segment.start, end = segment.end;
    if (!(start >= 0 && start <= duration && end <= duration + (float)a->max_overshoot)) return false;
    if (end == -1 || end > duration) end = duration;
    if (end < start || end - start < (float)a->min_segment_length) return false;
    cut->first = min64(start * recording->rate + 0.5, recording->length);
    cut->size = min64(end * recording->rate + 0.5, recording->length) - cut->first;
    return true;
}

static bool cut_span(const Recording *recording, Segment span, Cut *cut) {
    double rate = recording->rate, length = recording->length, unit = span.kind == SPAN_SAMPLES ? 1 : rate;
    double start = span.start * unit, end = span.end == -1 ? length : span.end * unit;
    double slack = (recording->format >= MP3 ? 0.15 : 0.05) * rate + 0.5;
    if (span.end != -1 && fabs(end - start - length) <= slack) return true;
    if (!(start >= 0 && start < length && start <= end && end <= length + 0.5 * rate + 0.5)) return false;
    cut->first = start + 0.5, cut->size = min64(end + 0.5, length) - cut->first;
    return true;
}

static bool choose_cut(const load_audio_args *a, int64_t row, const Recording *recording, Cut *cut) {
    if (recording->format == UNREADABLE) return false;
    *cut = (Cut){0, recording->length, .is_for_gpu = !a->out};
    double channel = a->channel;
    const Segment *segment = segment_at(a, row);
    if (segment) {
        bool is_span = segment->kind != KALDI_SEGMENT;
        if (!(is_span ? cut_span(recording, *segment, cut) : cut_segment(a, recording, *segment, cut))) return false;
        if (segment->channel >= 0 && channel > 0) return false;
        if (segment->channel >= 0) channel = segment->channel;
    }
    if (channel >= recording->channels) return false;
    bool takes_all = channel < 0 && recording->channels > 1, is_mean = takes_all && a->downmix;
    cut->channel = is_mean ? MEAN : max64(channel, 0), cut->must_be_equal = takes_all && !is_mean;
    cut->is_float = is_mean || recording->depth > 16;
    return cut->size > 0;
}

static bool can_load(const load_audio_args *a, const Recording *recording, Cut cut) {
    return cut.size <= a->max_samples && (recording->format != LOSSY || cut.size == recording->length);
}

static void note_measures(const Recording *recording, Cut cut, int64_t measures[3]) {
    measures[0] = cut.size, measures[1] = recording->rate, measures[2] = recording->format == LOSSY ? -1 : cut.first;
}

static bool load_for_host(Recording *recording, Cut *cut, Staging *staging, void *out) {
    if (recording->format == WAV) return read_wav(recording, *cut, out);
    if (recording->format == FLAC) return read_flac_cut(recording, *cut, staging, out);
    return read_lossy(recording, cut, out) && cut->spread * LOSSY_MARGIN <= cut->peak;
}

/* MP3 is left to the GPU, and so is FLAC unless its channels have to be compared. Samples that the host decodes are
 * listed as frames too, in case their batch also has FLAC. */
static bool load_for_gpu(Recording *recording, Cut *cut, Staging *staging, int64_t out, int row) {
    if (recording->format == MP3) return stage_mp3(recording->mp3, *cut, out, row, staging);
    if (recording->format == FLAC && !cut->must_be_equal) return stage_flac(recording, *cut, out, row, staging);
    int64_t start = staging->used, bytes = cut->size * sample_bytes(*cut);
    if (!has_room(staging, bytes, cut->size / DECODED_FRAME_SIZE + 1)) return false;
    staging->used += bytes; /* FLAC's coded bytes go after the samples. */
    if (!load_for_host(recording, cut, staging, staging->bytes + start)) return false;
    staging->used = start;
    for (int64_t done = 0, size; done < cut->size; done += size, staging->used += size * sample_bytes(*cut)) {
        size = min64(DECODED_FRAME_SIZE, cut->size - done), staging->frames++;
        *staged_frames(staging) = (Frame){.start = staging->used, .out = out + done, .size = size, .coding = DECODED};
    }
    return true;
}

static int64_t load_audio_kernel(const load_audio_args *a) {
    Totals totals = {0};
    LocationReader reader = location_reader(a->names, a->offsets, a->lengths);
    Recording current = {0}, *recording = &current;
    Staging staging = {a->staging, a->staging_bytes / 8 * 8};
    for (; totals.count < a->count; totals.count++) {
        int64_t row = totals.count;
        Staging before = staging;
        Cut cut = {0};
        open_next(a, row, &reader, recording, &staging, &totals);
        if (totals.needs_libsndfile || totals.needs_libopus || totals.needs_mp3_tables) break;
        bool is_loaded = choose_cut(a, row, recording, &cut);
        if (is_loaded && a->measures) note_measures(recording, cut, a->measures + 3 * row);
        is_loaded = is_loaded && !a->measures && can_load(a, recording, cut);
        if (is_loaded && totals.samples) {
            if (recording->rate != totals.rate || cut.is_float != totals.is_float) break;
            if (cut.size > a->max_samples - totals.samples) break;
            if (!a->out && (recording->format == MP3) != totals.has_mp3) break; /* It has kernels of its own. */
        }
        bool is_spent = is_loaded && recording->format == LOSSY; /* Its decoder cannot start again. */
        if (is_loaded && a->out)
            is_loaded = load_for_host(recording, &cut, &staging, (char *)a->out + totals.samples * sample_bytes(cut));
        else if (is_loaded)
            is_loaded = load_for_gpu(recording, &cut, &staging, totals.samples, row);
        if (is_spent) recording->format = UNREADABLE;
        is_loaded = is_loaded && (double)cut.size / recording->rate >= a->min_seconds;
        if (staging.needed) {
            totals.needed_bytes = staging.needed, totals.needed_for_samples = totals.samples + cut.size;
            staging = before;
            break;
        }
        if (!is_loaded || a->out) staging = before;
        a->sizes[row] = is_loaded ? cut.size : 0;
        if (!is_loaded) continue;
        totals.samples += cut.size, totals.rate = recording->rate, totals.is_float = cut.is_float;
        totals.has_flac |= recording->format == FLAC && !cut.must_be_equal;
        totals.has_mp3 = recording->format == MP3;
    }
    close_lossy(recording), close_locations(&reader);
    totals.bytes = staging.used, totals.frames = staging.frames, totals.frame_bytes = staging.frames * sizeof(Frame);
    memcpy(a->totals, &totals, sizeof totals);
    return 0;
}
