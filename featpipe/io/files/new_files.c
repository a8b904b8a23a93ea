/* Writes many new files in one call, so that threads do not wait for the GIL between system calls. See new_files.py. */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../native/kernel.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

static bool is_absent(const char *name) {
    struct stat status;
    return lstat(name, &status) && errno == ENOENT;
}

static bool write_all(int fd, const char *bytes, int64_t size) {
    for (int64_t count; size > 0; bytes += count, size -= count)
        if ((count = write(fd, bytes, min64(size, 1 << 30))) <= 0) return false;
    return true;
}

/* For each file, `names` holds three strings with their NULs: the one to create, and two that must not exist. `parts`
 * holds the size of its header, which is the next in `headers`, and the address and the size of its body. A file that
 * is written gets its size and its time in `stamps`. Of any other nothing is left. */
KERNEL(write_new_files, const char *names; const char *headers; const int64_t *parts; int64_t count;
       int64_t *stamps;) {
    const char *next = a->names, *header = a->headers;
    const int64_t *part = a->parts;
    for (int64_t i = 0; i < a->count; i++, header += part[0], part += 3) {
        const char *name = next, *target = name + strlen(name) + 1, *other = target + strlen(target) + 1;
        next = other + strlen(other) + 1;
        if (!is_absent(target) || !is_absent(other)) continue;
        const int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd < 0) continue;
        const bool written = write_all(fd, header, part[0]) && write_all(fd, (const char *)part[1], part[2]);
        struct stat file; /* A network file system sets the time, and reports a full disk, only on closing. */
        if (close(fd) || !written || stat(name, &file)) {
            unlink(name);
            continue;
        }
        a->stamps[2 * i] = file.st_size;
        a->stamps[2 * i + 1] = (int64_t)((uint64_t)file.st_mtim.tv_sec * 1000000000u + file.st_mtim.tv_nsec);
    }
    return 0;
}
