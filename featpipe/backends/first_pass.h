/* The order of events in a first pass of the pitch tracker, for C and CUDA alike. reference/first_pass.py defines it.
 *
 * The includer defines INLINE, and `Worker` with the operations declared below. On a GPU all threads of a block run
 * this code with the same values, and share the work only within those operations.
 */

#define TOLERANCE 0.01 /* As in reference/pitch_schedule.py */

/* `FirstPass.with_state` fills this in. */
typedef struct {
    int64_t window, span, shift, first_start, final_bias;
    int64_t period, reach, chunk, ballast_online, recompute_frame;
    int64_t latency, right, delay, raw, dim;
    int64_t states, width, depth, queue_rows;
} Schedule;

/* `FirstPass.fields`. */
typedef struct {
    float *lattice, *path, *queue;
    int64_t *queued;
    double *sums, *guesses;
} Fields;

typedef struct Worker Worker;

/* Adds the samples from `first` to `end` to sums[0], and their squares to sums[1]. */
INLINE void add_samples(Worker *worker, int64_t first, int64_t end, double sums[2]);
/* Fills `row` from the row `before` it, for the frame that begins at sample `start`. */
INLINE void fill_row(Worker *worker, int64_t start, const double ballasts[2], const float *before, float *row);
INLINE void clear_row(Worker *worker, float *row);
/* Waits for all threads, and tells whether this one is among those that trace paths and write rows. */
INLINE int joins_and_leads(Worker *worker);
INLINE int cheapest_state(Worker *worker, const float *row);
INLINE int state_before(Worker *worker, const float *before, int state);
INLINE float pitch_of(Worker *worker, int state);
/* In the entries of the ring `path` from frame `first` to `end`, replaces each state by the NCCF at that state. */
INLINE void fill_nccf(Worker *worker, const float *lattice, float *path, int64_t first, int64_t end);
/* Writes `count` processed rows from row `first` on, for the first `ready` frames of the ring `path`. */
INLINE void process_rows(Worker *worker, const float *path, int64_t ready, int64_t first, int64_t count, float *out);

typedef struct {
    Worker *worker;
    const Schedule *schedule;
    Fields kept; /* Of this utterance's slot */
    double ballast, sums[2];
    int64_t length, heard; /* The samples that have come, and those in `sums` */
    int64_t frames, traced; /* The frames that have been searched, and those that `kept.path` is right for */
    int64_t emitted, given; /* The rows that have gone into the queue, and out of it */
} Tracker;

/* A chunk counts once a later sample shows that it is not the last. */
INLINE int64_t chunks_in(const Schedule *s, int64_t samples) { return max64(samples - 1, 0) * s->period / s->chunk; }

INLINE int64_t heard_after(const Schedule *s, int64_t chunks) {
    return (max64(chunks * s->chunk - s->reach, 0) + s->period - 1) / s->period;
}

INLINE int64_t frames_so_far(const Schedule *s, int64_t heard) {
    return heard < s->span ? 0 : (heard - s->first_start - s->span + s->shift) / s->shift;
}

INLINE int64_t start_of(const Schedule *s, int64_t frame) { return s->first_start + frame * s->shift; }

INLINE float *row_after(const Tracker *t, int64_t frames) {
    return t->kept.lattice + frames % t->schedule->depth * t->schedule->width;
}

INLINE double variance_of(const Tracker *t) {
    double mean = t->sums[0] / t->heard;
    return t->sums[1] / t->heard - mean * mean;
}

INLINE void hear(Tracker *t, int64_t end) {
    if (end > t->heard) add_samples(t->worker, t->heard, end, t->sums), t->heard = end;
}

INLINE void search(Tracker *t, int64_t frame, double guess, double variance) {
    double guessed = guess * t->schedule->window, known = variance * t->schedule->window;
    double ballasts[] = {t->ballast * (guessed * guessed), t->ballast * (known * known)};
    if (!frame) clear_row(t->worker, t->kept.lattice);
    fill_row(t->worker, start_of(t->schedule, frame), ballasts, row_after(t, frame), row_after(t, frame + 1));
}

/* Searches the frames so far again, if one of them took a variance that has turned out wrong. */
INLINE void recompute(Tracker *t) {
    double variance = variance_of(t), *guesses = t->kept.guesses;
    int64_t frame = 0;
    while (frame < t->frames && !(fabs(guesses[frame] - variance) > TOLERANCE * (guesses[frame] + variance))) frame++;
    if (frame == t->frames) return;
    for (frame = 0; frame < t->frames; frame++) search(t, frame, guesses[frame], variance);
    t->traced = 0;
}

/* Takes in the samples before `heard`, and searches until there are `frames` frames. */
INLINE void advance(Tracker *t, int64_t heard, int64_t frames) {
    const Schedule *s = t->schedule;
    if (!s->ballast_online) hear(t, heard);
    while (t->frames < frames) {
        if (s->ballast_online) hear(t, min64(start_of(s, t->frames) + s->span, t->length));
        double variance = variance_of(t);
        if (t->frames < s->recompute_frame) t->kept.guesses[t->frames] = variance;
        search(t, t->frames++, variance, variance);
        if (t->frames == s->recompute_frame) recompute(t);
    }
}

/* Follows the best path back until it meets the one that was best before. */
INLINE void trace(Tracker *t) {
    int state = cheapest_state(t->worker, row_after(t, t->frames));
    int64_t frame = t->frames - 1, depth = t->schedule->depth;
    for (int ring_row = frame % depth; frame >= 0 && frame > t->frames - depth;
         frame--, ring_row = (ring_row ? ring_row : depth) - 1) {
        float *entry = t->kept.path + 2 * ring_row, pitch = pitch_of(t->worker, state), traced_pitch = entry[1];
        int earlier = state_before(t->worker, t->kept.lattice + ring_row * t->schedule->width, state);
        if (frame < t->traced && traced_pitch == pitch) break;
        entry[0] = state, entry[1] = pitch;
        state = earlier;
    }
    fill_nccf(t->worker, t->kept.lattice, t->kept.path, frame + 1, t->frames);
}

/* The frames that wait for the paths to agree. Paths never cross, so the outermost two tell. */
INLINE int64_t held_back(Tracker *t) {
    int lowest = 0, highest = t->schedule->states - 1;
    int64_t held = 0;
    for (; held < min64(t->schedule->latency, t->frames); held++) {
        const float *before = row_after(t, t->frames - 1 - held);
        lowest = state_before(t->worker, before, lowest), highest = state_before(t->worker, before, highest);
        if (lowest == highest) break;
    }
    return held;
}

/* Queues the rows that the best path makes ready. */
INLINE void emit(Tracker *t, int finished) {
    const Schedule *s = t->schedule;
    int64_t ready = t->frames - (finished ? 0 : held_back(t));
    int64_t end = ready ? ready + s->delay - (finished ? 0 : s->right) : 0;
    trace(t);
    while (t->emitted < end) {
        int64_t ring_row = t->emitted % s->queue_rows;
        int64_t count = s->raw ? 1 : min64(end - t->emitted, s->queue_rows - ring_row);
        float *row = t->kept.queue + ring_row * s->dim, *entry = t->kept.path + 2 * (t->emitted % s->depth);
        if (s->raw) row[0] = entry[0], row[1] = entry[1];
        else process_rows(t->worker, t->kept.path, ready, t->emitted, count, row);
        t->emitted += count;
    }
}

/* Moves the rows that are due in this call from the queue to the packed output. */
INLINE void deliver(Tracker *t, const Item *item, float *out) {
    const Schedule *s = t->schedule;
    for (; t->given < min64(t->emitted, item->done + item->out_size); t->given++) {
        const float *row = t->kept.queue + t->given % s->queue_rows * s->dim;
        for (int i = 0; i < s->dim; i++) out[(item->out_start + t->given - item->done) * s->dim + i] = row[i];
    }
}

/* Takes up an utterance where the call before left it. A slot need not be clear when its utterance starts. */
INLINE Tracker resumed(Worker *worker, const Schedule *s, double ballast, Fields all, int64_t slot, const Item *item) {
    Fields kept = {all.lattice + slot * s->depth * s->width, all.path + slot * s->depth * 2,
                   all.queue + slot * s->queue_rows * s->dim, all.queued + slot, all.sums + slot * 2,
                   all.guesses + slot * s->recompute_frame};
    int64_t heard = heard_after(s, chunks_in(s, item->seen)), frames = frames_so_far(s, heard);
    if (s->ballast_online) heard = frames ? start_of(s, frames - 1) + s->span : 0;
    Tracker t = {worker, s, kept, ballast, {0, 0}, item->seen + item->size, heard, frames, frames, item->done, item->done};
    if (item->seen) {
        t.sums[0] = kept.sums[0], t.sums[1] = kept.sums[1];
        t.emitted += max64(0, min64(*kept.queued, s->queue_rows));
    }
    return t;
}

INLINE void track(Worker *worker, const Schedule *s, double ballast, Fields all, int64_t slot, const Item *item,
                  float *out) {
    Tracker t = resumed(worker, s, ballast, all, slot, item);
    if (joins_and_leads(worker)) deliver(&t, item, out);
    /* An utterance that ends has two more turns: for the rest of its input, and for what the resampler held back. */
    int64_t chunks = chunks_in(s, t.length);
    for (int64_t turn = chunks_in(s, item->seen) + 1; turn <= chunks + 2 * item->last; turn++) {
        int finished = turn == chunks + 2;
        int64_t heard = turn <= chunks ? heard_after(s, turn) : t.length - (finished ? 0 : s->reach / s->period);
        int64_t before = t.frames, total = t.length < s->window ? 0 : (t.length + s->final_bias) / s->shift;
        advance(&t, heard, finished ? total : frames_so_far(s, heard));
        if (finished && t.frames < s->recompute_frame) recompute(&t);
        if (finished ? !t.frames : turn > chunks || t.frames == before) continue;
        if (joins_and_leads(worker)) emit(&t, finished), deliver(&t, item, out);
        t.traced = t.frames;
    }
    if (joins_and_leads(worker))
        t.kept.sums[0] = t.sums[0], t.kept.sums[1] = t.sums[1], *t.kept.queued = t.emitted - t.given;
}
