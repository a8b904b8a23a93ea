/* The items of every table for a batch. plan.py holds the definition. */
#include "kernel.h"

#include "../backends/item.h"

typedef struct { int64_t step, scale, live_bias, final_bias, hold, least, padded; } Timing;
typedef struct { Timing timing; int64_t own, source, first_peer, end_peer, history, tolerance; } Rule;

INLINE int64_t rows(Timing timing, int64_t seen, int64_t ended) {
    int64_t ticks = seen * timing.scale + (ended ? timing.final_bias : timing.live_bias);
    if (ticks < timing.step || seen < timing.least || (!ended && seen < timing.hold)) ticks = 0;
    return max64(timing.step > 1 ? ticks / timing.step : ticks, ended ? timing.padded : 0);
}

/* `columns` is (5, count). A rule whose `own` is not -1 takes that row of `timings`, which has one for each item.
 * Returns whether a branch of any join is too far ahead. */
KERNEL(plan_items, const int64_t *rules; int64_t num_rules; const int64_t *timings; const int64_t *columns;
       int64_t count; int64_t stride; int64_t *items;) {
    const int64_t count = a->count, *slots = a->columns, *last = slots + count, *seeds = last + count;
    const int64_t *sizes = seeds + count, *seen = sizes + count;
    const Rule *rules = (const Rule *)a->rules;
    Item *items = (Item *)a->items;
    int64_t overrun = 0;
/* Of item i: the rows that passed an edge earlier, and those that its chunk brings there. */
#define SEEN(edge) ((edge) ? items[((edge) - 1) * count + i].done : seen[i])
#define SIZE(edge) ((edge) ? items[((edge) - 1) * count + i].out_size : sizes[i])
    for (int64_t i = 0; i < count; i++) { /* An item goes through all the rules while its rows are in the cache. */
        for (const Rule *rule = rules; rule < rules + a->num_rules; rule++) {
            Item *item = items + (rule - rules) * count + i;
            int64_t before = SEEN(rule->source), size = SIZE(rule->source);
            const Timing timing = rule->own < 0 ? rule->timing : ((const Timing *)a->timings)[rule->own * count + i];
            int64_t done = rows(timing, before, 0), end = rows(timing, before + size, last[i]);
            for (const Rule *peer = rules + rule->first_peer; peer < rules + rule->end_peer; peer++) {
                int64_t peer_done = SEEN(peer->source), peer_end = peer_done + SIZE(peer->source);
                done = peer_done < done ? peer_done : done, end = peer_end < end ? peer_end : end;
                overrun |= before + size - end > (last[i] ? rule->tolerance : rule->history);
            }
            int64_t start = a->stride && !rule->source ? i * a->stride : i ? item[-1].start + item[-1].size : 0;
            int64_t out_start = i ? item[-1].out_start + item[-1].out_size : 0;
            *item = (Item){slots[i], last[i], seeds[i], start, size, before, out_start, end - done, done};
        }
    }
    return overrun;
}
