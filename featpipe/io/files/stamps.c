/* The twin of stamps.py. With a system call at a time, threads would spend their time waiting for the GIL. */
#include <string.h>
#include <sys/stat.h>

#include "../../native/kernel.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* `names` holds `count` strings, each with its NUL. The stamps of a missing file are left as they are. */
KERNEL(file_stamps, const char *names; int64_t count; int64_t *stamps;) {
    const char *name = a->names;
    for (int64_t i = 0; i < a->count; i++, name += strlen(name) + 1) {
        struct stat file;
        if (stat(name, &file)) continue;
        a->stamps[2 * i] = file.st_size;
        a->stamps[2 * i + 1] = (int64_t)((uint64_t)file.st_mtim.tv_sec * 1000000000u + file.st_mtim.tv_nsec);
    }
    return 0;
}
