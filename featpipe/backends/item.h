/* One chunk of a batch, for C and CUDA kernels alike. `Item` in base.py says what the fields mean. */
typedef struct {
    int64_t slot, last, seed, start, size, seen, out_start, out_size, done;
} Item;

enum { NOT_FINITE = 1, TOO_LOUD = 2, REFUSED = 4, FAILED = NOT_FINITE | TOO_LOUD | REFUSED }; /* An item's flags */
