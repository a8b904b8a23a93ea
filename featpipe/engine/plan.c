/* The items of every node for a batch. plan.py holds the definition. */
#include "kernel.h"

#include "../backends/item.h"

typedef struct {
    int64_t step, scale, live_bias, final_bias, hold, least; /* Its Timing */
    int64_t source, first_peer, end_peer;
} Node;

INLINE int64_t rows(Node node, int64_t seen, int64_t ended) {
    int64_t ticks = seen * node.scale + (ended ? node.final_bias : node.live_bias);
    if (ticks < node.step || seen < node.least || (!ended && seen < node.hold)) return 0;
    return node.step > 1 ? ticks / node.step : ticks;
}

/* Each `*_step` is 1 for a column with a value for each item, and 0 for one value that holds for all. */
KERNEL(plan_items, const int64_t *nodes; int64_t num_nodes; int64_t count; const int64_t *sizes; const int64_t *slots;
       const uint8_t *last; int64_t last_step; const int64_t *seeds; int64_t seeds_step; const int64_t *seen;
       int64_t seen_step; int64_t *items; int64_t *out_sizes;) {
    const plan_items_args in = *a; /* A copy, which no store below can change */
    const Node *nodes = (const Node *)in.nodes;
    Item *items = (Item *)in.items;
/* Of item i: the rows that its chunk brings to an edge, and those that passed the edge earlier. */
#define SIZE(edge) ((edge) ? items[((edge) - 1) * in.count + i].out_size : in.sizes[i])
#define SEEN(edge) ((edge) ? items[((edge) - 1) * in.count + i].done : in.seen[i * in.seen_step])
    for (int64_t index = 0; index < in.num_nodes; index++) {
        const Node node = nodes[index];
        for (int64_t i = 0, start = 0, out_start = 0; i < in.count; i++) {
            int64_t size = SIZE(node.source), seen = SEEN(node.source), last = in.last[i * in.last_step] != 0;
            int64_t done = rows(node, seen, 0), end = rows(node, seen + size, last), seed = in.seeds[i * in.seeds_step];
            for (const Node *peer = nodes + node.first_peer; peer < nodes + node.end_peer; peer++) {
                int64_t before = SEEN(peer->source), after = before + SIZE(peer->source);
                done = before < done ? before : done, end = after < end ? after : end;
            }
            items[index * in.count + i] = (Item){in.slots[i], last, seed, start, size, seen, out_start, end - done, done};
            in.out_sizes[i] = end - done;
            start += size, out_start += end - done;
        }
    }
    return 0;
}
